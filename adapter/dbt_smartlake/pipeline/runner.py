"""The one runner. It locks, checks, commits, retries and records what a materialization plans."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from dbt_smartlake.audit.metrics import Counts, total, with_shares
from dbt_smartlake.audit.record import NO_DATA, OK, AuditRecord
from dbt_smartlake.config.materializations.stream import STREAM
from dbt_smartlake.delta.table.lock import table_lock
from dbt_smartlake.delta.table.writer import CommitConflict
from dbt_smartlake.errors import CheckpointLost, NoData, SmartlakeError, ValidationFailed
from dbt_smartlake.pipeline.materialization import Materialization, Plan
from dbt_smartlake.spark.user_sql import only_reads

_ATTEMPTS = 10
# Few, since it may be the load itself that brings executors down.
_ATTEMPTS_ON_LOSS = 3


@dataclass(frozen=True)
class RunResult:
    """What a run of a model reports."""

    code: str
    message: str
    metrics: dict[str, float] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    #: Whether the run goes on to another load of this model.
    more: bool = False
    extracts: int = 1
    #: Why there was nothing to load.
    reason: NoData | None = field(default=None, compare=False)


def no_data(reason: str) -> RunResult:
    return RunResult(NO_DATA, f"{NO_DATA}: {reason}" if reason else NO_DATA)


def run(materialization: Materialization, *, only_one: bool = False) -> RunResult:
    """Make the model's load, or as many as its plans ask for: `dated_extracts` makes one for each extract."""
    results: list[RunResult] = []
    lake, activity = materialization.lake, materialization.lake.session.activity
    with (
        closing(materialization),
        activity.shown(materialization.model.name, lake.log),
        table_lock(lake, materialization.locked_table()),
    ):
        while True:
            if materialization.run.dates_each_load:
                now = {"reference_timestamp": datetime.now(timezone.utc)}
                materialization.run = materialization.run.model_copy(update=now)
            with _recorded(materialization, materialization.new_record()) as record:
                results.append(_with_retries(materialization, record))
            if only_one or not results[-1].more:
                return _combined(materialization, results)
            lake.session.reset()
            written = sum(each.counts.records_written for each in results)
            activity.done = f"This is load {len(results) + 1} of the run, which has written {written:,} rows so far"
            # Only the first load rebuilds or repairs.
            materialization.run = materialization.run.model_copy(update={"full_refresh": False, "confirm_repair": []})


def commit_part(materialization: Materialization, plan: Plan, record: AuditRecord) -> None:
    """For a plan that spans several tables: commit another table's checked part. A conflict is the whole plan's."""
    started = time.monotonic()
    with table_lock(materialization.lake, materialization.locked_table()), _recorded(materialization, record):
        plan.commit()
        _finish(plan, record, started)


def dry_run(materialization: Materialization) -> Plan:
    """The checked plan of the next load. Raises `NoData` if there is none. Nothing is written, not even the log."""
    with closing(materialization), materialization.lake.session.recording(_refuse_write):
        plan = materialization.plan(materialization.new_record())
        materialization.check(plan)
        return plan


def _refuse_write(statement: str) -> None:
    if not only_reads(statement):
        raise ValidationFailed(
            f"The next load must first change the lake ({' '.join(statement.split())[:200]}), so it cannot be planned.",
            "Run the model, which makes that change and checks its load as usual.",
        )


def _with_retries(materialization: Materialization, record: AuditRecord) -> RunResult:
    lake, name = materialization.lake, materialization.model.name
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return _load(materialization, record)
        except CommitConflict as error:
            if record.metadata:
                raise SmartlakeError(
                    f"The load is committed, but a step after it lost to another writer: {error}"
                ) from None
            conflict = error
            lake.log(f"{name}: another writer committed first, so the load starts again.")
            time.sleep(random.uniform(0, 0.2 * attempt))
        except CheckpointLost:
            if record.metadata or attempt >= _ATTEMPTS_ON_LOSS:
                raise
            lake.log(f"{name}: Spark lost an executor that held its rows, so the load starts again.")
    raise ValidationFailed(
        f"Other writers got to {materialization.locked_table()} first, {_ATTEMPTS} times in a row ({conflict}).",
        "Run again when they have finished.",
    )


def _load(materialization: Materialization, record: AuditRecord) -> RunResult:
    started, activity = time.monotonic(), materialization.lake.session.activity
    try:
        activity.step = "reading and checking"
        plan = materialization.plan(record)
        try:
            plan.stage()
            record.metrics = plan.metrics
            materialization.check(plan)
            rows = plan.counts.records_written
            activity.step = f"writing {rows:,} rows" if rows else "writing"
            plan.commit()
        except BaseException as error:
            plan.abort(error)
            raise
    except NoData as reason:
        materialization.without_data()
        return _noted(record, replace(no_data(str(reason)), reason=reason))
    activity.step = "tidying up"
    result = _finish(plan, record, started)
    activity.step = ""
    return result


def _finish(plan: Plan, record: AuditRecord, started: float) -> RunResult:
    record.metrics = plan.metrics
    plan.after_commit()
    metrics = {**record.metrics, "duration": round(time.monotonic() - started, 3)}
    return _noted(record, RunResult(OK, plan.summary, metrics, plan.counts, plan.more, plan.extracts))


def _noted(record: AuditRecord, result: RunResult) -> RunResult:
    record.state, record.message, record.metrics = result.code, result.message, result.metrics
    return result


@contextmanager
def _recorded(materialization: Materialization, record: AuditRecord) -> Iterator[AuditRecord]:
    lineage, failure = materialization.lineage(record), None
    # A stream reports its batches, and a continuous load looks for input far more often than it finds any.
    is_stream = materialization.model.action == STREAM
    if not (is_stream or materialization.run.dates_each_load):
        lineage.start()
    try:
        yield record
    except BaseException as error:
        failure, record.message = error, str(error) or type(error).__name__
        raise
    finally:
        record.ended = datetime.now(timezone.utc)
        materialization.record(record)
        if failure or not is_stream:
            lineage.end(failure)


def _combined(materialization: Materialization, results: list[RunResult]) -> RunResult:
    loads = [each for each in results if each.code != NO_DATA]
    if len(loads) < 2:
        return (loads or results)[0]
    counts, extracts = total(each.counts for each in loads), sum(each.extracts for each in loads)
    metrics = with_shares({key: sum(each.metrics.get(key, 0) for each in loads) for key in loads[0].metrics})
    metrics["pct_deleted"] = max(each.metrics["pct_deleted"] for each in loads)
    several = "loads" if any(each.messages for each in materialization.model.inputs) else "extracts"
    return RunResult(
        OK, f"{extracts} {several}: {materialization.summary_of_several(counts, metrics)}", metrics, counts
    )
