"""`undo`: taking back the loads of one run."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.delta.catalog.listing import query_fields
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata, read_progress
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.log.past_loads import lineage
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.materializations.stream.offsets import BatchCommitMetadata
from dbt_smartlake.operations.backups import backup_table, keep_only_copy
from dbt_smartlake.operations.erase.holders import quarantines
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.operations.stream_offsets import landing_at, properties_at, streams_of
from dbt_smartlake.state.repair_commit import finish_rewrite, rewrite

#: A load makes these just before its rows, so they go with it.
_PREPARATIONS = ("ADD COLUMNS", "CHANGE COLUMN", "SET TBLPROPERTIES")
#: They describe the rows, and a rebuild may have changed them.
_DESCRIBING = (properties.ACTION, properties.PROTECTED, properties.UNIQUE_KEY, properties.HISTORY)
_NOTHING_LOADED: dict[str, Any] = {
    "is_placeholder": True,
    "inputs": {},
    "state": {},
    "loaded_until": None,
    "previous": None,
    "idempotency_key": None,
}
_WAYS_OUT = "Or restore a backup, or for a history use smartlake rewind."


@dataclass(frozen=True)
class Undo:
    target: RepairTarget
    table: TableSnapshot
    run_id: str
    loads: int
    #: The version to go back to. -1 if the run made the table.
    version: int
    #: Whether the loads deleted or archived their input, which the next run then cannot read again.
    consumed: bool
    #: The first of the loads, unless it is a stream's batch.
    first: CommitMetadata | None = None

    def apply(self) -> str:
        target, lake = self.target, self.target.lake
        kept = self.consumed and backup_table(target, keep_only_copy(target, self.table, "undo"))

        def step(record: AuditRecord) -> str:
            table = target.table(agreed=self.table)
            for quarantine in (set_aside := quarantines(lake, table)):
                quarantine.catch_up(table.location)
                quarantine.clear()
            state, changes = (table.metadata, _NOTHING_LOADED) if self.version < 0 else (self.state(), {})
            metadata = table.progress.next_change(state, target.run, repair="undo", back_to=self.version, **changes)
            rows = f"SELECT * FROM {self.before}"
            schema = T.StructType(query_fields(lake.session, rows))
            wanted = landing_at(lake, table, properties_at(lake, table, self.version))
            wanted |= _described(target, table, self.version)
            partition_by = [name for name in table.partition_by if name in schema.names]
            like = replace(table, schema=schema, partition_by=partition_by, properties=wanted)
            record.note_commit(rewrite(lake, table, like, rows, metadata))
            for quarantine in () if self.consumed else set_aside:  # The next run reads those rows again.
                quarantine.remove_run(self.run_id)
            return f"Took back run {self.run_id} from {target.name}." + f" Its rows are kept in {kept}." * bool(kept)

        return target.repair("undo", step)

    def state(self) -> CommitMetadata | None:
        """The progress to go back to. Where log cleanup has taken it, it is that of the load before the first."""
        earlier = itertools.islice(lineage(self.target.lake, self.table.name, self.table.location, self.first), 1, None)
        return read_progress(_up_to(self.target, self.table, self.version)).metadata or next(earlier, None)

    @property
    def before(self) -> str:
        return f"{self.table.name.sql} " + ("LIMIT 0" if self.version < 0 else f"VERSION AS OF {self.version}")


def plan_model(target: RepairTarget, outputs: Collection[str] | None, run_id: str) -> list[Undo]:
    """The model's own table has the progress. It comes last, so that an undo which stops half-way can be repeated."""
    tables = list(_tables_of(target, outputs))
    main = next((table for each, table in tables if each == target), None)
    own = plan_undo(target, main, run_id) if main else None
    # One run may load the further outputs and stop, and the next finish its work. That is one load.
    builds_on = (state.load_id if (state := own.state()) else "") if own and outputs else None
    others = [plan for each, table in tables if each != target and (plan := plan_undo(each, table, run_id, builds_on))]
    if main and others and not own:
        _check_unfinished(target, main, others)
    if own and own.consumed:  # The further outputs hold rows of the same input.
        others = [replace(plan, consumed=True) for plan in others]
    return [*others, *filter(None, [own])]


def _check_unfinished(target: RepairTarget, main: TableSnapshot, others: Sequence[Undo]) -> None:
    begun = {
        metadata.idempotency_key.partition(":")[0]
        for plan in others
        if (metadata := plan.table.metadata) and metadata.idempotency_key
    }
    for metadata in filter(None, map(CommitMetadata.of, _in_effect(commits(target.lake, main.location)))):
        is_load = not (metadata.carried_forward or metadata.repair or metadata.is_placeholder)
        if is_load and (metadata.previous or "") in begun:
            raise ValidationFailed(
                f"Run {metadata.run_id} finished the load of {target.model} that run {others[0].run_id} began.",
                f"Undo run {metadata.run_id}, which takes back both.",
            )


def plan_undo(target: RepairTarget, table: TableSnapshot, run_id: str, builds_on: str | None = None) -> Undo | None:
    """None if the run has no load in the table as it stands. An output's loads on `builds_on` count as the run's."""
    later: list[str] = []
    loads: list[CommitMetadata | BatchCommitMetadata] = []
    version, preparing = -1, False
    for commit in _in_effect(commits(target.lake, table.location)):
        metadata = CommitMetadata.of(commit)
        batches = filter(None, (BatchCommitMetadata.of(commit, stream) for stream in streams_of(table.properties)))
        load = metadata if metadata and not metadata.carried_forward else next(batches, None)
        # Repairs and `truncate` carry the idempotency key along, and a truncate has no fingerprint.
        once = metadata.idempotency_key if metadata and metadata.fingerprint and not metadata.repair else None
        begun = once is not None and once.partition(":")[0] == builds_on
        if load and (load.run_id == run_id or begun):
            if metadata and metadata.repair == "alter":
                raise ValidationFailed(
                    f"Run {run_id} altered {target.name}.", "Take that back with `smartlake restore`."
                )
            if later:
                raise ValidationFailed(
                    f"Undoing run {run_id} would also lose what came after it in {target.name}: {later[0]}.",
                    f"Undo the later runs first, newest first. {_WAYS_OUT}",
                )
            loads.append(load)
            version, preparing = commit.version - 1, True
        elif metadata and metadata.carried_forward:
            preparing = preparing and commit.operation.startswith(_PREPARATIONS)
            version = commit.version - 1 if preparing else version
        else:
            preparing = False
            if load:
                later.append(f"run {load.run_id}")
            elif commit.changes_data:
                later.append(f"someone's {commit.operation} (version {commit.version})")
    if not loads:
        return None
    consumed = any(isinstance(each, CommitMetadata) and "consumed" in each.inputs for each in loads)
    first = loads[-1] if isinstance(loads[-1], CommitMetadata) else None
    plan = Undo(target, table, run_id, len(loads), version, consumed, first)
    properties_at(target.lake, table, version)
    try:
        # VACUUM leaves the log, so only a read shows whether the files are still there.
        target.lake.session.rows(f"SELECT count(*), max(hash(_metadata.file_name)) FROM {plan.before}")
    except SparkError as error:
        raise ValidationFailed(
            f"Version {version} of {target.name}, from before the run, can no longer be read ({error.condition}).",
            f"Leave the table out with --select. {_WAYS_OUT}",
        ) from None
    return plan


def _in_effect(history: Iterator[Commit]) -> Iterator[Commit]:
    """The commits that no undo and no RESTORE has taken back, without those two."""
    back_to: int | None = None
    for commit in history:
        if back_to is not None and commit.version > back_to:
            continue
        metadata = CommitMetadata.of(commit)
        if metadata and metadata.repair == "undo" and not metadata.carried_forward:
            back_to = metadata.back_to
        elif commit.operation == "RESTORE":
            back_to = commit.restored[-1]
        else:
            yield commit


def _tables_of(target: RepairTarget, outputs: Collection[str] | None) -> Iterator[tuple[RepairTarget, TableSnapshot]]:
    """The model's table and those of its further outputs, as far as they exist."""
    names = (target.name.beside(f"{target.name.name}__{output}") for output in outputs or ())
    for each in (target, *(replace(target, name=name) for name in names)):
        with suppress(ConfigError):
            yield each, _finished(each, each.table())


def _finished(target: RepairTarget, table: TableSnapshot) -> TableSnapshot:
    """An undo that was killed after its commit has yet to put back what describes the rows."""
    if not (table.metadata and table.metadata.repair == "undo" and table.metadata.back_to is not None):
        return table
    described = _described(target, table, table.metadata.back_to)
    if properties.UNFINISHED not in table.properties and described.items() <= table.properties.items():
        return table

    def step(record: AuditRecord) -> str:
        target.writer(finish_rewrite(target.lake, target.table(agreed=table))).set_properties(described)
        return "finished an undo that was killed"

    target.repair("undo", step)
    return target.table()


def _up_to(target: RepairTarget, table: TableSnapshot, version: int) -> Iterator[Commit]:
    return (each for each in commits(target.lake, table.location) if each.version <= version)


def _described(target: RepairTarget, table: TableSnapshot, version: int) -> dict[str, str]:
    found: dict[str, str] = {}
    for commit in _up_to(target, table, version):
        if commit.operation.startswith(("CREATE", "REPLACE", "SET TBLPROPERTIES")):
            settings = json.loads(commit.parameters.get("properties") or "{}")
            found = {key: settings[key] for key in _DESCRIBING if key in settings} | found
            if not commit.operation.startswith("SET"):
                break
    return found
