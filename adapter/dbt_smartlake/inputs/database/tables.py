"""The tables of a database schema, with their primary keys."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from dbt_smartlake.inputs.database.server import Server

# Each gives schema, table, column, and the column's place in the primary key.
STANDARD = """
SELECT c.table_schema AS s, c.table_name AS t, c.column_name AS c, k.ordinal_position AS place
FROM information_schema.columns c
JOIN information_schema.tables t ON t.table_schema = c.table_schema AND t.table_name = c.table_name
LEFT JOIN information_schema.table_constraints p
  ON p.table_schema = c.table_schema AND p.table_name = c.table_name AND p.constraint_type = 'PRIMARY KEY'
LEFT JOIN information_schema.key_column_usage k
  ON k.constraint_name = p.constraint_name AND k.table_schema = c.table_schema AND k.table_name = c.table_name
  AND k.column_name = c.column_name
WHERE t.table_type = 'BASE TABLE'
"""
# Its information_schema hides constraints from a role that may only select, and lists each partition as a table.
_POSTGRES = """
SELECT n.nspname::text AS s, t.relname::text AS t, a.attname::text AS c, array_position(p.conkey, a.attnum) AS place
FROM pg_catalog.pg_class t
JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_constraint p ON p.conrelid = t.oid AND p.contype = 'p'
WHERE t.relkind IN ('r', 'p') AND NOT t.relispartition AND n.nspname !~ '^(pg_|information_schema$)'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(t.oid, 'SELECT')
"""


@dataclass
class DatabaseTable:
    columns: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)


def tables_by_schema(server: Server, query: str | None = None) -> dict[str, dict[str, DatabaseTable]]:
    """All that the login may read, from one query."""
    rows = server.rows(query or (_POSTGRES if server.product == "postgresql" else STANDARD))
    found: dict[str, dict[str, DatabaseTable]] = defaultdict(dict)
    for schema, name, column, place in sorted(rows, key=lambda row: (*row[:2], row[3] or 0)):
        table = found[schema].setdefault(name, DatabaseTable())
        table.columns.append(column)
        if place:
            table.key.append(column)
    return dict(found)
