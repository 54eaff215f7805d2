"""Work for a second core while an engine starts.

A first load spends most of its time loading and first running Spark's code, on one thread. So some of that code is
run here, on a few rows in memory, while the engine opens its catalog.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import Any

_QUERY = """SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY id) AS n FROM range(2)) a
FULL JOIN (SELECT xxhash64(struct(id)) AS id, CAST(id AS STRING) AS v FROM range(2)) b ON a.id = b.id
WHERE CASE WHEN v IS NULL THEN true ELSE n > 1 END"""


def start(gateway: Any, has_session: threading.Event) -> None:
    """`gateway` is py4j's way to the engine's JVM."""
    from py4j.java_gateway import JavaGateway  # type: ignore[import-untyped]

    if (os.cpu_count() or 1) > 1:
        # Classes that need each other can deadlock two threads that load them at once, and most need this one.
        scala_object(gateway.jvm, "org.apache.spark.sql.internal.SQLConf")
        # With a connection of its own, it cannot take the caller's thread in the JVM, which holds the active session.
        own = JavaGateway(gateway_parameters=gateway.gateway_parameters)
        threading.Thread(target=_warm_up, args=(own.jvm, has_session), daemon=True).start()


def scala_object(jvm: Any, name: str) -> Any:
    return getattr(getattr(jvm, f"{name}$"), "MODULE$")


def _warm_up(jvm: Any, has_session: threading.Event) -> None:
    with suppress(Exception):  # Without it, the first load is only slower.
        scala_object(jvm, "org.apache.spark.sql.catalyst.parser.CatalystSqlParser").parsePlan(_QUERY)
        # Nothing else before a session has run a query: the code cache would be made without our settings.
        has_session.wait()
        jvm.org.apache.spark.sql.classic.SparkSession.getDefaultSession().get().newSession().sql(_QUERY).collect()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.Action").logSchema()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.SingleAction").encoder()
        print("Warmed up.", flush=True)
