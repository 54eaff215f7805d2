"""Work for a second core while an engine starts.

A first load spends most of its time loading and first running Spark's code, on one thread. So some of that code is
run here, on a few rows in memory, while the engine opens its catalog.
"""

from __future__ import annotations

import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

_QUERY = """SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY id) AS n FROM range(2)) a
FULL JOIN (SELECT xxhash64(struct(id)) AS id, CAST(id AS STRING) AS v FROM range(2)) b ON a.id = b.id
WHERE CASE WHEN v IS NULL THEN true ELSE n > 1 END"""


def start(jvm: Any, spark: Future[Any]) -> None:
    """`jvm` is py4j's view of the engine's JVM, and `spark` will be its first session."""
    if (os.cpu_count() or 1) > 1:
        # Classes that need each other can deadlock two threads that load them at once, and most need this one.
        scala_object(jvm, "org.apache.spark.sql.internal.SQLConf")
        threading.Thread(target=_warm_up, args=(jvm, spark), daemon=True).start()


def scala_object(jvm: Any, name: str) -> Any:
    return getattr(getattr(jvm, f"{name}$"), "MODULE$")


def _warm_up(jvm: Any, spark: Future[Any]) -> None:
    with suppress(Exception):  # What fails here will fail again for a load, which reports it.
        scala_object(jvm, "org.apache.spark.sql.catalyst.parser.CatalystSqlParser").parsePlan(_QUERY)
        # Nothing else before a session has run a query: the code cache would be made without our settings.
        spark.result().newSession().sql(_QUERY).collect()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.Action").logSchema()
        scala_object(jvm, "org.apache.spark.sql.delta.actions.SingleAction").encoder()
