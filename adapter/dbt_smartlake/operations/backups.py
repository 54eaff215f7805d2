"""`backup` and `restore`. A backup is a Delta table of its own in the schema `<schema>__smartlake`."""

from __future__ import annotations

import re
from datetime import datetime, timezone

from pydantic import BaseModel, ConfigDict

from dbt_smartlake.config.run import Run
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.operations.bookmarks import landing_at, properties_at
from dbt_smartlake.operations.repair import Subject, committed, repairing
from dbt_smartlake.sql import TableName
from dbt_smartlake.tables import catalog, properties
from dbt_smartlake.tables.marker import FORMAT, Marker, check_format
from dbt_smartlake.tables.opening import Opener
from dbt_smartlake.tables.rewrite import Content, repair_marker, rewrite
from dbt_smartlake.tables.table import Table, count_rows, reopen
from dbt_smartlake.tables.writer import TableWriter

#: They say what is going on with a table, not what it is.
_PASSING = (properties.PAUSED, properties.PAUSED_STREAMS, properties.ALTER)


class Origin(BaseModel):
    """The property `smartlake.backup`."""

    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    of: str
    version: int
    location: str
    properties: dict[str, str]
    marker: Marker | None


def backup(subject: Subject, run: Run) -> str:
    """Gives the backup's id, which is its time in UTC."""
    lake = subject.lake
    with repairing(subject, "backup", run) as attempt:
        table = subject.table()
        taken = f"{datetime.now(timezone.utc):%Y%m%d_%H%M%S}"
        while taken in backups(subject):
            taken = f"{datetime.now(timezone.utc):%Y%m%d_%H%M%S}"
        name, version = backup_table(subject, taken), table.progress.version
        kept = {key: value for key, value in properties_at(lake, table, version).items() if key not in _PASSING}
        origin = Origin(
            of=subject.name.key, version=version, location=table.location, properties=kept, marker=table.marker
        )
        own = {properties.ACTION: "backup", properties.OWNER: name.key, properties.PROTECTED: "true"}
        settings = {**kept, **own, properties.FORMAT: str(FORMAT), properties.BACKUP: origin.model_dump_json()}
        settings.pop(properties.TARGET, None)
        lake.say(f"Copying {subject.name} to {name} ...")
        catalog.create_schema(lake.session, lake.profile, name.schema)
        rows = f"SELECT * FROM {subject.name.sql} VERSION AS OF {version}"
        content = Content(rows, table.schema, table.partition_by, settings, table.comment)
        rewrite(lake, name, None, content, repair_marker(None, table.marker, "backup", run))
        copied = count_rows(lake, reopen(lake, name))
        if copied != lake.session.rows(f"SELECT count(*) AS n FROM ({rows})")[0]["n"]:
            raise SmartlakeError(f"The backup {name} has {copied} rows, unlike the table. Drop it, and try again.")
        attempt.message = f"Backed up {copied} rows as {taken}, in {name}."
        lake.say(attempt.message)
    return taken


def backup_table(subject: Subject, taken: str) -> TableName:
    return TableName(f"{subject.name.schema}__smartlake", f"{subject.name.name.lower()}__backup_{taken}")


def backups(subject: Subject) -> list[str]:
    """Oldest first."""
    prefix = backup_table(subject, "")
    names = (entry.name for entry in catalog.entries(subject.lake.session, prefix.schema))
    return sorted(found[1] for name in names if (found := re.fullmatch(rf"{re.escape(prefix.name)}(\d+_\d+)", name)))


def chosen(subject: Subject, taken: str | None) -> str:
    known = backups(subject)
    if not known:
        raise ConfigError(f"{subject.model} has no backup. `smartlake backup {subject.model}` makes one.")
    if taken is not None and taken not in known:
        raise ConfigError(f"{subject.model} has no backup {taken}. It has: {', '.join(known)}.")
    return taken or known[-1]


def restore(subject: Subject, run: Run, taken: str, location: str | None = None) -> str:
    """`location` is the model's, where it has one. It counts only if the table is gone."""
    lake = subject.lake
    copy = reopen(lake, backup_table(subject, taken))
    origin = Origin.model_validate_json(copy.properties[properties.BACKUP])
    check_format(origin.format, f"The backup {copy.name}")
    with repairing(subject, "restore", run) as attempt:
        found = Opener(lake, subject.name, location, False, subject.model, lambda: copy.schema).open()
        table = found if isinstance(found, Table) else None
        pause = {key: table.properties[key] for key in _PASSING[:2] if key in table.properties} if table else {}
        lake.say(f"Copying {copy.name} to {subject.name} ...")
        content = Content(
            f"SELECT * FROM {copy.name.sql}",
            copy.schema,
            copy.partition_by,
            landing_at(lake, table, origin.properties | pause),
            copy.comment,
        )
        marker = repair_marker(table, origin.marker, "restore", run)
        writer = rewrite(lake, subject.name, table, content, marker, None if table else location)
        restored = subject.table()
        extra = [key for key in restored.properties if key not in content.properties and not key.startswith("delta.")]
        TableWriter(lake, subject.name, restored).unset_properties(extra)
        message = f"Restored {count_rows(lake, restored)} rows of {subject.name} from {taken}."
        return committed(attempt, writer, message + " It stays paused until `smartlake resume`." * bool(pause))
