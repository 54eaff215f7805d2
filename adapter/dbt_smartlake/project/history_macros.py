"""The queries behind the history macros."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.catalog.resolve import unless_missing
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.schema.timeline import Strand, timeline
from dbt_smartlake.delta.schema.types import resolve
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import read_table
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.builtin.node import table_at
from dbt_smartlake.materializations.historize.columns import OTHER_COLUMNS, Scd2Layout
from dbt_smartlake.materializations.historize.materialization import Historize
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.project.manifest import Nodes, config_of, relation_of
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import enclosed, literal, quote
from dbt_smartlake.sql.rewrite import relations
from dbt_smartlake.state.corrections import Corrections


@dataclass(frozen=True)
class HistoryQueries:
    """`relation` is as dbt rendered it: a table's name, a subquery over one, or a unit test's fixture."""

    lake: Lake
    nodes: Nodes
    relation: str

    def current(self) -> str:
        return self._described()[0].current(self.relation)

    def as_of(self, time: object, known_at: object = None) -> str:
        relation = self.relation if known_at is None else self._as_known(_moment(known_at))
        return self._described()[0].as_of(relation, _moment(time))

    def join_as_of(self, alias: str, on: str, at: str, join: str) -> str:
        if join.lower() not in ("left", "inner"):
            raise ConfigError(f"smartlake_join_as_of: join is {join!r}. It must be left or inner.")
        valid = self._described()[0].holds(quote(alias), enclosed(at))
        return f"{join.upper()} JOIN (SELECT * FROM {self.relation}) {quote(alias)} ON {enclosed(on)} AND {valid}"

    def faults(self) -> str:
        """Compiling needs no table, and under `test_before_commit` the first load has yet to make it."""
        columns, key = self._described()
        schema = self._schema(self.relation) or T.StructType([T.StructField(name, T.StringType()) for name in key])
        return columns.faults(self.relation, resolve(schema, key, "unique_key"), schema)

    def timeline(self, others: Sequence[object], columns: object = None) -> str:
        if not others:
            raise ConfigError("smartlake_timeline takes a list of two or more histories, as in [ref('a'), ref('b')].")
        strands = [replace(self, relation=str(each)).strand() for each in (self.relation, *others)]
        if not all(strands):  # Compiling needs no table, and running will say that it is missing.
            missing = (self.relation, *others)[strands.index(None)]
            return f"(SELECT * FROM {missing})"
        found = list(filter(None, strands))
        if columns is None:
            return timeline(found)
        every = T.StructType([field for each in found for field in each.columns])
        given = [str(name) for name in columns] if isinstance(columns, list | tuple) else [str(columns)]
        wanted = {name.lower() for name in resolve(every, given, "smartlake_timeline: columns")}
        return timeline([replace(s, columns=[f for f in s.columns if f.name.lower() in wanted]) for s in found])

    def strand(self) -> Strand | None:
        shape, key = self._described()
        name = next(iter(relations(self.relation)), None) or relation_of(self.nodes.behind_fixture(self.relation))
        if (schema := self._schema(name.sql)) is None:
            return None
        left_out = {each.lower() for each in (*shape.names, *OTHER_COLUMNS, *key)} - {
            (shape.surrogate_key or "").lower()
        }
        return Strand(name.name, self.relation, shape, key, [f for f in schema if f.name.lower() not in left_out])

    def _schema(self, relation: str) -> T.StructType | None:
        with unless_missing(), spark_errors():
            return self.lake.session.sql(f"SELECT * FROM {relation}").schema
        return None

    def _as_known(self, time: str) -> str:
        """Compiling needs no table, and a unit test's fixture has no past."""
        name = next(iter(relations(self.relation)), None)
        detail = table_at(self.lake, name) if name else None
        history = read_table(self.lake, name, detail) if name and detail else None
        if history is None or history.is_placeholder or not history.history:
            return self.relation
        return Corrections(self.lake, history.name).as_known(history, self.relation, time)

    def _described(self) -> tuple[Scd2Columns, list[str]]:
        name = next(iter(relations(self.relation)), None)
        detail = table_at(self.lake, name) if name else None
        if detail and properties.HISTORY in (found := detail["properties"]):
            return Scd2Columns.model_validate_json(found[properties.HISTORY]), json.loads(found[properties.UNIQUE_KEY])
        node = self.nodes.built_by(name) if name else self.nodes.behind_fixture(self.relation)
        if node is None or node.config.materialized != Historize.name:
            raise ConfigError(f"{name or self.relation} is not a history. Pass the ref() of a historize model.")
        config: HistorizeConfig = load_strategy(Historize.name, config_of(node)).config
        return Scd2Layout.of(self.lake.session, config, None).shape, config.unique_key


def _moment(time: object) -> str:
    try:
        return literal(instant(time))
    except ValueError as error:
        if not isinstance(time, str) or not time.strip():
            raise ConfigError(f"smartlake_as_of: {error}") from None
        return enclosed(time)
