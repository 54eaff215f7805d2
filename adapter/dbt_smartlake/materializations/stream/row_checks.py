"""The SQL with which a stream keeps rows out of its sink, counts them and quarantines them."""

from __future__ import annotations

from pyspark.sql import types as T

from dbt_smartlake.checks.row_checks import BROKEN, RowChecks
from dbt_smartlake.config.row_checks import BAD_VALUE
from dbt_smartlake.delta.catalog.resolve import TableResolver
from dbt_smartlake.errors import SparkError
from dbt_smartlake.materializations.stream.sink import Sink
from dbt_smartlake.materializations.stream.sources import StreamSource
from dbt_smartlake.pipeline.target_table import configured_location
from dbt_smartlake.sources.files.bad_rows import as_quarantined, has_erased_columns
from dbt_smartlake.spark.permissions import FolderPermissions, configured_permissions
from dbt_smartlake.sql.quoting import select_list
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys
from dbt_smartlake.state.quarantine import Quarantine, set_aside
from dbt_smartlake.worker.stream import BAD_ROWS, ORDER, PUT, SCREENED, STAGED, STEP, BatchQuarantine

_NOW = "current_timestamp()"


class StreamScreening:
    """Its rows have ORDER, and the columns `named` in the sink's types."""

    def __init__(self, sink: Sink, source: StreamSource, named: T.StructType) -> None:
        self._sink, self._source, self._named, self._erased = sink, source, named, ErasedKeys(sink.lake, sink.name)
        config = sink.config if sink.config.unique_key else sink.config.model_copy(update={"on_duplicate_key": "fail"})
        self.checks = RowChecks(config, sink.model.inputs[0].quarantines, bool(self._erased.column_sets()))
        self._table: Quarantine | None = None
        #: The rows that come in. A deleted row is not judged, and one that is read again is not counted.
        self.counted = f"(SELECT * FROM {SCREENED} WHERE {ORDER} % {STEP} = {PUT})"

    def judged(self, rows: str) -> str:
        """A query's rows with BROKEN."""
        checks, own = self.checks, "*"
        if checks.has_erased_keys:
            rows, own = self._erased.marked(f"({rows})", self._named, self._named), f"* EXCEPT ({IS_ERASED})"
        broken = checks.broken(IS_ERASED if checks.has_erased_keys else None)
        return f"SELECT {own}, IF({ORDER} % {STEP} < {PUT}, '', {broken}) AS {BROKEN} FROM ({rows})"

    def declare(self, rows: str) -> None:
        """Makes SCREENED known in the client's session, so that the statements can be checked there."""
        session = self._sink.lake.session
        try:
            session.sql(f"CREATE OR REPLACE TEMPORARY VIEW {SCREENED} AS {self.judged(rows)}")
        except SparkError:
            session.sql(rows)
            self.checks.check_conditions(session, f"({rows})")
            raise

    def tallies(self) -> str:
        rows = f"SELECT {BROKEN} FROM {self.counted}"
        rows += f" UNION ALL SELECT '{BAD_VALUE},' FROM {BAD_ROWS}" * self.checks.takes_bad_values
        return f"SELECT {select_list(self.checks.tallies_as_sql())} FROM ({rows})"

    def quarantine(self) -> BatchQuarantine | None:
        """Makes its table, and publishes what a killed query has left."""
        sink, checks, source = self._sink, self.checks, self._source.bad_rows_schema
        if not checks.names("quarantine"):
            return None
        name, config = sink.model.relation, sink.config
        location = configured_location(sink.lake, name, config.location, config.connection)
        beside = TableResolver(
            sink.lake, name, location, False, sink.model.name, T.StructType, connection=config.connection
        )
        names = [*self._named.names, *(source.names if checks.takes_bad_values else ())]
        self._table = table = Quarantine.prepared(beside, names, self._permissions)
        self.settle()
        listed = set_aside(self._named, f"array_remove(split({BROKEN}, ','), '')", _NOW)
        rows = f"SELECT {listed} FROM {self.counted} WHERE {checks.breaks('quarantine')}"
        if checks.takes_bad_values:
            is_safe = has_erased_columns(source, self._erased)
            rows += " UNION ALL " + as_quarantined(
                BAD_ROWS, source, _NOW, self._erased, self._named, keeps_values=is_safe
            )
        return BatchQuarantine(rows, table.folder, table.insert(f"SELECT * FROM {STAGED}"))

    def settle(self) -> None:
        if (table := self._table) is None:
            return
        if table.catch_up(self._sink.table.location):
            table.clear()
        if permissions := self._permissions(table.table.location):
            permissions.apply()

    def _permissions(self, location: str) -> FolderPermissions | None:
        lake, config = self._sink.lake, self._sink.config
        return configured_permissions(lake, config.acl or lake.profile.connection(config.connection).acl, location)
