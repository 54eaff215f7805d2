"""Running a model that has a key on a batch of messages, so that each of its rows keeps its message's envelope.

The model sees only the messages' own columns. A SQL model runs as a lateral subquery on each message's number, which
Spark turns into one pass. Under Debezium, a message for which it gives no row deletes its key.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.connect import functions as F

from dbt_smartlake.config.messages import DEBEZIUM, ENVELOPE
from dbt_smartlake.delta.schema.types import comparable_row, resolve
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.pipeline.model_rows import model_rows
from dbt_smartlake.pipeline.reading.debezium_changes import DebeziumChanges
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.messages.batch import MESSAGE, PARTITION
from dbt_smartlake.sources.messages.debezium import BEFORE
from dbt_smartlake.sources.messages.source import MessageInput
from dbt_smartlake.sources.modes.base import InputCoverage, ModeSelection
from dbt_smartlake.sources.row_wise_check import NotRowWise, check_row_wise
from dbt_smartlake.sources.snapshot import FilteredSource
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.spark.user_sql import planned
from dbt_smartlake.sql.log_order import LOG_ORDER, first_deliveries, in_log_order
from dbt_smartlake.sql.quoting import enclosed, quote, quote_all, select_list
from dbt_smartlake.sql.rewrite import replace_relations, without_terminator

#: Spark keeps a column's metadata through a plain select or a new name, and through nothing that could change it.
_ORIGIN = "smartlake.origin"
_EACH, _KEY = "_smartlake_each", "_smartlake_message_key"
_PUTS = f"NOT {ENVELOPE}.is_delete"
_SAME = f"m.{MESSAGE} = e.{MESSAGE}"


class FollowedMessages:
    def __init__(
        self,
        target: TargetTable,
        selection: ModeSelection,
        binder: Binder,
        transformed: Callable[[DataFrame], DataFrame],
    ) -> None:
        assert isinstance(selection.main, MessageInput)
        self._target, self._selection, self._binder, self._transformed = target, selection, binder, transformed
        self._main, self._session = selection.main, target.lake.session
        #: What the mode's position must hold besides.
        self.position: dict[str, Any] = {}
        #: What else the commit metadata's `inputs` must hold, once the load's rows have been checked.
        self.progress: Callable[[LoadContext], Mapping[str, object]] = lambda load: {}

    def rows(self) -> tuple[DataFrame, InputCoverage]:
        """For a history they are events, with an ENVELOPE. Other tables get the last row of each key."""
        target, batch, coverage = self._target, self._main.batch, self._binder.coverage
        schema, only_selects = self._row_wise_schema()
        key = resolve(schema, target.config.unique_key, "unique_key")
        if self._main.config.format == DEBEZIUM:
            origins = {field.name: field.metadata[_ORIGIN] for field in schema if _ORIGIN in (field.metadata or {})}
            changes = DebeziumChanges(target, self._selection, batch, origins, key)
            messages, self.position, self.progress = changes.messages(), changes.position, changes.kept_out.save
            if self._selection.snapshot:  # It closes keys, so it is guarded as an extract is.
                coverage = replace(coverage, propagates_deletes=True)
            if only_selects and len(origins) == len(schema) and not batch.unsent:  # The model need not run.
                values = {name: f"IF({_PUTS}, e.{quote(origins[name])}, NULL)" for name in schema.names}
                values[ENVELOPE], given = f"e.{ENVELOPE}", f"{messages} e"
                coverage = replace(coverage, is_checkpointed=BEFORE not in batch.ops)
            else:
                modeled = self._modeled(changes.as_given(messages))
                if not target.strategy.takes_deletes:  # The row that the model now leaves out stays in the table.
                    changes.kept_out.add(f"SELECT * FROM {messages} e ANTI JOIN {modeled} m ON {_SAME} WHERE {_PUTS}")
                values = {name: f"m.{quote(name)}" for name in schema.names}
                kept = ", ".join(f"e.{ENVELOPE}.{name}" for name in ("time", "position", "sent", "offset"))
                values[ENVELOPE] = f"struct({kept}, m.{MESSAGE} IS NULL AS is_delete)"
                given = f"{messages} e LEFT JOIN {modeled} m ON {_SAME}"
            values |= {name: f"e.{quote(origins[name])}" for name in key}
            events = f"SELECT {select_list(values)} FROM {given}"
        else:
            modeled = self._modeled(batch.good)
            beside = f"e.{ENVELOPE}" + f", e.{PARTITION}" * (not target.strategy.keeps_history)
            events = f"SELECT m.* EXCEPT ({MESSAGE}), {beside} FROM {batch.good} e JOIN {modeled} m ON {_SAME}"
        if target.strategy.keeps_history:
            return planned(self._session, events), coverage
        return self._last_of_each_key(events, schema, key, coverage)

    def _last_of_each_key(
        self, events: str, schema: T.StructType, key: list[str], coverage: InputCoverage
    ) -> tuple[DataFrame, InputCoverage]:
        session, names = self._session, quote_all(schema.names)
        events = f"SELECT *, {comparable_row(schema[name] for name in key)} AS {_KEY} FROM ({events})"
        deletes = self._main.config.format == DEBEZIUM and self._target.strategy.takes_deletes
        if self._main.config.format == DEBEZIUM:
            events = in_log_order(first_deliveries(events, _KEY, ENVELOPE), _KEY, ENVELOPE)
            events = events if deletes else f"SELECT * FROM ({events}) WHERE NOT {ENVELOPE}.is_delete"
        else:  # A key moves to another partition when the topic gets more.
            newest = f"max({ENVELOPE}.sent) OVER (PARTITION BY {_KEY}, {PARTITION})"
            events = f"SELECT *, struct({newest}, {ENVELOPE}.offset) AS {LOG_ORDER} FROM ({events})"
        ranked = f"SELECT *, rank() OVER (PARTITION BY {_KEY} ORDER BY {LOG_ORDER} DESC) AS {_EACH} FROM ({events})"
        last = session.checkpoint(f"SELECT {names}, {ENVELOPE} FROM ({ranked}) WHERE {_EACH} = 1", "latest")
        if deletes:
            touched = session.view(session.lazy_sql(f"SELECT {names} FROM {last}"), "touched")
            coverage = replace(coverage, touched=touched, propagates_deletes=True)
        return planned(session, f"SELECT {names} FROM {last} WHERE NOT {ENVELOPE}.is_delete"), coverage

    def _row_wise_schema(self) -> tuple[T.StructType, bool]:
        """The model's columns, and whether it only selects. A message's column, unchanged, has its name as _ORIGIN."""
        model, source = self._target.model, self._main.source
        with spark_errors():
            tagged = (
                F.col(quote(name)).alias(name, metadata={_ORIGIN: name}) for name in self._main.batch.schema.names
            )
            given = self._session.lazy_sql(f"SELECT * FROM {self._main.batch.view}").select(*tagged)
        binder = self._binder.with_input(FilteredSource(self._main, given))
        rows = self._transformed(model_rows(self._target.lake, model, binder))
        only_selects = False
        try:
            only_selects = check_row_wise(rows, binder.view(source.relation) or "")
        except NotRowWise as part:
            if not (part.opaque and model.language == "python"):
                raise part.refusal(f"A model with a unique_key takes {source.name} message by message") from None
        with spark_errors():
            return rows.schema, only_selects

    def _modeled(self, messages: str) -> str:
        """A view of the model's rows for those of the `messages` that delete nothing, each with its MESSAGE."""
        target, session, relation = self._target, self._session, self._main.source.relation
        puts, names = f"{messages} WHERE NOT {ENVELOPE}.is_delete", quote_all(self._main.batch.schema.names)
        if target.model.language == "python":
            given = FilteredSource(self._main, session.lazy_sql(f"SELECT {names}, {MESSAGE} FROM {puts}"))
            rows = model_rows(target.lake, target.model, self._binder.with_input(given))
        else:
            one = f"(SELECT {names} FROM {puts} AND {MESSAGE} = {_EACH}.{_EACH})"
            code = replace_relations(
                without_terminator(target.model.code),
                lambda name: one if name.key == relation.key else self._binder.view(name),
            )
            each = f"(SELECT {MESSAGE} AS {_EACH} FROM {puts}) {_EACH}"
            query = f"SELECT model.*, {_EACH}.{_EACH} AS {MESSAGE} FROM {each}, LATERAL {enclosed(code)} model"
            rows = planned(session, query)
        rows = self._transformed(rows)
        with spark_errors():
            if MESSAGE not in rows.columns:
                raise ConfigError(
                    f"The rows of {self._main.source.name} reach Python and SQL transformers with a column {MESSAGE}, "
                    "which says what message each came from. Return it too. It is not stored."
                )
        return session.view(rows, "modeled")
