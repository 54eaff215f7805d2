"""Times whole dbt commands that keep a history: `historize` against dbt-spark's snapshot. Run it on an idle machine."""

from __future__ import annotations

import argparse
import compileall
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from aging import aged, many_loads
from late_extracts import archive, late
from row_checks import expectations
from scenarios import Results, alone, change_feed, full_extracts, nothing_changed, wide

SMALL, LARGE, HUGE, MODELS = 10_000, 5_000_000, 50_000_000, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="as docs/internals/benchmarks.md names them. The default is all.")
    parser.add_argument("--keys", type=int, help="in place of each workload's own number. Alone, it runs small.")
    parser.add_argument("--runs", type=int, default=3, help="timed commands per contender")
    parser.add_argument("--loads", type=int, default=100, help="how many the workload `loads` makes")
    parser.add_argument(
        "--stock", action=argparse.BooleanOptionalAction, default=True, help="also the snapshot with Spark's defaults"
    )
    options = parser.parse_args()
    small, large, runs = options.keys or SMALL, options.keys or LARGE, options.runs
    stock = ["stock"] if options.stock else []
    workloads: dict[str, Callable[[Path], Results]] = {
        "small": lambda root: full_extracts(root, small, runs, others=["cold", *stock]),
        "large": lambda root: full_extracts(root, large, runs, others=stock),
        "feed": lambda root: change_feed(root, large, runs),
        "huge": lambda root: alone(root, options.keys or HUGE, runs),
        "loads": lambda root: many_loads(root, large, options.loads),
        "aged": lambda root: aged(root, large, runs),
        "wide": lambda root: wide(root, runs),
        "many": lambda root: full_extracts(root, small, runs, models=MODELS),
        "skip": lambda root: nothing_changed(root, small, runs, MODELS),
        "archive": lambda root: archive(root, small, runs),
        "late": lambda root: late(root, large, runs),
        "checks": lambda root: expectations(root, small, runs),
    }
    if unknown := set(options.workloads) - workloads.keys():
        parser.error(f"there is no workload {', '.join(unknown)}")
    os.environ.update(DO_NOT_TRACK="1", SPARK_LOCAL_IP="127.0.0.1")
    compile_sources()
    reports = []
    for name in options.workloads or (["small"] if options.keys else workloads):
        with tempfile.TemporaryDirectory() as folder:
            reports.append(report(name, workloads[name](Path(folder))))
        print(reports[-1], flush=True)
    print(*reports if reports[1:] else [], sep="\n")


def compile_sources() -> None:
    """As pip has done for the peer. Under PYTHONDONTWRITEBYTECODE, a checkout would be compiled on every run."""
    for folder in ("adapter", "dbt"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)


def report(workload: str, results: Results) -> str:
    lines = [f"\n{workload:30} {'median s':>9} {'range':>15} {'dbt MB':>7} {'Spark MB':>9} {'kB written':>11}"]
    for name, readings in results.items():
        seconds = [each.seconds for each in readings]
        lines.append(
            f"  {name:28} {statistics.median(seconds):9.1f} {f'{min(seconds):.1f} to {max(seconds):.1f}':>15} "
            f"{max(each.dbt_memory for each in readings) / 1e6:7.0f} "
            f"{max(each.spark_memory for each in readings) / 1e6:9,.0f} "
            f"{statistics.median(each.bytes_written for each in readings) / 1000:11,.0f}"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    main()
