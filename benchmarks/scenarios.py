"""The workloads. Each gives the readings of its timed commands, by what was timed."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import pyarrow.parquet
from contenders import Contender, DuckSnapshot, Smartlake, Snapshot
from timing import Reading
from workload import COLUMNS, extracts, wide_extract

from dbt_smartlake.engine.cache import cache_folder
from dbt_smartlake.storage import locks

Results = dict[str, list[Reading]]
#: A warm engine has served this many loads.
WARM = 5
TUNED = "snapshot, tuned"


def full_extracts(root: Path, keys: int, runs: int, *, models: int = 1, others: Sequence[str] = ()) -> Results:
    """Every contender loads each extract in turn, so that a machine's slow minutes fall on all of them."""
    extract = root / "extract.parquet"
    queries = {f"history{at}": f"select * from parquet.`{extract}`" for at in range(models)}
    with ExitStack() as engines:
        warm = engines.enter_context(closing(Smartlake(root / "warm", {**queries, "warm_up": queries["history0"]})))
        cold = engines.enter_context(closing(Smartlake(root / "cold", queries)))
        contenders: dict[str, Contender] = {"historize, warm engine": warm}
        if "cold" in others:
            contenders["historize, cold engine"] = cold
        contenders[TUNED] = Snapshot(root / "tuned", queries, warm, tuned=True)
        contenders["dbt-duckdb's snapshot"] = duck = DuckSnapshot(root / "duck", queries, extract)
        if "stock" in others:
            contenders["snapshot, stock"] = Snapshot(root / "stock", queries, warm, tuned=False)

        for rows in itertools.islice(extracts(keys), WARM - 1):
            write(rows, extract)
            warm.load("warm_up", timed=False)
        results: Results = {name: [] for name in contenders}
        for number, rows in enumerate(itertools.islice(extracts(keys), 1 + runs)):
            write(rows, extract)
            for name, contender in contenders.items():
                results[name].append(contender.load(timed=number > 0))
                if contender is cold:
                    cold.close()
                    _wait_for_class_archive()
        for table in queries:
            counted = warm.sql(f"select count(*), count(valid_to) from bench.{table}")[0]
            if duck.count_versions(table) != tuple(counted.values()):
                raise SystemExit(f"The history in {warm.root} has other versions than that in {duck.root}.")
        for peer in contenders.values():
            if isinstance(peer, Snapshot):
                for ours, table in itertools.product([warm, cold] if "cold" in others else [warm], queries):
                    ours.check_against(peer, table, COLUMNS)
    return {name: readings[1:] for name, readings in results.items()}


def alone(root: Path, keys: int, runs: int) -> Results:
    """As `full_extracts` without the peers, for a size at which they would take hours. Its first loads warm it up."""
    extract, readings = root / "extract.parquet", []
    with closing(Smartlake(root / "alone", {"history": f"select * from parquet.`{extract}`"})) as ours:
        for number, rows in enumerate(itertools.islice(extracts(keys), 2 + runs)):
            write(rows, extract)
            del rows
            readings.append(ours.load(timed=number > 1))
        ours.check_current(f"select * from parquet.`{extract}`")
    return {"historize, warm engine": readings[2:], "the first load": readings[:1]}


def change_feed(root: Path, keys: int, runs: int) -> Results:
    """A Delta source of which each commit updates 0.1%. The snapshot reads it whole."""
    query = {"history": "select * from {{ source('bench', 'customers') }}"}
    write(next(extracts(keys)), root / "extract.parquet")
    results: Results = {"change_feed, warm engine": [], TUNED: []}
    with closing(Smartlake(root / "feed", query, [{"name": "customers"}], execution_mode="change_feed")) as ours:
        ours.sql(
            f"create schema bench location '{ours.schema}'",
            "create table bench.customers tblproperties (delta.enableChangeDataFeed = true, "
            f"delta.enableDeletionVectors = true) as select * from parquet.`{root / 'extract.parquet'}`",
        )
        whole = {"history": f"select * from delta.`{ours.schema / 'customers'}`"}
        peer = Snapshot(root / "tuned", whole, ours, tuned=True)
        for number in range(1, WARM + runs + 1):
            if number > 1:
                changed = f"pmod(xxhash64(id, {number}), 1000) = 0"
                ours.sql(f"update bench.customers set email = 'new-{number}' where {changed}")
            for readings, contender in zip(results.values(), (ours, peer), strict=True):
                if contender is ours or number >= WARM:
                    readings.append(contender.load(timed=number > WARM))
        ours.check_current("select * from bench.customers")
        changes = "select id from table_changes('bench.customers', 1) where _change_type = 'update_preimage'"
        ours.check_equal("select id from bench.history where valid_to is not null", changes, "its source's changes")
    return {name: readings[-runs:] for name, readings in results.items()}


def wide(root: Path, runs: int) -> Results:
    """1,000 rows, of which each load changes 1%. The two widths take turns on one engine."""
    widths = {f"history{columns}": columns for columns in (150, 1500)}
    results: Results = {f"{columns:,} columns": [] for columns in widths.values()}
    queries = {name: f"select * from parquet.`{root / name}.parquet`" for name in widths}
    with closing(Smartlake(root / "wide", queries)) as ours:
        for number in range(1 + runs):
            for (name, columns), readings in zip(widths.items(), results.values(), strict=True):
                write(wide_extract(columns, number), root / f"{name}.parquet")
                readings.append(ours.load(name, timed=number > 0))
        for name in widths:
            ours.check_current(queries[name], name)
    return {name: readings[1:] for name, readings in results.items()}


def nothing_changed(root: Path, keys: int, runs: int, models: int) -> Results:
    names = [f"extract{at}" for at in range(models)]
    for name in names:
        write(next(extracts(keys)), root / f"{name}.parquet")
    sources = [
        {"name": n, "external": {"location": str(root / f"{n}.parquet"), "file_format": "parquet"}} for n in names
    ]
    queries = {f"history_{name}": f"select * from {{{{ source('bench', '{name}') }}}}" for name in names}
    with closing(Smartlake(root / "skip", queries, sources, skip_unchanged=True)) as ours:
        for _ in range(2):
            ours.load(timed=False)
        parses, loads = zip(*((ours.dbt("parse"), ours.load()) for _ in range(runs)), strict=True)
    if any(each.output.count("nothing has changed") != models for each in loads):
        raise SystemExit(f"Not every model was skipped:\n{loads[-1].output}")
    return {"dbt run, warm engine": list(loads), "dbt parse": list(parses)}


def write(rows: pyarrow.Table, file: Path) -> None:
    pyarrow.parquet.write_table(rows, file, row_group_size=250_000)


def _wait_for_class_archive() -> None:
    """A machine's first engine builds it after it has left, which would slow the next contender."""
    time.sleep(1)
    with locks.holding(cache_folder("classes") / "build.lock"):
        pass
