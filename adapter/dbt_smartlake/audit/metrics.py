"""What a load counts, and the metrics that users see of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass

from dbt_smartlake.delta.log.history import Commit

VERSIONS_REWRITTEN, ROWS_ERASED = "versions_rewritten", "rows_erased"
ROWS_QUARANTINED, ROWS_DROPPED, VIOLATIONS = "rows_quarantined", "rows_dropped", "violations"
_REMARKS = {
    VERSIONS_REWRITTEN: "past versions rewritten",
    ROWS_QUARANTINED: "quarantined",
    ROWS_DROPPED: "dropped",
    ROWS_ERASED: "rows of erased keys left out",
}


@dataclass(frozen=True)
class Counts:
    rows_read: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_unchanged: int = 0
    records_written: int = 0
    #: The table's current rows before the load.
    rows_before: int = 0


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*map(astuple, counts), strict=True)))


def metrics_before_commit(counts: Counts) -> dict[str, float]:
    metrics: dict[str, float] = asdict(counts)
    before = metrics.pop("rows_before")
    return metrics | {"pct_deleted": 100 * counts.rows_deleted / before if before else 0.0}


def share_of(metric: str) -> str | None:
    """The name of the metric that gives a row check's count as a percentage of the rows read."""
    is_counted = metric in (ROWS_QUARANTINED, ROWS_DROPPED) or metric.startswith(f"{VIOLATIONS}.")
    return f"pct_{metric.removeprefix('rows_')}" if is_counted else None


def with_shares(metrics: Mapping[str, float]) -> dict[str, float]:
    read = metrics.get("rows_read") or 1
    return {**metrics, **{share: 100 * count / read for key, count in metrics.items() if (share := share_of(key))}}


def remarks(metrics: Mapping[str, float]) -> str:
    """What the result line says after the counts."""
    return "".join(f", {metrics[key]:.0f} {words}" for key, words in _REMARKS.items() if metrics.get(key))


def metrics_of_commit(commit: Commit | None) -> dict[str, float]:
    """Delta names these differently for each operation."""
    reported = commit.metrics if commit else {}
    names = {
        "bytes_written": ("numTargetBytesAdded", "numOutputBytes"),
        "files_written": ("numTargetFilesAdded", "numFiles"),
    }
    return {key: next((int(reported[name]) for name in names[key] if name in reported), 0) for key in names}
