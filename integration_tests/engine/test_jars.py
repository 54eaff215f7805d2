"""Resolving jars with the real Ivy, from a Maven repository that each test serves itself."""

import base64
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.installation import find_java, hadoop_version
from dbt_smartlake.engine.jars.ivy import Repository, repositories
from dbt_smartlake.engine.jars.resolve import class_path, delta_package
from dbt_smartlake.errors import ConfigError, EngineError


class Mirror:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.login: str | None = None
        self.said: list[str] = []
        mirror = self

        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                expected = mirror.login and "Basic " + base64.b64encode(mirror.login.encode()).decode()
                if expected and self.headers["Authorization"] != expected:
                    self.send_response(401)
                    self.send_header("WWW-Authenticate", 'Basic realm="Our Mirror"')
                    self.end_headers()
                    return None
                return super().send_head()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: Handler(*args, directory=root / "repo"))
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.maven_settings(self.url)

    def maven_settings(self, url: str, of: str = "*", servers: str = "") -> None:
        (self.root / ".m2").mkdir(exist_ok=True)
        (self.root / ".m2" / "settings.xml").write_text(
            f'<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers>{servers}</servers><mirrors>'
            f"<mirror><id>ours</id><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror></mirrors></settings>"
        )

    def publish(self, package: str, *needs: str) -> Path:
        def named(coordinates: str) -> str:
            return "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format(
                *coordinates.split(":")
            )

        group, name, version = package.split(":")
        folder = self.root.joinpath("repo", *group.split("."), name, version)
        folder.mkdir(parents=True)
        dependencies = "".join(f"<dependency>{named(need)}</dependency>" for need in needs)
        pom = f"<project>{named(package)}<dependencies>{dependencies}</dependencies></project>"
        for kind, content in (("pom", pom), ("jar", package)):
            (folder / f"{name}-{version}.{kind}").write_text(content)
            (folder / f"{name}-{version}.{kind}.sha1").write_text(hashlib.sha1(content.encode()).hexdigest())
        return folder / f"{name}-{version}.jar"

    def jars(self, **keys) -> list[Path]:
        return class_path(Profile(project_root=self.root, schema="s", **keys), find_java(), self.said.append)

    def resolve(self, **keys) -> set[str]:
        return {jar.read_text() for jar in self.jars(**keys)}

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SMARTLAKE_CACHE_DIR", str(tmp_path / "a cache"))
    mirror = Mirror(tmp_path)
    yield mirror
    mirror.close()


def test_only_deltas_own_jars_are_fetched_once_and_then_serve_offline(mirror):
    mirror.publish(delta_package(), "io.delta:storage:1", "org.apache.hadoop:hadoop-client:1")
    mirror.publish("io.delta:storage:1")
    assert mirror.resolve() == {delta_package(), "io.delta:storage:1"}

    mirror.jars()[0].write_text("damaged")
    assert mirror.resolve() == {delta_package(), "io.delta:storage:1"}

    mirror.close()
    assert mirror.resolve() == {delta_package(), "io.delta:storage:1"}
    assert len(mirror.said) == 2


def test_packages_bring_their_dependencies_but_never_replace_sparks(mirror):
    mirror.publish(delta_package())
    mirror.publish("a:driver:1", "b:helper:2", "c:jackson-core:1", "org.apache.spark:spark-sql_2.13:1")
    mirror.publish("b:helper:2")
    mirror.publish("c:jackson-core:1")
    assert mirror.resolve(maven_packages=["a:driver:1"]) == {delta_package(), "a:driver:1", "b:helper:2"}


def test_hadoops_connector_comes_in_the_version_that_spark_ships(mirror):
    fitting = f"org.apache.hadoop:hadoop-aws:{hadoop_version()}"
    mirror.publish(delta_package())
    mirror.publish(fitting)
    assert mirror.resolve(maven_packages=["org.apache.hadoop:hadoop-aws:3.3.0"]) == {delta_package(), fitting}


def test_a_delta_for_another_spark_is_refused(mirror):
    with pytest.raises(ConfigError, match=r"is for Spark 4\.0, but Spark 4\.\d is installed"):
        mirror.resolve(maven_packages=["io.delta:delta-spark_4.0_2.13:4.4.1"])


def test_repositories_go_first_and_may_need_a_password(mirror):
    mirror.publish(delta_package())
    mirror.login = "ann:p@ss"
    mirror.maven_settings((mirror.root / "empty").as_uri())
    with pytest.raises(EngineError) as refusal:
        mirror.resolve(repositories=[mirror.url.replace("//", "//ann:wrong-one@")])
    assert "wrong-one" not in str(refusal.value)
    assert mirror.resolve(repositories=[mirror.url.replace("//", "//ann:p%40ss@")]) == {delta_package()}


def test_a_missing_or_corrupt_jar_gives_a_short_message_and_is_not_kept(mirror):
    with pytest.raises(EngineError, match=r"(?s)Cannot download io\.delta.*not found.*`repositories`.*`jars`") as error:
        mirror.resolve()
    assert len(str(error.value).splitlines()) == 2

    jar = mirror.publish(delta_package())
    jar.write_text("damaged on the way")
    with pytest.raises(EngineError, match="invalid sha1"):
        mirror.resolve()
    jar.write_text(delta_package())
    assert mirror.resolve() == {delta_package()}


@pytest.mark.parametrize("entry", ["lib", "lib/*.jar", "lib/delta-spark_2.13-4.jar"])
def test_jars_serve_a_closed_network(mirror, entry):
    with pytest.raises(ConfigError, match="no jar is at"):
        mirror.resolve(jars=[entry])
    (mirror.root / "lib").mkdir()
    (mirror.root / "lib" / "delta-spark_2.13-4.jar").write_text("own")
    assert mirror.resolve(jars=[entry]) == {"own"}
    assert not mirror.said


def test_maven_settings_are_read_as_maven_reads_them(mirror, monkeypatch):
    monkeypatch.setenv("MIRROR_PASSWORD", "pw")
    server = "<server><id>ours</id><username>ann</username><password>${env.MIRROR_PASSWORD}</password></server>"
    mirror.maven_settings(mirror.url, of="central", servers=server)
    assert repositories([]) == [Repository(mirror.url, "ann", "pw")]
    mirror.maven_settings(mirror.url, of="*,!central")
    assert repositories([]) == [Repository()]
    mirror.maven_settings("<")
    with pytest.raises(ConfigError, match="Cannot read the Maven settings"):
        repositories([])
