"""The SQL behind our versions of the macros of dbt_utils and dbt_expectations."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from dbt_smartlake.delta.catalog.listing import STATE_SUFFIX
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import literal

#: As Java spells them. A later flag wins over an earlier one.
_REGEX_FLAGS = {"i": "(?iu)", "c": "(?-i)", "m": "(?m)", "s": "(?s)", "x": "(?x)"}


@dataclass(frozen=True)
class PackageQueries:
    adapter: Any

    def tables(self, schema_pattern: str, table_pattern: str, exclude: str, database: str | None) -> str:
        """What other databases have in information_schema.tables. The patterns are those of ILIKE."""
        schemas = [name for name in self.adapter.list_schemas(database) if _is_like(name, schema_pattern)]
        if STATE_SUFFIX not in schema_pattern.lower():
            schemas = [name for name in schemas if not name.endswith(STATE_SUFFIX)]
        # dbt's cache lacks the tables that a hook or a `transform` has made.
        listed = (self.adapter.Relation.create(database=database, schema=name) for name in schemas)
        found = sorted(
            (each.schema, each.identifier, str(each.type))
            for schema in listed
            for each in self.adapter.list_relations_without_caching(schema)
            if _is_like(each.identifier, table_pattern) and not _is_like(each.identifier, exclude or "")
        )
        rows = ", ".join(f"({', '.join(map(literal, row))})" for row in found or [("", "", "")])
        return f"SELECT * FROM VALUES {rows} AS found (table_schema, table_name, table_type) WHERE table_name != ''"

    def regexp_instr(self, text: str, regexp: str, position: object, occurrence: object, raw: bool, flags: str) -> str:
        if (str(position), str(occurrence)) != ("1", "1"):
            raise ConfigError("regexp_instr: Spark finds only a text's first match. Leave out position and occurrence.")
        if unknown := [flag for flag in flags or "" if flag not in _REGEX_FLAGS]:
            raise ConfigError(f"Spark has no regex flag {unknown[0]!r}. It has {', '.join(_REGEX_FLAGS)}.")
        inline = "".join(_REGEX_FLAGS[flag] for flag in flags or "")
        # Unless it is raw, the package takes it for the inside of a SQL string.
        pattern = literal(f"{inline}{regexp}") if raw else f"'{inline}{regexp}'"
        return f"regexp_instr({text}, {pattern})"


def _is_like(name: str, pattern: str) -> bool:
    # The package puts the pattern into a SQL string, where one backslash or two escape a wildcard.
    parts = re.findall(r"\\+[%_]|.", pattern, re.DOTALL)
    regex = "".join({"%": ".*", "_": "."}.get(part) or re.escape(part[-1]) for part in parts)
    return re.fullmatch(regex, name, re.IGNORECASE | re.DOTALL) is not None
