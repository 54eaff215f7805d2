"""A topic under `remote`, on a cluster whose executors are processes of their own."""

from contextlib import closing

import pytest

from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.engine.jars import build, resolve
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.spark.java import call_java
from integration_tests.support.backlog import MANY, Backlog
from integration_tests.support.cluster import Cluster
from integration_tests.support.harness import LocalLake
from integration_tests.support.servers import running

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def remote(kafka, tmp_path_factory):
    folder, connections = tmp_path_factory.mktemp("cluster"), {"bus": kafka.with_login()}
    jars = resolve.class_path(LocalLake(folder, connections=connections).profile, find_java(), print)
    jars.append(build.smartlake_jar(find_java(), jars))
    with running(Cluster(folder)) as cluster:
        _, url = cluster.serve(jars, [], {"spark.sql.warehouse.dir": str(folder / "warehouse")})
        with closing(LocalLake(folder / "warehouse", remote=url, connections=connections)) as lake:
            yield lake


def test_backlogs_give_the_same_history_with_and_without_their_shortcuts(remote, kafka):
    backlog = Backlog(remote, kafka)
    backlog.changes(2 * MANY)
    assert backlog.load() == 2
    backlog.changes(MANY)
    backlog.send(backlog.sent[-300:])
    backlog.changes(MANY, added="yes")
    assert backlog.load() == 3


def test_a_jar_of_another_release_is_named(remote):
    with pytest.raises(ConfigError, match=r"needs this release's smartlake\.jar"):
        call_java(remote.session, "DebeziumJson.ofAnotherRelease", purpose="Reading")
