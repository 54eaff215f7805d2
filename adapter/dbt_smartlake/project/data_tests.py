"""The queries behind `smartlake_loads` and the generic tests. Each row of a test's result is one failure."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import Field, model_validator
from pyspark.sql import types as T

from dbt_smartlake.audit.buffer import AuditBuffer, not_written
from dbt_smartlake.audit.record import AuditRow
from dbt_smartlake.audit.table import LoadsLog
from dbt_smartlake.checks.metrics import AFTER_THE_WRITE, BEFORE_THE_WRITE, check_names, hits_query, unknown_metric
from dbt_smartlake.config.base import C, Config, parse
from dbt_smartlake.config.partitions import Partition, Partitions
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import unless_missing
from dbt_smartlake.delta.schema.required_columns import declared_schema, shortfalls
from dbt_smartlake.delta.schema.types import ddl, find, resolve, storable
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.project.manifest import Nodes, config_of, relation_of
from dbt_smartlake.project.runs import command
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, all_of, enclosed, literal, quote, quote_all, select_list
from dbt_smartlake.sql.rewrite import relations, without_terminator

#: dbt's own materializations, which log no loads.
UNLOGGED = ("table", "view", "incremental", "ephemeral")


class MetricsArguments(Config):
    fail_condition: str = Field(min_length=1)


class SchemaMinArguments(Config):
    columns: dict[str, str] = Field(min_length=1)


class PartitionsArguments(Config):
    partitions: Partitions | None = Field(None, min_length=1)
    query: str | None = Field(None, min_length=1)
    condition: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_list(self) -> PartitionsArguments:
        if self.partitions and self.query:
            raise ValueError("partitions and query are both set. Keep one: each lists the expected partitions.")
        return self


class RowCountArguments(Config):
    metric: str = "rows_read"
    max_drop_pct: float = Field(50, ge=0)
    max_rise_pct: float = Field(50, ge=0)
    loads: int = Field(7, ge=1)
    min_loads: int = Field(1, ge=1)

    @model_validator(mode="after")
    def _can_fail(self) -> RowCountArguments:
        if self.min_loads > self.loads:
            raise ValueError("min_loads is above loads, so the test could never fail. Raise loads.")
        return self


@dataclass(frozen=True)
class RelationQueries:
    """`relation` is as dbt rendered it: a table's name, a subquery over one, or the name of a CTE."""

    lake: Lake
    nodes: Nodes
    audit_buffer: AuditBuffer
    #: Puts file sources in place of their names.
    bind: Callable[[str], str]
    run: Callable[[], Run]
    warn: Callable[[str], None]
    relation: str

    @property
    def name(self) -> TableName:
        if "__dbt__cte__" not in self.relation and (found := relations(self.relation)):
            return found[0]
        node = self.nodes.behind_fixture(self.relation)
        if node is None or node.is_ephemeral_model:
            raise ConfigError(f"{self.relation} is no table. Pass the ref() or source() of one that is not ephemeral.")
        return relation_of(node)

    @property
    def model(self) -> str:
        node = self.nodes.built_by(self.name)
        return str(node.name) if node else self.name.name

    def loads(self) -> str:
        name = self.name
        # A view keeps this query, so it must read the stored log and hold no rows of its own.
        if command() not in ("compile", "generate"):
            try:
                self.audit_buffer.catch_up(self.lake, name, self.model)
            except SmartlakeError as error:
                self.warn(not_written(error))
        return f"({LoadsLog(self.lake, name.namespace).query(name)})"

    def metrics(self, given: Mapping[str, Any]) -> str:
        arguments = _arguments(MetricsArguments, "smartlake_metrics", given)
        last = self._loads(1)
        check_names("fail_condition", arguments.fail_condition, self.model, _metric_names(last))
        hits = hits_query(self.model, arguments.fail_condition, last[0].metrics if last else {})
        return f"SELECT *, {literal(last[0].run_id if last else '')} AS run_id FROM ({hits})"

    def row_count_change(self, given: Mapping[str, Any]) -> str:
        """The newest load against the median of those before it, which one odd load does not move."""
        arguments = _arguments(RowCountArguments, "smartlake_row_count_change", given)
        metric, loads = arguments.metric, self._loads(arguments.loads + 1)
        if metric not in _metric_names(loads):
            raise unknown_metric("metric", metric, _metric_names(loads))
        earlier = [load.metrics[metric] for load in loads[1:] if metric in load.metrics]
        comparable = len(earlier) >= arguments.min_loads and metric in loads[0].metrics
        value, usual = (loads[0].metrics[metric], statistics.median(earlier)) if comparable else (0.0, 0.0)
        change = 100 * (value - usual) / usual if usual else float("inf") if value else 0.0
        fails = change > arguments.max_rise_pct or -change > arguments.max_drop_pct
        row = {
            "data_object_id": self.model,
            "key": metric,
            "value": value,
            "median": usual,
            "change_pct": round(change, 2),
            "loads_compared": len(earlier),
            "run_id": loads[0].run_id if loads else "",
        }
        return f"SELECT {select_list({name: literal(item) for name, item in row.items()})} WHERE {literal(fails)}"

    def schema_min(self, given: Mapping[str, Any]) -> str:
        defaults = {"columns": self._configured("schema_min")}
        arguments = _arguments(SchemaMinArguments, "smartlake_schema_min", defaults, given)
        have = self._schema()
        if have is None:
            return self._unreadable()
        problems = shortfalls(have, declared_schema(self.lake.session, arguments.columns, "smartlake_schema_min"))
        return f"SELECT explode(CAST(array({', '.join(map(literal, problems))}) AS array<string>)) AS problem"

    def expected_partitions(self, given: Mapping[str, Any]) -> str:
        arguments = _arguments(PartitionsArguments, "smartlake_expected_partitions", given)
        have = self._schema()
        if have is None:
            return self._unreadable()
        condition = arguments.condition
        if not (condition or arguments.query or arguments.partitions):
            condition = self._configured("expected_partitions_condition")
        if arguments.query:
            expected = without_terminator(arguments.query)
            names = [each.name for each in listing.query_fields(self.lake.session, self.bind(expected))]
        else:
            # The run's values are for all of its models, so some of their columns may be another's.
            partitions = arguments.partitions or [
                {name: value for name, value in each.items() if find(have, name)}
                for each in self.run().partition_values
            ]
            if not any(partitions):
                return "SELECT '' AS partition WHERE FALSE"
            expected, names = _listed_partitions(partitions), list(partitions[0])
        columns = [resolve(have, [name], "smartlake_expected_partitions")[0] for name in names]
        typed = ", ".join(
            f"CAST({quote(name)} AS {ddl(storable(have[name].dataType))}) AS {quote(name)}" for name in columns
        )
        same = all_of(f"expected.{quote(name)} <=> present.{quote(name)}" for name in columns)
        # Without the alias `typed`, Spark reads WHERE (TRUE) as an alias with a column list.
        wanted = f"SELECT * FROM (SELECT DISTINCT {typed} FROM {enclosed(expected)}) typed"
        present = f"SELECT DISTINCT {quote_all(columns)} FROM {self.relation}"
        return (
            f"SELECT expected.* FROM ({wanted} WHERE {enclosed(condition or 'TRUE')}) expected\n"
            f"LEFT ANTI JOIN ({present}) present ON {same}"
        )

    def is_empty(self) -> str:
        """For a `truncate` model, only the rows in its partitions count."""
        from dbt_smartlake.materializations.truncate.view import rows_left

        node = self.nodes.built_by(names[0]) if (names := relations(self.relation)) else None
        if node is None or node.config.materialized != "truncate":
            return f"SELECT * FROM {self.relation}"
        databases = [each.relation for each in self.nodes.inputs(node) if each.database]
        return rows_left(self.lake, relation_of(node), self.relation, config_of(node), databases)

    def _loads(self, limit: int) -> list[AuditRow]:
        node = self.nodes.built_by(self.name)
        if node and node.config.materialized in UNLOGGED:
            raise ConfigError(no_loads(node))
        return self.audit_buffer.attempts(self.lake, self.name, self.model, limit, only_loaded=True)

    def _configured(self, key: str) -> Any:
        if node := self.nodes.built_by(self.name):
            return config_of(node).get(key)
        source = self.nodes.source_at(self.name)
        return getattr(source.expected, key, None) or None if source else None

    def _schema(self) -> T.StructType | None:
        name = self.name
        query = f"SELECT * FROM {self.relation if relations(self.relation) else name.sql}"
        with suppress(ConfigError), unless_missing():
            return T.StructType(listing.query_fields(self.lake.session, self.bind(query)))
        return None

    def _unreadable(self) -> str:
        """Compiling needs no table and no files, and running this will say what is missing."""
        return f"SELECT * FROM {self.relation}"


def no_loads(node: Any) -> str:
    return (
        f"{node.name} is materialized as {node.config.materialized}, which logs no loads and has no metrics. "
        "Only actions such as historize and copy do."
    )


def _arguments(kind: type[C], test: str, *layers: Mapping[str, Any]) -> C:
    values = {key: value for layer in layers for key, value in layer.items() if value is not None}
    return parse(kind, values, f"arguments of {test}")


def _metric_names(loads: Sequence[AuditRow]) -> list[str]:
    return list(dict.fromkeys([*BEFORE_THE_WRITE, *AFTER_THE_WRITE, *(key for load in loads for key in load.metrics)]))


def _listed_partitions(partitions: Sequence[Partition]) -> str:
    """A query for partitions that all name the same columns, in whatever order and case."""
    names = list(partitions[0])
    lowered = ({name.lower(): value for name, value in each.items()} for each in partitions)
    rows = ", ".join(f"({', '.join(literal(each[name.lower()]) for name in names)})" for each in lowered)
    return f"SELECT * FROM VALUES {rows} AS listed({quote_all(names)})"
