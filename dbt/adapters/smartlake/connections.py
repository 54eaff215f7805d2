"""dbt's connections, served by Spark Connect sessions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.context import SpawnContext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt.adapters.base.connections import BaseConnectionManager
from dbt.adapters.base.query_headers import MacroQueryStringSetter
from dbt.adapters.contracts.connection import AdapterResponse, Connection, ConnectionState, Identifier
from dbt.adapters.events.logging import AdapterLogger
from dbt.adapters.events.types import SQLQuery, SQLQueryStatus
from dbt.adapters.smartlake.signals import Interrupts
from dbt.flags import get_flags
from dbt_common.events.contextvars import get_node_info
from dbt_common.events.functions import fire_event
from dbt_common.exceptions import DbtDatabaseError, DbtRuntimeError

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import SmartlakeError, SparkError
from dbt_smartlake.lineage import sender
from dbt_smartlake.project.profiles import has_other_targets
from dbt_smartlake.project.runs import command
from dbt_smartlake.spark import user_sql
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.session import Session
from dbt_smartlake.spark.session_pool import SessionPool

if TYPE_CHECKING:
    import agate
    import pyarrow

logger = AdapterLogger("Smartlake")
_RUN_NODES = ("run", "build", "seed", "snapshot", "test")


@dataclass
class SmartlakeResponse(AdapterResponse):
    metrics: dict[str, Any] | None = None


class SmartlakeConnectionManager(BaseConnectionManager):
    """A dbt connection is only a name here. Its thread borrows a session when it first needs Spark."""

    TYPE = "smartlake"

    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        self._config = config
        # `dbt debug` hands over the profile alone.
        root = Path(getattr(config, "project_root", None) or getattr(get_flags(), "PROJECT_DIR", None) or ".").resolve()
        others = has_other_targets(config.profile_name)
        self.profile: Profile = config.credentials.profile(root, others)  # type: ignore[assignment]
        #: Rewrites each statement before it runs. The adapter sets it.
        self.bind: Callable[[str], str] = lambda sql: sql
        client = Client(self.profile, _say)
        self._pool = SessionPool(client)
        self._interrupts = Interrupts(self._pool.cancel)
        if command() in _RUN_NODES:
            client.start_ahead()  # dbt parses the project next.

    def session(self) -> Session:
        """The calling thread's session, which is its own until its node ends."""
        return self._pool.session()

    @contextmanager
    def exception_handler(self, sql: str) -> Iterator[None]:
        try:
            yield
        except SparkError as error:
            logger.debug("Spark failed on:\n{}\n{}", sql, error.detail or str(error))
            raise DbtDatabaseError(str(error)) from None
        except SmartlakeError as error:
            raise DbtRuntimeError(str(error)) from None

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[SmartlakeResponse, agate.Table]:
        if user_sql.does_nothing(sql):
            return _response_of(None), _agate_table(None)
        started = time.perf_counter()
        with self.exception_handler(sql):
            session = self.session()
            if user_sql.alters_session(sql):
                session.is_dirty = True  # The next node gets another session.
            statement = self.query_header.add(self.bind(sql)) if self.query_header else self.bind(sql)
            connection = self.get_if_exists()
            name = connection.name if connection else None
            fire_event(SQLQuery(conn_name=name or "", sql=statement, node_info=get_node_info()))
            result = user_sql.run(session, statement, fetch, limit)
        response = _response_of(result)
        elapsed = time.perf_counter() - started
        fire_event(SQLQueryStatus(status=str(response), elapsed=elapsed, node_info=get_node_info()))
        return response, _agate_table(result if fetch else None)

    def add_query(
        self, sql: str, auto_begin: bool = True, bindings: Any = None, abridge_sql_log: bool = False
    ) -> tuple[Connection, None]:
        if bindings:
            raise DbtRuntimeError("adapter.add_query takes no bindings on smartlake. Put the values in the SQL.")
        self.execute(sql)
        return self.get_thread_connection(), None

    def set_query_header(self, query_header_context: dict[str, Any]) -> None:
        self.query_header = MacroQueryStringSetter(self._config, query_header_context)

    def set_connection_name(self, name: str | None = None) -> Connection:
        self._interrupts.install()
        connection = self.get_if_exists()
        if connection is None:
            connection = Connection(Identifier(self.TYPE), name, self._config.credentials)
            self.set_thread_connection(connection)
        connection.name = name or "master"
        return self.open(connection)

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        connection.state = ConnectionState.OPEN
        return connection

    @classmethod
    def close(cls, connection: Connection) -> Connection:
        connection.state = ConnectionState.CLOSED
        return connection

    def release(self) -> None:
        self._pool.release()
        super().release()

    def cancel_open(self) -> list[str]:
        own = self.get_if_exists()
        with self.lock:
            others = [each for each in self.thread_connections.values() if each is not own]
        running = [each.name for each in others if each.name and each.state == ConnectionState.OPEN]
        self._pool.cancel()
        return running

    def clear_transaction(self) -> None:
        """dbt calls this before the project's hooks, and `on-run-end` still runs after `--fail-fast` cancelled."""
        self._pool.resume()

    def cleanup_all(self) -> None:
        try:
            self._pool.close()
            super().cleanup_all()
            sender.flush(self.profile.project_root, _say)
        finally:
            self._interrupts.remove()

    def begin(self) -> None:
        """Each statement is its own transaction."""

    def commit(self) -> None:
        """Each statement is its own transaction."""


def _say(line: str) -> None:
    logger.info("{}", line)


def _response_of(result: pyarrow.Table | None) -> SmartlakeResponse:
    if result is not None and result.num_rows == 1 and result.column_names[:1] == ["num_affected_rows"]:
        count = result.column(0)[0].as_py()
        if count is not None and count >= 0:
            return SmartlakeResponse(_message=f"OK {count}", code="OK", rows_affected=count)
    return SmartlakeResponse(_message="OK", code="OK")


def _agate_table(result: pyarrow.Table | None) -> agate.Table:
    """Arrow's timestamps carry their zone, so nothing here depends on the host's."""
    from dbt_common.clients.agate_helper import empty_table, table_from_data_flat

    if result is None:
        return empty_table()
    names: list[str] = []
    for name in result.column_names:
        unique, repeat = name, 1
        while unique in names:
            repeat += 1
            unique = f"{name}_{repeat}"
        names.append(unique)
    rows = zip(*(column.to_pylist() for column in result.columns), strict=True)
    return table_from_data_flat([dict(zip(names, row, strict=True)) for row in rows], names)
