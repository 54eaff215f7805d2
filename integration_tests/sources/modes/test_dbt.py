"""What decides whether a model runs, and the modes that need a project."""

import random

import pytest
import yaml

from integration_tests.support.sp500 import SP500, assert_gives_back


def model(sql, **config):
    return "{{ config(**" + repr({"materialized": "copy", **config}) + ") }}\n" + sql


def source(project, **external):
    tables = [{"name": "c", "external": {"file_format": "csv", **external}}]
    project.write("models/sources.yml", yaml.safe_dump({"sources": [{"name": "crm", "tables": tables}]}))


def ran(project, *arguments, **variables):
    results = project.dbt("run", *arguments, vars=variables).results
    return {name for name, result in results.items() if result.adapter_response["code"] != "NO_DATA"} - {"between"}


@pytest.mark.slow
def test_unchanged_models_are_skipped_down_the_dag(project):
    source(project, location="c.csv")
    project.write("c.csv", "id\n1\n")
    first = {"materialized": "historize", "unique_key": "id", "skip_unchanged": True}
    project.model("first", model("select * from {{ source('crm', 'c') }}", **first))
    project.model("between", "select id from {{ ref('first') }}")
    project.model("second", model("select * from {{ ref('between') }}", skip_unchanged=True))
    project.model(
        "if_loaded", model("select id from {{ ref('first') }}", execution_condition="not inputs.first.skipped")
    )
    project.model("never", model("select id from {{ ref('first') }}", execution_condition="run.feed = 'b'", feed="a"))
    project.model("child", "{{ config(materialized='table') }} select * from {{ ref('never') }}")
    assert ran(project) == {"first", "second", "if_loaded", "child"}
    assert project.rows("select * from {schema}.child") == []

    some = ("--exclude", "never+")
    project.rows("insert into {schema}.second values ('by hand')")
    assert ran(project, *some) == {"second"}
    project.rows("optimize {schema}.first zorder by (id)")
    assert ran(project, *some) == set()
    project.write("c.csv", "id\n1\n1\n")
    assert ran(project, *some) == {"first", "if_loaded"}
    project.model("between", "select id || '!' as id from {{ ref('first') }}")
    assert ran(project, *some) == {"second"}
    assert project.rows("select * from {schema}.second") == [("1!",)]


@pytest.mark.slow
def test_a_custom_mode_and_a_python_model_on_a_feed(project):
    project.write(
        "python/picking.py",
        "def next_id(context, step):\n"
        "    last = context.state or 0\n"
        "    return {'filter': f'id > {last} and id <= {last + step}', 'state': last + step}\n",
    )
    feed = {"delta.enableChangeDataFeed": True}
    numbers = "select id from range(1, {{ var('n') }})"
    project.model("numbers", model(numbers, save_mode="merge", unique_key="id", tblproperties=feed))
    mode = {"type": "custom", "function": "picking.next_id", "options": {"step": 2}}
    project.model("picked", model("select * from {{ ref('numbers') }}", save_mode="append", execution_mode=mode))
    python = (
        "def model(dbt, session):\n"
        "    dbt.config(materialized='historize', unique_key='id', execution_mode=%r)\n"
        "    rows = dbt.ref('numbers').toPandas()\n"
        "    return rows.assign(seen=len(rows))\n"
    )
    project.write("models/fed.py", python % {"type": "change_feed", "row_wise": True})
    project.write("models/undeclared.py", python % "change_feed")
    assert "row_wise: true" in project.dbt("run", vars={"n": 6}, ok=False).results["undeclared"].message
    project.dbt("run", "--exclude", "undeclared", vars={"n": 7})
    assert project.rows("select id from {schema}.picked order by 1") == [(1,), (2,), (3,), (4,)]
    assert project.rows("select id, seen from {schema}.fed where id > 4 order by 1") == [(5, 5), (6, 1)]


@pytest.mark.slow
@pytest.mark.skipif(not SP500.is_dir(), reason="the S&P 500 extracts are not beside the checkout")
@pytest.mark.parametrize("deliveries", [[29], [1, 1, 1, 1, 2, 3, 8, 12]])
def test_real_extracts_load_in_one_run_or_shuffled(project, deliveries):
    source(project, location="landing", options={"mode": "PERMISSIVE"})
    mode = {"type": "dated_extracts", "extract_time": {"file_name": r"(\d{4}-\d\d-\d\d)"}}
    config = {"materialized": "historize", "unique_key": "Symbol", "allow_schema_evolution": True}
    project.model("history", model("select * from {{ source('crm', 'c') }}", execution_mode=mode, **config))
    extracts = sorted(SP500.glob("*.csv"))
    waiting = random.Random(1).sample(extracts, len(extracts))
    for count in deliveries:
        files = [project.write(f"landing/{each.name}", each.read_bytes()) for each in waiting[:count]]
        message = project.dbt("run").results["history"].message
        assert count == 1 or message.startswith(f"{count} extracts: ")
        del waiting[:count]
        for file in files:
            file.unlink()
    assert_gives_back(project.lake.session.rows(f"select * from {project.schema}.history"), extracts)
