"""smartlake.jar, from the Java files beside this one. Spark ships a compiler, so a Java runtime is enough."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dbt_smartlake.engine.cache import cache_folder, digest
from dbt_smartlake.engine.installation import spark_jars
from dbt_smartlake.errors import EngineError


def sources() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.java"))


def source_version() -> str:
    return digest([file.read_text() for file in sources()])


def smartlake_jar(java: Path, class_path: Sequence[Path]) -> Path:
    """`class_path` holds Delta's jars, and Kafka's where the profile has such a connection."""
    delta, spark = [each for each in class_path if "delta-storage" in each.name], spark_jars()
    kafka = [each for each in class_path if "kafka-clients" in each.name]
    version = digest([source_version(), [each.name for each in (*delta, *kafka, spark["spark-core_2.13"])]])
    built = cache_folder(f"jars/smartlake-{version}") / "smartlake.jar"
    if not built.exists():
        compiler = os.pathsep.join(str(spark[name]) for name in ("janino", "commons-compiler"))
        needed = os.pathsep.join(map(str, [*delta, *kafka, *spark.values()]))
        with tempfile.TemporaryDirectory(dir=built.parent) as work:
            command: list[str | Path] = [java, "-cp", compiler, "org.codehaus.commons.compiler.samples.CompilerDemo"]
            command += ["-classpath", needed, "-d", f"{work}/classes"]
            command += [file for file in sources() if kafka or file.stem != "Topics"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise EngineError(
                    f"Cannot build smartlake.jar: {(done.stdout + done.stderr).strip()[-300:]}\n"
                    "If jars lists Delta's jars, check that delta-storage is among them."
                )
            os.replace(shutil.make_archive(f"{work}/built", "zip", f"{work}/classes"), built)
    return built
