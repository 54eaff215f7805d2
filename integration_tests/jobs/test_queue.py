"""`smartlake jobs` and the queue, with steps that need no Spark."""

import getpass
import hmac
import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from dbt_smartlake.config.jobs import Webhook
from dbt_smartlake.jobs.schedule.queue import MAX_WAITING, QueueFull
from dbt_smartlake.jobs.schedule.webhook import body_for, deliver
from integration_tests.support.harness import Project
from integration_tests.support.jobs import BROKEN, QUICK, Jobs, receiver, until

HOURLY = {"execute_steps": [QUICK], "schedule": {"cron": "0 * * * *"}, "triggers": {"schedule": True}}
NOON = 1_750_075_200


@pytest.fixture
def jobs(project):
    return Jobs(project)


def steps(run):
    return [(step["status"], step["attempt"]) for step in run["steps"]]


def with_format_1(jobs):
    jobs.paths.state_dir.mkdir(parents=True)
    with closing(sqlite3.connect(jobs.paths.state_dir / "history.db")) as old:
        old.executescript(Path(__file__).with_name("history_format_1.sql").read_text())


def after(job, *statuses):
    condition = {"job_id": job, "statuses": list(statuses)}
    return {"execute_steps": [QUICK], "job_completion_trigger_condition": {"condition": condition}}


class TestAFailedStep:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, lake, tmp_path_factory):
        jobs = Jobs(Project(tmp_path_factory.mktemp("project"), lake))
        jobs.define(load=[QUICK, "smartlake jobs list --jobs-file '$HOME; x.yml' --state-dir other", QUICK])
        jobs.printed = jobs.cli("run", "load", code=1).stdout
        [jobs.failed] = jobs.runs()
        jobs.project.write("$HOME; x.yml", "jobs: {}")
        jobs.cli("retry", 1)
        return jobs

    def test_no_shell_reads_it(self, jobs):
        assert "'$HOME; x.yml' does not exist" in jobs.printed

    def test_it_skips_the_rest(self, jobs):
        assert steps(jobs.failed) == [("success", 1), ("error", 1), ("skipped", 1)]

    def test_a_retry_resumes_there(self, jobs):
        assert steps(jobs.runs()[0]) == [("success", 1), ("success", 2), ("success", 2)]

    def test_a_retry_is_the_same_run(self, jobs):
        [run], failed = jobs.runs(), jobs.failed
        assert (run["run_id"], run["reference_timestamp"]) == (failed["run_id"], failed["reference_timestamp"])

    def test_each_attempt_has_its_own_log(self, jobs):
        assert "does not exist" in jobs.cli("logs", 1, "--step", 2, "--attempt", 1).stdout
        assert "does not exist" not in jobs.cli("logs", 1, "--attempt", 2, "--follow").stdout

    def test_the_list_shows_how_the_run_ended(self, jobs):
        assert "1: success" in jobs.cli("list").stdout

    @pytest.mark.parametrize(
        ("command", "complaint"),
        [
            ("retry 1", "Only one that failed"),
            ("cancel 1", "nothing to cancel"),
            ("logs 2", "no run 2"),
            ("run laod", "Did you mean load"),
        ],
    )
    def test_a_command_that_does_not_fit_says_why(self, jobs, command, complaint):
        assert complaint in jobs.cli(*command.split(), code=1).output


def test_retries_come_before_the_chain_and_the_webhook(jobs, monkeypatch):
    with receiver(503) as (url, calls):
        monkeypatch.setenv("HOOK", url)
        hook = {"url": "{{ env_var('HOOK') }}", "secret": "shared"}
        flaky = {"execute_steps": [BROKEN], "retries": 1, "retry_delay_seconds": 0, "webhook": hook}
        jobs.define(flaky=flaky, publish=after("flaky", 10), clean=after("flaky", 20, 30), last=after("clean", 10))

        jobs.cli("run", "flaky", code=1)
        until(lambda: len(calls) == 2)

    found = [(run["job"], run["status"], run["attempt"]) for run in jobs.runs()]
    assert found == [("flaky", "error", 2), ("clean", "success", 1), ("last", "success", 1)]
    (_, first), (headers, body) = calls
    assert first == body
    assert headers["Authorization"] == hmac.new(b"shared", body, "sha256").hexdigest()
    assert (
        json.loads(body)["data"].items()
        >= {"projectId": "1", "runId": "1", "runStatusCode": 20, "runAttempt": 2}.items()
    )


def test_a_webhook_that_a_kill_cut_short_is_sent_by_the_next_command_and_only_once(jobs):
    with receiver(503, 503) as (url, calls):
        jobs.define(load={"execute_steps": [BROKEN], "webhook": url})
        with jobs.spawn("jobs", "run", "load") as process:
            until(lambda: calls)
            process.kill()
        for _ in range(2):
            with jobs.spawn("jobs", "list") as process:
                assert process.wait(60) == 0
    assert [json.loads(body)["data"]["runStatusCode"] for _, body in calls] == [20] * 3


def test_a_webhook_that_fails_is_sent_later_from_a_history_that_had_no_outbox(jobs):
    with receiver(404) as (url, calls):
        jobs.define(load={"execute_steps": [QUICK], "webhook": url})
        with_format_1(jobs)
        with jobs.spawn("jobs", "run", "load") as process:
            assert process.wait(60) == 0
        outbox = jobs.queue().outbox
        for seconds, sent in ((0, 1), (61, 2), (7200, 2)):
            for sender in outbox.send_due(jobs.paths.definitions(), time.time() + seconds, jobs.said.append):
                sender.join()
            assert len(calls) == sent


def test_a_webhook_follows_no_redirect_and_its_address_is_never_told():
    with receiver(302) as (url, calls):
        assert deliver(Webhook(url=url), b"{}").problem == "it answered 302"
    assert len(calls) == 1


def test_a_webhook_names_its_sender_and_waits_as_long_as_it_is_asked_to(jobs):
    with receiver(429, retry_after="7200") as (url, calls):
        jobs.define(load={"execute_steps": [QUICK], "webhook": url})
        with jobs.spawn("jobs", "run", "load") as process:
            assert process.wait(60) == 0
        for seconds, sent in ((7000, 1), (7300, 2)):
            for sender in jobs.queue().outbox.send_due(jobs.paths.definitions(), time.time() + seconds, print):
                sender.join()
            assert len(calls) == sent
    assert calls[0][0]["User-Agent"].startswith("dbt-smartlake/")


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("https://chat.googleapis.com/v1/spaces/a/messages", {"text": "@everyone"}),
        ("https://discord.com/api/webhooks/1/a", {"content": "@everyone", "allowed_mentions": {"parse": []}}),
        ("https://example.com/discord.com", {"text": "@everyone", "data": {}}),
    ],
)
def test_a_chat_service_gets_the_body_that_it_takes(url, wanted):
    assert json.loads(body_for(url, b'{"text": "@everyone", "data": {}}')) == wanted


def test_a_timeout_fails_the_run(jobs):
    jobs.define(stuck={"execute_steps": [jobs.gate(), QUICK], "execution": {"timeout_seconds": 1}})
    assert "Timed out after 1 s" in jobs.cli("run", "stuck", code=1).output
    assert steps(jobs.runs()[0]) == [("error", 1), ("skipped", 1)]


def test_runs_of_a_job_take_turns_and_can_be_stopped_from_elsewhere(jobs):
    jobs.define(held=[jobs.gate()])
    with jobs.spawn("jobs", "run", "held") as first:
        jobs.wait_for(1, "running")
        with jobs.spawn("jobs", "run", "held") as second:
            until(lambda: "waits for another run" in second.output())
            assert [run["status"] for run in jobs.runs()] == ["running", "queued"]

            assert "cancelled" in jobs.cli("cancel", 1).stdout
            assert first.wait(30) == 1
            jobs.wait_for(2, "running")
            second.send_signal(signal.SIGTERM)
            assert second.wait(30) == 1
    assert [run["status"] for run in jobs.runs()] == ["cancelled", "cancelled"]


def test_a_killed_command_leaves_a_failed_run_that_can_be_retried(jobs):
    jobs.define(held=[QUICK, jobs.gate()])
    with jobs.spawn("jobs", "run", "held") as process:
        until(lambda: "Step 2" in process.output())
        process.kill()
        assert "killed" in jobs.wait_for(1, "error")["message"]

    (jobs.paths.root / "gate").unlink()
    jobs.project.write("gate", "jobs: {}")
    jobs.cli("retry", 1)
    assert steps(jobs.runs()[0]) == [("success", 1), ("success", 2)]


def test_missed_schedules_run_once_and_at_most_one_waits(jobs):
    queue = jobs.define(hourly=HOURLY, off={**HOURLY, "triggers": {"schedule": False}}).queue()
    hours = lambda *times: [run.cause for time in times for run in jobs.queue().add_due(NOON + time * 3600)]

    assert hours(0.5, 0.9) == []
    assert hours(1, 1, 2, 3) == ["Schedule"]
    queue.cancel(1)
    assert hours(3.5, 2.5, 3) == [], "A clock that is set back repeats nothing"
    assert hours(50.5, 50.6) == ["Missed schedule"]
    queue.cancel(2)
    jobs.define(hourly={**HOURLY, "schedule": {"cron": "30 * * * *"}})
    assert hours(60, 60.4, 60.5) == ["Schedule"]


def test_a_full_queue_refuses_requests_but_not_schedules(jobs):
    queue = jobs.define(hourly=HOURLY).queue()
    job = queue.definitions.job("hourly")
    with queue.history.db.transaction():
        for _ in range(MAX_WAITING):
            queue.add(job, "api", "")
    with pytest.raises(QueueFull, match="200 runs are waiting"):
        queue.add(job, "api", "")
    assert len(queue.add_due(NOON) + queue.add_due(NOON + 3600)) == 1


def test_old_logs_are_pruned_and_their_runs_stay(jobs):
    history = jobs.define(often=[QUICK], rare=[QUICK]).queue().history
    for job in ("rare", "often", "often"):
        jobs.cli("run", job)
    for number in (1, 2):
        history.update(number, finished_at=time.time() - 31 * 86400)

    jobs.cli("run", "often")

    assert [history.run_folder(run["id"]).exists() for run in jobs.runs()] == [True, False, True, True]
    assert "pruned" in jobs.cli("logs", 2, code=1).output


def test_the_last_good_run_and_the_newest_docs_are_not_pruned(jobs):
    queue = jobs.define(load=[QUICK]).queue()
    for number, (status, command) in enumerate(
        [(10, "dbt docs generate")] * 2 + [(10, "dbt run")] + [(20, "dbt run")] * 2, 1
    ):
        queue.history.update(queue.add(queue.definitions.job("load"), "api", "").id, status=status, finished_at=number)
        queue.history.db.put("steps", run=number, attempt=1, number=1, command=command, status=status)
    queue.prune()
    assert [run["id"] for run in jobs.runs() if not run["pruned"]] == [2, 3, 5]


def test_runs_are_listed_and_cancelled_despite_a_broken_file(jobs):
    queue = jobs.define(a=[QUICK]).queue()
    queue.add(queue.definitions.job("a"), "api", "bell\a")
    jobs.project.write("jobs.yml", "jobs: [")
    assert "bell" in jobs.cli("runs").stdout
    assert "\a" not in jobs.cli("runs").stdout
    jobs.cli("cancel", 1)


def test_a_history_of_format_1_keeps_its_runs_and_loads_and_its_failed_run_resumes(jobs):
    with_format_1(jobs.define(load=[BROKEN]))
    assert [(run["run_id"], run["status"], run["started_by"]) for run in jobs.runs()] == [("1-237d93a7", "error", "")]
    jobs.project.write("other.yml", "jobs: {}")
    jobs.cli("retry", 1)
    [run], [load] = jobs.runs(), jobs.queue().history.last_loads()
    assert (steps(run), run["retried_by"]) == ([("success", 1), ("success", 2)], getpass.getuser())
    assert (load.node.name, load.node.inserted) == ("orders", 3)


def test_a_history_of_a_newer_format_is_refused(jobs):
    jobs.define(a=[QUICK]).queue()
    sqlite3.connect(jobs.paths.state_dir / "history.db").execute("PRAGMA user_version = 3")
    assert "Upgrade dbt-smartlake" in jobs.cli("runs", code=1).output


def test_jobs_run_without_the_serve_extra_and_the_server_asks_for_it(jobs):
    root = jobs.define(a=[QUICK]).paths.root
    bare = "import sys; sys.modules.update(fastapi=None, uvicorn=None)"
    script = f"{bare}; from dbt_smartlake.cli.main import main; main()"
    run = lambda *args: subprocess.run([sys.executable, "-c", script, *args], cwd=root, capture_output=True, text=True)
    assert run("jobs", "run", "a").returncode == 0
    assert "pip install '.[serve]'" in run("serve").stderr
