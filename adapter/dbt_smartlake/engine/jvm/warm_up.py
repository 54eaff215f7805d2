"""Work for the engine's second core, which the loads that follow are spared.

A first load spends most of its time loading and first running Spark's code, on one thread. So some of that code is
run here, on a few rows in memory, while the engine opens its catalog.

Later it reads tables' logs, while the command that will load them is still importing Spark's client. Delta builds a
table's state on the first read after each commit, and keeps it for all sessions. It checks for newer commits on every
read, so a request that is lost, late or wrong can only cost time.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_smartlake.engine.state_files import EngineFiles
from dbt_smartlake.sql.quoting import TableName

if TYPE_CHECKING:  # The supervisor starts sooner without pydantic.
    from dbt_smartlake.config.profile import Profile

_QUERY = """SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY id) AS n FROM range(2)) a
FULL JOIN (SELECT xxhash64(struct(id)) AS id, CAST(id AS STRING) AS v FROM range(2)) b ON a.id = b.id
WHERE CASE WHEN v IS NULL THEN true ELSE n > 1 END"""
#: Later ones would be read while loads are using the cores.
_MOST_LOGS = 8
_TICK = 0.05


def scala_object(jvm: Any, name: str) -> Any:
    return getattr(getattr(jvm, f"{name}$"), "MODULE$")


def start(gateway: Any, lake: Path, has_session: threading.Event) -> None:
    """`gateway` is py4j's way to the engine's JVM. Afterwards, the same thread serves `prefetch_logs`."""
    from py4j.java_gateway import JavaGateway  # type: ignore[import-untyped]

    if (os.cpu_count() or 1) > 1:
        # Classes that need each other can deadlock two threads that load them at once, and most need this one.
        scala_object(gateway.jvm, "org.apache.spark.sql.internal.SQLConf")
        # With a connection of its own, the work cannot take the caller's JVM thread, or its active session.
        jvm = JavaGateway(gateway_parameters=gateway.gateway_parameters).jvm
        threading.Thread(target=_work, args=(jvm, lake, has_session), daemon=True).start()


def _work(jvm: Any, lake: Path, has_session: threading.Event) -> None:
    with suppress(Exception):  # Without it, the first load is only slower.
        scala_object(jvm, "org.apache.spark.sql.catalyst.parser.CatalystSqlParser").parsePlan(_QUERY)
        # Nothing else before a session has run a query: the code cache would be made without our settings.
        has_session.wait()
        jvm.org.apache.spark.sql.classic.SparkSession.getDefaultSession().get().newSession().sql(_QUERY).collect()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.Action").logSchema()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.SingleAction").encoder()
        print("Warmed up.", flush=True)
    has_session.wait()
    _serve_prefetches(jvm, lake)


def prefetch_logs(profile: Profile, tables: Iterable[TableName]) -> None:
    """Ask an engine that lives or is starting to read the logs of these tables, if they lie in their usual folders."""
    files = EngineFiles(profile.state_dir)
    # The engine would read without a session's settings.
    if profile.remote or any("delta" in key for key in profile.spark_conf):
        return
    with suppress(OSError, ValueError):
        folders = dict.fromkeys(f"{table.schema}/{table.name}".lower() for table in tables if not table.catalog)
        found = [folder for folder in folders if (profile.lake / folder / "_delta_log").is_dir()]
        if found and files.any_process_lives():
            files.read_ahead.write_text(json.dumps(found[:_MOST_LOGS]))


def _serve_prefetches(jvm: Any, lake: Path) -> None:
    """For as long as the supervisor lives."""
    file = EngineFiles(Path()).read_ahead
    while True:
        with suppress(OSError, ValueError):  # A request that is half written stays for the next look.
            folders = json.loads(file.read_text())
            file.unlink()
            for folder in folders:
                with suppress(Exception):  # The load will meet the same fault, and say what it is.
                    _read_log(jvm, lake / folder)
                    print(f"Read ahead: {folder}", flush=True)
        time.sleep(_TICK)


def _read_log(jvm: Any, folder: Path) -> None:
    sessions = jvm.org.apache.spark.sql.classic.SparkSession
    spark = sessions.getDefaultSession().get()
    sessions.setActiveSession(spark)
    logs = scala_object(jvm, "org.apache.spark.sql.delta.DeltaLog")
    snapshot = logs.forTableWithSnapshot(spark, jvm.org.apache.hadoop.fs.Path(str(folder)))._2()
    snapshot.withStats()
    snapshot.numOfFiles()
