"""How what a load reads is named. It needs no Spark."""

from pathlib import Path

import pytest

from dbt_smartlake.config.database import JdbcSource
from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.lineage import datasets
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName

OWN_NAME = ("sc://spark.example.com:443", "erp.orders")


def named(connection, **source):
    remote = "sc://spark.example.com:443/;token=hush"
    profile = Profile(project_root=Path("/shop"), schema="s", remote=remote, connections={"c": connection})
    [found] = datasets.of_inputs(profile, [Input("erp.orders", TableName("erp", "orders"), **source)])
    return found


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("file:/data/a@b", ("file", "/data/a@b")),
        ("s3a://bucket/crm/a@b/", ("s3://bucket", "crm/a@b")),
        ("s3a://key:hu/sh@bucket/crm", ("s3://bucket", "crm")),
        ("sftp://ann:hu@sh@example.com:22/out", ("sftp://example.com:22", "/out")),
        ("hdfs://example.com:8020/a@b", ("hdfs://example.com:8020", "/a@b")),
        ("abfss://box@account.example.com/crm?sig=hush", ("abfss://box@account.example.com", "crm")),
    ],
)
def test_a_location_loses_its_login(location, expected):
    assert datasets.of_location(location) == expected


@pytest.mark.parametrize(
    ("url", "table", "expected"),
    [
        ("jdbc:postgresql://db/erp?password=hush", "orders", ("postgres://db:5432", "erp.public.orders")),
        ("jdbc:mysql://ann:hush@db:3307/erp", "sales.orders", ("mysql://db:3307", "sales.orders")),
        ("jdbc:sqlserver://db;password=hush", "dbo.orders", ("mssql://db:1433", "dbo.orders")),
        ("jdbc:oracle:thin:ann/hush@db:1521/erp", "orders", OWN_NAME),
    ],
)
def test_a_databases_table_is_named_by_its_server(url, table, expected):
    assert named({"jdbc_url": url}, database=JdbcSource(connection="c", table=table)) == expected


def test_a_query_goes_by_the_sources_name():
    source = JdbcSource(connection="c", query="select 'hush'")
    assert named({"jdbc_url": "jdbc:postgresql://db/erp"}, database=source) == OWN_NAME


def test_a_topic_is_named_by_its_broker():
    source = MessageSource(connection="c", topic="orders", format="json")
    assert named({"kafka_brokers": ["broker:9092"]}, messages=source) == ("kafka://broker:9092", "orders")
