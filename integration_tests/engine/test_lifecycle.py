"""The engine's life. A start costs many seconds, so several tests look at one story."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.state_files import EngineFiles
from dbt_smartlake.errors import EngineError, SmartlakeError, SparkError
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import literal
from integration_tests.support.harness import BIN, LocalLake, Project

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="class")
def at():
    """Profiles for lakes whose engines are stopped after the class, or after a test outside any."""
    made = []

    def profile(path: Path, **keys) -> Profile:
        made.append(Profile(project_root=path.parent, schema="s", path=str(path), **keys))
        return made[-1]

    yield profile
    for each in made:
        lifecycle.stop(each)


@contextmanager
def session_on(profile: Profile, said: list[str] | None = None):
    with closing(Client(profile, print if said is None else said.append)) as client, closing(client.session()) as one:
        yield one


def smartlake(project: Project, *arguments: str) -> subprocess.CompletedProcess:
    return subprocess.run([BIN / "smartlake", *arguments], cwd=project.root, capture_output=True, text=True)


def wait_until_gone(profile: Profile) -> None:
    deadline = time.monotonic() + 60
    while EngineFiles(profile.state_dir).any_process_lives():
        assert time.monotonic() < deadline, "the engine is still there"
        time.sleep(0.1)


def files_of(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ids(session: Session, table: str) -> list[int]:
    return sorted(row["id"] for row in session.rows(f"select id from {table}"))


def test_sessions_are_in_utc_and_substitute_no_variables(lake):
    assert lake.rows("select current_timezone(), '${spark.app.name}'") == [("UTC", "${spark.app.name}")]


def test_a_division_by_zero_fails_and_keeps_its_stack_for_the_log(lake):
    with pytest.raises(SparkError, match="DIVIDE_BY_ZERO") as error:
        lake.rows("select 1 / 0")
    assert "at org.apache" not in str(error.value)
    assert "at org.apache" in error.value.detail


def test_the_profile_can_turn_ansi_off(lake):
    own = {"spark.sql.ansi.enabled": "false"}
    with session_on(lake.profile.model_copy(update={"spark_conf": own})) as session:
        assert session.rows("select 1 / 0 as x") == [{"x": None}]


def test_remote_gets_the_same_defaults_and_starts_nothing(lake, tmp_path):
    lake.rows("select 1")
    said = []
    remote = Profile(project_root=tmp_path, schema="s", remote=lifecycle.status(lake.profile).url, memory="1g")
    with session_on(remote, said) as session:
        assert session.spark.conf.get("spark.sql.sources.default") == "delta"
    assert said == ["Ignoring memory: with `remote`, these are set where the server is started."]
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.cpu_count() == 1, reason="it needs a second core")
def test_its_warm_up_runs_to_the_end(lake):
    lake.rows("select 1")
    deadline = time.monotonic() + 60
    while "Warmed up." not in (log := (lake.profile.state_dir / "engine" / "engine.log").read_text()):
        assert time.monotonic() < deadline, log
        time.sleep(0.2)


def test_python_workers_use_the_clients_interpreter(lake):
    from pyspark.sql.connect.functions import udf

    lake.session.activate()
    prefix = udf(lambda _: __import__("sys").prefix)
    assert lake.session.spark.range(1).select(prefix("id")).first()[0] == sys.prefix


def test_the_engine_needs_a_token_that_only_its_owner_can_read(lake):
    lake.rows("select 1")
    engine = lifecycle.status(lake.profile)
    assert EngineFiles(lake.profile.state_dir).record.stat().st_mode & 0o077 == 0
    for url in (f"sc://localhost:{engine.port}", f"sc://localhost:{engine.port}/;token=wrong"):
        with pytest.raises(SmartlakeError, match="UNAUTHENTICATED"):
            Session(url, {"spark.sql.ansi.enabled": "true"})


@on_linux
def test_the_engine_listens_on_loopback_only(lake):
    lake.rows("select 1")
    engine = lifecycle.status(lake.profile)
    sockets = {os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{engine.jvm_pid}/fd").iterdir()}
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    listening = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert engine.port in {int(port, 16) for _, port in listening}
    assert all(address.endswith("0100007F") for address, _ in listening)


def test_a_busy_engine_is_not_restarted(lake):
    lake.rows("select 1")
    with pytest.raises(EngineError, match="change of memory, but it is busy"):
        Client(lake.profile.model_copy(update={"memory": "777m"}), print).session()
    assert lake.rows("select 1") == [(1,)]


@pytest.mark.slow
@on_linux
def test_a_started_model_has_an_engine_tuned_only_while_that_is_idle(at, tmp_path):
    profile = at(tmp_path / "lake")

    def engine_for(*, long_running):
        lease = lifecycle.attach(profile, print, long_running=long_running)
        lease.release()
        return lease.engine

    def optimizes_all_code(engine):
        return "CompilerDirectivesFile" not in Path(f"/proc/{engine.jvm_pid}/cmdline").read_text()

    with session_on(profile):
        usual = engine_for(long_running=True)
        assert not optimizes_all_code(usual)
    tuned = engine_for(long_running=True)
    assert optimizes_all_code(tuned)
    assert engine_for(long_running=False) == engine_for(long_running=True) == tuned


def test_parse_ls_and_deps_never_start_it(tmp_path):
    project = Project(tmp_path / "project", LocalLake(tmp_path / "lake"))
    project.model("one", "select 1 as id")
    for command in ("parse", "ls", "deps"):
        project.dbt(command)
    assert not (tmp_path / "lake").exists()


def test_a_start_that_fails_says_why(at, tmp_path):
    profile = at(tmp_path / "lake", master="nonsense")
    with pytest.raises(EngineError, match=r"(?s)did not start.*Master must.*smartlake engine logs"):
        Client(profile, print).session()
    assert not EngineFiles(profile.state_dir).any_process_lives()


def test_a_path_that_is_a_file_is_explained(at, tmp_path):
    (tmp_path / "lake").touch()
    with pytest.raises(EngineError, match="Cannot use the lake"):
        Client(at(tmp_path / "lake"), print).session()


@pytest.mark.slow
@on_linux
class TestTwoRunsAtOnce:
    @pytest.fixture(scope="class")
    def runs(self, at, tmp_path_factory):
        folder = tmp_path_factory.mktemp("runs")
        profile = at(folder / "the läke 100%")
        projects = [Project(folder / name, LocalLake(profile.lake)) for name in ("first", "second")]
        for project in projects:
            project.configure(spark_conf={"spark.hadoop.fs.s3a.secret.key": "hush-hush"})
            project.model("t", "{{ config(materialized='table') }} select 1 as id")
        runs = [project.spawn("run", env={"AWS_SECRET_ACCESS_KEY": "hush-hush"}) for project in projects]
        output = "".join(run.communicate(timeout=600)[0] for run in runs)
        assert [run.returncode for run in runs] == [0, 0], output
        return SimpleNamespace(profile=profile, projects=projects, output=output)

    def test_they_share_one_engine(self, runs):
        assert runs.output.count("Starting the Spark engine") == 1

    def test_it_leaves_no_files_in_the_project_or_among_the_schemas(self, runs):
        of_dbt = {"dbt_project.yml", "profiles.yml", "models", "logs", "target", ".user.yml"}
        assert set(os.listdir(runs.projects[0].root)) <= of_dbt
        assert set(os.listdir(runs.profile.lake)) == {".smartlake", *(each.schema for each in runs.projects)}

    def test_it_keeps_none_of_their_secrets(self, runs):
        engine = lifecycle.status(runs.profile)
        for pid in (engine.supervisor_pid, engine.jvm_pid):
            for part in ("cmdline", "environ"):
                assert b"hush-hush" not in Path(f"/proc/{pid}/{part}").read_bytes()
        assert not any(b"hush-hush" in content for content in files_of(runs.profile.state_dir).values())

    def test_it_is_idle_afterwards(self, runs):
        assert "running and idle" in smartlake(runs.projects[0], "engine", "status").stdout

    @pytest.fixture(scope="class")
    def copied(self, runs, at):
        """The lake is copied while its engine runs. Then that is stopped, and the copy is written to."""
        original, project, schema = runs.profile, runs.projects[0], runs.projects[0].schema
        copy = at(original.lake.with_name("the läke 100% a%20copy"), keep_warm=0)
        story = SimpleNamespace(original=original, copy=copy, schema=schema, engine=lifecycle.status(original))
        with session_on(original) as session:
            for name, place in (("inside", original.lake / "raw"), ("outside", Path(f"{original.lake} too"))):
                session.sql(f"create table {schema}.{name} (id int) using parquet location {literal(place)}")
            session.sql("create table default.d as select 1 as id")
        # The copy holds a live engine's record and locks, just as a lake does after a reboot.
        shutil.copytree(original.lake, copy.lake)
        tables = {path: content for path, content in files_of(original.lake).items() if ".smartlake" not in path.parts}
        with session_on(copy) as session:
            story.engines = lifecycle.status(original), lifecycle.status(copy)
            story.stopped = smartlake(project, "engine", "stop").stdout
            story.files = tables | files_of(original.state_dir)
            for table in ("t", "inside", "outside"):
                session.sql(f"insert into {schema}.{table} values (2)")
            for new in (f"{schema}.new", "default.new"):
                session.sql(f"create table {new} (id int) using parquet")
            session.sql("drop table default.d")
            story.ids = ids(session, f"{schema}.t")
        return story

    def test_a_copy_of_the_lake_gets_an_engine_of_its_own(self, copied):
        of_the_original, of_the_copy = copied.engines
        assert of_the_original == copied.engine
        assert of_the_copy.port != copied.engine.port

    def test_the_original_stays_as_it_was(self, copied):
        assert files_of(copied.original.lake) == copied.files
        assert not any((copied.original.lake / place).exists() for place in (f"{copied.schema}/new", "new"))

    def test_the_copy_takes_the_writes(self, copied):
        assert copied.ids == [1, 2]
        assert all((copied.copy.lake / place).is_dir() for place in (f"{copied.schema}/new", "new"))
        assert not (copied.copy.lake / "d").exists()
        assert list((copied.copy.lake / "raw").glob("*.parquet"))

    def test_a_table_outside_the_lake_stays_where_it_is(self, copied):
        assert list(Path(f"{copied.original.lake} too").glob("*.parquet"))

    def test_a_stop_is_reported_and_logged(self, runs, copied):
        assert "Stopped the engine" in copied.stopped
        assert "told to stop" in smartlake(runs.projects[0], "engine", "logs", "-n", "50").stdout

    def test_without_keep_warm_an_engine_leaves_with_its_client(self, copied):
        wait_until_gone(copied.copy)


@pytest.mark.slow
class TestTheNextRunJustWorks:
    """Each test goes on with the engine that the last has left."""

    @pytest.fixture(scope="class")
    def client(self, at, tmp_path_factory):
        with closing(Client(at(tmp_path_factory.mktemp("next") / "lake"), print)) as client:
            with closing(client.session()) as session:
                session.sql("create table t as select 1 as id")
            yield client

    @pytest.fixture(scope="class")
    def moved(self, at, client):
        client.close()
        moved = at(client.profile.lake.with_name("moved"))
        client.profile.lake.rename(moved.lake)
        return moved

    @pytest.mark.parametrize("victim", ["jvm_pid", "supervisor_pid"])
    def test_after_a_kill(self, client, victim):
        os.kill(getattr(lifecycle.status(client.profile), victim), signal.SIGKILL)
        time.sleep(1)
        with closing(client.session()) as session:
            assert session.spark.catalog.tableExists("t")

    def test_after_a_move(self, client, moved):
        with session_on(moved) as session:
            assert ids(session, "t") == [1]
        assert not client.profile.lake.exists()

    def test_after_a_change_of_the_profile(self, at, moved):
        said = []
        with session_on(at(moved.lake, memory="1g"), said) as session:
            assert session.spark.conf.get("spark.driver.memory") == "1g"
        assert said[0] == "Restarting the Spark engine for a change of memory"
        assert said[1].startswith("Starting the Spark engine")


def output_of(project: Project, command: str, exit_code: int) -> str:
    run = project.spawn(command)
    output = run.communicate(timeout=600)[0]
    assert run.returncode == exit_code, output
    return output


@pytest.mark.slow
def test_a_first_start_waits_until_the_project_has_parsed(at, tmp_path):
    project = Project(tmp_path / "project", LocalLake(at(tmp_path / "lake").lake))
    project.model("t", "select {{ ref('missing') }}")
    output_of(project, "run", 2)
    assert not project.lake.path.exists()


@pytest.mark.slow
class TestALaterStart:
    @pytest.fixture(scope="class")
    def profile(self, at, tmp_path_factory):
        profile = at(tmp_path_factory.mktemp("later") / "lake")
        lifecycle.attach(profile, print).release()
        return profile

    @pytest.fixture
    def project(self, profile, tmp_path):
        lifecycle.stop(profile)
        project = Project(tmp_path / "project", LocalLake(profile.lake))
        project.model("t", "select 1 as id")
        return project

    def test_is_not_made_for_a_parse(self, project, profile):
        output_of(project, "parse", 0)
        assert not EngineFiles(profile.state_dir).any_process_lives()

    def test_is_made_while_a_run_parses(self, project):
        output = output_of(project, "run", 0)
        assert output.count("Starting the Spark engine") == 1
        assert output.index("Starting the Spark engine") < output.index("Found 1 model")

    def test_that_fails_is_not_made_twice(self, project):
        project.configure(spark_conf={"spark.serializer": "no.SuchClass"})
        output = output_of(project, "run", 2)
        assert re.search("engine did not start: .*no.SuchClass", output)
        assert output.count("Starting the Spark engine") == 1

    def test_can_be_stopped(self, project, profile):
        client = Client(profile, print)
        client.start_ahead()
        stopping = threading.Timer(1, lifecycle.stop, [profile])
        stopping.start()
        with pytest.raises(EngineError, match="stopped while it was starting"):
            client.session()
        stopping.join()
        assert not EngineFiles(profile.state_dir).any_process_lives()


@pytest.mark.slow
def test_it_outlives_a_sleep_of_the_machine(at, tmp_path):
    impatient = {
        "spark.network.timeout": "4s",
        "spark.network.timeoutInterval": "1s",
        "spark.executor.heartbeatInterval": "1s",
        "spark.executor.heartbeat.maxFailures": "3",
    }
    profile = at(tmp_path / "lake", spark_conf=impatient)
    with session_on(profile) as session:
        engine = lifecycle.status(profile)
        for number, seconds in ((signal.SIGSTOP, 8), (signal.SIGCONT, 10)):
            os.kill(engine.jvm_pid, number)
            time.sleep(seconds)
        assert session.rows("select count(*) as n from range(5)") == [{"n": 5}]
        assert lifecycle.status(profile) == engine


@pytest.mark.slow
def test_it_stays_while_a_client_lives_and_leaves_after_that_client_is_killed(at, tmp_path):
    profile = at(tmp_path / "lake")
    project = Project(tmp_path / "project", LocalLake(profile.lake))
    assert "is running on localhost" in smartlake(project, "engine", "start").stdout
    holder = f"""
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.lifecycle import attach
attach(Profile(project_root={str(tmp_path)!r}, schema="s", keep_warm=1), print)
print("attached", flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"attached\n"
        time.sleep(3)
        assert "running and busy" in smartlake(project, "engine", "status").stdout
        client.kill()
    wait_until_gone(profile)
    assert "Leaving: idle" in smartlake(project, "engine", "logs").stdout
