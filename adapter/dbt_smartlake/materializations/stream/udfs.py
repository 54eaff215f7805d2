"""A stream's `udfs`, as functions of its session."""

from __future__ import annotations

import base64
import inspect
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from dbt_smartlake.config.job_variables import confines_code, unconfinable
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.python.project_modules import import_function
from dbt_smartlake.spark.java import call_java
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import literal, quote

#: It travels with each task.
_LARGEST_JAR = 32 << 20
_FLINK = "org.apache.flink:flink-table-common:1.20.5"
_TYPES = {
    str: "string",
    int: "bigint",
    float: "double",
    bool: "boolean",
    bytes: "binary",
    date: "date",
    datetime: "timestamp",
    Decimal: "decimal(38, 18)",
}


def register_udfs(lake: Lake, udfs: Mapping[str, str]) -> None:
    for name, target in udfs.items():
        jar, _, class_name = target.rpartition("#")
        if jar:
            _register_class(lake, name, jar, class_name)
            continue
        function = vars(import_function(lake, target, f"udfs.{name}"))["__wrapped__"]
        # One that is decorated with pyspark's `udf` or `pandas_udf` brings its type along.
        kind = None if hasattr(function, "returnType") else _return_type(function, name, target)
        with spark_errors():
            lake.session.spark.udf.register(name, function, kind)


def _return_type(function: Callable[..., Any], name: str, path: str) -> str:
    given = None
    with suppress(NameError, TypeError):
        given = typing.get_type_hints(inspect.unwrap(function)).get("return", str)
    kinds = [kind for kind in typing.get_args(given) if kind is not type(None)]
    given = kinds[0] if len(kinds) == 1 and type(None) in typing.get_args(given) else given
    if given not in _TYPES:
        raise ConfigError(
            f"udfs.{name}: the return type of {path} has no Spark type. Annotate it as one of "
            f'{", ".join(kind.__name__ for kind in _TYPES)}, or decorate it with pyspark\'s @udf("its type").'
        )
    return _TYPES[given]


def _find_jar(profile: Profile, jar: str) -> Path | None:
    """A jar is named by its path in the project, or by its name in the project's folder `jars`."""
    return next((path for each in (jar, f"jars/{jar}") if (path := profile.in_project(each)).is_file()), None)


def _register_class(lake: Lake, name: str, jar: str, class_name: str) -> None:
    """From Spark's class path if Spark can use it from there, and otherwise from the project's jar."""
    try:
        with spark_errors():
            lake.session.spark.udf.registerJavaFunction(name, class_name)
        return
    except SparkError as error:
        problem = str(error)
        is_not_sparks = "MISSING_INTERFACE" in (error.condition or "") or "implement any UDF interface" in problem
    if is_not_sparks and not _is_flinks(lake, class_name):
        lake.session.sql(f"CREATE TEMPORARY FUNCTION {quote(name)} AS {literal(class_name)}")  # One of Hive's.
        return
    content = ""
    if not is_not_sparks:
        if confines_code():
            raise unconfinable(f"udfs.{name}: a class of the project's {jar}")
        path = _find_jar(lake.profile, jar)
        if path is None:
            raise ConfigError(
                f"udfs.{name}: Spark cannot use the class {class_name}. Check its name, and put {jar} in the "
                f"project's folder jars.\n{problem}"
            )
        if path.stat().st_size > _LARGEST_JAR:
            raise ConfigError(f"udfs.{name}: {jar} has over {_LARGEST_JAR >> 20} MB. {_on_class_path(lake, 'it')}")
        content = base64.b64encode(path.read_bytes()).decode()
    if problem := call_java(lake.session, "JarFunction.register", name, content, class_name, purpose=f"udfs.{name}"):
        remedy = f"Check the class's name. If it is a GenericUDF or needs other jars: {_on_class_path(lake, 'them')}"
        if "org/apache/flink" in problem:
            remedy = f"Add {_FLINK} to " + ("the server's --packages." if lake.profile.remote else "maven_packages.")
        raise ConfigError(f"udfs.{name}: the class {class_name} of {jar} cannot be used: {problem}.\n{remedy}")


def _is_flinks(lake: Lake, class_name: str) -> bool:
    with suppress(ConfigError):  # A server needs no smartlake.jar for one of Hive's.
        return call_java(lake.session, "JarFunction.isFlinks", class_name, purpose="udfs") == "true"
    return False


def _on_class_path(lake: Lake, what: str) -> str:
    return f"Add {what} to " + ("the server's class path." if lake.profile.remote else "jars in profiles.yml.")
