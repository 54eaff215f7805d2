"""Commits that repair a table instead of loading it."""

from __future__ import annotations

from pydantic import BaseModel

from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.log.commit_metadata import FORMAT, CommitMetadata, check_format
from dbt_smartlake.delta.schema.types import columns, storable_schema
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.persist_docs import comment_statements
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import quote, quote_all

CONSTRAINT = "delta.constraints."
#: Delta sets these itself, and refuses them from anyone else.
DELTAS_OWN = (
    CONSTRAINT,
    "delta.columnMapping.maxColumnId",
    "delta.rowTracking.",
    "delta.inCommitTimestampEnablement",
)
_WHOLE_TABLE = {"spark.sql.sources.partitionOverwriteMode": "static"}


class _Unfinished(BaseModel):
    """The property `smartlake.unfinished`: what Delta cannot set in the commit that replaces a table."""

    format: int = FORMAT
    comment: str
    comments: dict[str, str]
    constraints: dict[str, str]


def rewrite(
    lake: Lake,
    table: TableSnapshot | None,
    like: TableSnapshot,
    rows: str,
    metadata: CommitMetadata,
    location: str | None = None,
) -> TableWriter:
    """Replace rows and progress in one commit. The table keeps its id where that is possible.

    `like` has the name, columns, partitioning, properties and comment that it is to have. `rows` has those columns.
    """
    name, schema = like.name, storable_schema(like.schema)
    writer, rows = TableWriter(lake, name, table), f"SELECT {columns('kept', like.schema, schema)} FROM ({rows}) kept"
    settable = {key: value for key, value in like.properties.items() if not key.startswith(DELTAS_OWN)}
    # A stream's saved offset is a property, and only REPLACE sets properties in the commit that writes the rows.
    streamed = any(key.startswith(properties.STREAM) for key in (*settable, *(table.properties if table else ())))
    same_shape = table and (storable_schema(table.schema), table.partition_by) == (schema, like.partition_by)
    if same_shape and not streamed:
        statement = f"INSERT OVERWRITE {name.sql} ({quote_all(schema.names)}) {rows}"
        writer.commit(metadata, statement, _WHOLE_TABLE)
        writer.set_properties({key: value for key, value in settable.items() if key != properties.COLUMN_MAPPING})
        return writer
    if properties.needs_column_mapping(schema):
        settable[properties.COLUMN_MAPPING] = "name"
    left = _Unfinished(
        comment=like.comment,
        comments={field.name: field.metadata["comment"] for field in like.schema if field.metadata.get("comment")},
        constraints={key: value for key, value in like.properties.items() if key.startswith(CONSTRAINT)},
    )
    if left.comment or left.comments or left.constraints:
        settable[properties.UNFINISHED] = left.model_dump_json()
    settable, later = properties.around_creation(settable)
    statement = create_statement(
        lake,
        name,
        rows,
        replace=table is not None,
        location=location,
        partition_by=like.partition_by,
        table_properties=settable,
    )
    writer.commit(metadata, statement, _WHOLE_TABLE)
    if later:
        TableWriter(lake, name, reopen(lake, name)).set_properties(later)
    if properties.UNFINISHED in settable:
        finish_rewrite(lake, reopen(lake, name))
    return writer


def finish_rewrite(lake: Lake, table: TableSnapshot) -> TableSnapshot:
    """Do what follows a rewrite's commit, also for one that was killed."""
    if properties.UNFINISHED not in table.properties:
        return table
    left, name = _Unfinished.model_validate_json(table.properties[properties.UNFINISHED]), table.name
    check_format(left.format, f"The property {properties.UNFINISHED} of {name}")
    writer = TableWriter(lake, name, table)
    for statement in comment_statements(name, table.comment, table.schema, left.comment, left.comments):
        writer.maintain(statement)
    for key, condition in left.constraints.items():
        if key not in table.properties:
            constraint = quote(key.removeprefix(CONSTRAINT))
            writer.maintain(f"ALTER TABLE {name.sql} ADD CONSTRAINT {constraint} CHECK ({condition})")
    writer.unset_properties([properties.UNFINISHED])
    return reopen(lake, name)
