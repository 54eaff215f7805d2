"""What becomes of a history over many loads: the bytes that they write, and how long one takes once it is old."""

from __future__ import annotations

import itertools
import statistics
from contextlib import closing
from pathlib import Path

from contenders import Smartlake
from scenarios import Results, write
from timing import Reading
from workload import extracts

from dbt_smartlake.delta.maintenance import compaction

CLOSED_VERSIONS = 10


def many_loads(root: Path, keys: int, loads: int) -> Results:
    extract, readings = root / "extract.parquet", []
    with closing(Smartlake(root / "loads", {"history": f"select * from parquet.`{extract}`"})) as ours:
        for rows in itertools.islice(extracts(keys), 1 + loads):
            write(rows, extract)
            readings.append(ours.load())
        ours.check_current(f"select * from parquet.`{extract}`")
    compacting, readings = readings[compaction.EVERY - 1 :: compaction.EVERY], readings[1:]
    mean = Reading(
        statistics.mean(each.seconds for each in readings),
        max(each.dbt_memory for each in readings),
        max(each.spark_memory for each in readings),
        round(statistics.mean(each.bytes_written for each in readings)),
    )
    return {f"the mean of {loads} loads": [mean], **({"those that compact": compacting} if compacting else {})}


def aged(root: Path, keys: int, runs: int) -> Results:
    """Two histories take the same extracts in turn. One is given closed versions, in files of their own."""
    extract = root / "extract.parquet"
    results: Results = {"young": [], "old": []}
    with closing(Smartlake(root / "aged", dict.fromkeys(results, f"select * from parquet.`{extract}`"))) as ours:
        rows = extracts(keys)
        write(next(rows), extract)
        for name in results:
            ours.load(name, timed=False)
        ours.sql(
            "insert into bench.old by name select * except (segment, valid_from, valid_to, age), "
            "concat(segment, age) as segment, dateadd(day, -age, valid_from) as valid_from, "
            "dateadd(day, 1 - age, valid_from) as valid_to "
            f"from bench.young, (select /*+ broadcast */ int(id) + 1 as age from range({CLOSED_VERSIONS}))"
        )
        for number in range(1 + runs):
            write(next(rows), extract)
            for name, readings in results.items():
                readings.append(ours.load(name, timed=number > 0))
        closed = [ours.sql(f"select count(valid_to) as n from bench.{name}")[0]["n"] for name in results]
        if closed[1] - closed[0] != CLOSED_VERSIONS * keys:
            raise SystemExit(f"The histories in {ours.root} have {closed} closed versions.")
    return {"a young history": results["young"][1:], "ten closed versions a key": results["old"][1:]}
