"""The `incremental` materialization. A first run builds its table as `table` does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.builtin import IncrementalConfig
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import column, columns, ddl, find, resolve, storable, storable_schema
from dbt_smartlake.delta.table import portable
from dbt_smartlake.delta.table.properties import PLACEHOLDER
from dbt_smartlake.delta.table.snapshot import describe, read_table
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.builtin.columns import evolution, stored_schema
from dbt_smartlake.materializations.builtin.microbatch import Window, batch_window
from dbt_smartlake.materializations.builtin.node import BuiltinNode, CompilationFailed, table_at
from dbt_smartlake.materializations.builtin.row_checks import (
    check_casts,
    check_null_keys_are_new,
    count_keys,
    doubtful_casts,
)
from dbt_smartlake.pipeline.runner import RunResult, no_data
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, enclosed, literal, quote, quote_all, quote_path
from dbt_smartlake.worker.commits import USER_METADATA

# The aliases that dbt's users write their predicates with.
_NEW, _OLD = "DBT_INTERNAL_SOURCE", "DBT_INTERNAL_DEST"
_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
_ADD_ROWS = ("WRITE", "MERGE", "STREAMING UPDATE")
_REBUILD = "run with --full-refresh."
_EVOLVE = f"Set on_schema_change to append_new_columns or sync_all_columns, or {_REBUILD}"


def check_config(node: BuiltinNode) -> None:
    pick_config(IncrementalConfig, node.config)
    batch_window(node)


def skip(node: BuiltinNode, query: str, rebuilds: bool) -> RunResult | None:
    """Under `--empty` and `--sample`, a model whose table holds real rows is only checked. The result says so."""
    flag = node.run.empty_or_sample
    if not flag or not (detail := table_at(node.lake, node.name)) or PLACEHOLDER in detail["properties"]:
        return None
    if rebuilds:
        node.schema_of(node.bound(query))
    else:
        IncrementalWrite(node, query)
    return no_data(f"{flag} leaves the table as it is")


def check_first_build(node: BuiltinNode, query: str, full_refresh: bool) -> None:
    if not full_refresh and (detail := table_at(node.lake, node.name)):
        _check_nothing_is_lost(node, detail)
    if window := batch_window(node):
        query = node.bound(query)
        window.check_rows(node.lake.session, enclosed(query), node.schema_of(query))


def _check_nothing_is_lost(node: BuiltinNode, detail: Mapping[str, Any]) -> None:
    """The table is there after all. It may go if it is empty, or a placeholder that `--empty` or `--sample` made."""
    if PLACEHOLDER not in detail["properties"]:
        if detail["numFiles"]:
            raise ValidationFailed(
                f"{node.name} was not in the catalog when the model was compiled, but it is there and has rows.",
                "Run again to add to it, or with --full-refresh to replace it.",
            )
        return
    for commit in commits(node.lake, detail["location"]) if detail["format"] == "delta" else ():
        if commit.operation.startswith(("CREATE", "REPLACE", "CLONE")):
            break
        if commit.operation in _ADD_ROWS and commit.user_metadata != PLACEHOLDER and commit.changes_data:
            raise ValidationFailed(
                f"{node.name} was made by --empty or --sample, so this run would replace it, but others have added "
                "rows to it.",
                "Run with --full-refresh to replace it. To build on its rows, first run: "
                f"ALTER TABLE {node.name} UNSET TBLPROPERTIES ({literal(PLACEHOLDER)})",
            )


def add_rows(node: BuiltinNode, query: str) -> tuple[str, object]:
    """Gives the statement that did it, and its response."""
    write = IncrementalWrite(node, query)
    return write.statement, write.run()


class IncrementalWrite:
    """A later run: one statement, with the table's new columns before it and its drops after."""

    def __init__(self, node: BuiltinNode, query: str) -> None:
        """Whatever can be refused is refused here."""
        lake, name, config = node.lake, node.name, pick_config(IncrementalConfig, node.config)
        self._node, self._name, self._config = node, name, config
        query, window, detail = node.constrained(node.bound(query)), batch_window(node), describe(lake, name)
        self._partition_by = list(detail["partitionColumns"])
        #: None unless it is Delta.
        self._table = read_table(lake, name, detail) if detail["format"] == "delta" else None
        self._stored = storable_schema(self._table.schema) if self._table else stored_schema(node)
        self._rows = enclosed(query)
        frame = lake.session.sql(query)
        with spark_errors():
            self._incoming = frame.schema
        self._plan = self._plan_schema()
        self._settings: dict[str, str] = {}
        strategy = config.incremental_strategy
        deletes = strategy == "delete+insert" and bool(config.unique_key)
        self._target = name.sql
        if not self._table:
            self._check_possible_without_delta(detail["format"], strategy == "merge" or deletes)
            # Its partition columns stay last, behind any new column.
            self._target += f" ({quote_all(self._plan.written.names)})"
        merges = strategy == "merge" and bool(config.unique_key)
        casts = doubtful_casts(self._incoming, self._plan.written)
        reads_twice = deletes or merges or casts or window
        if reads_twice or self._plan.added or self._plan.widened or not (self._table or strategy == "append"):
            # A model that fails must do so before the schema changes, and only Delta can overwrite what it reads.
            self._rows = lake.session.checkpoint(frame, "increment")
        check_casts(lake.session, self._rows, casts, f"Or set on_schema_change to sync_all_columns, or {_REBUILD}")
        if merges:
            self._check_keys()
        if strategy == "merge":
            self.statement = self._merge()
        elif window:
            self.statement = self._replace_batch(window, detail["format"])
        elif strategy == "insert_overwrite":
            self.statement = self._overwrite()
        else:
            self.statement = self._delete_and_insert() if deletes else f"INSERT INTO {self._target}\n{self._aligned()}"

    def run(self) -> object:
        session, writer = self._node.lake.session, TableWriter(self._node.lake, self._name, self._table)
        if self._table:
            writer.widen_schema(self._plan)
        elif self._plan.added:
            listed = ", ".join(f"{quote_path(path)} {ddl(kind)}" for path, kind in self._plan.added)
            session.sql(f"ALTER TABLE {self._name.sql} ADD COLUMNS ({listed})")
        metadata = {USER_METADATA: PLACEHOLDER} if self._node.run.empty_or_sample else {}
        with session.settings(self._settings | metadata):
            response = self._node.execute(self.statement)
        writer.drop_columns(self._plan)
        return response

    def _check_possible_without_delta(self, file_format: str, merges: bool) -> None:
        if merges or self._plan.widened or self._plan.dropped:
            what = f"the strategy {self._config.incremental_strategy}" if merges else "dropping or widening a column"
            raise ValidationFailed(
                f"{self._name} is a {file_format} table, and {what} needs Delta.",
                f"Remove file_format and {_REBUILD}",
            )

    def _check_keys(self) -> None:
        """MERGE would insert a new key as often as it comes."""
        session, keys = self._node.lake.session, self._keys()
        _, with_null = count_keys(session, self._rows, keys)
        if with_null:
            stored = f"(SELECT {columns('t', self._stored, self._plan.written)} FROM {self._name.sql} AS t)"
            check_null_keys_are_new(session, self._rows, stored, keys)

    def _plan_schema(self) -> SchemaPlan:
        stored, incoming, mode = self._stored, self._incoming, self._config.on_schema_change
        new = [field for field in incoming if not find(stored, field.name)]
        missing = [field.name for field in stored if not find(incoming, field.name)]
        retyped = [
            f"{old.name} ({ddl(old.dataType)} to {ddl(field.dataType)})"
            for field in incoming
            if (old := find(stored, field.name)) and storable(field.dataType) not in (old.dataType, T.NullType())
        ]
        if mode == "fail" and (new or missing or retyped):
            differences = {"New": [field.name for field in new], "Missing": missing, "Changed": retyped}
            raise CompilationFailed(
                "The source and target schemas on this incremental model are out of sync. "
                + " ".join(f"{what}: {', '.join(names)}." for what, names in differences.items() if names),
                _EVOLVE,
            )
        if mode == "ignore" and missing:
            raise ValidationFailed(f"The model no longer returns {', '.join(missing)}.", _EVOLVE)
        syncs = mode == "sync_all_columns"
        wanted = incoming if syncs else T.StructType([*stored, *(new if mode == "append_new_columns" else [])])
        plan = evolution(stored, wanted, drops=syncs, drops_nested=syncs)
        if lost := [name for name in self._partition_by if (name,) in plan.dropped]:
            raise ValidationFailed(
                f"The model no longer returns the partition column {lost[0]}.", f"Return it again, or {_REBUILD}"
            )
        if self._table:
            chosen = {**self._table.properties, **(self._node.config.get("tblproperties") or {})}
            portable.check_change(self._node.lake.profile, plan, chosen, portable.BY_REBUILD)
        return plan

    def _aligned(self) -> str:
        """The rows with the table's columns, in its order. Spark converts the types as it would for dbt-spark."""
        if self._config.on_schema_change == "sync_all_columns":
            listed = columns(_NEW, self._incoming, self._plan.written)
        else:
            listed = ", ".join(map(self._value, self._plan.written))
        return f"SELECT {listed} FROM {self._rows} AS {_NEW}"

    def _value(self, wanted: T.StructField) -> str:
        given = find(self._incoming, wanted.name)
        if given is None:
            return f"NULL AS {quote(wanted.name)}"
        if isinstance(given.dataType, T.AtomicType) or storable(given.dataType) == wanted.dataType:
            return quote(wanted.name)
        # INSERT would pair the fields of a struct by their position.
        return f"{column(_NEW, self._incoming, wanted)} AS {quote(wanted.name)}"

    def _replace_batch(self, window: Window, file_format: str) -> str:
        window.check_rows(self._node.lake.session, self._rows, self._incoming)
        if not self._table:
            statement = self._overwrite()
            window.check_partitions(self._node, self._stored, self._partition_by, self._rows, file_format)
            return statement
        self._settings[_OVERWRITE_MODE] = "STATIC"
        return f"INSERT INTO {self._target} REPLACE WHERE {window.condition(self._plan.written)}\n{self._aligned()}"

    def _overwrite(self) -> str:
        stored, given = self._partition_by, [name.strip("`") for name in self._config.partition_by]
        if {name.lower() for name in stored} != {name.lower() for name in given}:
            raise ValidationFailed(
                f"The table is partitioned by ({', '.join(stored)}), but partition_by says ({', '.join(given)}), "
                "so other rows would be replaced than the model means.",
                f"Set partition_by back to the table's, or {_REBUILD}",
            )
        self._settings[_OVERWRITE_MODE] = "DYNAMIC" if stored else "STATIC"
        return f"INSERT OVERWRITE {self._target}\n{self._aligned()}"

    def _merge(self) -> str:
        config = self._config
        supplied = T.StructType([field for field in self._plan.written if find(self._incoming, field.name)])
        excluded = {name.lower().strip("`") for name in config.merge_exclude_columns}
        updated = resolve(supplied, config.merge_update_columns, "merge_update_columns") or [
            name for name in supplied.names if name.lower() not in excluded
        ]
        same_key = [f"{_NEW}.{key} = {_OLD}.{key}" for key in self._keys()] or ["FALSE"]
        # Predicates may name columns of the model that the table does not have.
        extra = [quote(field.name) for field in self._incoming if not find(supplied, field.name)]
        rows = self._rows
        if config.on_schema_change == "sync_all_columns":
            rows = enclosed(f"SELECT {', '.join([columns('m', self._incoming, supplied), *extra])} FROM {rows} AS m")
        if config.unique_key:
            unmatched = f"{rows} AS {_NEW} ANTI JOIN {self._name.sql} AS {_OLD} ON {self._matches(same_key)}"
            self._check_no_key_is_hidden(unmatched, self._name.sql)
        merge = self._merge_from(rows, same_key)
        if updated:
            merge.when_matched_update({name: f"{_NEW}.{quote(name)}" for name in updated})
        return merge.when_not_matched_insert({name: f"{_NEW}.{quote(name)}" for name in supplied.names}).sql

    def _delete_and_insert(self) -> str:
        """One MERGE, so that no failure leaves the old rows deleted and the new ones missing."""
        keys, predicates = self._keys(), self._matches([])
        staying = f"(SELECT * FROM {self._name.sql} AS {_OLD} WHERE {predicates} IS NOT TRUE)"
        self._check_no_key_is_hidden(f"{self._rows} AS {_NEW}", staying)
        # The source's columns have names of their own, since these predicates may name the table's without an alias.
        listed = ", ".join(f"{key} AS _dbt_key{at}" for at, key in enumerate(keys))
        source = (
            f"SELECT *, NULL AS _dbt_row FROM (SELECT DISTINCT {listed} FROM {self._rows})\n"
            f"UNION ALL SELECT {'NULL, ' * len(keys)}struct(*) FROM ({self._aligned()})"
        )
        same_key = [f"_dbt_key{at} = {_OLD}.{key}" for at, key in enumerate(keys)]
        merge = self._merge_from(enclosed(source), same_key).when_matched_delete()
        values = {name: f"_dbt_row.{quote(name)}" for name in self._plan.written.names}
        return merge.when_not_matched_insert(values, "_dbt_row IS NOT NULL").sql

    def _keys(self) -> list[str]:
        """As SQL. One that is no column's name may be a path into a struct, as in dbt-spark."""
        schema = self._incoming
        return [
            key
            if not find(schema, key) and "." in key and find(schema, key.partition(".")[0].strip("`"))
            else quote(resolve(schema, [key], "unique_key")[0])
            for key in self._config.unique_key
        ]

    def _check_no_key_is_hidden(self, inserted: str, staying: str) -> None:
        """None of the `inserted` rows may have the key of one of the table's that stay."""
        if not self._config.incremental_predicates or self._config.allow_repeated_keys:
            return
        keys = self._keys()
        same_key = all_of(f"{_NEW}.{key} = {_OLD}.{key}" for key in keys)
        shown = f"CAST(struct({', '.join(f'{_NEW}.{key}' for key in keys)}) AS STRING) AS shown"
        query = f"SELECT {shown} FROM {inserted} SEMI JOIN {staying} AS {_OLD} ON {same_key} LIMIT 1"
        if found := self._node.lake.session.rows(query):
            raise ValidationFailed(
                f"The table has the key {found[0]['shown'][1:-1][:200]} in a row that fails incremental_predicates, "
                "so the model's row would be inserted beside it.",
                "Widen the predicates. If both rows are meant to stay, set allow_repeated_keys: true.",
            )

    def _matches(self, same_key: list[str]) -> str:
        return all_of([*same_key, *map(enclosed, self._config.incremental_predicates)])

    def _merge_from(self, source: str, same_key: list[str]) -> Merge:
        return Merge(f"{self._name.sql} AS {_OLD}", f"{source} AS {_NEW}", self._matches(same_key))
