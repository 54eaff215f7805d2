"""Jobs of a throwaway project, run through the real `smartlake` command."""

from __future__ import annotations

import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import requests
import yaml
from click.testing import CliRunner

from dbt_smartlake.cli.main import main
from dbt_smartlake.jobs.schedule.definitions import JobPaths
from dbt_smartlake.jobs.schedule.queue import Queue
from integration_tests.support.harness import BIN

TOKEN = "a-token-for-these-tests"
#: Steps that need neither Spark nor dbt.
QUICK, BROKEN = "smartlake --version", "smartlake no-such-command"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time"
        time.sleep(0.1)
    return found


class Jobs:
    def __init__(self, project):
        self.project, root = project, project.root.resolve()
        self.paths = JobPaths(root, root / "jobs.yml", root / ".smartlake" / "jobs")
        self.said = []

    def define(self, environments=None, smtp=None, **jobs):
        """A job is its keys, or only its steps."""
        full = {key: {"execute_steps": job} if isinstance(job, list) else job for key, job in jobs.items()}
        document = {"environments": environments, "smtp": smtp, "jobs": full}
        self.project.write("jobs.tmp", yaml.safe_dump(document, sort_keys=False)).replace(self.paths.jobs_file)
        return self

    def queue(self):
        return Queue(self.paths, self.paths.definitions(), self.said.append)

    def gate(self):
        """A step that lasts until `open_gate`: it reads its jobs from a pipe."""
        os.mkfifo(self.paths.root / "gate")
        return "smartlake jobs list --jobs-file gate --state-dir gate-state"

    def open_gate(self):
        (self.paths.root / "gate").write_text("jobs: {}")

    def cli(self, *args, code=0):
        """`smartlake jobs`, in this process."""
        result = CliRunner().invoke(main, ["jobs", *map(str, args), "--project-dir", str(self.paths.root)])
        assert result.exit_code == code, f"{result.output}\n{result.exception!r}"
        return result

    def token(self, name, scope):
        return self.project.smartlake("tokens", "create", name, "--scope", scope).stdout.strip()

    def runs(self):
        """Oldest first."""
        return json.loads(self.cli("runs", "--json", "-n", "0").stdout)[::-1]

    def wait_for(self, number, status):
        return until(lambda: [run for run in self.runs() if (run["id"], run["status"]) == (number, status)])[0]

    @contextmanager
    def spawn(self, *args, **env):
        output = self.paths.root / f"output-{time.monotonic_ns()}"
        with output.open("w") as file:
            environment = {**os.environ, **env}
            process = subprocess.Popen(
                [BIN / "smartlake", *args], cwd=self.paths.root, env=environment, stdout=file, stderr=file
            )
        process.output = output.read_text
        try:
            yield process
        finally:
            process.terminate()
            process.wait(60)

    @contextmanager
    def serve(self, *args):
        with self.spawn("serve", "--port", "0", *args, SMARTLAKE_TOKEN=TOKEN) as process:
            until(lambda: "Serving on" in process.output() or process.poll() is not None)
            assert process.poll() is None, process.output()
            yield Server(process, re.search(r"Serving on (\S+)/ ", process.output())[1])
        assert "Traceback" not in process.output(), process.output()


class Server:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, timeout=60, allow_redirects=False, **options)

    def api(self, method, path, code=200, token=TOKEN, **options):
        response = self.request(
            method, f"/api/v2/accounts/7{path}", headers={"Authorization": f"Token {token}"}, **options
        )
        assert response.status_code == code, response.text
        return response.json()

    def page(self, path, token=TOKEN):
        return self.request("GET", path, cookies=self.request("POST", "/login", data={"token": token}).cookies).text

    def trigger(self, job, token=TOKEN, **body):
        return self.api("POST", f"/jobs/{job}/run/", token=token, json=body)["data"]["id"]

    def wait_for(self, run, status):
        return until(lambda: (found := self.api("GET", f"/runs/{run}/")["data"])["status"] == status and found)


@contextmanager
def receiver(*codes, retry_after=None):
    """A loopback server for webhooks. It answers with `codes`, then with 200."""
    calls, answers = [], list(codes)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(answers.pop(0) if answers else 200)
            self.send_header("Location", "/moved")
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", calls
        server.shutdown()


def certificate(path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM) + secret)
    return str(path)
