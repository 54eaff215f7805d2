"""Starting the engine's JVM, and Spark within it.

It is started as pyspark's gateway rather than through Spark's own Connect launcher. That way it ends when its
supervisor dies, the catalog is repointed before any port serves, and the session isolation is ours to choose.
"""

from __future__ import annotations

import os
import re
import shlex
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt_smartlake.engine import metastore
from dbt_smartlake.engine.jvm import class_archive, options, warm_up
from dbt_smartlake.engine.state_files import LONG_RUNNING

_JAVA_OF_THE_EXTRA = 25
#: The settings that spark-submit itself acts on.
_SUBMITTED = r"spark\.(master|jars(\..*)?|files|archives|submit\..*|driver\.(memory|extra.*|defaultJavaOptions))"


@dataclass(frozen=True)
class LaunchPlan:
    lake: str
    java: str
    java_version: int
    jars: list[str]
    archive: str | None
    settings: dict[str, str]
    single_machine: bool
    fingerprint: dict[str, str]


def start_jvm(plan: LaunchPlan, scratch: Path, token: str, lock: int) -> Any:
    """Hands `lock` over to the JVM. Returns py4j's gateway to it."""
    from py4j.protocol import INPUT_CONVERTER  # type: ignore[import-untyped]
    from pyspark import SparkConf
    from pyspark.java_gateway import launch_gateway

    # Those of pyspark would import pandas on the first call, to learn that its argument is no array.
    INPUT_CONVERTER[:] = [each for each in INPUT_CONVERTER if not type(each).__module__.startswith("pyspark.")]
    os.environ.update(SPARK_CONNECT_AUTHENTICATE_TOKEN=token, PYSPARK_PIN_THREAD="false")
    if plan.java_version >= _JAVA_OF_THE_EXTRA:
        os.environ["JAVA_HOME"] = str(_java_without_vectors(plan.java, scratch))
    conf = SparkConf(loadDefaults=False).setAll([*_launcher_settings(plan, scratch).items()])
    try:
        return launch_gateway(conf, {"pass_fds": [lock]})
    finally:
        os.close(lock)


def start_spark(gateway: Any, plan: LaunchPlan, scratch: Path) -> tuple[Any, int]:
    """Returns Spark's context and its port, once that serves."""
    jvm, has_session = gateway.jvm, threading.Event()
    if plan.single_machine:
        warm_up.start(gateway, Path(plan.lake), has_session)
    metastore.prepare(jvm, plan.lake)
    jvm.dbt_smartlake.MetastoreConnection.share()

    conf = jvm.org.apache.spark.SparkConf()
    conf.set("spark.hadoop.hive.exec.scratchdir", str(scratch / "hive"))
    for key, value in plan.settings.items():
        if not re.fullmatch(_SUBMITTED, key):
            conf.set(key, value)
    spark = jvm.org.apache.spark.sql.classic.SparkSession.builder().config(conf).getOrCreate()
    has_session.set()
    # A catalog that cannot open should fail the start, and not each model.
    spark.sharedState().externalCatalog().listTables("default")
    service = warm_up.scala_object(jvm, "org.apache.spark.sql.connect.service.SparkConnectService")
    service.start(spark.sparkContext())
    return spark.sparkContext(), int(service.localPort())


def _java_without_vectors(java: str, scratch: Path) -> Path:
    """A JAVA_HOME for Spark's launcher, which always asks for Java's vector module.

    Only MLlib would use that, and the runtime of the extra `java` lacks it.
    """
    script = scratch / "java" / "bin" / "java"
    script.parent.mkdir(parents=True)
    script.write_text(
        '#!/bin/sh\nfor each; do shift; [ "$each" = --add-modules=jdk.incubator.vector ] || set -- "$@" "$each"; done\n'
        f'exec {shlex.quote(java)} "$@"\n'
    )
    script.chmod(0o700)
    return script.parents[1]


def _launcher_settings(plan: LaunchPlan, scratch: Path) -> dict[str, str]:
    chosen = {key: value for key, value in plan.settings.items() if re.fullmatch(_SUBMITTED, key)}

    def put_first(key: str, separator: str, ours: list[str]) -> None:
        chosen[key] = separator.join(filter(None, [*ours, chosen.get(key)]))

    flags = [
        "-Duser.timezone=UTC",
        "-Dfile.encoding=UTF-8",
        f"-Djava.io.tmpdir={scratch}",
        f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}",
        "-Dderby.stream.error.file=engine/derby.log",
        *options.java_options(
            scratch,
            chosen["spark.driver.memory"],
            chosen.get("spark.driver.extraJavaOptions", ""),
            long_running=LONG_RUNNING in plan.fingerprint,
        ),
    ]
    if plan.archive:
        flags.append(class_archive.archive_option(Path(plan.archive), scratch))
    put_first("spark.driver.extraJavaOptions", " ", ['"' + re.sub(r'["\\]', r"\\\g<0>", o) + '"' for o in flags])
    put_first("spark.driver.extraClassPath", os.pathsep, plan.jars)
    if not plan.single_machine:
        put_first("spark.jars", ",", [Path(jar).as_uri() for jar in plan.jars])
    return chosen
