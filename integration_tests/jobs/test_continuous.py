"""`smartlake stream start` on a load that follows a change feed or new files."""

import json

import pytest

from dbt_smartlake.project.profiles import ProjectOptions
from integration_tests.support.streams import ORDERS, eventually, stopped_afterwards, with_orders

pytestmark = pytest.mark.slow


def test_a_started_history_follows_a_change_feed_and_takes_turns_with_dbt(project):
    config = "materialized='historize', unique_key='id', execution_mode='change_feed'"
    project.model("history", f"{{{{ config({config}) }}}} select * from {ORDERS}")
    project.model("whole", f"{{{{ config(materialized='historize', unique_key='id') }}}} select * from {ORDERS}")
    versions = lambda: project.rows("select id, v, valid_to is null from {schema}.history order by id, valid_from")
    with stopped_afterwards(with_orders(project)):
        assert "again and again" in project.smartlake("stream", "start", "whole", ok=False).output
        assert "history is running" in project.smartlake("stream", "start", "history").output
        project.rows("update {schema}.orders set v = 'c' where id = 1")
        project.dbt("run", "--select", "history")
        project.rows("delete from {schema}.orders where id = 2")
        eventually(lambda: versions() == [(1, "a", False), (1, "c", True), (2, "b", False)], pause=1)
        status = lambda: json.loads(project.smartlake("stream", "status", "history", "--json").stdout)
        eventually(lambda: status()["lag"] == 0 and status()["batch_id"] >= 2)
    # dbt fills in the loads that the started model has not logged yet, and those then have two rows.
    loads = project.rows("select count(distinct load_id) from {schema}__smartlake.loads where state = 'OK'")
    assert loads == [(3,)]
    assert [load["state"] for load in json.loads(project.smartlake("loads", "history", "--json").stdout)].count(
        "OK"
    ) == 3


def test_a_started_transform_loads_each_new_file_once_and_fails_on_a_bad_one(project):
    external = {"location": "landing", "file_format": "csv"}
    table = {"name": "orders", "external": external, "columns": [{"name": "id", "data_type": "int"}]}
    project.write("models/sources.yml", json.dumps({"sources": [{"name": "shop", "tables": [table]}]}))
    outputs = {name: {"save_mode": "append"} for name in ("odd", "even")}
    project.write(
        "models/split.py",
        "def model(dbt, session):\n"
        f"    dbt.config(materialized='transform', execution_mode='new_files', outputs={outputs}, main_output='odd')\n"
        "    rows = dbt.source('shop', 'orders')\n"
        "    return {'odd': rows.where('id % 2 = 1'), 'even': rows.where('id % 2 = 0')}\n",
    )
    project.write("landing/1.csv", "id\n1\n2\n")
    with stopped_afterwards(ProjectOptions(project.root, project.root)):
        project.smartlake("stream", "start", "split")
        project.write("landing/2.csv", "id\n3\n4\n")
        eventually(lambda: project.rows("select id from {schema}.split order by id") == [(1,), (3,)], pause=1)
        assert project.rows("select id from {schema}.split__even order by id") == [(2,), (4,)]
        project.write("landing/3.csv", "id\nfive\n")
        listed = lambda: json.loads(project.smartlake("stream", "list", "--json").stdout)
        (failed,) = eventually(
            lambda: [each for each in listed() if each["model"] == "split" and each["state"] == "failed"]
        )
        assert "five" in failed["last_error"]
