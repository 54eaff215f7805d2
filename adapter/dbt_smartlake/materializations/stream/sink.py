"""The table that a stream writes, and where the stream stands in it, beside any others that write it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pyspark.sql import types as T

from dbt_smartlake.checks.contract import check_contract
from dbt_smartlake.checks.protection import check_replaceable
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.config.row_checks import RowChecksConfig
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import A_VIEW, NOT_IN_CATALOG, describe_intact
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.required_columns import check_schema_min
from dbt_smartlake.delta.schema.types import ddl, find, resolve, storable
from dbt_smartlake.delta.table import portable, properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, read_table
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ConfigError, NoData, SparkError, ValidationFailed
from dbt_smartlake.materializations.builtin.view import create_view, drop_view
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.materializations.stream.offsets import RENEWAL, SavedOffset, SinkState, SourceOffset, read_sink_state
from dbt_smartlake.materializations.stream.sources import StreamSource, model_over
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.table_load import TableLoad
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import ignoring
from dbt_smartlake.sql.quoting import TableName, enclosed, quote_all, select_list
from dbt_smartlake.worker.stream import row_keepers, streams_of


class Paused(NoData):
    """The sink may not be written for now."""


class Sink:
    def __init__(self, lake: Lake, model: Model, config: StreamConfig, run: Run) -> None:
        self.lake, self.model, self.config, self.run = lake, model, config, run
        self.name = config.sink_of(model.relation)
        self.own = self.name.key == model.relation.key
        self.fingerprint = model.fingerprint(config, lake.profile)
        #: With `ignore_delete`, a stream only contributes to rows that others keep.
        self._keeps_rows = bool(config.unique_key) and not config.ignore_delete

    @cached_property
    def table(self) -> TableSnapshot:
        """As it is after `prepare`."""
        return self.open()

    def check_writable(self) -> None:
        table = self._find()
        if table and properties.PAUSED in table.properties:
            raise Paused(f"paused: {table.properties[properties.PAUSED]}")
        if table is None and not self.own:
            raise ConfigError(
                f"sink names {self.name}, which is not a Delta table. Create it first, or remove sink to have the "
                "model make a table of its own. If another model builds it, add `-- depends_on:` with its ref()."
            )
        if table and not self.own and properties.HISTORY in table.properties:
            raise ConfigError(f"sink names {self.name}, a history, whose versions only historize may write.")

    @property
    def is_read_only(self) -> bool:
        schemas = {self.model.relation.namespace.lower(), *self.run.own_schemas}
        return self.name.namespace.lower() not in schemas and self.lake.profile.leaves_out(f"writes to {self.name}")

    def prepare(self, schema: T.StructType) -> None:
        """Make the model's relation, and have the sink fit rows of `schema`."""
        if self.own:
            self._load_nothing(schema, self.run)
            return
        session, model = self.lake.session, self.model
        check_schema_min(session, schema, self.config.schema_min, "The model")
        if model.contract:
            check_contract(session, schema, model.contract.types, T.StructType())
        self._add_columns(self.open(), schema)
        self._make_view()

    def maintain(self, schema: T.StructType) -> None:
        config = self.config
        rules = (config.housekeeping, config.retention_hours, config.acl, config.connection)
        if self.own and any(rule is not None for rule in rules):
            self._load_nothing(schema, self.run.model_copy(update={"full_refresh": False}))

    def open(self) -> TableSnapshot:
        return read_table(self.lake, self.name, describe_intact(self.lake, self.name))

    def last_position(self) -> SourceOffset | None:
        """Before `prepare`, and so without the checks of `state`."""
        table, stream = self._find(), self.model.relation
        return read_sink_state(commits(self.lake, table.location), table.properties, stream).position if table else None

    def state(self, source: StreamSource) -> SinkState:
        """With a saved offset."""
        model, run = self.model, self.run
        found = self._state_of(model.relation)
        if run.full_refresh and not self.own and not self.config.allow_full_refresh:
            self.lake.log(
                f"{model.name}: --full-refresh is ignored, because {self.name} holds rows that the stream cannot "
                "rebuild. Set allow_full_refresh: true to read the whole source into it again."
            )
        again = run.full_refresh and not self.own and self.config.allow_full_refresh
        # The same word confirms the repair of a table that is gone, and one that is made anew needs the whole source.
        if model.name in run.confirm_repair and not again and (found.saved_offset or not self._is_empty()):
            self.lake.log(f"{model.name}: going on from what the source holds now, without the changes before.")
            return self._save_offset(found, source.present())
        if again or not (found.saved_offset or found.position):
            if not self.config.unique_key and (again or self.own or found.replaced) and not self._is_empty():
                raise self.resync_refusal(f"{self.name} has rows, which appending the whole source could double.")
            start = source.present() if source.begins_now else None
            if not (again or found.replaced) and self._other_streams() and not self._is_empty():
                start = self._position_before_renaming(source) or start
            return self._save_offset(found, start)
        if found.lost:
            raise self.resync_refusal(f"It is not known what the stream has written: {found.lost}.")
        saved = found.saved_offset
        if saved is None or time.time() - saved.time > RENEWAL.total_seconds():
            return self._save_offset(found, found.position)
        # The server compares the property as text, so it must have all of today's fields.
        wanted = saved.model_copy(update={"keeps_rows": self._keeps_rows}).as_property(model.relation)
        return found if wanted.items() <= self.table.properties.items() else self._save_offset(found, found.position)

    def resync_refusal(self, problem: str) -> ValidationFailed:
        resync = "set allow_full_refresh: true and run with --full-refresh"
        if self.own:
            resync += ", which rebuilds the table"
        elif self.config.unique_key:
            resync += f", which upserts the whole source into {self.name} and deletes nothing"
        else:
            resync = f"empty {self.name}, {resync}"
        return ValidationFailed(
            problem,
            f"To resync, {resync}. To keep the sink as it is and do without the missed changes, run once with "
            f"--vars '{{confirm_repair: {self.model.name}}}'.",
        )

    def show_keys(self, source: StreamSource, schema: T.StructType) -> None:
        """Keep a view of the keys that this stream's source has, for the others to ask before they delete."""
        model, config, lake = self.model, self.config, self.lake
        if not self._keeps_rows or not (config.sink or self._other_streams()):
            return
        view = _keys_view(model.relation)
        listing.create_schema(lake.session, lake.profile, view.namespace)
        if source.relation is None or config.udfs:  # A stored view cannot call a session's functions.
            drop_view(lake.session, view)
            return
        key = quote_all(resolve(schema, config.unique_key, "unique_key"))
        rows = enclosed(model_over(model, source.relation))
        create_view(lake.session, view, f"SELECT {key} FROM {rows} keyed")

    def keys_of_others(self, key: Sequence[str]) -> dict[str, str | None]:
        """For each stream that keeps rows, a query for the values of `key` that it has. None if it cannot say."""
        found: dict[str, str | None] = {}
        for stream in row_keepers(self.table.properties, self.model.relation.key):
            query = found[stream] = f"SELECT {quote_all(key)} FROM {_keys_view(_relation(stream)).sql}"
            try:
                self.lake.session.sql(query)
            except SparkError:
                found[stream] = None
        return found

    def _other_streams(self) -> list[TableName]:
        return [_relation(name) for name in streams_of(self.table.properties) if name != self.model.relation.key]

    def _state_of(self, stream: TableName) -> SinkState:
        return read_sink_state(commits(self.lake, self.table.location), self.table.properties, stream)

    def _position_before_renaming(self, source: StreamSource) -> SourceOffset | None:
        """For a new stream. One that has read the same source, and that the project lacks, may be its old self."""
        in_doubt, known = None, {*self.model.streams, *self.run.confirm_repair}
        for old in (each for each in self._other_streams() if each.key not in known):
            found = self._state_of(old)
            position = found.position or (found.saved_offset.position if found.saved_offset else None)
            if position.source != source.id if position else not found.lost:
                continue
            same = self.fingerprint == (found.fingerprint or (found.saved_offset and found.saved_offset.fingerprint))
            if same and position and self.config.unique_key and source.has_feed:
                return position
            in_doubt = old
        if in_doubt and (harm := self._harm_of_starting_anew(source)):
            raise ValidationFailed(
                f"The stream {in_doubt}, which this project does not have, has loaded {source.name} into {self.name}. "
                f"Starting anew could {harm}.",
                f"If this model is that stream, set alias: {in_doubt.name} and keep it in the schema {in_doubt.schema}"
                f". If that one writes other rows, run once with --vars '{{confirm_repair: {in_doubt.key}}}'.",
            )
        return None

    def _harm_of_starting_anew(self, source: StreamSource) -> str | None:
        if source.begins_now:
            return "miss the changes since its last batch"
        if not self.config.unique_key:
            return "double its rows"
        # The source's rows alone do not tell which have left it.
        deletes = source.has_feed and not (self.config.ignore_delete and self.config.ignore_update_before)
        return "miss the deletes since its last batch" if deletes else None

    def _is_empty(self) -> bool:
        return not self.lake.session.rows(f"SELECT 1 FROM {self.name.sql} LIMIT 1")

    def _save_offset(self, found: SinkState, position: SourceOffset | None) -> SinkState:
        saved_offset = SavedOffset(
            version=found.version,
            time=time.time(),
            seq=found.seq,
            position=position,
            keeps_rows=self._keeps_rows,
            fingerprint=self.fingerprint,
        )
        # This also carries forward the commit metadata of the model that loads the sink.
        TableWriter(self.lake, self.name, self.table).set_properties(saved_offset.as_property(self.model.relation))
        return SinkState(found.version, found.seq, saved_offset, position)

    def _find(self) -> TableSnapshot | None:
        try:
            detail = describe_intact(self.lake, self.name)
        except SparkError as error:
            # The pipeline repairs a table of the model's own.
            if self.own or (error.condition or "").startswith((*NOT_IN_CATALOG, A_VIEW)):
                return None
            raise
        return read_table(self.lake, self.name, detail) if detail["format"] == "delta" else None

    def _load_nothing(self, schema: T.StructType, run: Run) -> None:
        lake = self.lake
        rows = select_list({field.name: f"CAST(NULL AS {ddl(storable(field.dataType))})" for field in schema})
        of_batches = {"metrics_fail_condition", "execution_condition", "skip_unchanged", "main_input"}
        of_batches |= {"inputs_to_ignore_filter", "test_before_commit", *RowChecksConfig.model_fields}
        config = {key: value for key, value in self.model.config.items() if key not in of_batches}
        quiet = replace(lake, record=lambda record: lake.record(record) if record.metadata else None)
        empty = replace(self.model, config=config, inputs=(), code=f"SELECT {rows} LIMIT 0")
        runner.run(TableLoad(quiet, empty, run, load_strategy))

    def _add_columns(self, table: TableSnapshot, schema: T.StructType) -> None:
        plan_schema(None, T.StructType([find(table.schema, field.name) or field for field in schema]), self.config)
        new = [field for field in schema if not find(table.schema, field.name)]
        if new and self.config.allow_schema_evolution == "false":
            raise ValidationFailed(
                f"The model returns {', '.join(field.name for field in new)}, which {self.name} does not have. Its "
                f"columns are: {', '.join(table.schema.names)}.",
                "Give each column the sink's name for it with AS, or set allow_schema_evolution: additions.",
            )
        if new and not (self.run.empty_or_sample or self.is_read_only):
            plan = plan_schema(table.schema, T.StructType([*table.schema, *new]), self.config)
            portable.check_names(self.lake.profile, plan.written, table.properties)
            TableWriter(self.lake, self.name, table).widen_schema(plan)

    def _make_view(self) -> None:
        """So that the model can be tested and referred to like any other."""
        lake, name = self.lake, self.model.relation
        if listing.entries(lake.session, name.namespace).get(name.name.lower()) == "table":
            if not (self.run.full_refresh and self.config.allow_full_refresh and not self.run.empty_or_sample):
                check_replaceable(lake, name, "a view of its sink", look_in_folder=False)
            lake.session.sql(f"DROP TABLE {name.sql}")
        with ignoring("TABLE_OR_VIEW_ALREADY_EXISTS"):  # A rival run has just made it.
            create_view(lake.session, name, f"SELECT * FROM {self.name.sql}")


def _relation(stream: str) -> TableName:
    return TableName.of_key(stream)


def _keys_view(stream: TableName) -> TableName:
    return listing.state_name(stream, f"{stream.name}__keys")
