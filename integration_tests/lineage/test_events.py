"""What OpenLineage's own client sends for the real `dbt` command, to a server on loopback."""

import json
import socket
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from dbt_smartlake.lineage import sender
from integration_tests.support.harness import Project
from integration_tests.support.loads import JAN, Loads

pytestmark = pytest.mark.slow

PARENT = str(uuid.uuid4())
MODELS = {
    "history": "materialized='historize', unique_key='id') }} select * from {{ source('crm', 'people') }}",
    "plain": "materialized='table', tblproperties={'delta.enableChangeDataFeed': true}) }} "
    "select id, city from {{ ref('history') }}",
    "merged": "materialized='incremental', incremental_strategy='merge', unique_key='id') }} "
    "select * from {{ source('crm', 'people') }} where id != '1' or city = 'Bern'",
    "shown": "materialized='view') }} select * from {{ ref('plain') }}",
    "mirror": "materialized='stream') }} select * from {{ ref('plain') }}",
    "refused": "materialized='historize', unique_key='id') }} select 'hush' as id, id as n from range(2)",
    "broken": "materialized='table') }} select int('hush') as id",
}


def run(project, *arguments, **env):
    with project.spawn("run", *arguments, env=env) as process:
        return process.communicate(timeout=600)[0]


@pytest.fixture(scope="module")
def story(lake, tmp_path_factory):
    events, logins = [], set()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            logins.add(self.headers["Authorization"])
            self.send_response(201)
            self.end_headers()

    project = Project(tmp_path_factory.mktemp("project"), lake)
    people = {"name": "people", "external": {"location": "people.csv", "file_format": "csv"}}
    project.write("models/sources.yml", json.dumps({"sources": [{"name": "crm", "tables": [people]}]}))
    for name, code in MODELS.items():
        project.model(name, "{{ config(" + code)
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "OPENLINEAGE_URL": f"http://127.0.0.1:{server.server_port}",
            "OPENLINEAGE_API_KEY": "hush",
            "OPENLINEAGE_NAMESPACE": "shop",
            "OPENLINEAGE_PARENT_ID": f"airflow/nightly.load/{PARENT}",
        }
        project.write("people.csv", "id,city\n1,Bern\n2,Chur\n")
        run(project, **env)
        project.write("people.csv", "id,city\n1,Sion\n2,Chur\n3,Thun\n")
        run(project, "-s", "history", "merged", **env)
        run(project, "-s", "history", "shown", "--empty", **env)
        server.shutdown()

    def of(model, kind=None):
        own = (each for each in events if each["job"]["name"] == f"{project.schema}.{model}")
        return [each for each in own if kind in (None, each["eventType"])]

    return SimpleNamespace(project=project, events=events, logins=logins, of=of)


def test_each_real_load_starts_and_ends_once(story):
    loaded, failed = ["START", "COMPLETE"], ["START", "FAIL"]
    assert {name: [each["eventType"] for each in story.of(name)] for name in MODELS} == {
        **dict.fromkeys(("history", "merged"), loaded * 2),
        **dict.fromkeys(("plain", "shown", "mirror"), loaded),
        **dict.fromkeys(("refused", "broken"), failed),
    }
    first, its_end, second, _ = (each["run"]["runId"] for each in story.of("history"))
    assert first == its_end != second


@pytest.mark.parametrize(("model", "rows"), [("history", [2, 3]), ("plain", [2]), ("merged", [2, 2]), ("mirror", [2])])
def test_the_output_has_the_rows_that_were_written(story, model, rows):
    outputs = [each["outputs"][0] for each in story.of(model, "COMPLETE")]
    assert [each["outputFacets"]["outputStatistics"]["rowCount"] for each in outputs] == rows


def test_a_load_has_its_metrics_version_folder_and_parent(story):
    event, project = story.of("history")[-1], story.project
    facets, table = event["run"]["facets"], event["outputs"][0]["facets"]
    metrics = facets["smartlake"]["metrics"]
    assert [metrics[f"rows_{what}"] for what in ("read", "inserted", "updated", "unchanged")] == [3, 1, 1, 1]
    assert (event["job"]["namespace"], facets["parent"]["run"]["runId"]) == ("shop", PARENT)
    assert table["version"]["datasetVersion"] == "1"
    assert table["symlinks"]["identifiers"][0]["name"] == str(project.lake.path / project.schema / "history")


def test_one_models_output_is_the_next_ones_input(story):
    def names(model, side):
        return [(each["namespace"], each["name"]) for each in story.of(model)[-1][side]]

    assert names("history", "inputs") == [("file", str(story.project.root / "people.csv"))]
    assert names("history", "outputs") == names("plain", "inputs")
    assert names("plain", "outputs") == names("shown", "inputs") == names("mirror", "inputs")


def test_a_failure_tells_its_kind_and_neither_rows_nor_secrets(story):
    assert story.of("broken")[-1]["run"]["facets"]["errorMessage"]["message"].startswith("CAST_INVALID_INPUT.")
    assert not story.of("refused")[-1]["outputs"][0].get("outputFacets")
    assert story.logins == {"Bearer hush"} and "hush" not in json.dumps(story.events)


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_server_that_is_down_neither_fails_nor_stalls_a_run(project, listens):
    project.model("one", "{{ config(materialized='copy') }} select 1 as id")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        transport = {"type": "http", "url": f"http://ann:hush@127.0.0.1:{server.getsockname()[1]}", "timeout": 3000}
        project.write("openlineage.yml", json.dumps({"transport": transport}))
        output = run(project)
    assert "PASS=1" in output and output.count("OpenLineage events are not getting through") == 1
    assert "hush" not in output + project.log
    assert project.rows("select * from {schema}.one") == [(1,)]


def test_settings_that_are_wrong_cost_a_load_only_a_warning(lake, tmp_path):
    copy = Loads(lake, "copy")
    copy.lake = type(copy.lake)(
        lake.session, lake.profile.model_copy(update={"project_root": tmp_path}), copy.said.append
    )
    (tmp_path / "openlineage.yml").write_text("transport: [hush")
    copy.load(JAN, [(1, "a")])
    began = time.monotonic()
    sender.flush(tmp_path, copy.said.append)
    assert time.monotonic() - began < 5 and copy.rows() == [(1, "a")]
    [warning] = [line for line in copy.said if "OpenLineage" in line]
    assert "ParserError" in warning and "hush" not in warning
