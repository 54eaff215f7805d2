"""A batch of Debezium's messages as changes of single keys, with whole rows.

A truncate and a later snapshot become deletes of the keys that they remove. A large value that an update has not sent
is taken from the change before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.schema.types import column, comparable_row, ddl, find
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.pipeline.reading.kept_out_changes import KeptOutChanges
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.files.bad_rows import has_erased_columns
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH
from dbt_smartlake.sources.messages.batch import MESSAGE, OP, UNSENT, Batch
from dbt_smartlake.sources.messages.debezium import BEFORE, CREATE, READ, TRUNCATE, UPDATE
from dbt_smartlake.sources.modes.base import ModeSelection
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.log_order import LOG_ORDER, first_deliveries, in_log_order
from dbt_smartlake.sql.quoting import any_of, literal, quote, quote_all, select_list
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys
from dbt_smartlake.state.event_store import ENVELOPE_FIELD, EventStore, envelope_of

_KEY, _IS_NEW = "_smartlake_message_key", "_smartlake_is_new"
_TIME, _SENT = f"unix_micros({ENVELOPE}.time)", f"unix_micros({ENVELOPE}.sent)"


class DebeziumChanges:
    def __init__(
        self,
        target: TargetTable,
        selection: ModeSelection,
        batch: Batch,
        origins: Mapping[str, str],
        key: Sequence[str],
    ) -> None:
        """`origins` names the message's column behind each of the model's that passes one on unchanged."""
        self._target, self._selection, self._batch, self._session = target, selection, batch, target.lake.session
        self._source, self._table = selection.main.source.name, target.continued
        self._check_key(origins, key, selection.position.get("key"))
        self._key = [batch.schema[origins[name]] for name in key]
        #: The table's column for each of the message's that it has.
        self._stored = {
            origin: field
            for name, origin in origins.items()
            if self._table and (field := find(self._table.schema, name))
        }
        #: What the mode's position must hold besides.
        self.position: dict[str, Any] = {}
        self.kept_out = KeptOutChanges(target, batch, origins, key)

    def messages(self) -> str:
        """A view or subquery with the batch's columns, MESSAGE, ENVELOPE, UNSENT and PATH."""
        names = quote_all([*self._batch.schema.names, MESSAGE, OP, ENVELOPE, UNSENT, PATH])
        rows = f"SELECT {names} FROM {self._batch.good} WHERE {OP} != '{TRUNCATE}'"
        if BEFORE in self._batch.ops:  # The old row of an update counts only where the key has changed.
            kept = f"SELECT {self._identity()} AS kept FROM {self._batch.good} WHERE {OP} = '{UPDATE}'"
            rows = f"SELECT * FROM ({rows}) ANTI JOIN ({kept}) ON {OP} = '{BEFORE}' AND {self._identity()} = kept"
        if deletes := list(self._deletes(rows)):
            rows = f"SELECT * FROM {self._session.checkpoint(' UNION ALL '.join([rows, *deletes]), 'changes')}"
        return self._filled(rows) if self._batch.unsent else f"({rows})"

    def as_given(self, messages: str) -> str:
        """For the model, which fails if it uses a value that is still not known."""
        if not self._batch.unsent or self._target.confirmed:
            return messages
        values = {}
        for name in self._batch.unsent:
            problem = (
                f" of {self._source} leaves out the value of {name}, which is large and has not changed, and the table "
                f"does not have it. Nothing was written.\nTo load it as NULL, {self._target.how_to_confirm}. So that "
                "Debezium sends such values from now on, give the database's table REPLICA IDENTITY FULL."
            )
            refusal = f"raise_error(concat({PATH}, {literal(problem)}))"
            values[name] = f"IF(array_contains({UNSENT}, {literal(name)}), {refusal}, {quote(name)})"
        return f"(SELECT * EXCEPT ({quote_all(values)}), {select_list(values)} FROM {messages})"

    def _check_key(self, origins: Mapping[str, str], key: Sequence[str], sent: Sequence[str] | None) -> None:
        """A delete may have nothing but its message's key."""
        if computed := [name for name in key if name not in origins]:
            raise ConfigError(
                f"unique_key names {computed[0]}, which the model computes, so a delete in {self._source} could not "
                "find its row. Select the key's columns as they are, under any name, and compute it in a later model."
            )
        if sent and {origins[name].lower() for name in key} != {name.lower() for name in sent}:
            raise ConfigError(
                f"The messages of {self._source} have the key ({', '.join(sent)}), and a delete has nothing else. "
                "Set unique_key to those columns, or change the connector's message.key.columns."
            )

    def _identity(self) -> str:
        return f"struct({comparable_row(self._key)} AS key, {ENVELOPE}.position, {ENVELOPE}.sent, {ENVELOPE}.offset)"

    def _deletes(self, rows: str) -> Iterator[str]:
        """Queries for further rows. They need not spare a key that comes again, since the order of the log does."""
        names, before = quote_all(field.name for field in self._key), self._selection.position.get("truncate")
        keys = f"SELECT {names} FROM ({rows})"
        if table := self._table:
            stored = select_list({each.name: self._from_table(table.schema, each) for each in self._key})
            keys += f" UNION ALL SELECT {stored} FROM {table.name.sql} t WHERE {table.is_current('t')}"
        if before:  # Another partition may bring a change from before it only now.
            yield self._deleting(f"SELECT {names} FROM ({rows}) WHERE {_TIME} <= {before['time']}", **before)
        for truncate in self._new_truncates(before):
            yield self._deleting(keys, **truncate)
            self.position["truncate"] = truncate
        if snapshot := self._selection.snapshot:
            read = f"SELECT {names} FROM {self._batch.view} WHERE {OP} = '{READ}' AND {_SENT} >= {snapshot.sent}"
            yield self._deleting(f"({keys}) EXCEPT {read}", snapshot.time, None, snapshot.sent)

    def _new_truncates(self, last: Mapping[str, Any] | None) -> list[dict[str, Any]]:
        if TRUNCATE not in self._batch.ops:
            return []
        found = self._session.rows(
            f"SELECT {_TIME} AS time, {ENVELOPE}.position, min({_SENT}) AS sent FROM {self._batch.good} "
            f"WHERE {OP} = '{TRUNCATE}' GROUP BY 1, 2 ORDER BY 1, 2"
        )
        known = (last["time"], last["position"] or "") if last else (-(2**63), "")
        return [each for each in found if (each["time"], each["position"] or "") > known]

    def _deleting(self, keys: str, time: int, position: str | None, sent: int) -> str:
        values = {
            field.name: quote(field.name) if field in self._key else f"CAST(NULL AS {ddl(field.dataType)})"
            for field in self._batch.schema
        }
        envelope = envelope_of(f"timestamp_micros({time})", literal(position), f"timestamp_micros({sent})", "TRUE")
        values |= {MESSAGE: "-1L", OP: "'d'", ENVELOPE: envelope, UNSENT: "array()", PATH: "''"}
        return f"SELECT {select_list(values)} FROM (SELECT DISTINCT * FROM ({keys}))"

    def _from_table(self, have: T.StructType, field: T.StructField) -> str:
        stored = self._stored.get(field.name)
        if stored is None and field in self._key:
            raise ValidationFailed(
                f"{self._target.model.relation} has no column for the key {field.name}.", "Set unique_key back."
            )
        return column("t", have, T.StructField(stored.name if stored else "", field.dataType))

    def _earlier(self, rows: str) -> str | None:
        """A query for what the table knows of the rows' keys, and of those that they are moved from."""
        table, fields = self._table, [*self._key, *(self._batch.schema[name] for name in self._batch.unsent)]
        if table is None:
            return None
        events = table.metadata.inputs.get("events") if table.metadata else None
        data = T.StructType([*self._stored.values(), ENVELOPE_FIELD])
        start = "TIMESTAMP '1970-01-01 00:00:00Z'"
        envelope = oldest = envelope_of(start, "NULL", start, "FALSE")
        known = f"SELECT * FROM {table.name.sql} t WHERE {table.is_current('t')}"
        if events and (committed := EventStore(self._target.lake, table.name, events, data, 0).committed()):
            known, envelope = committed, f"coalesce({ENVELOPE}, {oldest})"
        values = {field.name: self._from_table(data, field) for field in fields}
        lacking = ", ".join(literal(name) for name in self._batch.unsent if name not in self._stored)
        values |= {ENVELOPE: envelope, UNSENT: f"CAST(array({lacking}) AS ARRAY<STRING>)"}
        known = self.kept_out.marked(f"SELECT {select_list(values)} FROM ({known}) t", self._batch.unsent)
        known = f"SELECT *, {comparable_row(self._key)} AS {_KEY} FROM ({known})"
        moves = f"SELECT {ENVELOPE}.position AS moved FROM ({rows}) WHERE {OP} = '{CREATE}' AND size({UNSENT}) > 0"
        left = f"SELECT {_KEY} FROM ({known}) SEMI JOIN ({moves}) ON {ENVELOPE}.position = moved"
        return f"SELECT * FROM ({known}) SEMI JOIN (SELECT {_KEY} FROM ({rows}) UNION ALL {left}) USING ({_KEY})"

    def _filled(self, rows: str) -> str:
        """A round fills a key's rows in their order, and then a row that has got a new key from its old one."""
        session, unsent = self._session, self._batch.unsent
        rows = f"SELECT *, {comparable_row(self._key)} AS {_KEY}, TRUE AS {_IS_NEW} FROM ({rows})"
        with spark_errors():
            both = session.lazy_sql(rows)
            bad = f"SELECT *, {comparable_row(self._key)} AS {_KEY} FROM {self._batch.view} WHERE size({MISFITS}) > 0"
            for earlier in filter(None, (self._earlier(rows), self._batch.bad and bad)):
                both = both.unionByName(session.lazy_sql(f"SELECT *, FALSE AS {_IS_NEW} FROM ({earlier})"), True)
        rows = first_deliveries(f"SELECT * FROM {session.view(both, 'changes')}", _KEY, ENVELOPE, _IS_NEW)
        rows, missing = in_log_order(rows, _KEY, ENVELOPE), None
        so_far = f"PARTITION BY {_KEY} ORDER BY {LOG_ORDER} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        while True:
            before, found, values, left = {}, {}, {}, []
            for at, name in enumerate(unsent):
                lacks = f"array_contains({UNSENT}, {literal(name)})"
                cell = f"named_struct('is_known', NOT ({lacks} OR {ENVELOPE}.is_delete), 'value', {quote(name)})"
                before[f"_before{at}"] = (
                    f"last_value(IF({lacks} AND {OP} = '{UPDATE}', NULL, {cell}), TRUE) OVER ({so_far})"
                )
                moved = f"first(IF({ENVELOPE}.is_delete, _before{at}, NULL), TRUE) OVER (PARTITION BY _smartlake_move)"
                found[f"_found{at}"] = f"IF({OP} = '{CREATE}', {moved}, _before{at})"
                values[name] = f"IF({lacks} AND _found{at}.is_known, _found{at}.value, {quote(name)})"
                left.append(f"IF({lacks} AND _found{at}.is_known IS NOT TRUE, {literal(name)}, NULL)")
            values[UNSENT] = f"array_compact(array({', '.join(left)}))"
            before["_smartlake_move"] = f"coalesce({ENVELOPE}.position, CAST({_KEY} AS STRING))"
            for step in (before, found):
                rows = f"SELECT *, {select_list(step)} FROM ({rows})"
            rest = f"* EXCEPT ({quote_all([*before, *found, *values])})"
            view = session.checkpoint(f"SELECT {rest}, {select_list(values)} FROM ({rows})", "filled")
            count = f"SELECT sum(size({UNSENT})) AS n FROM {view} WHERE {_IS_NEW} AND NOT {ENVELOPE}.is_delete"
            rows, earlier_count, missing = f"SELECT * FROM {view}", missing, session.rows(count)[0]["n"]
            if not missing or missing == earlier_count:
                return f"({self._sparing(rows) if missing else rows} WHERE {_IS_NEW})"

    def _sparing(self, rows: str) -> str:
        """A row that will not be stored need not be whole: that of an erased key, or one that a later row replaces."""
        target, unused = self._target, []
        if not target.strategy.keeps_history:
            counting = "TRUE" if target.strategy.takes_deletes else f"NOT {ENVELOPE}.is_delete"
            unused.append(f"{LOG_ORDER} < max(IF({counting}, {LOG_ORDER}, NULL)) OVER (PARTITION BY {_KEY})")
        erased, named = ErasedKeys(target.lake, target.model.relation), T.StructType(list(self._stored.values()))
        if self._table and erased.column_sets() and has_erased_columns(named, erased):
            values = select_list({field.name: quote(origin) for origin, field in self._stored.items()})
            marked = erased.marked(f"(SELECT {MESSAGE}, {values} FROM ({rows}))", named, self._table.schema)
            gone = f"SELECT DISTINCT {MESSAGE}, {IS_ERASED} FROM ({marked}) WHERE {IS_ERASED}"
            rows = f"SELECT * FROM ({rows}) LEFT JOIN ({gone}) USING ({MESSAGE})"
            unused.append(IS_ERASED)
        spared = f"SELECT * EXCEPT ({UNSENT}), IF({any_of(unused)}, array(), {UNSENT}) AS {UNSENT} FROM ({rows})"
        return f"SELECT * FROM {self._session.checkpoint(spared, 'filled')}"
