"""The lineage of dbt's own materializations. They count no rows, so Delta's log is asked."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from dbt_smartlake.audit.metrics import metrics_of_commit
from dbt_smartlake.audit.record import OK, AuditRecord
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table.snapshot import describe
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.lineage.attempt import Attempt
from dbt_smartlake.sources.input import Input
from dbt_smartlake.spark.lake import Lake

_MERGED = {f"rows_{what.lower()}": f"numTargetRows{what}" for what in ("Inserted", "Updated", "Deleted")}


@contextmanager
def reported(lake: Lake, record: AuditRecord, inputs: Sequence[Input]) -> Iterator[None]:
    """The block builds the record's relation."""
    attempt = Attempt(lake, record, record.relation, inputs, {})
    before = max((each.version for each in _commits(lake, record, None)), default=-1)
    attempt.start()
    try:
        yield
    except BaseException as error:
        attempt.end(error)
        raise
    made = _commits(lake, record, before)
    record.state, record.version = OK, made[0].version if made else None
    for metrics in map(_metrics, made):
        record.metrics |= {key: record.metrics.get(key, 0) + value for key, value in metrics.items()}
    if record.location:
        record.metrics.setdefault("records_written", 0)
    attempt.end()


def _commits(lake: Lake, record: AuditRecord, after: int | None) -> list[Commit]:
    """Newest first: those after a version, or else the newest alone. Only a Delta table has any."""
    with suppress(SmartlakeError, OSError):
        if record.action != "view" and (detail := describe(lake, record.relation))["format"] == "delta":
            history = commits(lake, detail["location"])
            if after is None:
                return list(itertools.islice(history, 1))
            found = list(itertools.takewhile(lambda commit: commit.version > after, history))
            record.location = detail["location"]
            return found
    return []


def _metrics(commit: Commit) -> dict[str, float]:
    if commit.operation == "MERGE":  # Its numOutputRows takes in the rows that it only copied.
        rows = {key: int(commit.metrics.get(name, 0)) for key, name in _MERGED.items()}
        return {**rows, "records_written": rows["rows_inserted"] + rows["rows_updated"], **metrics_of_commit(commit)}
    if "numOutputRows" in commit.metrics:
        return {"records_written": int(commit.metrics["numOutputRows"]), **metrics_of_commit(commit)}
    return {}
