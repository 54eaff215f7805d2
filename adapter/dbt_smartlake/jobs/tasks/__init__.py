"""Work that a run or the page has done in a process of its own. Arguments and results are JSON."""
