"""Attaching to a lake's engine, which starts it if need be; asking after it; stopping it."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import settings
from dbt_smartlake.engine.cache import digest, stamp
from dbt_smartlake.engine.detached import start_module
from dbt_smartlake.engine.installation import checked_version, find_java, import_client, spark_home, spark_version
from dbt_smartlake.engine.jars import build, resolve
from dbt_smartlake.engine.jvm.class_archive import archive_path
from dbt_smartlake.engine.server import LaunchPlan
from dbt_smartlake.engine.state_files import LONG_RUNNING, S3_LOGIN, Engine, EngineFiles
from dbt_smartlake.errors import EngineError, SmartlakeError
from dbt_smartlake.progress import heartbeat
from dbt_smartlake.storage import locks

START_SECONDS = 600
STOP_SECONDS = 25
#: An engine that is started ahead has no client yet, so it must be allowed to idle for as long as a parse may take.
_AHEAD_SECONDS = 60
# An engine outlives its first client and serves others, so it must not keep that client's credentials.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "JAVA_TOOL_OPTIONS"),
    *("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "KRB5_CONFIG", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("PYTHONHOME", "PYTHONUSERBASE", "SPARK_LOCAL_IP"),
)


@dataclass(frozen=True)
class Lease:
    """Keeps an engine from leaving, until it is released or its process dies."""

    engine: Engine
    descriptor: int

    def release(self) -> None:
        os.close(self.descriptor)


def status(profile: Profile) -> Engine | None:
    """The lake's engine, if one is ready for clients."""
    return EngineFiles(profile.state_dir).ready_engine()


def stop(profile: Profile) -> bool:
    """Stop the engine, busy or not, and wait until it is gone. False if there was none."""
    files = EngineFiles(profile.state_dir)
    if not files.any_process_lives():
        return False
    files.stop_request.touch()  # A client that waits for the start holds the gate, and this ends its wait.
    with locks.holding(files.gate):
        _stop(files)
    return True


def start_ahead(profile: Profile, log: Callable[[str], None]) -> bool:
    """Let the engine start while the caller does other work. Whatever is wrong, the `attach` that follows says it."""
    files = EngineFiles(profile.state_dir)
    # A first start makes the lake's folder and may download jars, and one on a cluster takes its cores. Those wait
    # until Spark is certain to be needed.
    cheap = not profile.remote and settings.is_single_machine(profile) and files.log.exists()
    if cheap and profile.keep_warm >= _AHEAD_SECONDS:
        with suppress(OSError, SmartlakeError), locks.holding(files.gate, wait=False):
            if not files.any_process_lives():
                _launch(profile, files, log)
                return True
    return False


def attach(
    profile: Profile, log: Callable[[str], None], *, started_ahead: bool = False, long_running: bool = False
) -> Lease:
    """A `long_running` client gets an engine that is tuned for that, unless another client is using the present one."""
    files = EngineFiles(profile.state_dir)
    try:
        files.create()
        with heartbeat(log, lambda spent: _waiting(files, spent)), locks.holding(files.gate):
            stopping = files.stop_request.exists()
            engine = _await_engine(files)
            stopped_meanwhile = not stopping and files.stop_request.exists()
            if started_ahead and not engine and (stopped_meanwhile or files.failure.exists()):
                raise _not_started(files)
            if engine and not _is_reusable(engine, profile, files, log):
                engine = None
            if engine and long_running and LONG_RUNNING not in engine.fingerprint and not locks.is_used(files.clients):
                log("Restarting the idle Spark engine, to tune it for a model that keeps running")
                engine = None
            if not engine:
                _stop(files)
                _launch(profile, files, log, long_running=long_running)
                engine = _await_engine(files)
            if not engine:
                raise _not_started(files)
            files.clients.write_text(str(profile.keep_warm))
            return Lease(engine, locks.acquire(files.clients, shared=True))
    except OSError as error:
        raise EngineError(
            f"Cannot use the lake at {profile.lake}: {error}. The profile's path must name a folder that you own, "
            "on a disk that is writable and not full."
        ) from None


def fingerprint(profile: Profile) -> dict[str, str]:
    """What a running engine cannot change, under the names that tell a user why it restarts."""
    parts = {
        "Python": [sys.prefix, os.path.realpath(sys.executable)],
        "Java": stamp(find_java()),
        "versions": [version("dbt-smartlake"), spark_version(), resolve.DELTA_VERSION, build.source_version()],
        "jars": [stamp(jar) for jar in resolve.own_jars(profile)],
        "maven_packages": [*profile.maven_packages, *resolve.connectors(profile)],
        "memory": profile.memory,
        "master": profile.master,
        "spark_conf": settings.static_settings(profile),
    }
    return {name: digest(value) for name, value in parts.items()}


def _waiting(files: EngineFiles, spent: str) -> str:
    if not files.any_process_lives():
        doing = "Its jars are being fetched and prepared, which only a first start needs"
    elif files.stop_request.exists():
        doing = "The last one is stopping"
    else:
        doing = f"Spark is starting, and its log is {files.log}"
    return f"Still waiting for the Spark engine after {spent}. {doing}."


def _launch(profile: Profile, files: EngineFiles, log: Callable[[str], None], *, long_running: bool = False) -> None:
    """Start a supervisor, and return without waiting for Spark. The caller holds the gate, and no engine lives."""
    files.clients.write_text(str(profile.keep_warm))  # The engine needs it even if this process is killed meanwhile.
    java = find_java()
    java_version = checked_version(java)
    class_path = resolve.class_path(profile, java, log)
    class_path.append(build.smartlake_jar(java, class_path))
    archive = archive_path(java, class_path)
    log(f"Starting the Spark engine for {profile.lake} (it leaves after {profile.keep_warm:g} idle seconds)")
    for stale in (files.record, files.stop_request, files.failure, files.read_ahead):
        stale.unlink(missing_ok=True)
    if files.log.exists():
        files.log.replace(files.log.with_name("previous.log"))
    spark_conf = settings.engine_settings(profile)
    # Delta refuses a store for one scheme beside the user's store for all.
    if any("hadoop-aws" in jar.name for jar in class_path) and settings.ANY_LOG_STORE not in spark_conf:
        store = spark_conf.get(settings.S3_LOG_STORES["s3a"], settings.OUR_S3_LOG_STORE)
        spark_conf = dict.fromkeys(settings.S3_LOG_STORES.values(), store) | spark_conf
    plan = LaunchPlan(
        lake=str(profile.lake),
        java=str(java),
        java_version=java_version,
        jars=[str(jar) for jar in class_path],
        archive=str(archive) if archive else None,
        settings=spark_conf,
        single_machine=settings.is_single_machine(profile),
        fingerprint={
            **fingerprint(profile),
            S3_LOGIN: settings.login_mark(settings.session_settings(profile)),
            **({LONG_RUNNING: "true"} if long_running else {}),
        },
    )
    # The locks are taken here and handed down, so there is no moment at which a starting engine looks dead.
    held = [locks.acquire(files.supervisor), locks.acquire(files.jvm)]
    try:
        supervisor = start_module(
            "dbt_smartlake.engine.supervisor",
            *map(str, held),
            log=files.log,
            cwd=profile.state_dir,
            environment=_environment(profile),
            locks=held,
        )
    finally:
        for descriptor in held:
            os.close(descriptor)
    assert supervisor.stdin
    with supervisor.stdin as pipe:
        pipe.write(json.dumps(asdict(plan)).encode())


def _environment(profile: Profile) -> dict[str, str]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if os.environ.get("JAVA_HOME"):
        environment["JAVA_HOME"] = os.path.abspath(os.environ["JAVA_HOME"])
    if paths := os.environ.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    if settings.is_single_machine(profile):
        environment["SPARK_LOCAL_IP"] = "127.0.0.1"
    return {
        **environment,
        "SPARK_HOME": str(spark_home()),
        # Spark Connect reads only the variable, and hands its value to the executors.
        "PYSPARK_PYTHON": profile.spark_conf.get("spark.pyspark.python", sys.executable),
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "TZ": "UTC",
        # Under any other locale, Java cannot name files with accents.
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    }


def _is_reusable(engine: Engine, profile: Profile, files: EngineFiles, log: Callable[[str], None]) -> bool:
    """Raises if it is not, and may not be stopped either."""
    if not _answers(engine):
        if engine.host != socket.gethostname():
            raise EngineError(
                f"The lake at {profile.lake} is in use by an engine on {engine.host}. "
                "Run `smartlake engine stop`, or share one Spark server through `remote`."
            )
        return False
    if engine.lake != str(profile.lake):
        return False
    changed = ", ".join(name for name, mark in fingerprint(profile).items() if engine.fingerprint.get(name) != mark)
    if changed and locks.is_used(files.clients):
        raise EngineError(
            f"The engine must restart for a change of {changed}, but it is busy with another run. "
            "Wait for that run to end, or cut it short with `smartlake engine stop`."
        )
    if changed:
        log(f"Restarting the Spark engine for a change of {changed}")
    return not changed


def _not_started(files: EngineFiles) -> EngineError:
    if files.stop_request.exists():
        return EngineError("The Spark engine was stopped while it was starting. Run the command again.")
    _stop(files)
    return EngineError(
        f"The Spark engine did not start: {_failure(files)}\n"
        "Check the profile's memory, master, spark_conf and jars. `smartlake engine logs` shows the whole log."
    )


def _await_engine(files: EngineFiles) -> Engine | None:
    """Wait while a supervisor is starting its engine or is on its way out."""
    deadline = time.monotonic() + START_SECONDS
    while not (engine := files.ready_engine()):
        if not locks.is_owned(files.supervisor) or files.stop_request.exists() or time.monotonic() > deadline:
            return None
        import_client()  # While there is nothing else to do.
        time.sleep(0.05)
    return engine


def _answers(engine: Engine) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", engine.port), timeout=10):
        return True
    return False


def _stop(files: EngineFiles) -> None:
    if not files.any_process_lives():
        return
    files.stop_request.touch()
    if _ends_within(files, STOP_SECONDS):
        return
    # A lock is still held, so the recorded process group is still the engine's.
    if (engine := files.read()) and engine.host == socket.gethostname():
        with suppress(ProcessLookupError):
            os.killpg(engine.supervisor_pid, signal.SIGKILL)
    if not _ends_within(files, 5):
        raise EngineError(f"The Spark engine does not stop. End the processes that hold {files.folder}/*.lock open.")


def _ends_within(files: EngineFiles, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while files.any_process_lives():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _failure(files: EngineFiles) -> str:
    if files.failure.exists() and (cause := files.failure.read_text()):
        return cause[:1000]
    # The JVM's own last words come before the supervisor's traceback.
    before, _, after = files.log.read_text(errors="replace").partition("Traceback (most recent call last)")
    lines = [line for line in (before.strip() or after).splitlines() if not line.startswith(("\t", " ", "WARNING"))]
    return "\n".join(lines[-4:])[:1000] or "it gave no reason."
