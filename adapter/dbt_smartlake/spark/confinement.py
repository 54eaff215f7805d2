"""Keeping what Python code asks of a CI run's session inside the run's schemas.

Each request is put as SQL that would change the same. That is judged as any statement is, and never run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.job_variables import confines_code, unconfinable
from dbt_smartlake.spark._compat import before_requests
from dbt_smartlake.sql.confinement import check_confined, code_of_its_own
from dbt_smartlake.sql.quoting import key_values, quote
from dbt_smartlake.worker import landlock

if TYPE_CHECKING:
    from pyspark.sql.connect.session import SparkSession

#: Commands that have no name for what they write.
_OPAQUE = ("execute_external_command", "pipeline_command", "extension")
#: By the catalog's method: a statement's first words, and the field that has the name.
_CATALOG = {
    "drop_table": ("DROP TABLE", "table_name"),
    "drop_view": ("DROP VIEW", "view_name"),
    "truncate_table": ("TRUNCATE TABLE", "table_name"),
    "analyze_table": ("ANALYZE TABLE", "table_name"),
    "recover_partitions": ("MSCK REPAIR TABLE", "table_name"),
    "create_database": ("CREATE SCHEMA", "db_name"),
    "drop_database": ("DROP SCHEMA", "db_name"),
}
_STORES_NOTHING = ("noop", "console", "memory")


def check_statement(statement: str, ci_schema: str) -> None:
    check_confined(statement, ci_schema)
    if confines_code() and (code := code_of_its_own(statement)):
        raise unconfinable(code)


def confine(spark: SparkSession, ci_schema: str) -> None:
    def check(statements: Iterator[str]) -> None:
        for statement in statements:
            check_statement(statement, ci_schema)

    before_requests(spark, lambda command: check(_of_command(command)), lambda root: check(_of_relation(root)))


def _of_command(command: Any) -> Iterator[str]:
    """`command` is Spark Connect's `Command`."""
    kind = command.WhichOneof("command_type")
    body = getattr(command, kind)
    if kind == "sql_command":
        yield from _of_relation(body.input)
    elif kind == "write_operation":
        yield from _written(body.table.table_name, body.path, body.options, body.source)
    elif kind == "write_operation_v2":
        yield from _written(body.table_name, "", {**body.options, **body.table_properties})
    elif kind == "merge_into_table_command":
        yield f"MERGE INTO {body.target_table_name}"
    elif kind == "write_stream_operation_start":
        if not (body.HasField("foreach_batch") or body.HasField("foreach_writer")):
            yield from _written(body.table_name, body.path, body.options, body.format)
            checkpoints = (path for key, path in body.options.items() if key.lower() == "checkpointlocation")
            yield from (f"INSERT INTO {quote(each)}" for each in checkpoints)
        elif confines_code() and landlock.is_restricted():  # A `stream` model's function is ours.
            raise unconfinable("A writeStream's foreach or foreachBatch")
    elif kind == "register_data_source" and confines_code():
        raise unconfinable("A Python data source")
    elif kind == "ml_command" and body.HasField("write"):
        yield from _written("", body.write.path, {})
    elif kind in _OPAQUE:
        yield kind


def _of_relation(relation: Any) -> Iterator[str]:
    """`relation` is the root of a plan."""
    kind = relation.WhichOneof("rel_type")
    if kind == "sql":
        yield relation.sql.query
    elif kind == "with_relations":
        yield from _of_relation(relation.with_relations.root)
    elif kind == "catalog":
        method = relation.catalog.WhichOneof("cat_type")
        body = getattr(relation.catalog, method)
        if method in ("create_table", "create_external_table"):
            yield from _written(body.table_name, body.path, body.options)
        elif method in _CATALOG:
            verb, field = _CATALOG[method]
            yield f"{verb} {getattr(body, field)}"


def _written(table: str, path: str, options: Mapping[str, str], source: str = "") -> Iterator[str]:
    others = {key: value for key, value in options.items() if key.lower() != "path"}
    paths = [each for each in (path, *(options[key] for key in options.keys() - others.keys())) if each]
    if table:
        yield f"CREATE TABLE {table} OPTIONS ({key_values(others)})"
    yield from (f"INSERT INTO {quote(each)}" for each in paths)
    if not (table or paths or source.lower() in _STORES_NOTHING):
        yield quote(source)
