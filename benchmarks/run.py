"""Times whole dbt commands that keep a history: `historize` against dbt-spark's snapshot. Run it on an idle machine."""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import pyarrow.parquet
from contenders import Contender, Reading, Smartlake, Snapshot
from workload import extracts

from dbt_smartlake.engine import jars, java

WARM_UP_LOADS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3, help="timed loads per contender")
    parser.add_argument("--stock", action="store_true", help="also time the snapshot with Spark's default settings")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), options.keys, options.runs, options.stock)


def compare(root: Path, keys: int, runs: int, stock: bool) -> None:
    extract = root / "extract.parquet"

    def loads(contender: Contender, count: int, cold: Smartlake | None = None) -> list[Reading]:
        readings = []
        for rows in itertools.islice(extracts(keys), count):
            pyarrow.parquet.write_table(rows, extract, row_group_size=250_000)
            if cold:
                cold.stop()
            readings.append(contender.load())
            print(f"  {contender.root.name}: {readings[-1].seconds:.1f} s", flush=True)
        return readings[-runs:]

    warm, cold = Smartlake(root / "warm", extract), Smartlake(root / "cold", extract)
    results = {}
    try:
        results["historize, warm engine"] = loads(warm, WARM_UP_LOADS + runs)
        warm.stop()
        results["historize, cold engine"] = loads(cold, 1 + runs, cold)
        cold.stop()
        class_path = jars.class_path(cold.profile, java.find_java(), print)
        peers = []
        for name in ("tuned", "stock") if stock else ("tuned",):
            peers.append(Snapshot(root / name, extract, cold, class_path, tuned=name == "tuned"))
            results[f"snapshot, {name}"] = loads(peers[-1], 1 + runs)
        for peer in peers:
            if differing := cold.disagreements(peer, next(extracts(1)).column_names):
                raise SystemExit(f"The history differs from the {peer.root.name} snapshot in {differing} versions.")
    finally:
        warm.stop()
        cold.stop()

    peer_seconds = statistics.median(reading.seconds for reading in results["snapshot, tuned"])
    print(f"\n{keys:,} keys, median of {runs} loads. The histories agree.")
    for name, readings in results.items():
        seconds = statistics.median(reading.seconds for reading in readings)
        written = statistics.median(reading.bytes_written for reading in readings)
        print(f"{name:24} {seconds:6.1f} s  {peer_seconds / seconds:4.1f}x  {written / 1000:10,.0f} kB written")


if __name__ == "__main__":
    main()
