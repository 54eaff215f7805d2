"""`historize` on messages: events whose time, order and deletes are in an envelope, which the event store keeps."""

from __future__ import annotations

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.schema.types import column, columns, ddl
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.dimension import FRESH
from dbt_smartlake.materializations.historize.from_events import Events
from dbt_smartlake.materializations.historize.restatement import ColumnRoles
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sql.log_order import LOG_ORDER, LOG_TIME, first_deliveries, in_log_order
from dbt_smartlake.state.event_store import DELETED, ENVELOPE_FIELD, TIME, envelope_of


class MessageEvents(Events):
    _beside = (ENVELOPE_FIELD,)

    def _time_field(self) -> T.StructField:
        return ENVELOPE_FIELD

    def _incoming(self) -> str:
        load = self._load
        envelope = column("new", load.schema.incoming, ENVELOPE_FIELD)
        return self._with_key(
            f"SELECT {envelope}.time AS {TIME}, {envelope}.is_delete AS {DELETED}, {envelope} AS {ENVELOPE}, "
            f"{columns('new', load.schema.incoming, self._data)} FROM {load.rows} new"
        )

    def _implied(self) -> str:
        return f"SELECT *, CAST(NULL AS {ddl(ENVELOPE_FIELD.dataType)}) AS {ENVELOPE} FROM ({super()._implied()})"

    def _placed(self, events: str) -> str:
        """An event from before the history followed messages counts as one that was sent at its time."""
        envelope = f"coalesce({ENVELOPE}, {envelope_of(TIME, 'NULL', TIME, DELETED)}) AS {ENVELOPE}"
        events = first_deliveries(f"SELECT * EXCEPT ({ENVELOPE}), {envelope} FROM ({events})", KEY, ENVELOPE, FRESH)
        # Rows of one message that differ share the first place, and are refused.
        order = f"PARTITION BY {KEY}, {LOG_TIME} ORDER BY {LOG_ORDER} DESC"
        return (
            f"SELECT * EXCEPT ({TIME}, {LOG_TIME}, {LOG_ORDER}), {LOG_TIME} AS {TIME}, "
            f"rank() OVER ({order}) AS _smartlake_place FROM ({in_log_order(events, KEY, ENVELOPE)})"
        )


def events_of(load: LoadContext, config: HistorizeConfig, layout: Scd2Layout, roles: ColumnRoles) -> Events:
    return (MessageEvents if config.change_time == ENVELOPE else Events)(load, config, layout, roles)
