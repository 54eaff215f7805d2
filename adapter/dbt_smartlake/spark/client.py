"""A process's way to Spark: the `remote` server, or the lake's own engine."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import SPARKS, spark_version
from dbt_smartlake.engine.settings import OWN_CLIENTS, is_static, login_mark, session_settings
from dbt_smartlake.engine.state_files import S3_LOGIN
from dbt_smartlake.errors import EngineError
from dbt_smartlake.spark.encryption import check_logins_travel_safely
from dbt_smartlake.spark.session import Session, spark_errors


class Client:
    """Thread-safe. Nothing is started or contacted before `start_ahead()` or the first `session()`."""

    def __init__(self, profile: Profile, log: Callable[[str], None], *, long_running: bool = False) -> None:
        self.profile = profile
        self._long_running = long_running
        self._log = log
        self._lock = threading.Lock()
        self._lease: lifecycle.Lease | None = None
        self._failure: EngineError | None = None
        self._told_unused = False
        self._started_ahead = False
        self._knows_server = False

    def start_ahead(self) -> None:
        """For a caller that will want a session, and has other work to do first."""
        self._started_ahead = lifecycle.start_ahead(self.profile, self._log)

    def session(self) -> Session:
        """A new session with the default settings and the profile's. The caller closes it."""
        check_logins_travel_safely(self.profile)
        settings = session_settings(self.profile)
        earlier_failure = self._failure
        with self._lock:
            # Threads that queued behind a failed start share its error, and do not each try again.
            if self._failure and self._failure is not earlier_failure:
                raise self._failure
            url = self._remote_url(self.profile.remote) if self.profile.remote else self._local_url()
        # The shared clients are for a server's own login, or for the one that the engine was started with.
        shared = lease.engine.fingerprint.get(S3_LOGIN, "") if (lease := self._lease) else ""
        session = Session(url, settings if login_mark(settings) == shared else {**OWN_CLIENTS, **settings})
        if self.profile.remote and not self._knows_server:
            try:
                with spark_errors():
                    check_server_version(session.spark.version, spark_version(), self._log)
            except BaseException:
                session.close()
                raise
            self._knows_server = True
        return session

    def close(self) -> None:
        """Let go of the engine, whose idle time starts now. A later `session()` attaches again."""
        # No lock: an interrupted run must not wait here for a thread that is starting the engine.
        lease, self._lease = self._lease, None
        if lease:
            lease.release()

    def _local_url(self) -> str:
        lease = self._lease
        if lease is None or lifecycle.status(self.profile) != lease.engine:
            self.close()
            ahead, self._started_ahead = self._started_ahead, False
            try:
                lease = self._lease = lifecycle.attach(
                    self.profile, self._log, started_ahead=ahead, long_running=self._long_running
                )
            except EngineError as error:
                self._failure = error
                raise
        return lease.engine.url

    def _remote_url(self, url: str) -> str:
        unused = [key for key in ("memory", "master", "maven_packages", "jars") if getattr(self.profile, key)]
        unused += ["hive_metastore"] * bool(self.profile.catalog_named(None).hive_metastore)
        unused += filter(is_static, self.profile.spark_conf)
        if unused and not self._told_unused:
            self._told_unused = True
            self._log(f"Ignoring {', '.join(unused)}: with `remote`, these are set where the server is started.")
        return url


def check_server_version(server: str, client: str, log: Callable[[str], None]) -> None:
    """Spark Connect promises that a newer server takes an older client, and not the reverse."""
    theirs, ours = ([int(part) for part in re.findall(r"\d+", each)[:2]] for each in (server, client))
    wanted = ".".join(map(str, ours))
    if theirs < ours:
        minor = ".".join(map(str, theirs))
        older_client = f' Or run `pip install "pyspark[connect]=={minor}.*"`.' if minor in SPARKS else ""
        raise EngineError(
            f"The `remote` server runs Spark {server}, and this installation needs {wanted}. Nothing was written.\n"
            f"Upgrade the server, or name another one in profiles.yml.{older_client}"
        )
    if theirs > ours:
        log(f"The `remote` server runs Spark {server}. This installation has {wanted}.")
