"""`pause`, `resume` and `reload`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.materializations.stream import STREAM
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.state.pending_alter import PendingAlter

_UNFINISHED = "smartlake reload has not finished. If it is not running, run the same command again"


def pause(target: RepairTarget, reason: str, streams: Sequence[str] = ()) -> None:
    """`streams` are the models whose streams `resume` is to start again."""

    def step(record: AuditRecord) -> str:
        table, wanted = target.table(), {properties.PAUSED: reason}
        if stopped := sorted({*streams, *paused_streams(table)}):
            wanted[properties.PAUSED_STREAMS] = json.dumps(stopped)
        writer = target.writer(table)
        writer.set_properties(wanted)
        if not target.lake.profile.has_own(table.name.catalog):
            # No lock reaches here. A load that began before the pause loses to this commit, and then finds the pause.
            writer.commit_empty(writer.progress.next_carried_forward(), table)
        return reason

    target.repair("pause", step, retries=True)


def resume(target: RepairTarget, *, altered: bool = False) -> list[str] | None:
    """The streams to start again, or None if the table was not paused."""

    def step(record: AuditRecord) -> str:
        ended = [properties.PAUSED, properties.PAUSED_STREAMS, *[properties.ALTER] * altered]
        target.writer(target.table()).unset_properties(ended)
        return ""

    table = target.table()
    if properties.PAUSED not in table.properties:
        return None
    target.repair("resume", step, retries=True)
    return paused_streams(table)


def paused_streams(table: TableSnapshot) -> list[str]:
    return list(json.loads(table.properties.get(properties.PAUSED_STREAMS, "[]")))


def reload_replaces(table: TableSnapshot) -> bool:
    """Appended rows cannot be told from the same rows read again, so the full load must take their place."""
    if table.metadata and "consumed" in table.metadata.inputs:
        raise ConfigError(
            f"{table.name} removes its input once it is loaded, so there is nothing to load it from again. "
            "Put the files back, and the next run reads them."
        )
    appends = not table.unique_key or bool(table.metadata and table.metadata.save_mode == "append")
    replaces = table.action == STREAM or (table.protected and appends)
    if not replaces and table.metadata and table.metadata.inputs.get("mode") == "dated_extracts":
        raise ConfigError(
            f"{table.name} is loaded under dated_extracts, which reads no extract twice. Take a history back with "
            "`smartlake rewind`, or load all extracts anew with `smartlake alter --recreate`."
        )
    return replaces


def reload(target: RepairTarget, others: Sequence[RepairTarget] = ()) -> str:
    """The `others` are a transform's further outputs. No load may find only some of them reloaded."""
    if others and properties.PAUSED not in target.table().properties:
        pause(target, _UNFINISHED)
    for other in others:
        target.lake.log(f"{other.name}: {_reload(other)}")
    message = _reload(target)
    if others and target.table().properties.get(properties.PAUSED) == _UNFINISHED:
        resume(target)
    return message


def _reload(target: RepairTarget) -> str:
    def step(record: AuditRecord) -> str:
        table = target.table()
        writer, state = target.writer(table), table.metadata
        if reload_replaces(table):
            writer.set_properties({properties.ALTER: PendingAlter(recreate=True).model_dump_json()})
            return "The next load reads the whole input, and replaces the table's rows."
        kept = {"events": state.inputs["events"]} if state and "events" in state.inputs else {}
        forgotten = {"inputs": kept, "fingerprint": "", "idempotency_key": None}
        writer.commit_empty(table.progress.next_change(state, target.run, repair="reload", **forgotten), table)
        record.note_commit(writer)
        return "The next load reads the whole input."

    return target.repair("reload", step)
