"""The installed Spark, found without importing it."""

from __future__ import annotations

import importlib.util
import re
from functools import cache
from pathlib import Path

from dbt_smartlake.errors import EngineError


@cache
def spark_home() -> Path:
    spec = importlib.util.find_spec("pyspark")
    home = Path(spec.origin).resolve().parent if spec and spec.origin else None
    if home is None or not (home / "jars").is_dir():
        raise EngineError("The local engine needs the full pyspark package. Install `pyspark[connect]`, or set remote.")
    return home


@cache
def spark_jars() -> dict[str, Path]:
    """By artifact name, without the version."""
    return {
        re.split(r"-\d[\d.]*(?:[-.][A-Za-z].*)?\.jar$", jar.name)[0]: jar for jar in spark_home().glob("jars/*.jar")
    }


def spark_version() -> str:
    return spark_jars()["spark-core_2.13"].stem.removeprefix("spark-core_2.13-")
