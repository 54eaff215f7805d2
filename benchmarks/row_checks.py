"""The workload of a history with five expectations."""

from __future__ import annotations

import itertools
from contextlib import closing
from pathlib import Path

from contenders import Smartlake
from scenarios import WARM, Results, write
from workload import extracts

_MET = ["email like 'mail-%'", "balance >= 0", "born < date'2020-01-01'", "length(name) > 3"]


def _expecting(last: str, action: str) -> str:
    listed = [{"name": f"e{at}", "condition": each, "on_violation": action} for at, each in enumerate([*_MET, last])]
    return f"{{{{ config(expectations={listed!r}) }}}}"


def expectations(root: Path, keys: int, runs: int) -> Results:
    """The models load each extract in turn, through one engine."""
    configs = {
        "no expectations": "",
        "five, all met": _expecting("id >= 0", "quarantine"),
        "five, 0.1% dropped": _expecting("id % 1000 != 7", "drop"),
        "five, 0.1% quarantined": _expecting("id % 1000 != 7", "quarantine"),
    }
    extract, results = root / "extract.parquet", {name: [] for name in configs}
    queries = {f"m{at}": f"{config} select * from parquet.`{extract}`" for at, config in enumerate(configs.values())}
    untimed = 1 + WARM // len(configs)
    with closing(Smartlake(root / "checks", queries)) as ours:
        for number, rows in enumerate(itertools.islice(extracts(keys), untimed + runs)):
            write(rows, extract)
            for name, model in zip(configs, queries, strict=True):
                results[name].append(ours.load(model, timed=number >= untimed))
        versions = "select id, email, valid_to is null from bench.{}"
        ours.check_equal(versions.format("m3"), versions.format("m0 where id % 1000 != 7"), "the unchecked one")
    return {name: readings[untimed:] for name, readings in results.items()}
