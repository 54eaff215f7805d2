"""Named tokens, on a real server."""

import re

import pytest

from integration_tests.support.harness import Project
from integration_tests.support.jobs import BROKEN, QUICK, Jobs, Server, until

SCOPES = ("read", "run", "admin")


@pytest.fixture(scope="module")
def served(tmp_path_factory, lake):
    jobs = Jobs(Project(tmp_path_factory.mktemp("tokens"), lake)).define(quick=[QUICK], broken=[BROKEN])
    jobs.tokens = {scope: jobs.token(f"may-{scope}", scope) for scope in SCOPES}
    with jobs.serve() as server:
        yield jobs, server


@pytest.mark.parametrize(
    ("method", "path", "body", "least"),
    [
        ("GET", "/runs", None, "read"),
        ("POST", "/jobs/quick/run", {"threads_override": 2}, "run"),
        ("POST", "/runs/1/cancel", None, "run"),
        ("POST", "/jobs/quick/run", {"steps_override": [QUICK]}, "admin"),
        ("POST", "/jobs/quick/run", {"target_name_override": "prod"}, "admin"),
        ("POST", "/jobs/quick", {"triggers": {"schedule": False}}, "admin"),
    ],
)
def test_a_request_takes_its_scope(served, method, path, body, least):
    jobs, server = served
    if not jobs.runs():
        server.trigger("quick")
    for scope in SCOPES[: SCOPES.index(least)]:
        refusal = server.api(method, path, 403, jobs.tokens[scope], json=body)["status"]["user_message"]
        assert f"may-{scope} has {scope}" in refusal
    server.api(method, path, 200, jobs.tokens[least], json=body)


def test_a_run_records_who_started_and_retried_it_and_an_admins_steps_stay_an_admins(served):
    jobs, server = served
    number = server.wait_for(server.trigger("broken", jobs.tokens["run"]), 20)["id"]
    trigger = server.api("POST", f"/runs/{number}/retry", token=jobs.tokens["admin"])["data"]["trigger"]
    assert (trigger["started_by"], trigger["retried_by"]) == ("may-run", "may-admin")
    assert "may-run" in jobs.cli("runs").stdout

    chosen = server.wait_for(server.trigger("broken", steps_override=[BROKEN]), 20)
    assert chosen["trigger"]["started_by"] == "server"
    for path in (f"/runs/{chosen['id']}/retry", "/jobs/broken/rerun"):
        server.api("POST", path, 403, jobs.tokens["run"])


def test_a_reader_has_no_buttons_and_its_form_starts_nothing(served):
    jobs, server = served
    cookies = server.request("POST", "/login", data={"token": jobs.tokens["read"]}).cookies
    page, before = server.request("GET", "/", cookies=cookies).text, len(jobs.runs())
    assert re.findall(r'<form method="post" action="([^"]+)"', page) == ["/logout"]
    form = {"key": re.search(r'name="key" value="(\w+)"', page)[1]}
    for path in ("/jobs/quick/run", "/runs/1/retry", "/runs/1/cancel"):
        assert server.request("POST", path, data=form, cookies=cookies).status_code == 403
    assert len(jobs.runs()) == before
    server.request("POST", "/logout", data=form, cookies=cookies)
    assert server.request("GET", "/", cookies=cookies).status_code == 401


def test_a_token_is_stored_as_a_hash_and_once_revoked_opens_neither_the_api_nor_its_session(served):
    jobs, server = served
    token = jobs.token("leaver", "run")
    cookies = server.request("POST", "/login", data={"token": token}).cookies
    assert server.request("GET", "/", cookies=cookies).status_code == 200
    stored = b"".join(file.read_bytes() for file in jobs.paths.state_dir.glob("history.db*"))
    assert b"leaver" in stored
    assert [secret for secret in (token, *cookies.values()) if secret.encode() in stored] == []
    assert re.search(r"leaver +run", jobs.project.smartlake("tokens", "list").stdout)

    jobs.project.smartlake("tokens", "revoke", "leaver")
    jobs.token("leaver", "run")
    server.api("GET", "/jobs", 401, token)
    assert server.request("GET", "/", cookies=cookies).status_code == 401


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("create may-run", "is taken"),
        ("create server", "is taken"),
        ("create a/b", "may hold"),
        ("revoke x", "no token x"),
    ],
)
def test_a_command_that_does_not_fit_says_why(served, command, complaint):
    assert complaint in served[0].project.smartlake("tokens", *command.split(), ok=False).output


@pytest.mark.slow
def test_the_file_of_an_earlier_server_is_an_admins_token_until_it_is_revoked(project):
    jobs = Jobs(project).define(quick=[QUICK])
    named, old = jobs.token("new", "read"), "the-token-of-an-earlier-server"
    (file := jobs.paths.state_dir / "token").write_text(f"{old}\n")
    for works in (True, False):
        with jobs.spawn("serve", "--port", "0") as process:
            server = Server(process, until(lambda: re.search(r"Serving on (\S+)/ ", process.output()))[1])
            if works:
                server.api("POST", "/jobs", 201, old, json={"name": "own"})
                project.smartlake("tokens", "revoke", "server")
            server.api("GET", "/jobs", 401, old)
            server.api("GET", "/jobs", 200, named)
            assert not file.exists()
