"""Deferral and CI runs, from Git, on a real lake."""

import json
import os
import shutil

import pytest
import yaml

from integration_tests.support.endless_query import endless, progress
from integration_tests.support.every_materialization import MODELS, Shop
from integration_tests.support.git import Repository
from integration_tests.support.harness import Project
from integration_tests.support.jobs import Jobs, until

pytestmark = pytest.mark.slow

PEOPLE = "select * from {{ source('crm', 'people') }}"


def moved_to_git(project, folder, steps, **ci_keys):
    """The project's code goes to a repository. Its profile, its relative lake and its files stay beside jobs.yml."""
    repository = Repository(folder)
    for name in ("dbt_project.yml", "models", "macros", "snapshots", "seeds"):
        if (project.root / name).exists():
            shutil.move(project.root / name, folder)
    repository.commit({})
    project.configure(path=os.path.relpath(project.lake.path, project.root), read_only_sources=False)
    ci = {"execute_steps": steps, "job_type": "ci", "deferring_environment_id": "live", "environment_id": "live"}
    nightly = {"execute_steps": ["dbt build"], "environment_id": "live"}
    jobs = Jobs(project).define(
        {"live": {"git_url": repository.url, "target": "dev"}}, nightly=nightly, ci=ci | ci_keys
    )
    return jobs, repository


def files_of(project):
    """Of production's schemas, and of all that lies beside jobs.yml."""
    folders = [*project.lake.path.glob(f"{project.schema}*"), project.root]
    files = (file for folder in folders for file in folder.rglob("*") if ".smartlake" not in file.parts)
    return {file: file.stat().st_mtime_ns for file in files if not file.name.startswith("output-")}


def left_by(jobs, number):
    """The schemas and files of a CI run."""
    schema, lake = jobs.runs()[number - 1]["ci_schema"], jobs.project.lake
    files = [*lake.path.rglob(f"*{schema}*"), *(jobs.paths.state_dir / "work").iterdir()]
    return lake.rows(f"show schemas like '{schema}*'") + files


def nodes_of(jobs, number, attempt=1):
    return {node.name: node for node in jobs.queue().history.nodes(number, attempt)}


class TestAProjectThatPointsEverythingAtProduction:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, lake, tmp_path_factory):
        shop = Shop(tmp_path_factory.mktemp("server"), lake)
        shop.configure(connections={"vault": {"path_prefix": "vault"}})
        ignoring = "{% macro generate_schema_name(custom, node) %}" + shop.schema + "{% endmacro %}"
        shop.write("macros/schema.sql", ignoring)
        fixed = f"target_schema='{shop.schema}_past', unique_key='id', strategy='check', check_cols='all'"
        shop.write("snapshots/past.sql", f"{{% snapshot past %}}{{{{ config({fixed}) }}}}{PEOPLE}{{% endsnapshot %}}")
        shop.write("seeds/plans.csv", "id\n1\n")
        shop.rows("create table {schema}.shared (id string, v string) using delta")
        for name, config in {
            "placed": f"'copy', location='{shop.root}/placed', post_hook='delete from {{{{ this }}}} where id = 0'",
            "connected": "'copy', connection='vault'",
            "rooted": f"'table', location_root='{shop.root}/rooted'",
        }.items():
            shop.model(name, f"{{{{ config(materialized={config}) }}}} {PEOPLE}")
        shop.model("emptied", "{{ config(materialized='truncate') }} select * from {{ source('old', 'files') }}")
        external = "{location: old, file_format: csv}"
        shop.write("models/old.yml", f"sources: [{{name: old, tables: [{{name: files, external: {external}}}]}}]")
        rule = {"name": "small", "condition": "id < 10", "on_violation": "quarantine"}
        shop.model("checked", f"{{{{ config(materialized='copy', expectations=[{rule}]) }}}} {PEOPLE}")
        shop.model("growing", f"{{{{ config(materialized='incremental') }}}} {PEOPLE}")
        shop.model("plan_ids", "select id from {{ ref('plans') }}")
        unit = (
            "{name: unit, model: plan_ids, given: [{input: ref('plans'), rows: [{id: 5}]}], expect: {rows: [{id: 5}]}}"
        )
        shop.write("models/unit.yml", f"unit_tests: [{unit}]")
        sink = f"materialized='stream', sink='{shop.schema}.shared', unique_key='id'"
        shop.model("poured", f"{{{{ config({sink}) }}}} select * from {{{{ ref('merged') }}}}")
        stores = "{name: placed, columns: [{name: id, data_tests: [{not_null: {config: {store_failures: true}}}]}]}"
        shop.write("models/tests.yml", f"models: [{stores}]")
        jobs, repository = moved_to_git(shop, tmp_path_factory.mktemp("repository"), ["dbt build"])
        shop.deliver(0)
        jobs.cli("run", "nightly")
        shop.deliver(1)
        shop.write("old/1.csv", "id\n1\n")
        jobs.before = files_of(shop)
        jobs.printed = jobs.cli("run", "ci", "--commit", repository.commit({}, "proposal")).output
        return jobs

    def test_the_nightly_run_has_used_the_lake_and_the_files_beside_jobs_yml(self, jobs):
        shop = jobs.project
        assert shop.rows("select count(*) from {schema}.consumed") == [(3,)]
        assert sorted(file.name for file in (shop.root / "sent").iterdir()) == ["0a.csv", "0b.csv", "0c.csv"]
        assert [(shop.root / name).exists() for name in ("orders/0a.csv", "vault", "rooted")] == [False, True, True]

    def test_the_ci_run_has_built_every_node_in_its_own_schemas(self, jobs):
        nodes, schema = nodes_of(jobs, 2), jobs.runs()[1]["ci_schema"]
        assert nodes.keys() >= {
            *MODELS,
            "past",
            "plans",
            "placed",
            "connected",
            "rooted",
            "poured",
            "checked",
            "growing",
            "unit",
        }
        assert [node.name for node in nodes.values() if schema not in node.relation] == ["unit"]
        assert [nodes[name].inserted for name in ("history", "consumed", "placed", "mirror")] == [15, 3, 15, 15]

    def test_no_file_of_productions_tables_or_input_has_changed(self, jobs):
        assert files_of(jobs.project) == jobs.before

    def test_what_it_would_have_written_or_deleted_outside_is_reported(self, jobs):
        nodes = nodes_of(jobs, 2)
        assert [
            name for name in ("cut", "emptied", "sent", "mended", "poured") if "spares" not in nodes[name].message
        ] == []

    def test_nothing_of_it_is_left(self, jobs):
        assert (left_by(jobs, 2), jobs.printed.count("Dropped the schema")) == ([], 3)

    def test_its_loads_are_not_shown_as_productions(self, jobs):
        assert {load.run for load in jobs.queue().history.last_loads()} == {1}


class TestAChangeOfSomeModels:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, lake, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("server"), lake)
        project.model("orders", "{{ config(materialized='table') }} select id from range(3)")
        project.model("untouched", "select 1 as id")
        follows = "{{ config(materialized='copy', save_mode='append', execution_mode=%s) }}"
        follows += " select id%s from {{ ref('orders') }}"
        watermark = {"type": "watermark", "compare_column": "id"}
        project.model("followed", follows % (watermark, ""))
        project.model("report", "select count(*) as n from {{ ref('followed') }}")
        steps = ["dbt build -s state:modified+", "smartlake sql 'select n * 1001 from report'"]
        jobs, repository = moved_to_git(project, tmp_path_factory.mktemp("repository"), steps)
        jobs.repository, jobs.too_early = repository, jobs.cli("run", "ci", code=1).output
        jobs.cli("run", "nightly")
        jobs.before = files_of(project)
        consumes = "{{ config(materialized='copy', save_mode='append', delete_data_after_read=true) }}"
        change = {
            "models/followed.sql": follows % (watermark, ", 1 as more"),
            "models/consumes.sql": consumes + "select * from {{ ref('orders') }}",
            "models/empties.sql": "{{ config(materialized='truncate') }} select * from {{ ref('orders') }}",
        }
        with jobs.serve() as server:
            number = server.trigger("ci", jobs.token("pipeline", "run"), git_sha=repository.commit(change, "more"))
            until(lambda: server.api("GET", f"/runs/{number}")["data"]["is_complete"], 400)
        jobs.printed = jobs.cli("logs", number).output
        return jobs

    def test_without_a_good_run_it_says_what_to_do(self, jobs):
        assert "Run a job that builds it first" in jobs.too_early

    def test_only_what_has_changed_is_built_from_productions_tables(self, jobs):
        run = jobs.runs()[2]
        assert (run["status"], run["deferred_run"]) == ("success", 2), jobs.printed
        assert sorted(nodes_of(jobs, 3)) == ["consumes", "empties", "followed", "report"]
        assert "3003" in jobs.printed

    def test_the_tables_that_it_defers_to_lose_nothing(self, jobs):
        assert (files_of(jobs.project), left_by(jobs, 3)) == (jobs.before, [])

    def test_no_hook_reaches_production_and_a_retry_starts_anew(self, jobs):
        schema = jobs.project.schema
        hooked = "{{ config(post_hook=%r) }} select * from {{ ref('orders') }}"
        hooks = {
            "by_name": f"delete from {schema}.orders",
            "by_ref": "drop table {{ ref('orders') }}",
            "by_path": f"delete from delta.`{jobs.project.lake.path / schema}/orders`",
            "through_view": "delete from {{ this }}",
        }
        change = {f"models/{name}.sql": hooked % hook for name, hook in hooks.items()}
        change["models/as_model.sql"] = f"{{{{ config(materialized='copy') }}}} insert into {schema}.orders values (9)"
        options = {"path": f"{jobs.project.lake.path / schema}/orders"}
        change["models/by_option.sql"] = f"{{{{ config(materialized='table', options={options}) }}}} select 9L as id"
        change["models/by_python.py"] = (
            f"def model(dbt, session):\n    session.range(1).write.insertInto('{schema}.orders')\n"
            "    return session.range(1)"
        )
        change["models/fine_too.py"] = "def model(dbt, session):\n    return dbt.ref('orders')"
        change["models/fine.sql"] = "select 1 as id"
        jobs.cli("run", "ci", "--commit", jobs.repository.commit(change, "hooks"), code=1)
        number = jobs.runs()[-1]["id"]
        jobs.cli("retry", number, code=1)

        nodes = nodes_of(jobs, number, attempt=2)
        assert sorted(name for name, node in nodes.items() if node.status == "success") == ["fine", "fine_too"]
        refused = ("by_name", "by_ref", "by_path", "by_option", "by_python")
        assert all("only its own schemas" in nodes[name].message for name in refused)
        assert (files_of(jobs.project), left_by(jobs, number)) == (jobs.before, [])

    def test_outside_ci_a_model_refuses_to_delete_what_it_defers_to(self, jobs, tmp_path):
        other = Project(tmp_path / "other", jobs.project.lake)
        jobs.repository.git(f"--work-tree={other.root}", "restore", "--source", "more", ".")
        state = jobs.queue().history.target_folder(2)
        results = other.dbt("run", "-s", "consumes", "empties", "--defer", "--state", str(state), ok=False).results
        assert ["--defer has taken orders" in each.message for each in results.values()] == [True, True]
        assert files_of(jobs.project) == jobs.before


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_a_run_that_is_stopped_loses_its_schemas_too(project, tmp_path, how):
    project.model("first", "{{ config(materialized='table') }} select 1 as id")
    project.model("slow", "{{ config(materialized='table') }} -- {{ ref('first') }}\n" + endless(project))
    jobs, _ = moved_to_git(project, tmp_path / "repository", ["dbt run"], trusted_code=True)  # The query calls Java.
    with jobs.spawn("jobs", "run", "ci") as process:
        until(lambda: progress(project) != "null", 300)
        assert len(left_by(jobs, 1)) > 1
        jobs.cli("cancel", 1) if how == "cancel" else process.kill()
        jobs.wait_for(1, "cancelled" if how == "cancel" else "error")
    if how == "kill":
        with jobs.serve():
            until(lambda: jobs.runs()[0]["steps"][-1]["status"] == "success")
    assert left_by(jobs, 1) == []


@pytest.mark.parametrize(("settings", "other"), [({"target_name": "prod"}, "dev"), ({}, "prod")])
def test_a_job_defers_to_the_last_good_run_on_the_other_jobs_own_target(project, settings, other):
    profiles = yaml.safe_load((project.root / "profiles.yml").read_text())
    profiles["shop"]["outputs"]["prod"] = profiles["shop"]["outputs"]["dev"]
    project.write("profiles.yml", yaml.safe_dump(profiles))
    nightly = {"execute_steps": ["dbt parse"], "settings": settings}
    changed = {"execute_steps": ["dbt ls -q -s state:modified"], "deferring_job_definition_id": "nightly"}
    jobs = Jobs(project).define(nightly=nightly, changed=changed)
    project.model("old", "select 1 as id")
    jobs.cli("run", "nightly")
    project.model("new", "select 1 as id")
    jobs.cli("run", "nightly", "--target", other)
    broken = project.model("broken", "{{")
    jobs.cli("run", "nightly", code=1)
    broken.unlink()
    assert jobs.cli("run", "changed").stdout.splitlines()[1:] == ["shop.new"]


def test_a_target_of_another_adapter_is_refused(project):
    other = {"type": "spark", "method": "session", "host": "localhost", "schema": "shop"}
    project.write("profiles.yml", json.dumps({"shop": {"target": "prod", "outputs": {"prod": other}}}))
    jobs = Jobs(project).define(ci={"execute_steps": ["dbt parse"], "job_type": "ci"})
    assert "has type spark" in jobs.cli("run", "ci", code=1).output
