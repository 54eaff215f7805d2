"""What Python code may ask of a CI run's session."""

from contextlib import closing

import pytest
from pyspark.sql.connect.functions import lit

from dbt_smartlake.config.job_variables import CI_SCHEMA
from dbt_smartlake.errors import SmartlakeError
from integration_tests.support.harness import LocalLake

WRITES = {
    "sql": lambda spark, table, path: spark.sql(f"delete from {table}"),
    "sql with a frame": lambda spark, table, path: spark.sql(f"insert into {table} table {{a}}", a=spark.range(1)),
    "saveAsTable": lambda spark, table, path: spark.range(1).write.saveAsTable(table, mode="append"),
    "insertInto": lambda spark, table, path: spark.range(1).write.insertInto(table),
    "save": lambda spark, table, path: spark.range(1).write.save(path, mode="append"),
    "path option": lambda spark, table, path: spark.range(1).write.option("Path", path).save(mode="append"),
    "writeTo": lambda spark, table, path: spark.range(1).writeTo(table).append(),
    "mergeInto": lambda spark, table, path: spark.range(1).mergeInto(table, lit(True)).whenMatched().delete().merge(),
}
REFUSED = {
    "its own name at another's path": lambda spark, table, path: spark.range(1).write.saveAsTable("ci_1.b", path=path),
    "createTable": lambda spark, table, path: spark.catalog.createTable("ci_1.b", path),
    "a database": lambda spark, table, path: spark.range(1).write.format("jdbc").save(),
    "a stream": lambda spark, table, path: spark.readStream.table(table).writeStream.toTable(table),
}


@pytest.fixture(scope="module")
def spark(lake):
    for schema in ("ci_1", "ci_10"):
        lake.rows(f"create schema {schema} location '{lake.path / schema}'")
        lake.rows(f"create table {schema}.a as select 7L as id")
    with closing(LocalLake(lake.path, maven_packages=lake.profile.maven_packages)) as confined:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(CI_SCHEMA, "ci_1")
            confined.session.activate()
        yield confined.session.spark
    for schema in ("ci_1", "ci_10"):
        lake.rows(f"drop schema {schema} cascade")


def test_no_write_reaches_another_schema(spark, lake):
    for write in (*WRITES.values(), *REFUSED.values()):
        with pytest.raises(SmartlakeError, match="changes only its own schemas"):
            write(spark, "ci_10.a", str(lake.path / "ci_10/a"))
    assert [row.id for row in spark.table("ci_10.a").collect()] == [7]


@pytest.mark.slow
def test_the_same_writes_reach_its_own(spark, lake):
    for write in WRITES.values():
        write(spark, "ci_1.a", str(lake.path / "ci_1/a"))
    assert len(lake.rows("describe history ci_1.a")) == len(WRITES) + 1
