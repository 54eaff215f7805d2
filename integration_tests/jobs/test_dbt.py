"""Jobs whose steps load a real lake."""

import json
import os
import signal
from datetime import datetime

import pytest

from dbt_smartlake.jobs.streams import control
from integration_tests.support.endless_query import assert_stops, endless, progress
from integration_tests.support.harness import Project
from integration_tests.support.jobs import Jobs, until

COPY = "{{ config(materialized='copy', save_mode='append') }} "


class TestAJobThatFailsAndIsRetried:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, lake, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("project"), lake)
        settings = {"settings": {"threads": 3}, "custom_environment_variables": [{"DBT_REGION": "it's; $EU"}]}
        jobs = Jobs(project).define(load={"execute_steps": ["dbt build"], **settings})
        project.model("first", COPY + "select \"{{ env_var('DBT_REGION') }}\" as region")
        project.model("second", COPY + "select nothing from {{ ref('first') }}")
        project.model("third", "select * from {{ ref('second') }}")
        jobs.printed = jobs.cli("run", "load", code=1).stdout
        project.model("second", COPY + "select region from {{ ref('first') }}")
        jobs.cli("retry", 1)
        return jobs

    def test_the_lake_is_loaded_once_with_the_jobs_variables(self, jobs):
        assert jobs.project.rows("select * from {schema}.third") == [("it's; $EU",)]

    def test_dbt_gets_the_jobs_threads(self, jobs):
        assert "3 threads" in jobs.printed

    def test_both_attempts_are_one_run_in_the_loads_log(self, jobs):
        [run] = jobs.runs()
        same = (run["run_id"], datetime.fromisoformat(run["reference_timestamp"]))
        loads = "select model, state, attempt, run_id, reference_timestamp from {schema}__smartlake.loads"
        assert jobs.project.rows(f"{loads} order by ended_at") == [
            ("first", "OK", 1, *same),
            ("second", "FAILED", 1, *same),
            ("second", "OK", 2, *same),
        ]

    def test_the_retry_resumes_at_the_failed_node(self, jobs):
        nodes = [(node.name, node.status, node.inserted) for node in jobs.queue().history.nodes(1, 2)]
        assert nodes == [("second", "success", 1), ("third", "success", None)]

    def test_the_projects_target_folder_is_left_alone(self, jobs):
        assert not (jobs.project.root / "target").exists()


@pytest.mark.slow
def test_a_retry_runs_a_hook_that_failed_with_the_results_that_it_missed(project):
    jobs = Jobs(project).define(load=["dbt --warn-error build"])
    hook = "insert into {{ schemas[0] }}.audit values ('{{ results | map(attribute='node.name') | join(',') }}')"
    project.write("dbt_project.yml", json.dumps({"name": "shop", "profile": "shop", "on-run-end": hook}))
    project.model("first", "select 1 as id")
    jobs.cli("run", "load", code=1)
    jobs.cli("retry", 1, code=1)

    project.rows("create table {schema}.audit (nodes string) using delta")
    project.model("second", "select nothing")
    jobs.cli("retry", 1, code=1)
    assert project.rows("select * from {schema}.audit") == [("first,second",)]
    project.model("second", "select 2 as id")
    jobs.cli("retry", 1)
    assert project.rows("select * from {schema}.audit order by 1") == [("first,second",), ("second",)]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "timeout", "kill"])
def test_a_stopped_run_takes_its_spark_work_along_and_resumes_with_what_it_never_reached(project, how):
    limit = {"timeout_seconds": 60 if how == "timeout" else 0}
    jobs = Jobs(project).define(load={"execute_steps": ["dbt run"], "execution": limit})
    table = "{{ config(materialized='table') }} -- {{ ref('before') }}\n"
    project.model("before", "select 1 as id")
    project.model("slow", table + endless(project))
    project.model("later", "select * from {{ ref('slow') }}")

    with jobs.spawn("jobs", "run", "load") as process:
        until(lambda: progress(project) != "null")
        if how == "cancel":
            jobs.cli("cancel", 1)
        elif how == "kill":
            process.kill()
        jobs.wait_for(1, "cancelled" if how == "cancel" else "error")
    assert_stops(project)

    jobs.define(load=["dbt run"])
    project.model("slow", table + "select 'done' as progress")
    jobs.cli("retry", 1)
    assert [node.name for node in jobs.queue().history.nodes(1, 2)] == ["slow", "later"]
    assert project.rows("select * from {schema}.later") == [("done",)]


@pytest.mark.slow
class TestFreshnessAndDocs:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("project"), lake)
        profiles = project.root / "profiles.yml"
        profiles.write_text(profiles.read_text().replace("  dev:", "  prod:"))
        loaded_at = "select timestamp'2020-01-01'"
        stale = f'{{freshness: {{error_after: {{count: 1, period: day}}}}, loaded_at_query: "{loaded_at}"}}'
        project.write("models/s.yml", f"sources: [{{name: crm, tables: [{{name: t, config: {stale}}}]}}]")
        project.model("where", "select '{{ target.name }}' as name")
        frame = {"run_generate_sources": True, "generate_docs": True, "settings": {"target_name": "prod"}}
        jobs = Jobs(project).define(load={"execute_steps": ["dbt run"], **frame})
        jobs.cli("run", "load")
        history = jobs.queue().history
        jobs.read = lambda name, step=None: json.loads(history.artifacts(history.run(1), step)[name].read_text())
        return jobs

    def test_they_frame_the_steps_and_do_not_fail_the_run(self, story):
        assert [step["status"] for step in story.runs()[0]["steps"]] == ["error", "success", "success"]

    def test_the_job_runs_on_its_own_target(self, story):
        assert story.project.rows("select * from {schema}.where") == [("prod",)]

    def test_their_artifacts_are_kept(self, story):
        assert story.read("sources.json")["results"][0]["status"] == "error"
        assert list(story.read("catalog.json")["nodes"]) == ["model.shop.where"]

    def test_the_runs_results_are_those_of_its_own_step(self, story):
        assert [story.read("run_results.json", step)["args"]["which"] for step in (None, 3)] == ["run", "generate"]


@pytest.mark.slow
def test_one_dbt_process_per_model_in_parallel(project):
    names = ["a", "b", "c"]
    for name in names:
        project.model(
            name, f"{{{{ config(materialized='historize', unique_key='id') }}}} select 1 as id, '{name}' as v"
        )
    run = {"SMARTLAKE_RUN_ID": "shared", "SMARTLAKE_REFERENCE_TIMESTAMP": "2024-01-01"}

    processes = [project.spawn("run", "-s", name, "--target-path", f"target/{name}", env=run) for name in names]

    for name, process in zip(names, processes, strict=True):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        assert project.rows(f"select v, string(date(valid_from)) from {{schema}}.{name}") == [(name, "2024-01-01")]
    logged = project.rows("select model, run_id from {schema}__smartlake.loads order by model")
    assert logged == [(name, "shared") for name in names]


@pytest.mark.slow
def test_the_server_starts_a_killed_stream_again_and_shows_it(project):
    jobs = Jobs(project).define(start=["smartlake stream start live"])
    project.write("models/s.yml", f"sources: [{{name: raw, schema: {project.schema}, tables: [{{name: events}}]}}]")
    project.model("live", "{{ config(materialized='stream') }} select * from {{ source('raw', 'events') }}")
    project.rows("create schema {schema}")
    project.rows("create table {schema}.events (id int) using delta tblproperties (delta.enableChangeDataFeed = true)")
    mine = lambda: [each for each in control.running(project.lake.profile) if each.project == str(jobs.paths.root)]
    try:
        jobs.cli("run", "start")
        [first] = mine()
        assert first.alive
        with jobs.serve() as server:
            os.kill(first.pid, signal.SIGKILL)
            # Until then, the killed process's query lives on in Spark and could load the row.
            until(lambda: [each for each in mine() if each.pid != first.pid and each.state == "running"], 240)
            project.rows("insert into {schema}.events values (1)")
            until(lambda: [each for each in mine() if each.pid != first.pid and each.rows], 240)
            assert '<span class="badge running">' in server.page("/").split('id="streams"')[1].split("</section>")[0]
        assert project.rows("select id from {schema}.live") == [(1,)]
        assert mine()[0].alive, "It outlives the server"
    finally:
        with jobs.spawn("stream", "stop", "live") as process:
            process.wait(120)
