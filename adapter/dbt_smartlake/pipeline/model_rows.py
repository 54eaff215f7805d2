"""A model's rows: its SQL or its Python on the bound inputs, and then its transformers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.connect import functions as F

from dbt_smartlake.config import transformers as kinds
from dbt_smartlake.config.run import RUN_FIELDS, Run, run_struct
from dbt_smartlake.delta.schema.types import find, resolve
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.python.model import PythonModel
from dbt_smartlake.python.project_modules import import_function
from dbt_smartlake.python.to_spark import analyze, to_spark
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.messages.batch import MESSAGE
from dbt_smartlake.sources.modes.base import EXTRACT
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.spark.user_sql import planned
from dbt_smartlake.sql.quoting import enclosed, literal, quote
from dbt_smartlake.sql.rewrite import without_terminator
from dbt_smartlake.sql.tokens import tokens

#: The most digits that each type holds whatever they are.
_WHOLE_TYPES = ((2, "tinyint"), (4, "smallint"), (9, "int"), (18, "bigint"))
_DIGITS_IN_DOUBLE = 15


def model_rows(lake: Lake, model: Model, binder: Binder) -> DataFrame:
    if model.language == "python":
        python = PythonModel(lake, model.name, model.path, model.code, model.config)
        return python.frame(python.call(binder.bind))
    return planned(lake.session, binder.bind(without_terminator(model.code)))


def transform(lake: Lake, rows: DataFrame, config: kinds.TransformersConfig, run: Run, feed: str | None) -> DataFrame:
    for key, step in steps(config):
        with spark_errors():
            schema = rows.schema
        try:
            with spark_errors():
                rows = _applied(lake, key, step, rows, schema, run_struct(run, feed))
                # Now, while Spark's complaint can still be given the step's name.
                analyze(rows)
        except SparkError as error:
            raise SparkError(f"{key}: {error}", error.condition, error.detail) from None
    return rows


def steps(config: kinds.TransformersConfig) -> Iterator[tuple[str, kinds.Transformer]]:
    if config.column_whitelist:
        yield "column_whitelist", kinds.Whitelist(type="whitelist", columns=config.column_whitelist)
    if config.column_blacklist:
        yield "column_blacklist", kinds.Blacklist(type="blacklist", columns=config.column_blacklist)
    if added := config.additional_columns:
        yield "additional_columns", kinds.AdditionalColumns(type="additional_columns", columns=added)
    for position, step in enumerate(config.transformers):
        yield f"transformers.{position}.{step.type}", step


def _applied(
    lake: Lake, key: str, step: kinds.Transformer, rows: DataFrame, schema: T.StructType, run: str
) -> DataFrame:
    session = lake.session
    match step:
        case kinds.Filter():
            return rows.where(F.expr(_with_run(step.condition, run)))
        case kinds.Whitelist() | kinds.Blacklist():
            listed, keep = resolve(schema, step.columns, key), isinstance(step, kinds.Whitelist)
            return rows.selectExpr(
                *(quote(name) for name in schema.names if (name in listed) == keep or name in (EXTRACT, MESSAGE))
            )
        case kinds.AdditionalColumns():
            for name, expression in step.columns.items():
                rows = rows.withColumn(name, F.expr(_with_run(expression, run)))
            return rows
        case kinds.Sql():
            query = enclosed(_with_run(without_terminator(step.query), run))
            return session.sql(f"WITH input AS (SELECT * FROM {session.view(rows, 'input')}) SELECT * FROM {query}")
        case kinds.StandardizeColumnNames():
            return rows.toDF(*_standard_names(schema, key))
        case kinds.StandardizeDataTypes():
            return rows.selectExpr(*map(_in_standard_type, schema))
        case kinds.DataValidation(errors_column=name):
            if find(schema, name):
                raise ConfigError(f"{key}: the rows have a column {name} already. Set errors_column to another name.")
            broken = (
                f"IF(NOT {enclosed(rule.condition)}, {literal(rule.message or rule.condition)}, NULL)"
                for rule in step.rules
            )
            messages = f"array_compact(CAST(array({', '.join(broken)}) AS array<string>))"
            return rows.withColumn(name, F.expr(_with_run(messages, run)))
        case kinds.Repartition():
            columns = [F.col(quote(name)) for name in resolve(schema, step.columns, key)]
            return rows.repartition(step.partitions, *columns) if step.partitions else rows.repartition(*columns)
        case kinds.Python():
            function = import_function(lake, step.function, f"{key}.function")
            return to_spark(session, function(rows, **step.options), step.function)


def _with_run(sql: str, run: str) -> str:
    """Writes `run.id` and its like out in place, so that the rows may have a column named run."""
    found = tokens(sql) if "run" in sql.lower() else []
    words = [token.text.lower() for token in found] + ["", ""]
    for at in reversed(range(len(found))):
        if words[at : at + 2] == ["run", "."] and words[at + 2] in RUN_FIELDS and words[at - 1] != ".":
            sql = sql[: found[at].start] + run + sql[found[at].end :]
    return sql


def _standard_names(schema: T.StructType, key: str) -> list[str]:
    originals: dict[str, str] = {}
    for name in schema.names:
        standard = standard_name(name)
        if not standard or standard in originals:
            problem = f"{originals[standard]} and {name} both become {standard}" if standard else f"{name} vanishes"
            raise ConfigError(f"{key}: the column {problem}. Rename it in the model.")
        originals[standard] = name
    return list(originals)


def standard_name(name: str) -> str:
    """In snake_case, with the accents taken off Latin letters."""
    plain = re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", name))
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", unicodedata.normalize("NFC", plain))
    kept = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in words.casefold())
    return "_".join(kept.split())


def _in_standard_type(field: T.StructField) -> str:
    name, kind, standard = quote(field.name), field.dataType, None
    if isinstance(kind, T.DecimalType) and kind.scale == 0:
        standard = next((whole for digits, whole in _WHOLE_TYPES if kind.precision <= digits), None)
    elif isinstance(kind, T.DecimalType) and kind.precision <= _DIGITS_IN_DOUBLE:
        standard = "double"
    return f"CAST({name} AS {standard}) AS {name}" if standard else name
