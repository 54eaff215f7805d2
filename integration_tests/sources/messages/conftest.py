"""One broker, and one engine that has fetched Kafka's connector because its profile has such a connection."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from dbt_smartlake.engine import lifecycle
from integration_tests.support.harness import LocalLake, Project
from integration_tests.support.kafka import Kafka


@pytest.fixture(scope="package")
def kafka(tmp_path_factory):
    broker = Kafka(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture(scope="package")
def bus(kafka, tmp_path_factory):
    """A lake whose connection `bus` leads to the broker."""
    kept = os.environ.get("SMARTLAKE_TEST_LAKE")
    folder = Path(f"{kept}-kafka").resolve() if kept else tmp_path_factory.mktemp("lake")
    connections = {"bus": kafka.connection, "login": kafka.with_login(), "wrong": kafka.with_login("wr0ng-h0rse")}
    connections["wary"] = kafka.with_login(trusts=False)
    with closing(LocalLake(folder, connections=connections)) as lake:
        with pytest.MonkeyPatch.context() as patch:  # No other test's engine would use its class-data archive.
            patch.setenv("SMARTLAKE_CLASS_ARCHIVE", "0")
            lake.rows("select 1")
        yield lake
    if not kept:
        lifecycle.stop(lake.profile)


@pytest.fixture
def shop(bus, kafka, tmp_path):
    """A project on that lake."""
    project = Project(tmp_path / "project", bus)
    project.configure(connections={"bus": kafka.connection})
    return project
