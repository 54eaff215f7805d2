"""What a client does about its server's version or absence, idle sessions, and forks of its process."""

import gc
import os
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from dbt_smartlake.engine import lifecycle
from dbt_smartlake.errors import EngineError, SparkError
from dbt_smartlake.spark import session as sessions
from dbt_smartlake.spark.client import Client, check_server_version
from integration_tests.support.servers import lake_with_own_engine


def test_an_older_server_is_refused():
    with pytest.raises(EngineError, match=r"runs Spark 4\.0\.1, and this installation needs 4\.1") as refusal:
        check_server_version("4.0.1", "4.1.3", print)
    assert "pip" not in str(refusal.value)


def test_the_refusal_names_the_client_that_fits_the_server():
    with pytest.raises(EngineError, match=r"pip install .pyspark\[connect\]==4\.1\.\*"):
        check_server_version("4.1.3", "4.2.1", print)


@pytest.mark.parametrize(("server", "lines"), [("4.1.0-amzn-0", 0), ("4.10.0", 1)])
def test_only_a_newer_server_is_remarked_on(server, lines):
    said = []
    check_server_version(server, "4.1.3", said.append)
    assert len(said) == lines


@pytest.mark.slow
def test_an_idle_session_outlasts_a_remote_servers_timeout(tmp_path, monkeypatch):
    timeout = {"defaultSessionTimeout": "12s", "maintenanceInterval": "1s"}
    conf = {f"spark.connect.session.manager.{key}": value for key, value in timeout.items()}
    with lake_with_own_engine(tmp_path, spark_conf=conf) as lake:
        lake.rows("select 1")
        client = Client(lake.profile.model_copy(update={"remote": lifecycle.status(lake.profile).url}), print)
        monkeypatch.setattr(sessions, "KEEP_ALIVE_SECONDS", 1)
        with closing(client.session()) as kept:
            view = kept.checkpoint("select 1 as id", "kept")
            time.sleep(20)
            assert kept.rows(f"select * from {view}") == [{"id": 1}]
        with pytest.raises(SparkError, match="run the command again"):  # This one's keep-alive comes too late.
            lake.rows("select 1")


def test_a_refused_connection_leaves_no_client_to_call_again_at_exit():
    from pyspark.sql.connect.client import SparkConnectClient

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(EngineError, match="lost or refused"):
            sessions.Session(f"sc://{address}", {"spark.sql.ansi.enabled": "true"})
    clients = [found for found in gc.get_objects() if type(found) is SparkConnectClient]
    assert [client.is_closed for client in clients if client._builder.endpoint == address] == [True]


FORKS = """
import os, time
from dbt_smartlake.spark.session import Session

Session(input(), {}).rows("select 1")
for _ in range(10):
    time.sleep(0.05)
    if not (child := os.fork()):
        os._exit(len(os.listdir("/proc/self/task")))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_forked_child_gets_no_threads_that_could_abort_it(lake):
    lake.rows("select 1")
    url = lifecycle.status(lake.profile).url
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRPC_")}
    done = subprocess.run(
        [sys.executable, "-c", FORKS], input=url, env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.split() == ["1"] * 10, done.stderr
