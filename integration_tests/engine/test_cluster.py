"""A standalone cluster and a bucket, reached through `remote` and through `master`. The stories build on each other."""

import bz2
import subprocess
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path

import pandas
import pytest
import yaml

from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.engine.jars import build, resolve
from dbt_smartlake.engine.settings import OUR_S3_LOG_STORE, S3_LOG_STORES
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.materializations.historize.materialization import Historize
from integration_tests.support.cluster import SMALL, Cluster
from integration_tests.support.harness import LocalLake, Project
from integration_tests.support.loads import FEB, JAN, MAR, Loads, counts, file_source
from integration_tests.support.object_store import BUCKET, HADOOP_AWS, KEY, SECRET
from integration_tests.support.servers import running
from integration_tests.support.streams import eventually

pytestmark = pytest.mark.slow

SOURCES = [
    {"name": "customers", "external": {"connection": "prefix", "location": "landing/customers", "file_format": "csv"}},
    {"name": "orders", "external": {"connection": "bucket", "location": "landing/orders", "file_format": "parquet"}},
]
FILES = {
    "models/sources.yml": yaml.safe_dump({"sources": [{"name": "crm", "tables": SOURCES}]}),
    "models/history.sql": """
        {{ config(materialized='historize', unique_key='id', connection='bucket', location='tables/history',
                  execution_mode={'type': 'dated_extracts', 'extract_time': {'file_name': '(2024-..-..)'}}) }}
        select * from {{ source('crm', 'customers') }}""",
    "models/orders.sql": """
        {{ config(materialized='copy', save_mode='append', tblproperties={'delta.enableChangeDataFeed': true},
                  execution_mode={'type': 'new_files', 'archive': 'archive'}) }}
        select * from {{ source('crm', 'orders') }}""",
    "models/mirror.sql": """
        {{ config(materialized='stream', unique_key='id', connection='bucket') }}
        select id, upper(item) as item from {{ ref('orders') }}""",
    "python/cleaning.py": """
import importlib.util

def shout(name):
    return name.upper() + ("" if importlib.util.find_spec("dbt_smartlake") is None else " with the package")
""",
    "models/shouted.py": """
from pyspark.sql import functions as F
from cleaning import shout

def model(dbt, session):
    return dbt.ref("history").where("valid_to is null").select(F.udf(shout)("name").alias("name"))
""",
    "models/unpack.py": """
import bz2

def model(dbt, session):
    dbt.config(materialized="file_transform", from_connection="bucket", from_path="packed", to_connection="bucket",
               to_path="unpacked", replace_suffix={".bz2": ""}, files_per_partition=1, delete_data_after_read=True)
    return lambda source, target: target.write(bz2.decompress(source.read()))
""",
}


@pytest.fixture(scope="module")
def cluster(store, tmp_path_factory):
    with running(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture(scope="class")
def shop(target, store, tmp_path_factory):
    """A project on the class's target, with a folder of its own in the bucket."""
    path, keys = target
    shop = Project(tmp_path_factory.mktemp("project"), LocalLake(path))
    bucket = store.connection(shop.schema)
    # Without storage_options, dbt leaves even the first look at a file to Spark.
    keys = {**keys, "connections": {"bucket": bucket, "prefix": {"path_prefix": bucket["path_prefix"]}}}
    shop.lake = LocalLake(path, **keys)
    shop.configure(**keys)
    for name, content in FILES.items():
        shop.write(name, content)
    with closing(shop.lake):
        yield shop


def order(key, item):
    return pandas.DataFrame({"id": [key], "item": [item]}).to_parquet()


def after_working_out_the_changes(monkeypatch, interruption):
    work_out, pending = Historize.changes, [interruption]

    def interrupted(strategy, load):
        changes = work_out(strategy, load)
        if pending:
            pending.pop()()
        return changes

    monkeypatch.setattr(Historize, "changes", interrupted)


class Stories:
    def test_every_kind_of_model_runs_where_this_package_is_not_installed(self, shop, store, cluster):
        probe = subprocess.run([cluster.python, "-I", "-c", "import dbt_smartlake"], capture_output=True, text=True)
        assert "No module named 'dbt_smartlake'" in probe.stderr
        store.put(f"{shop.schema}/landing/customers/2024-01-01.csv", b"id,name\n1,ann\n2,bob\n")
        store.put(f"{shop.schema}/landing/orders/a.parquet", order("1", "tea"))
        for name in "ab":
            store.put(f"{shop.schema}/packed/{name}.txt.bz2", bz2.compress(name.encode()))
        shop.dbt("build")

        assert shop.rows("select * from {schema}.history order by id") == [
            ("1", "ann", JAN, None),
            ("2", "bob", JAN, None),
        ]
        assert shop.rows("select * from {schema}.shouted order by all") == [("ANN",), ("BOB",)]
        assert shop.rows("select * from {schema}.mirror") == [("1", "TEA")]
        assert store.names(f"{shop.schema}/unpacked") == ["a.txt", "b.txt"]
        assert store.files.cat_file(f"{BUCKET}/{shop.schema}/unpacked/b.txt") == b"b"
        assert store.names(f"{shop.schema}/packed") == store.names(f"{shop.schema}/landing/orders") == []
        assert store.names(f"{shop.schema}/archive") == ["a.parquet"]
        assert "_delta_log/00000000000000000000.json" in store.names(f"{shop.schema}/tables/history")
        assert cluster.state()["coresused"] == 2
        assert SECRET not in shop.log

    def test_the_next_run_goes_on_where_the_last_stopped_and_a_pause_holds_it(self, shop, store):
        store.put(f"{shop.schema}/landing/customers/2024-02-01.csv", b"id,name\n1,anna\n")
        store.put(f"{shop.schema}/landing/orders/b.parquet", order("2", "jam"))
        shop.smartlake("pause", "history", "--reason", "audit")
        results = shop.dbt("build", "--exclude", "shouted").results
        assert "paused: audit" in results["history"].message
        assert results["unpack"].adapter_response["code"] == "NO_DATA"
        assert results["mirror"].adapter_response["metrics"]["rows_read"] == 1
        assert shop.rows("select * from {schema}.mirror order by id") == [("1", "TEA"), ("2", "JAM")]

        shop.smartlake("resume", "history")
        assert "0 new, 1 changed, 1 deleted" in shop.dbt("build", "-s", "history").results["history"].message
        assert shop.rows("select * from {schema}.history order by id, valid_from") == [
            ("1", "ann", JAN, FEB),
            ("1", "anna", FEB, None),
            ("2", "bob", JAN, FEB),
        ]

    def test_a_load_outlives_the_worker_that_held_its_rows(self, shop, cluster, monkeypatch):
        history = Loads(shop.lake, "historize", unique_key="id", connection="bucket")
        history.load(JAN, "select id, 'a' as v from range(100)")
        after_working_out_the_changes(monkeypatch, cluster.workers[0].kill)
        # Or so few rows would all be checkpointed on one of the two.
        with shop.lake.session.settings({"spark.sql.adaptive.enabled": "false"}):
            assert counts(history.load(FEB, "select id, 'b' as v from range(50, 200)")) == (100, 50, 50)
        assert sum("lost an executor" in line for line in history.said) == 1
        assert history.sql("select v, valid_from, valid_to, count(*) from {this} group by all order by all") == [
            ("a", JAN, FEB, 100),
            ("b", FEB, None, 150),
        ]
        assert len(history.commits()) == 2


class TestRemote(Stories):
    @pytest.fixture(scope="class")
    def target(self, cluster, store, tmp_path_factory):
        """Everything is in the bucket, so the server and dbt share no folder."""
        cluster.fill_up()
        path = tmp_path_factory.mktemp("unused") / "lake"
        needed = resolve.class_path(LocalLake(path, maven_packages=[HADOOP_AWS]).profile, find_java(), print)
        needed.append(build.smartlake_jar(find_java(), needed))
        delta = [jar for jar in needed if jar.name.startswith(("io.", "smartlake"))]
        settings = {
            **store.spark_conf,
            S3_LOG_STORES["s3a"]: OUR_S3_LOG_STORE,
            "spark.hadoop.fs.s3a.access.key": KEY,
            "spark.hadoop.fs.s3a.secret.key": SECRET,
            "spark.sql.warehouse.dir": f"s3a://{BUCKET}/warehouse",
        }
        server, url = cluster.serve(delta, [jar for jar in needed if jar not in delta], settings)
        yield path, {"remote": url}
        server.kill()
        assert not path.exists()

    def test_the_loser_of_a_race_starts_again(self, shop, monkeypatch):
        history = Loads(shop.lake, "historize", unique_key="id")
        history.load(JAN, [(1, "a")])
        with closing(LocalLake(shop.lake.path, remote=shop.lake.profile.remote)) as other:
            rival = copy(history)
            rival.lake = replace(history.lake, session=other.session)
            after_working_out_the_changes(monkeypatch, lambda: rival.load(FEB, [(1, "b")]))
            history.load(MAR, [(1, "c")])
        assert history.rows() == [(1, "a", JAN, FEB), (1, "b", FEB, MAR), (1, "c", MAR, None)]
        assert sum("another writer committed first" in line for line in history.said) == 1

    def test_a_csv_source_is_read_through_a_connection_with_a_login(self, shop, store):
        store.put(f"{shop.schema}/plans/a.csv", b"id,plan\n1,free\n")
        source = file_source(Path("plans"), connection="bucket")
        plans = Loads(shop.lake, "copy")
        plans.load(JAN, "select * from {0}", inputs=[source])
        assert plans.rows() == [("1", "free")]

    def test_files_are_sent_to_the_bucket_and_a_folder_there_is_truncated(self, shop, store):
        external = {"connection": "bucket", "location": "sales", "file_format": "parquet", "partitions": ["day"]}
        tables = [{"name": "sales", "external": external}]
        shop.write("models/s3/sources.yml", yaml.safe_dump({"sources": [{"name": "s3", "tables": tables}]}))
        upload = "materialized='file_transfer', from_path='out', to_connection='bucket', to_path='sales'"
        cut = "materialized='truncate', truncate_partitions={'day': ['mon']}, retention_hours=0"
        shop.model("s3/upload", f"{{{{ config({upload}) }}}}")
        shop.model("s3/cut", f"{{{{ config({cut}) }}}} select * from {{{{ source('s3', 'sales') }}}}")
        for day in ("mon", "tue"):
            shop.write(f"out/day={day}/a.parquet", order("1", day))
        shop.dbt("run", "-s", "upload", "cut")
        assert store.names(f"{shop.schema}/sales") == ["day=tue/a.parquet"]

        store.put(f"{shop.schema}/sales/day=mon/late.parquet", order("2", "late"))
        shop.dbt("run", "-s", "cut")
        assert store.names(f"{shop.schema}/sales") == ["day=tue/a.parquet"]
        assert shop.rows("select item from {schema}.cut") == [("tue",)]

    def test_what_needs_the_servers_disk_says_so_before_it_writes(self, shop, tmp_path):
        (tmp_path / "in").mkdir()
        (tmp_path / "in" / "a.csv").write_text("id\n1\n")
        table = {"name": "files", "external": {"location": str(tmp_path / "in"), "file_format": "csv"}}
        shop.write("models/disk/sources.yml", yaml.safe_dump({"sources": [{"name": "disk", "tables": [table]}]}))
        configs = {
            "consume": "materialized='copy', save_mode='append', delete_data_after_read=true",
            "restrict": f"materialized='copy', location='{tmp_path}/out', acl={{'permission': 'rwxr-x---'}}",
            "wipe": "materialized='truncate'",
        }
        for name, config in configs.items():
            shop.model(f"disk/{name}", f"{{{{ config({config}) }}}} select * from {{{{ source('disk', 'files') }}}}")
        places = f"from_path='{tmp_path}/in', to_path='{tmp_path}/out'"
        shop.model("disk/send", f"{{{{ config(materialized='file_transfer', {places}) }}}}")
        mend = f"def model(dbt, session):\n    dbt.config(materialized='file_transform', {places})\n    return print"
        shop.write("models/disk/mend.py", mend)

        results = shop.dbt("run", "-s", "path:models/disk", ok=False).results
        assert len(results) == 5
        for result in results.values():
            assert "Nothing was written" in result.message and "without remote" in result.message
        assert not results.keys() & {row[1] for row in shop.rows("show tables in {schema}")}
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.csv", "in"]


class TestMaster(Stories):
    @pytest.fixture(scope="class")
    def target(self, cluster, store, lake_folder):
        """Only the connection has the bucket's credentials, and only the engine has the jars."""
        cluster.fill_up()
        settings = {
            **SMALL,
            **store.spark_conf,
            "spark.pyspark.python": str(cluster.python),
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-Daws.disableEc2Metadata=true",
        }
        keys = {"master": cluster.url, "memory": "1500m", "maven_packages": [HADOOP_AWS], "spark_conf": settings}
        return lake_folder, keys

    def test_tables_without_a_connection_are_in_the_lakes_folder(self, shop):
        assert (shop.lake.path / shop.schema / "orders" / "_delta_log").is_dir()
        assert not (shop.lake.path / shop.schema / "history").exists()

    def test_a_bucket_that_no_connection_logs_in_to_says_where_the_login_goes(self, shop):
        with pytest.raises(SmartlakeError, match="key and secret in the storage_options"):
            Loads(shop.lake, "copy", location="s3a://other/table").load(JAN, [(1, "a")])

    def test_the_engine_leaves_when_the_master_ends_its_application(self, shop, cluster):
        shop.lake.close()
        cluster.end_applications()
        eventually(lambda: lifecycle.status(shop.lake.profile) is None)
        assert "the cluster ended" in shop.smartlake("engine", "logs", "-n", "200").output
