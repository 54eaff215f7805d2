"""A real PostgreSQL on loopback, with a port and a data folder of its own."""

from __future__ import annotations

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

DRIVER = "org.postgresql:postgresql:42.7.4"
PASSWORD = "tr0ub4dor&3;x"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _programs() -> Path:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    if not found[0]:
        pytest.skip("PostgreSQL's server is not installed: initdb was not found")
    return Path(found[0]).resolve().parent


class Postgres:
    """Its role `reader` has a password and may only select, as a lake's login usually may."""

    def __init__(self) -> None:
        self._bin = _programs()
        # pytest's own folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="smartlake-pg-"))
        self._log = self._folder / "log"
        self._owner = {}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = free_port()
        self.url = f"jdbc:postgresql://127.0.0.1:{self.port}/postgres"
        self.connection = {"jdbc_url": self.url, "user": "reader", "password": PASSWORD}

    def start(self, more_settings: str = "") -> None:
        logins = ["-U", "admin", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self._run("initdb", "-D", "data", "-E", "UTF8", "--no-locale", "--no-sync", *logins)
        settings = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -F -c log_statement=all -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", self._log, "-o", f"{settings} {more_settings}")
        self.sql(
            f"create role reader login password '{PASSWORD}';"
            "alter default privileges grant select on tables to reader;"
            "alter default privileges grant usage on schemas to reader;"
        )

    def login(self, user: str, password: str) -> dict[str, object]:
        return {"hostname": "127.0.0.1", "port": self.port, "dbname": "postgres", "user": user, "password": password}

    def close(self) -> None:
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")
        shutil.rmtree(self._folder)

    def sql(self, script: str) -> str:
        """Gives the rows of its queries, one on each line."""
        place = ["-h", self._folder, "-p", str(self.port), "-U", "admin", "-d", "postgres"]
        return self._run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", *place, script=script)

    @contextmanager
    def statements(self) -> Iterator[list[str]]:
        """What the server logged during the block, one line for each statement."""
        start, found = self._log.stat().st_size, []
        yield found
        found += self._log.read_bytes()[start:].decode().replace("\n\t", " ").splitlines()

    def _run(self, program: str, *arguments: object, script: str = "") -> str:
        command = [self._bin / program, *arguments]
        environment = {"PATH": os.environ["PATH"], "PGCLIENTENCODING": "UTF8", "LC_ALL": "C"}
        done = subprocess.run(
            command, input=script.encode(), capture_output=True, cwd=self._folder, env=environment, **self._owner
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()
