"""A Hive metastore and a Unity Catalog server, each with an engine that uses it."""

from contextlib import closing, contextmanager

import pytest

from dbt_smartlake.engine import lifecycle
from integration_tests.support.catalogs import HiveMetastore, UnityCatalog, connector
from integration_tests.support.harness import LocalLake
from integration_tests.support.object_store import HADOOP_AWS, ObjectStore
from integration_tests.support.servers import running


@contextmanager
def engine(folder, **keys):
    with closing(LocalLake(folder, **keys)) as lake:
        lake.keys = keys
        try:
            with pytest.MonkeyPatch.context() as patch:  # No other test's engine would use its class-data archive.
                patch.setenv("SMARTLAKE_CLASS_ARCHIVE", "0")
                lake.rows("select 1")
            yield lake
        finally:
            lake.close()
            lifecycle.stop(lake.profile)


@pytest.fixture(scope="package")
def unity_server(tmp_path_factory):
    connector()
    server = UnityCatalog(tmp_path_factory.mktemp("unity"), authorization="enable")
    yield server
    server.kill()


@pytest.fixture(scope="package")
def unity(unity_server, tmp_path_factory):
    catalogs = {name: unity_server.new_catalog(name) for name in ("main", "other")}
    with engine(tmp_path_factory.mktemp("lake"), catalogs=catalogs, **connector()) as lake:
        yield lake


@pytest.fixture(scope="package")
def hive(tmp_path_factory):
    server = HiveMetastore(tmp_path_factory.mktemp("hive"))
    try:
        with engine(tmp_path_factory.mktemp("lake"), catalogs={"spark_catalog": server.entry}) as lake:
            yield lake
    finally:
        server.kill()


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    with running(ObjectStore(tmp_path_factory.mktemp("s3"))) as store:
        yield store


@contextmanager
def over_a_bucket(kind, store, tmp_path_factory):
    """An engine whose catalog server has its tables in the store."""
    folder, keys = tmp_path_factory.mktemp(kind), connector() if kind == "unity" else {}
    server = UnityCatalog(folder, store=store) if kind == "unity" else HiveMetastore(folder, store)
    try:
        names = ("main", "other") if kind == "unity" else ()
        keys["catalogs"] = {name: server.new_catalog(name) for name in names} or {"spark_catalog": server.entry}
        keys |= {"maven_packages": [HADOOP_AWS], "spark_conf": store.spark_login}
        with engine(tmp_path_factory.mktemp("lake"), **keys) as lake:
            yield lake
    finally:
        server.kill()
