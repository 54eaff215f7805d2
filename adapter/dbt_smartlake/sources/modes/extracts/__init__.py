"""`dated_extracts`, with what it does for extracts that are late or many."""
