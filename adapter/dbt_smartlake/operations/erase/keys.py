"""The keys that the user names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow
from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl, resolve, shown, storable
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.builtin.seed import read_rows
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import quote


@dataclass(frozen=True)
class Keys:
    columns: Sequence[str]
    #: As text.
    rows: Sequence[Sequence[str]]

    @staticmethod
    def of_options(given: Sequence[str]) -> Keys:
        """One column given several times is several keys. Several columns given once each are one key."""
        pairs = [each.partition("=")[::2] for each in given]
        if not all(name and value for name, value in pairs):
            raise ConfigError("Write each --key as COLUMN=VALUE, as in --key id=17.")
        names = [name.strip() for name, _ in pairs]
        if len({name.lower() for name in names}) == 1:
            return Keys(names[:1], [[value] for _, value in pairs])
        if len({name.lower() for name in names}) < len(names):
            raise ConfigError("It is not clear which values of --key belong together. List them in a --keys-file.")
        return Keys(names, [[value for _, value in pairs]])

    @staticmethod
    def of_file(path: Path, encoding: str) -> Keys:
        """A CSV whose header names the columns."""
        cells, _ = read_rows(path, encoding=encoding, option="pass --encoding")
        rows = [row for row in zip(*cells.values(), strict=True) if any(map(str.strip, row))]
        if not rows:
            raise ConfigError(f"{path.name} has no keys below its header, {', '.join(cells)}. Give it both.")
        if gap := next((row for row in rows if not all(map(str.strip, row))), None):
            raise ConfigError(f"{path.name}: the row {','.join(gap)} has an empty cell. Give each key all its values.")
        return Keys(list(cells), rows)

    def typed(self, session: Session, schema: T.StructType) -> tuple[str, list[T.StructField]]:
        """A view of the distinct keys in the types of a table, and its columns. No statement holds the values."""
        names = [resolve(schema, [name], "The key")[0] for name in self.columns]
        fields = [T.StructField(name, storable(schema[name].dataType)) for name in names]
        if nested := [field.name for field in fields if not isinstance(field.dataType, T.AtomicType)]:
            raise ConfigError(f"{nested[0]} holds several values, so no key can be given for it. Name another column.")
        texts = pyarrow.table({f"c{at}": [row[at] for row in self.rows] for at in range(len(fields))})
        with spark_errors():
            given = session.view(session.spark.createDataFrame(texts), "keys")
        values = [f"try_cast(c{at} AS {ddl(field.dataType)})" for at, field in enumerate(fields)]
        for at, field in enumerate(fields):
            if misfit := session.rows(f"SELECT c{at} AS text FROM {given} WHERE {values[at]} IS NULL LIMIT 1"):
                raise ConfigError(f"{field.name} is {shown(field.dataType)}, and {misfit[0]['text']!r} is not.")
        listed = ", ".join(f"{value} AS {quote(name)}" for value, name in zip(values, names, strict=True))
        return session.checkpoint(f"SELECT DISTINCT {listed} FROM {given}", "keys"), fields
