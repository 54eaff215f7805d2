"""The workloads of a history whose extracts come many at once, or late."""

from __future__ import annotations

import itertools
import statistics
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pyarrow
from contenders import Smartlake
from scenarios import Results, write
from workload import COLUMNS, extracts

_MODE = {"type": "dated_extracts", "extract_time": {"file_name": "[0-9-]{10}"}}
#: So many extracts are still loaded one by one.
_FEW = 9


class _Dated(Smartlake):
    """Each model has a folder of extracts."""

    def __init__(self, root: Path, *models: str) -> None:
        sources = [{"name": f"{name}_in", "external": {"location": name, "file_format": "parquet"}} for name in models]
        queries = {name: f"select * from {{{{ source('bench', '{name}_in') }}}}" for name in models}
        super().__init__(root, queries, sources, execution_mode=_MODE)

    def deliver(self, model: str, day: int, rows: pyarrow.Table) -> Path:
        file = self.root / model / f"{date(2024, 1, 1) + timedelta(day)}.parquet"
        file.parent.mkdir(exist_ok=True)
        write(rows, file)
        return file

    def check_holds(self, model: str, file: Path) -> None:
        time = f"timestamp'{file.stem}'"
        then = f"from bench.{model} where valid_from <= {time} and (valid_to is null or valid_to > {time})"
        self.check_equal(f"select {', '.join(COLUMNS)} {then}", f"select * from parquet.`{file}`", file.name)


def archive(root: Path, keys: int, runs: int, days: int = 365) -> Results:
    """A year of daily extracts in one command, against as many loads, of which only some are made."""
    together = [f"together{run}" for run in range(runs)]
    with closing(_Dated(root / "archive", "single", *together)) as ours:
        daily, few = enumerate(extracts(keys)), []
        for _ in range(1 + runs):
            for day, rows in itertools.islice(daily, _FEW):
                ours.deliver("single", day, rows)
            few.append(ours.load("single"))
        idle = ours.load("single").seconds
        for day, rows in enumerate(itertools.islice(extracts(keys), days)):
            files = [ours.deliver(model, day, rows) for model in together]
        at_once = [ours.load(model) for model in together]
        ours.check_holds(together[-1], files[-1])
        ours.check_holds(together[-1], min(files[-1].parent.iterdir()))
    each = statistics.median(reading.seconds - idle for reading in few[1:]) / _FEW
    return {
        f"{days} extracts at once": at_once,
        f"{_FEW} loads in one command": few[1:],
        f"{days} loads, at that rate": [replace(few[-1], seconds=idle + days * each, bytes_written=0)],
    }


def late(root: Path, keys: int, runs: int) -> Results:
    """Every third extract is held back until the one after it has been loaded."""
    with closing(_Dated(root / "late", "history")) as ours:
        daily, after_late, ordinary, slotted_in = enumerate(extracts(keys)), [], [], []
        ours.deliver("history", *next(daily))
        ours.load(timed=False)
        for _ in range(1 + runs):
            ours.deliver("history", *next(daily))
            after_late.append(ours.load())
            held_back = next(daily)
            ours.deliver("history", *next(daily))
            ordinary.append(ours.load())
            file = ours.deliver("history", *held_back)
            slotted_in.append(ours.load())
        ours.check_holds("history", file)
    return {
        "the newest extract": ordinary[1:],
        "a late extract": slotted_in[1:],
        "the newest, after that": after_late[1:],
    }
