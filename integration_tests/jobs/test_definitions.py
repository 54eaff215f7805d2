"""What jobs.yml may say, and when its schedules are due."""

from datetime import datetime, timezone

import pytest
import yaml

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.commands import Command
from dbt_smartlake.jobs.schedule.cron import next_due
from dbt_smartlake.jobs.schedule.definitions import load_definitions
from dbt_smartlake.jobs.schedule.records import JobPlan

FROM_DBT_CLOUD = """
anchors:
  - &account {account_id: 43791, project_id: 176941, environment_id: 134459, dbt_version: null}
jobs:
  nightly:
    <<: *account
    linked_id: 123
    name: Nightly
    settings: {threads: 4, target_name: default}
    execution: {timeout_seconds: 0}
    deferring_job_definition_id: null
    run_generate_sources: true
    generate_docs: true
    run_lint: false
    execute_steps: [dbt run --select a+, dbt test]
    schedule: {cron: "0 */2 * * *"}
    triggers: {github_webhook: false, git_provider_webhook: false, schedule: true, on_merge: false}
    job_type: scheduled
    cost_optimization_features: []
    custom_environment_variables: [{DBT_A: text}, {DBT_B: 2}, {DBT_C: true}]
  ci:
    <<: *account
    name: CI
    deferring_environment_id: 5
    execute_steps: [dbt build]
    triggers: {github_webhook: true}
    job_completion_trigger_condition: {condition: {job_id: 123, project_id: 176941, statuses: [10]}}
  stray:
    execute_steps: [dbt build]
    job_completion_trigger_condition: {condition: {job_id: 999}}
"""


def load(tmp_path, text, **options):
    (tmp_path / "jobs.yml").write_text(text if isinstance(text, str) else yaml.safe_dump({"jobs": text}))
    return load_definitions(tmp_path / "jobs.yml", **options)


def after(job):
    return {"execute_steps": ["dbt run"], "job_completion_trigger_condition": {"condition": {"job_id": job}}}


def test_a_file_of_dbt_jobs_as_code_loads_and_what_we_lack_is_reported(tmp_path):
    found = load(tmp_path, FROM_DBT_CLOUD)

    nightly = found.job("123")
    assert (nightly.key, nightly.cron, nightly.target) == ("nightly", "0 */2 * * *", None)
    assert nightly.custom_environment_variables == {"DBT_A": "text", "DBT_B": "2", "DBT_C": "true"}
    steps = [step.command for step in JobPlan.of(nightly, None).steps]
    assert steps == ["dbt source freshness", "dbt run --select a+", "dbt test", "dbt docs generate"]
    assert [job.key for job in found.followers("nightly", 10)] == ["ci"]
    assert found.followers("nightly", 20) == []
    assert len(found.notes) == 3
    for note, word in zip(found.notes, ["github_webhook", "deferring_environment_id", "job 999"], strict=True):
        assert word in note


def test_a_cron_is_on_unless_it_is_switched_off(tmp_path):
    daily = {"execute_steps": ["dbt run"], "schedule": {"cron": "@daily"}}
    found = load(tmp_path, {"plain": daily, "off": {**daily, "triggers": {"schedule": False}}})
    assert (found.job("plain").cron, found.job("off").cron, found.notes) == ("@daily", None, [])


def test_a_template_takes_its_values_from_a_file(tmp_path):
    text = "jobs:\n  a:\n    project_id: {{ project }}\n    execute_steps: ['dbt run -s {{ tag }}']\n"
    (tmp_path / "vars.yml").write_text("{project: 1, tag: daily}")
    with pytest.raises(ConfigError, match="--vars-yml"):
        load(tmp_path, text)
    assert load(tmp_path, text, vars_file=tmp_path / "vars.yml").job("a").execute_steps == ["dbt run -s daily"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"execute_steps": ["ls -l"]}, "no dbt or smartlake command"),
        ({"execute_steps": ["dbt run && dbt test"]}, "no shell runs it"),
        ({"execute_steps": ["dbt run -s 'a"]}, "cannot be read"),
        ({"execute_steps": ["dbt docs serve"]}, "never end"),
        ({"execute_steps": ["smartlake jobs run a"]}, "starts a job"),
        ({"execute_steps": []}, "execute_steps"),
        ({"retrys": 2}, "Did you mean retries"),
        ({"timezone": "Mars/Base"}, "not a time zone"),
        ({"triggers": {"schedule": True}}, "needs schedule.cron"),
        ({"triggers": {"schedule": True}, "schedule": {"cron": "61 * * * *"}}, "Bad minute"),
        ({"triggers": {"schedule": True}, "schedule": {"cron": "0 0 30 2 *"}}, "not a schedule"),
        ({"triggers": {"schedule": True}, "schedule": {"cron": "0 0 * * * *"}}, "five fields"),
        ({"triggers": {"on_merge": True}, "schedule": {"cron": "@daily"}}, "Set triggers.schedule"),
        ({"webhook": "ftp://localhost"}, "webhook.url"),
        ({"custom_environment_variables": [{"SMARTLAKE_RUN_ID": "x"}]}, "set anew"),
        (after("aa"), "Did you mean a"),
        (after("a"), "cycle: a follows a"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path, {"a": {"execute_steps": ["dbt run"], **keys}})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ({"a": after("b"), "b": after("c"), "c": after("b")}, "cycle: b follows c follows b"),
        ({"a/b": {"execute_steps": ["dbt run"]}}, "its key may hold"),
        ({key: {"execute_steps": ["dbt run"], "linked_id": 1} for key in "ab"}, "number 1 too"),
        ("jobs:\n  a: {execute_steps: [dbt run]}\n  a: {execute_steps: [dbt test]}", "two jobs with the key a"),
        ("jobs: [", "not valid YAML"),
        ("", "no key `jobs`"),
    ],
)
def test_a_mistake_across_jobs_is_named(tmp_path, text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path, text)


def test_threads_go_only_to_commands_that_take_them():
    steps = ["dbt --debug build", "dbt run --threads 1", "dbt ls -s run", "dbt deps", "smartlake jobs runs"]
    assert [Command.of(step).with_threads(3).words[-1] for step in steps] == ["--threads=3", "1", "run", "deps", "runs"]


def due(cron, zone, start, count):
    moments = [datetime.fromisoformat(start).replace(tzinfo=timezone.utc).timestamp()]
    for _ in range(count):
        moments.append(next_due(cron, zone, moments[-1]))
    return [f"{datetime.fromtimestamp(each, timezone.utc):%d %H:%M}" for each in moments[1:]]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # Zurich skips 02:00 to 03:00 on 30 March 2025, and has that hour twice on 26 October.
        ("30 2 * * *", "2025-03-29", ["29 01:30", "30 01:30", "31 00:30"]),
        ("30 2 * * *", "2025-03-30T01:10", ["30 01:30", "31 00:30"]),
        ("30 2 * * *", "2025-10-25", ["25 00:30", "26 00:30", "27 01:30"]),
        ("30 2 * * *", "2025-10-26T01:10", ["27 01:30"]),
        ("0 */2 * * *", "2025-03-29T22:00", ["29 23:00", "30 01:00", "30 02:00"]),
        ("0 */2 * * *", "2025-10-25T21:00", ["25 22:00", "26 00:00", "26 03:00"]),
        ("15 * * * *", "2025-03-30", ["30 00:15", "30 01:15", "30 02:15"]),
        ("15 0-23 * * *", "2025-10-26", ["26 00:15", "26 01:15", "26 02:15"]),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_doubles_a_run(cron, start, expected):
    assert due(cron, "Europe/Zurich", start, len(expected)) == expected


def test_days_are_counted_as_cron_counts_them():
    assert due("0 6 * * 0", "UTC", "2025-06-02", 2) == ["08 06:00", "15 06:00"]
    assert due("0 6 3 * 1", "UTC", "2025-06-01", 3) == ["02 06:00", "03 06:00", "09 06:00"]
    assert due("0 6 L * *", "UTC", "2025-02-01", 2) == ["28 06:00", "31 06:00"]
    assert due("@daily", "UTC", "2025-02-01", 1) == ["02 00:00"]


def in_environment(environment, /, **job):
    job = {"execute_steps": ["dbt run"], "environment_id": "live", **job}
    return yaml.safe_dump({"environments": {"live": environment}, "jobs": {"a": job}})


def test_a_job_takes_its_environments_target_unless_it_has_its_own(tmp_path):
    live = {"target": "prod", "linked_id": 5}
    by_number = load(tmp_path, in_environment(live, environment_id=5, deferring_environment_id=5)).job("a")
    own = load(tmp_path, in_environment(live, settings={"target_name": "test"})).job("a")
    assert (by_number.target, by_number.deferring_environment_id, own.target) == ("prod", "live", "test")


@pytest.mark.parametrize(
    ("environment", "job", "complaint"),
    [
        ({"target": "a"}, {"environment_id": "life"}, "Did you mean live"),
        ({"target": "a"}, {"environment_id": 134459}, "no environment 134459"),
        ({"target": "a"}, {"environment": "live"}, "Did you mean environment_id"),
        ({"branch": "main"}, {}, "need a git_url"),
        ({"git_url": "--upload-pack=x"}, {}, "git_url"),
        ({"git_url": "a", "project_subdirectory": "a/../.."}, {}, "inside the repository"),
        ({"git_url": "a"}, {"execute_steps": ["smartlake stream start a"]}, "outlive"),
        ({"target": "a"}, {"job_type": "CI"}, "job_type"),
        ({"target": "a"}, {"job_type": "ci", "execute_steps": ["smartlake undo"]}, "not for a CI job"),
        ({"target": "a"}, {"job_type": "ci", "deferring_job_definition_id": "a"}, "a CI job"),
        ({"target": "a"}, {"deferring_environment_id": "life"}, "Did you mean live"),
        ({"target": "a"}, {"deferring_environment_id": "live", "deferring_job_definition_id": "a"}, "Keep one"),
        ({"target": "a"}, {"email": "team@example.com"}, "needs smtp"),
        ({"target": "a"}, {"email": ["team@example.com\nBcc: b@example.com"]}, "must be an address"),
    ],
)
def test_a_mistake_in_an_environment_or_its_job_is_named(tmp_path, environment, job, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path, in_environment(environment, **job))
