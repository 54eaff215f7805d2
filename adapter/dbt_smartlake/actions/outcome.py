"""What a run of a model reports."""

from __future__ import annotations

from dataclasses import dataclass, field

from dbt_smartlake.actions.base import Counts
from dbt_smartlake.tables.commits import Commit

OK, NO_DATA = "OK", "NO_DATA"


@dataclass(frozen=True)
class Outcome:
    code: str
    message: str
    metrics: dict[str, float] = field(default_factory=dict)


def metrics_before_commit(counts: Counts) -> dict[str, float]:
    return {
        "rows_read": counts.rows_read,
        "rows_inserted": counts.rows_inserted,
        "rows_updated": counts.rows_updated,
        "rows_deleted": counts.rows_deleted,
        "rows_unchanged": counts.rows_unchanged,
        "pct_deleted": 100 * counts.rows_deleted / counts.rows_before if counts.rows_before else 0.0,
        "records_written": counts.records_written,
    }


def metrics_of_commit(commit: Commit | None) -> dict[str, float]:
    """Delta names these differently for each operation."""
    reported = commit.metrics if commit else {}
    names = {
        "bytes_written": ("numTargetBytesAdded", "numOutputBytes"),
        "files_written": ("numTargetFilesAdded", "numFiles"),
    }
    return {key: next((int(reported[name]) for name in names[key] if name in reported), 0) for key in names}
