"""`test_before_commit`."""

import json

import pytest

from dbt_smartlake.pipeline.table_load import TablePlan
from integration_tests.support.loads import FEB, JAN, Loads
from integration_tests.support.repairs import model

pytestmark = pytest.mark.slow

MERGE = {"save_mode": "merge", "unique_key": "id", "save_mode_options": {"delete_condition": "new.v = 'b'"}}


@pytest.mark.parametrize(
    ("action", "config"),
    [
        ("historize", {"unique_key": "id", "filter_clause": "id < 4"}),
        ("historize", {"unique_key": "id", "hard_deletes": "new_record", "surrogate_key_column": "sk"}),
        ("deduplicate", {"unique_key": "id"}),
        ("copy", MERGE),
        ("copy", {"save_mode": "append"}),
        ("copy", {"save_mode": "overwrite_partitions", "partition_by": "v"}),
        ("copy", {"ignore_old_deleted_columns": True}),
    ],
)
def test_the_tests_see_the_rows_that_the_commit_leaves(lake, monkeypatch, action, config):
    table, commit, seen = Loads(lake, action, allow_schema_evolution=True, **config), TablePlan.commit, []
    table.load(JAN, [(1, "a", 0), (2, "a", 0), (3, "c", 0), (4, "", 0)], "id int, v string, old int")

    def watched(plan):
        seen.extend(lake.rows(f"select * from {plan.rows_after()} order by all"))
        commit(plan)

    monkeypatch.setattr(TablePlan, "commit", watched)
    table.load(FEB, [(1, "a", None), (2, "b", 1), (5, None, 1)], "id int, v string, added int")
    assert seen == table.rows()


def test_a_failing_test_keeps_the_load_out(project):
    rows = "select * from values {{ var('rows') }} t(id, v)"
    project.model("h", model(rows, materialized="historize", unique_key="id", test_before_commit=True))
    project.model("later", "select 1 as id from {{ ref('h') }}")
    project.write("tests/no_seven.sql", "select * from {{ ref('h') }} where id = 7;")
    project.write("tests/none_aside.sql", "select * from {{ smartlake_quarantine(ref('h')) }}")
    asks = "select 1 where {{ adapter.get_columns_in_relation(model) | length }} != 4"
    project.write("tests/generic/four.sql", f"{{% test four_columns(model) %}}{asks}{{% endtest %}}")
    tests = [
        {"unique": {"config": {"where": "valid_to is null"}}},
        {"accepted_values": {"arguments": {"values": ["a", "b"]}, "config": {"severity": "warn"}}},
        {"not_null": {"config": {"error_if": ">1"}}},
        {"relationships": {"arguments": {"to": "ref('later')", "field": "id"}}},
    ]
    described = {
        "name": "h",
        "data_tests": ["smartlake_valid_history", "four_columns"],
        "columns": [{"name": "v", "data_tests": tests}],
    }
    project.write("models/h.yml", json.dumps({"models": [described]}))
    run = lambda rows, **keys: project.dbt("run", "-s", "h", vars={"rows": rows}, **keys)

    assert "no_seven has 1 failures, such as (id=7, v=a" in run("(7, 'a')", ok=False).results["h"].message
    assert project.rows("show tables in {schema}") == []
    printed = run("(1, 'a'), (2, 'x'), (3, null)").output
    assert "warning: the test accepted_values_h_v__a__b has 1" in printed and "since later is not upstream" in printed
    run("(1, 'b'), (2, 'a')")
    before, twice = project.rows("select * from {schema}.h"), "(1, 'b'), (2, 'a'), (4, 'a')"
    assert "unique_h_v has 1 failures" in run(twice, ok=False).results["h"].message
    assert "unique_h_v has 1" in project.smartlake("plan", "h", "--vars", json.dumps({"rows": twice}), ok=False).output
    assert project.rows("select * from {schema}.h") == before
