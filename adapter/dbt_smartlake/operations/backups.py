"""`backup` and `restore`. A backup is a Delta table of its own in the schema `<schema>__smartlake`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timezone

from pydantic import BaseModel, ConfigDict, Field

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import MissingTable, TableResolver, default_location
from dbt_smartlake.delta.log.commit_metadata import FORMAT, CommitMetadata, Progress, check_format
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.lock import table_lock
from dbt_smartlake.delta.table.snapshot import TableSnapshot, count_rows, reopen
from dbt_smartlake.delta.table.writer import CommitConflict
from dbt_smartlake.errors import ConfigError, SmartlakeError, ValidationFailed
from dbt_smartlake.operations.outputs import check_finished, with_tables
from dbt_smartlake.operations.pause import resume
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.operations.stream_offsets import landing_at, properties_at
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.permissions import inheriting_acl
from dbt_smartlake.state.repair_commit import finish_rewrite, rewrite

#: They say what is going on with a table, not what it is.
_PASSING = (properties.PAUSED, properties.PAUSED_STREAMS, properties.ALTER)
#: A restore takes back neither an erasure nor a change of the model's name.
_LASTING = (properties.ERASED, properties.FORMER_OWNERS)
_UNFINISHED = "smartlake restore has not finished. If it is not running, run the same command again"


class BackupOrigin(BaseModel):
    """The property `smartlake.backup`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    format: int = FORMAT
    of: str
    version: int
    location: str
    properties: dict[str, str]
    metadata: CommitMetadata | None = Field(alias="marker")
    #: The repair that made it, to keep rows whose input is gone.
    before: str | None = None


def backup(target: RepairTarget, before: str | None = None, others: Sequence[RepairTarget] = ()) -> str:
    """Gives the backup's id, which is its time in UTC. The `others`, a transform's further outputs, get the same."""
    lake, taken = target.lake, ""

    def step(record: AuditRecord) -> str:
        nonlocal taken
        table = finish_rewrite(lake, target.table())
        while (taken := f"{datetime.now(timezone.utc):%Y%m%d_%H%M%S}") in backups(target):
            pass
        # The model's own copy comes last, since it is the one that lists the backup.
        outputs = with_tables(others)
        check_finished(target, table, [each for _, each in outputs])
        if outputs and target.table().progress.seq != table.progress.seq:  # Under `remote`, no lock keeps loads out.
            raise CommitConflict
        for other, as_checked in outputs:
            lake.log(_copy(other, finish_rewrite(lake, as_checked), taken, before))
        return _copy(target, table, taken, before)

    lake.log(target.repair("backup", step))
    return taken


def _copy(target: RepairTarget, table: TableSnapshot, taken: str, before: str | None) -> str:
    lake, name, version = target.lake, backup_table(target, taken), table.progress.version
    kept = {key: value for key, value in properties_at(lake, table, version).items() if key not in _PASSING}
    origin = BackupOrigin(
        of=table.name.key,
        version=version,
        location=table.location,
        properties=kept,
        marker=table.metadata,
        before=before,
    )
    own = {properties.ACTION: "backup", properties.OWNER: name.key, properties.PROTECTED: "true"}
    settings = {**kept, **own, properties.FORMAT: str(FORMAT), properties.BACKUP: origin.model_dump_json()}
    settings.pop(properties.TARGET, None)
    lake.log(f"Copying {target.name} to {name} ...")
    listing.create_schema(lake.session, lake.profile, name.namespace)
    rows = f"SELECT * FROM {target.name.sql} VERSION AS OF {version}"
    metadata = Progress().next_change(table.metadata, target.run, repair="backup")
    with inheriting_acl(lake, table.location, default_location(lake, name)):
        rewrite(lake, None, replace(table, name=name, properties=settings), rows, metadata)
    copied = count_rows(lake, name)
    if copied != lake.session.rows(f"SELECT count(*) AS n FROM ({rows})")[0]["n"]:
        raise SmartlakeError(f"The backup {name} has {copied} rows, unlike the table. Drop it, and try again.")
    return f"Backed up {copied} rows as {taken}, in {name}."


def keep_only_copy(target: RepairTarget, table: TableSnapshot, repair: str, others: Sequence[RepairTarget] = ()) -> str:
    """Back up a table whose input is deleted before `repair` takes rows from it, unless an earlier try has."""
    for taken in backups(target)[-1:]:
        _, origin = _opened(target, taken)
        if (origin.version, origin.metadata) == (table.progress.version, table.metadata):
            return taken
    return backup(target, repair, others)


def backup_table(target: RepairTarget, taken: str) -> TableName:
    return listing.state_name(target.name, f"{target.name.name.lower()}__backup_{taken}")


def backups(target: RepairTarget) -> list[str]:
    """Oldest first."""
    prefix = backup_table(target, "")
    names = listing.entries(target.lake.session, prefix.namespace)
    return sorted(found[1] for name in names if (found := re.fullmatch(rf"{re.escape(prefix.name)}(\d+_\d+)", name)))


def chosen(target: RepairTarget, taken: str | None) -> str:
    known = backups(target)
    if not known:
        raise ConfigError(f"{target.model} has no backup. `smartlake backup {target.model}` makes one.")
    if taken is not None and taken not in known:
        raise ConfigError(f"{target.model} has no backup {taken}. It has: {', '.join(known)}.")
    # A restore that is run again must not go back to what its first try set aside.
    return taken or next((each for each in reversed(known) if _opened(target, each)[1].before != "restore"), known[-1])


def restore(
    target: RepairTarget,
    taken: str,
    location: str | None = None,
    others: Sequence[tuple[RepairTarget, str | None]] = (),
) -> str:
    """`location` is the model's, where it has one. It counts only if the table is gone. The `others` have theirs."""
    copied = [(other, place) for other, place in others if taken in backups(other)]
    for other, _ in with_tables(each for each, place in others if (each, place) not in copied):
        raise ValidationFailed(
            f"The backup {taken} has no copy of {other.name}, which would get its input a second time.",
            "Name another with --backup, or drop that table.",
        )
    lines = [_restore(target, taken, location, [other for other, _ in copied])]
    lines += [_restore(other, taken, place, []) for other, place in copied]
    if copied and target.table().properties.get(properties.PAUSED) == _UNFINISHED:
        resume(target)
    return " ".join(lines)


def _restore(target: RepairTarget, taken: str, location: str | None, others: Sequence[RepairTarget]) -> str:
    """With `others`, the table is left paused, so that no load finds only some of them restored."""
    lake = target.lake
    copy, origin = _opened(target, taken)
    resolver = TableResolver(lake, target.name, location, False, target.model, lambda: copy.schema)
    with table_lock(lake, target.name):  # Opening may put the catalog right.
        seen = _consumed_since(resolver.open(), origin)
    kept = seen and keep_only_copy(target, seen, "restore", others)

    def step(record: AuditRecord) -> str:
        found = resolver.open()
        if (now := _consumed_since(found, origin)) and not (seen and seen.metadata == now.metadata):
            raise CommitConflict
        table = found if isinstance(found, TableSnapshot) else None
        pause = {key: table.properties[key] for key in _PASSING[:2] if key in table.properties} if table else {}
        stays_paused = pause.get(properties.PAUSED, _UNFINISHED) != _UNFINISHED
        if others and not pause:
            pause = {properties.PAUSED: _UNFINISHED}
            if table:
                target.writer(table).set_properties(pause)
                table = target.table()
        lake.log(f"Copying {copy.name} to {target.name} ...")
        lasting = {key: table.properties[key] for key in _LASTING if key in table.properties} if table else {}
        wanted = landing_at(lake, table, origin.properties | lasting | pause)
        like, rows = replace(copy, name=target.name, properties=wanted), f"SELECT * FROM {copy.name.sql}"
        metadata = (table.progress if table else Progress()).next_change(origin.metadata, target.run, repair="restore")
        with nullcontext() if table else inheriting_acl(lake, copy.location, found.location):
            record.note_commit(rewrite(lake, table, like, rows, metadata, None if table else location))
        restored = target.table()
        extra = [key for key in restored.properties if key not in wanted and not key.startswith("delta.")]
        target.writer(restored).unset_properties(extra)
        message = f"Restored {count_rows(lake, target.name)} rows of {target.name} from {taken}."
        message += f" What it held before is in the backup {kept}." * bool(kept)
        return message + " It stays paused until `smartlake resume`." * stays_paused

    return target.repair("restore", step)


def _opened(target: RepairTarget, taken: str) -> tuple[TableSnapshot, BackupOrigin]:
    copy = reopen(target.lake, backup_table(target, taken))
    origin = BackupOrigin.model_validate_json(copy.properties[properties.BACKUP])
    check_format(origin.format, f"The backup {copy.name}")
    return copy, origin


def _consumed_since(table: TableSnapshot | MissingTable, origin: BackupOrigin) -> TableSnapshot | None:
    """The table, if it has deleted or archived input since the backup, and so holds the only copy of those rows."""
    if isinstance(table, TableSnapshot) and table.metadata and (consumed := table.metadata.inputs.get("consumed")):
        return None if origin.metadata and origin.metadata.inputs.get("consumed") == consumed else table
    return None
