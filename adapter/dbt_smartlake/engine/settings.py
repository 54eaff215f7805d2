"""Spark's settings: our defaults, and which of the user's belong to a session and which to the engine."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.cache import digest
from dbt_smartlake.engine.s3a import bucket_settings, scheme_settings

SESSION_DEFAULTS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.sources.default": "delta",
    "spark.sql.variable.substitute": "false",
    "spark.sql.pyspark.jvmStacktrace.enabled": "true",
    # Delta would refuse any version that is over a week old, vacuumed or not. A file that is gone still fails the read.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    # The JVM never compiles a method of more bytes. Spark would let it interpret one, at a twentieth of the speed.
    "spark.sql.codegen.hugeMethodLimit": "8000",
}
DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_LOG_STORES = "spark.delta.logStore."
ANY_LOG_STORE = f"{_LOG_STORES}class"
_FILE_LOG_STORE = f"{_LOG_STORES}file.impl"
#: By a location's scheme.
S3_LOG_STORES = {scheme: f"{_LOG_STORES}{scheme}.impl" for scheme in ("s3a", "s3")}
OUR_S3_LOG_STORE = "dbt_smartlake.ConditionalS3LogStore"

UNITY_CATALOG = "io.unitycatalog.spark.UCSingleCatalog"

_SESSION_PREFIXES = ("spark.sql.", "spark.databricks.", "spark.delta.", "spark.hadoop.fs.")
_STATIC_SQL = re.compile(
    r"spark\.sql\.(warehouse\.dir|catalogImplementation|catalog\.spark_catalog(\.defaultDatabase)?|extensions(\..*)?"
    r"|globalTempDatabase|filesourceTableRelationCacheSize|metadataCacheTTLSeconds|debug|cache\.serializer"
    r"|sources\.(schemaStringLengthThreshold|disabledJdbcConnProviderList)|codegen\.(cache\.maxEntries|comments)"
    r"|hive\.(metastore\..*|version|thriftServer\.singleSession)|queryExecutionListeners|ui\.retainedExecutions"
    r"|streaming\.(streamingQueryListeners|ui\..*)|.*\.maxThreadThreshold|event\.truncate\.length"
    r"|legacy\.sessionInitWithConfigDefaults|defaultUrlStreamHandlerFactory\.enabled|artifact\..*)"
)
SECRET = re.compile(r"secret|password|token|credential(?!s\.provider)|\.key\b|keyfile|\.sas\.", re.IGNORECASE)
#: Hadoop keeps one client for a bucket, whose login then serves every session that does not have these.
OWN_CLIENTS = {
    "fs.s3a.impl.disable.cache": "true",
    "fs.s3.impl.disable.cache": "true",
    # Nothing closes such a client, and its timers would keep their threads for good. Sockets still time out.
    "fs.s3a.connection.request.timeout": "0",
    "fs.s3a.connection.part.upload.timeout": "0",
}


def is_static(key: str) -> bool:
    """Whether Spark reads it only as it starts."""
    if key.startswith(_LOG_STORES):
        return True
    return key.startswith("spark.") and (not key.startswith(_SESSION_PREFIXES) or bool(_STATIC_SQL.fullmatch(key)))


def session_settings(profile: Profile) -> dict[str, str]:
    # Spark strips `spark.hadoop.` only as it starts; a session hands its keys to Hadoop as they are.
    own = {key.removeprefix("spark.hadoop."): value for key, value in profile.spark_conf.items() if not is_static(key)}
    return {
        **SESSION_DEFAULTS,
        **scheme_settings(profile),
        **bucket_settings(profile),
        **_unity_catalogs(profile),
        **own,
    }


def _unity_catalogs(profile: Profile) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, each in profile.catalogs.items():
        if each.unity_catalog:
            key = f"spark.sql.catalog.{name}"
            found |= {key: UNITY_CATALOG, f"{key}.uri": each.unity_catalog, f"{key}.token": each.token or ""}
    return found


def static_settings(profile: Profile) -> dict[str, str]:
    """The user's part. The catalog reaches file systems outside any session, so it gets all but their credentials."""
    shared = {_FILE_LOG_STORE: "dbt_smartlake.LockingLogStore"} if profile.catalogs else {}
    if metastore := profile.catalog_named(None).hive_metastore:
        shared["spark.hadoop.hive.metastore.uris"] = metastore
    return shared | {
        key: value
        for key, value in profile.spark_conf.items()
        if is_static(key) or (key.startswith("spark.hadoop.") and not SECRET.search(key))
    }


def master(profile: Profile) -> str:
    return profile.master or profile.spark_conf.get("spark.master", "local[*]")


def is_single_machine(profile: Profile) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", master(profile)))


def engine_settings(profile: Profile) -> dict[str, str]:
    own = static_settings(profile)
    extensions = [DELTA_EXTENSION, *(name.strip() for name in own.get("spark.sql.extensions", "").split(","))]
    return {
        "spark.app.name": "smartlake",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Spark keeps these for its UI even when there is none.
        "spark.ui.retainedJobs": "20",
        "spark.ui.retainedStages": "20",
        "spark.ui.retainedTasks": "1000",
        "spark.sql.ui.retainedExecutions": "10",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(profile.lake),
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:catalog",
        "spark.connect.grpc.binding.port": "0",
        # A session's keep-alive does not run while a laptop sleeps. Only a killed client's session lasts this long.
        "spark.connect.session.manager.defaultSessionTimeout": "24h",
        # Compiled code is cached per class loader, so isolated sessions would compile everything again on each run.
        # So no session may send artifacts: all the others would fetch them, and fail when they are gone.
        "spark.sql.artifact.isolation.enabled": "false",
        # A view over a folder would otherwise keep its first list of files for as long as a session lives.
        "spark.sql.filesourceTableRelationCacheSize": "0",
        "spark.sql.codegen.cache.maxEntries": "2000",
        **(_single_machine_settings() if is_single_machine(profile) else {}),
        **({} if ANY_LOG_STORE in own else {_FILE_LOG_STORE: "dbt_smartlake.LocalLogStore"}),
        **own,
        "spark.master": master(profile),
        "spark.driver.memory": heap(profile),
        "spark.sql.extensions": ",".join(dict.fromkeys(filter(None, extensions))),
        "spark.connect.grpc.binding.address": "127.0.0.1",
    }


def _single_machine_settings() -> dict[str, str]:
    return {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.locality.wait": "0",
        "spark.hadoop.fs.AbstractFileSystem.file.impl": "dbt_smartlake.ForklessLocalFs",
        # After a laptop's sleep Spark would take its own executor for dead, and end the JVM ten minutes later.
        "spark.storage.blockManagerHeartbeatTimeoutMs": "365d",
        # Every sort and join clears a page before it starts, and Spark would make them 64 MB. A task may hold 8,192.
        "spark.buffer.pageSize": f"{min(64, max(2, _machine_memory() >> 33))}m",
        # Each partition costs a file per task. Adaptive execution merges small ones, and large ones spill to disk.
        "spark.sql.shuffle.partitions": str(min(64, max(8, 2 * (os.cpu_count() or 1)))),
        "spark.databricks.delta.snapshotPartitions": "1",
        # Spark would keep each load's last messages for five minutes, which are gigabytes for a started model.
        "spark.kafka.consumer.fetchedData.cache.timeout": "5s",
        "spark.kafka.consumer.fetchedData.cache.evictorThreadRunInterval": "5s",
    }


def heap(profile: Profile) -> str:
    """The engine's, as Spark spells it."""
    return profile.memory or profile.spark_conf.get("spark.driver.memory") or default_heap()


def heap_for_tasks(profile: Profile) -> int:
    """In bytes. It is 0 where tasks run elsewhere than in the lake's own engine."""
    return in_bytes(heap(profile)) if is_single_machine(profile) and not profile.remote else 0


def in_bytes(size: str) -> int:
    number, unit = re.findall(r"(\d+)([kmgt]?)", size.lower())[0]
    return int(number) << 10 * ["", *"kmgt"].index(unit)


def default_heap() -> str:
    """A quarter of the machine's or container's memory, from 1 to 8 GB."""
    return f"{min(8192, max(1024, _machine_memory() // 4 >> 20))}m"


def _machine_memory() -> int:
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_text()))
    return available


def login_mark(session_settings: Mapping[str, str]) -> str:
    """The same for sessions that may share Hadoop's clients. Empty for one that says nothing of S3."""
    own = {key: value for key, value in session_settings.items() if key.startswith("fs.s3a.")}
    return digest(own) if own else ""
