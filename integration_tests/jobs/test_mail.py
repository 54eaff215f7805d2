"""Alerts by e-mail, to a real SMTP server on loopback."""

import email
import email.policy
import ssl
import time
from contextlib import contextmanager

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.mail import Smtp
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.job_step import NodeState
from integration_tests.support.jobs import BROKEN, QUICK, Jobs, certificate
from integration_tests.support.postgres import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
LOGIN = {"user": "alerts", "password": "{{ env_var('SMTP_PASSWORD') }}"}


@pytest.fixture
def pem(tmp_path, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", "s3cret")
    monkeypatch.setenv("SSL_CERT_FILE", path := certificate(tmp_path / "server.pem"))
    return path


@contextmanager
def mail_server(pem, security):
    """Gives the `smtp` of jobs.yml, and the recipients and message of each mail. It knows no gone@example.com."""
    received, context = [], ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("gone@"):
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            received.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
            )
            return "250 OK"

    knows = lambda *given: AuthResult(success=tuple(given[-1]) == (b"alerts", b"s3cret"), handled=False)
    login = {"authenticator": knows, "auth_required": True, "auth_require_tls": security == "starttls"}
    options = {"starttls": {"tls_context": context, **login}, "tls": {"ssl_context": context, **login}, "none": {}}
    server = Controller(Handler(), "127.0.0.1", free_port(), **options[security])
    server.start()
    try:
        smtp = {"host": "127.0.0.1", "port": server.port, "sender": "lake@example.com", "security": security}
        yield {**smtp, **({} if security == "none" else LOGIN)}, received
    finally:
        server.stop()


def fail_a_run(jobs, name="orders"):
    """Gives what was logged of its alerts."""
    queue = jobs.queue()
    number = queue.add(queue.definitions.job("load"), "api", "Cause\r\nBcc: b@example.com", started_by="airflow").id
    queue.history.put_node(number, 1, 1, NodeState(name, name, "copy", "error", 1, 2, "the row of Ann repeats"))
    queue.outbox.add(queue.history.update(number, status=20, finished_at=time.time()), queue.definitions)
    return send_due(jobs)


def send_due(jobs, seconds=0):
    said = []
    for sender in jobs.queue().outbox.send_due(jobs.paths.definitions(), time.time() + seconds, said.append):
        sender.join()
    return " ".join(said)


@pytest.mark.slow
def test_a_failed_run_is_mailed_and_a_good_one_only_where_that_is_asked_for(project, pem):
    with mail_server(pem, "starttls") as (smtp, received):
        always = {"execute_steps": [QUICK], "email": {"to": "all@example.com", "statuses": [10, 20]}}
        load = {"name": "Zürich\nBcc: x", "execute_steps": [BROKEN], "email": ["a@example.com", "b@example.com"]}
        jobs = Jobs(project).define(smtp=smtp, quiet={**load, "execute_steps": [QUICK]}, load=load, always=always)
        for job, code in (("quiet", 0), ("load", 1), ("always", 0)):
            with jobs.spawn("jobs", "run", job) as process:
                assert process.wait(60) == code
    assert [(to, message["Subject"]) for to, message in received] == [
        (["a@example.com", "b@example.com"], "[project] Zürich Bcc: x, run 2: Errored"),
        (["all@example.com"], "[project] always, run 3: Success"),
    ]
    assert f"Step 1 ({BROKEN}) failed" in received[0][1].get_content()


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
def test_a_mail_names_the_failed_nodes_and_quotes_no_data(project, pem, security):
    with mail_server(pem, security) as (smtp, received):
        jobs = Jobs(project).define(smtp=smtp, load={"execute_steps": [QUICK], "email": "a@example.com"})
        assert fail_a_run(jobs) == ""
    [(_, message)] = received
    lines = message.get_content().splitlines()
    assert {"Failed: orders", "Started by: airflow", "Cause: Cause  Bcc: b@example.com"} <= set(lines)
    assert "Ann" not in message.get_content()


@pytest.mark.parametrize(
    ("variable", "complaint"), [("SMTP_PASSWORD", "refused the user or the password"), ("SSL_CERT_FILE", "certificate")]
)
def test_a_mail_that_fails_is_explained_and_sent_later_once(project, pem, monkeypatch, variable, complaint):
    with mail_server(pem, "starttls") as (smtp, received):
        jobs = Jobs(project).define(smtp=smtp, load={"execute_steps": [QUICK], "email": "a@example.com"})
        with monkeypatch.context() as wrong:
            wrong.setenv(variable, "s3cret-but-wrong")
            said = fail_a_run(jobs)
        assert (complaint in said, "s3cret" in said, received) == (True, False, [])
        assert ([send_due(jobs, seconds) for seconds in (61, 7200)], len(received)) == (["", ""], 1)


def test_a_password_is_never_sent_in_clear(project, pem):
    with mail_server(pem, "none") as (smtp, received):
        with pytest.raises(ConfigError, match="unencrypted"):
            parse(Smtp, smtp | LOGIN, "smtp")
        del smtp["security"]
        jobs = Jobs(project).define(smtp=smtp | LOGIN, load={"execute_steps": [QUICK], "email": "a@example.com"})
        assert ("STARTTLS" in fail_a_run(jobs), received) == (True, [])


def test_an_address_that_is_refused_is_named_and_the_others_get_one_mail(project, pem):
    with mail_server(pem, "none") as (smtp, received):
        load = {"execute_steps": [QUICK], "email": ["gone@example.com", "a@example.com"]}
        jobs = Jobs(project).define(smtp=smtp, load=load)
        assert "refused gone@example.com" in fail_a_run(jobs)
        send_due(jobs, 7200)
    assert [to for to, _ in received] == [["a@example.com"]]
