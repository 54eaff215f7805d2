"""The `incremental` materialization."""

import pytest

FIRST = "select * from values (1, 'a', 'x'), (2, 'b', 'y') as t(id, v, p)"
SECOND = "select * from values ('z', 'B', 2), ('x', 'C', 3) as t(p, v, id)"


def incremental(project, name, second=SECOND, first=FIRST, **config):
    keys = "".join(f", {key}={value!r}" for key, value in config.items())
    project.model(
        name,
        f"{{{{ config(materialized='incremental'{keys}) }}}}\n"
        f"{{% if is_incremental() %}} {second} {{% else %}} {first} {{% endif %}} -- a comment",
    )


def rows(project, name):
    return project.rows(f"select * from {{schema}}.{name} order by all")


def merge(**config):
    return {"incremental_strategy": "merge", "unique_key": "id", **config}


def test_each_strategy_adds_a_second_run_in_its_own_way(project):
    incremental(project, "appended", f"with t as ({SECOND}) select *, 0 as ignored from t;")
    incremental(project, "merged", **merge(merge_exclude_columns=["P"]))
    incremental(project, "overwritten", incremental_strategy="insert_overwrite", partition_by="p")
    incremental(
        project,
        "replaced",
        "select * from values (1, 'A', 'x'), (2, 'B', 'y'), (2, 'BB', 'y'), (null, null, null) as t(id, v, p)",
        incremental_strategy="delete+insert",
        unique_key=["id", "p"],
        incremental_predicates=["id != 1"],
    )

    project.dbt("run")
    project.dbt("run")

    assert rows(project, "appended") == [(1, "a", "x"), (2, "B", "z"), (2, "b", "y"), (3, "C", "x")]
    assert rows(project, "merged") == [(1, "a", "x"), (2, "B", "y"), (3, "C", "x")]
    assert rows(project, "overwritten") == [(2, "B", "z"), (2, "b", "y"), (3, "C", "x")]
    assert rows(project, "replaced") == [(None,) * 3, (1, "A", "x"), (1, "a", "x"), (2, "B", "y"), (2, "BB", "y")]


@pytest.mark.slow
def test_merges_take_predicates_and_columns_and_no_setting_outlives_a_model(project):
    project.configure(threads=1)
    mode = "{% if execute %}'{{ run_query('set spark.sql.sources.partitionOverwriteMode').rows[0][1] }}'{% endif %}"
    incremental(project, "a_dynamic", incremental_strategy="insert_overwrite", partition_by=["p"])
    project.model("b_mode", f"-- {{{{ ref('a_dynamic') }}}}\nselect {mode} as mode")
    incremental(project, "whole", incremental_strategy="insert_overwrite")
    incremental(project, "some_columns", **merge(merge_update_columns=["p"]))
    incremental(project, "narrowed", **merge(incremental_predicates=["DBT_INTERNAL_DEST.p = 'x'"]))
    incremental(project, "keyless", incremental_strategy="merge", unique_key="")

    project.dbt("run")
    project.dbt("run")

    assert rows(project, "b_mode") == [("STATIC",)]
    assert rows(project, "whole") == [(2, "B", "z"), (3, "C", "x")]
    assert rows(project, "some_columns") == [(1, "a", "x"), (2, "b", "z"), (3, "C", "x")]
    both = [(1, "a", "x"), (2, "B", "z"), (2, "b", "y"), (3, "C", "x")]
    assert rows(project, "narrowed") == rows(project, "keyless") == both

    project.dbt("run", "--full-refresh", "-s", "whole")
    assert rows(project, "whole") == [(1, "a", "x"), (2, "b", "y")]


@pytest.mark.slow
def test_on_schema_change_adds_drops_and_widens(project):
    changed = "select 2L as id, 7 as `unit price`, 'z' as p"
    incremental(project, "added", changed, **merge(on_schema_change="append_new_columns"))
    incremental(project, "added_by_append", changed, on_schema_change="append_new_columns")
    incremental(project, "synced", changed.replace("2L", "3000000000"), **merge(on_schema_change="sync_all_columns"))

    project.dbt("run")
    project.dbt("run")

    assert rows(project, "added") == [(1, "a", "x", None), (2, "b", "z", 7)]
    assert rows(project, "added_by_append") == [(1, "a", "x", None), (2, None, "z", 7), (2, "b", "y", None)]
    assert rows(project, "synced") == [(1, "x", None), (2, "y", None), (3000000000, "z", 7)]


@pytest.mark.slow
def test_a_run_that_fails_keeps_the_table_and_says_why(project):
    exploding = "select 1 as id, 'A' as v, string(raise_error('boom')) as other"
    failures = {
        "boom": (exploding, merge(on_schema_change="sync_all_columns")),
        "New: n. Missing: p. Changed: v (string to int)": ("select 1 id, 2 v, 3 n", {"on_schema_change": "fail"}),
        "no longer returns p": ("select 1 as id, 'A' as v", {}),
        "could lose data": ("select 'one' id, 'A' v, 'x' p", {"on_schema_change": "sync_all_columns"}),
        "unique_key names idd": (SECOND, merge(unique_key="idd")),
        "breaks the constraint": (SECOND.replace("'B'", "null"), {"on_schema_change": "fail"}),
        "is partitioned by ()": (SECOND, {}),
    }
    for at, (second, config) in enumerate(failures.values()):
        incremental(project, f"m{at}", second, **config)
    project.write(
        "models/schema.yml",
        "models: [{name: m5, config: {contract: {enforced: true}}, columns: [{name: id, data_type: int},"
        "{name: v, data_type: string, constraints: [{type: not_null}]}, {name: p, data_type: string}]}]",
    )
    project.dbt("run")
    incremental(project, "m6", incremental_strategy="insert_overwrite", partition_by="p")
    incremental(project, "unknown", incremental_strategy="upsert")

    results = project.dbt("run", ok=False).results

    for at, message in enumerate(failures):
        assert message in results[f"m{at}"].message
        assert rows(project, f"m{at}") == [(1, "a", "x"), (2, "b", "y")]
    assert "incremental_strategy: Input should be 'append', 'merge'" in results["unknown"].message


@pytest.mark.slow
def test_microbatch_replaces_the_days_that_it_runs_for_in_sql_and_python(project):
    def run(version, start):
        days = f"select timestamp(col1) at, date(col1) day, {version} v from values '2024-01-01', '2024-01-02'"
        project.model("events", "{{ config(event_time='at') }}" + days)
        project.dbt("run", "--event-time-start", start, "--event-time-end", "2024-01-03")

    config = (
        "config(materialized='incremental', incremental_strategy='microbatch', event_time='at', batch_size='day', "
        "begin='2024-01-01', partition_by='day')"
    )
    project.model("in_sql", f"{{{{ {config} }}}} select * from {{{{ ref('events') }}}}")
    project.write("models/in_python.py", f"def model(dbt, session):\n    dbt.{config}\n    return dbt.ref('events')\n")

    run(1, "2024-01-01")
    run(2, "2024-01-02")

    for name in ("in_sql", "in_python"):
        assert project.rows(f"select day(day), v from {{schema}}.{name} order by 1") == [(1, 1), (2, 2)]
