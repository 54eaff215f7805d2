"""The `incremental` materialization."""

import pytest

from integration_tests.support.dbt_nodes import story_project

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


@pytest.fixture(scope="module")
def strategies(tmp_path_factory, lake):
    project = story_project(tmp_path_factory, lake)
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
        allow_repeated_keys=True,
    )

    project.dbt("run")
    project.dbt("run")
    return project


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("appended", [(1, "a", "x"), (2, "B", "z"), (2, "b", "y"), (3, "C", "x")]),
        ("merged", [(1, "a", "x"), (2, "B", "y"), (3, "C", "x")]),
        ("overwritten", [(2, "B", "z"), (2, "b", "y"), (3, "C", "x")]),
        ("replaced", [(None,) * 3, (1, "A", "x"), (1, "a", "x"), (2, "B", "y"), (2, "BB", "y")]),
    ],
)
def test_each_strategy_adds_a_second_run_in_its_own_way(strategies, model, expected):
    assert rows(strategies, model) == expected


@pytest.fixture(scope="module")
def options(tmp_path_factory, lake):
    project = story_project(tmp_path_factory, lake)
    project.configure(threads=1)
    mode = "{% if execute %}'{{ run_query('set spark.sql.sources.partitionOverwriteMode').rows[0][1] }}'{% endif %}"
    incremental(project, "a_dynamic", incremental_strategy="insert_overwrite", partition_by=["p"])
    project.model("b_mode", f"-- {{{{ ref('a_dynamic') }}}}\nselect {mode} as mode")
    incremental(project, "whole", incremental_strategy="insert_overwrite")
    incremental(project, "some_columns", **merge(merge_update_columns=["p"]))
    incremental(
        project, "narrowed", **merge(incremental_predicates=["DBT_INTERNAL_DEST.p = 'x'"], allow_repeated_keys=True)
    )
    incremental(project, "keyless", incremental_strategy="merge", unique_key="")

    project.dbt("run")
    project.dbt("run")
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("whole", [(2, "B", "z"), (3, "C", "x")]),
        ("some_columns", [(1, "a", "x"), (2, "b", "z"), (3, "C", "x")]),
        ("narrowed", [(1, "a", "x"), (2, "B", "z"), (2, "b", "y"), (3, "C", "x")]),
        ("keyless", [(1, "a", "x"), (2, "B", "z"), (2, "b", "y"), (3, "C", "x")]),
    ],
)
def test_a_strategy_follows_its_options(options, model, expected):
    assert rows(options, model) == expected


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_predicates_that_hide_the_old_row_of_a_key_are_refused(project, strategy):
    config = {"incremental_strategy": strategy, "unique_key": "id"}
    incremental(project, "hidden", incremental_predicates=["DBT_INTERNAL_DEST.p = 'x'"], **config)
    incremental(project, "seen", incremental_predicates=["DBT_INTERNAL_DEST.p = 'y'"], **config)
    project.dbt("run")

    assert "the key 2 in a row that fails" in project.dbt("run", ok=False).results["hidden"].message
    assert rows(project, "hidden") == [(1, "a", "x"), (2, "b", "y")]
    assert rows(project, "seen") == [(1, "a", "x"), (2, "B", "z"), (3, "C", "x")]


@pytest.mark.slow
def test_no_setting_outlives_a_model(options):
    assert rows(options, "b_mode") == [("STATIC",)]


@pytest.mark.slow
def test_full_refresh_builds_the_table_anew(project):
    incremental(project, "whole", incremental_strategy="insert_overwrite")
    project.dbt("run")
    project.rows("insert into {schema}.whole values (3, 'c', 'x')")
    project.dbt("run", "--full-refresh")
    assert rows(project, "whole") == [(1, "a", "x"), (2, "b", "y")]


@pytest.fixture(scope="module")
def evolved(tmp_path_factory, lake):
    project = story_project(tmp_path_factory, lake)
    changed = "select 2L as id, 7 as `unit price`, 'z' as p"
    incremental(project, "added", changed, **merge(on_schema_change="append_new_columns"))
    incremental(project, "added_by_append", changed, on_schema_change="append_new_columns")
    incremental(project, "synced", changed.replace("2L", "3000000000"), **merge(on_schema_change="sync_all_columns"))

    project.dbt("run")
    project.dbt("run")
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("added", [(1, "a", "x", None), (2, "b", "z", 7)]),
        ("added_by_append", [(1, "a", "x", None), (2, None, "z", 7), (2, "b", "y", None)]),
        ("synced", [(1, "x", None), (2, "y", None), (3000000000, "z", 7)]),
    ],
)
def test_on_schema_change_adds_drops_and_widens(evolved, model, expected):
    assert rows(evolved, model) == expected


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
def test_an_empty_array_without_a_type_fits_the_column(project):
    for tags in ("array('a')", "array()"):
        project.model("tagged", f"{{{{ config(materialized='incremental') }}}} select {tags} as tags")
        project.dbt("run")
    assert project.rows("select tags from {schema}.tagged order by 1") == [([],), (["a"],)]


@pytest.mark.slow
def test_a_changed_type_is_cast_only_where_no_value_changes(project):
    first = "select 1 as id, 1.25 as price, date '2024-01-01' as day, named_struct('a', 1, 'b', 2) as pair"
    second = first.replace("1 as id", "2L as id")
    lossy = {
        "price": (second.replace("1.25", "1.255"), {}),
        "day": (second.replace("date '2024-01-01'", "timestamp '2024-01-01 12:00:00'"), merge()),
        "pair": (second.replace("'b', 2", "'b', 2.5"), {"on_schema_change": "append_new_columns"}),
    }
    for column, (query, config) in lossy.items():
        incremental(project, column, query, first, **config)
    incremental(project, "exact", second.replace("1.25", "1.5D").replace("'a', 1, 'b', 2", "'b', 2L, 'a', 1"), first)
    project.dbt("run")

    results = project.dbt("run", ok=False).results

    for column in lossy:
        assert f"Column {column} is" in results[column].message
        assert project.rows(f"select id from {{schema}}.{column}") == [(1,)]
    exact = project.rows("select id, string(price), pair.a, pair.b from {schema}.exact order by id")
    assert exact == [(1, "1.25", 1, 2), (2, "1.50", 1, 2)]


@pytest.fixture(scope="module")
def keys(tmp_path_factory, lake):
    """Two runs, `first` and `second`, of models whose keys could come to repeat."""
    project = story_project(tmp_path_factory, lake)
    with_null = "select * from values (1, 'a', 'x'), (null, 'n', 'x') as t(id, v, p)"
    incremental(project, "no_strategy", unique_key="id")
    incremental(project, "twice", "select * from values (3, 'c', 'x'), (3, 'C', 'x') as t(id, v, p)", **merge())
    incremental(project, "null_is_new", with_null, **merge())
    incremental(project, "null_again", with_null, with_null, **merge(unique_key=["id", "p"]))
    project.first = project.dbt("run", ok=None).results
    project.second = project.dbt("run", "--exclude", "no_strategy", ok=None).results
    return project


@pytest.mark.slow
def test_a_key_needs_a_strategy(keys):
    assert "Set incremental_strategy" in keys.first["no_strategy"].message


@pytest.mark.slow
def test_a_merge_takes_each_key_once(keys):
    assert "unique_key (id) repeats in the model's rows for 1 key, such as 3 (2 rows)" in keys.second["twice"].message
    assert rows(keys, "twice") == [(1, "a", "x"), (2, "b", "y")]


@pytest.mark.slow
def test_a_merge_inserts_a_new_key_with_a_null_in_it(keys):
    assert rows(keys, "null_is_new") == [(None, "n", "x"), (1, "a", "x"), (2, "b", "y")]


@pytest.mark.slow
def test_a_merge_refuses_to_repeat_a_key_with_a_null_in_it(keys):
    assert "The table has the key null, x already" in keys.second["null_again"].message
    assert rows(keys, "null_again") == [(None, "n", "x"), (1, "a", "x")]
