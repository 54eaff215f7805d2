"""Our versions of packages' macros. The packages here only dispatch, as the real ones do, and fail if they are used."""

import json
from datetime import datetime, timezone

import pytest

from integration_tests.support.harness import Project

pytestmark = pytest.mark.slow

SIGNATURES = {
    "dbt_utils": {
        "deduplicate": "relation, partition_by, order_by",
        "get_tables_by_pattern_sql": "schema_pattern, table_pattern, exclude, database",
        "unpivot": "relation, cast_to, exclude",
    },
    "dbt_expectations": {
        "regexp_instr": "source_value, regexp, position, occurrence, is_raw, flags",
        "quantile": "field, quantile, partition",
    },
}


def package(name):
    macros = ""
    for macro, arguments in SIGNATURES[name].items():
        own = "cast(1 as {{ cast_to }}) || '{{ exclude }}'" if macro == "unpivot" else "raise_error('generic')"
        macros += f"{{% macro default__{macro}({arguments}) %}}{own}{{% endmacro %}}\n"
        dispatched = f"adapter.dispatch('{macro}', '{name}')({arguments})"
        macros += f"{{% macro {macro}({arguments}) %}}{{{{ return({dispatched}) }}}}{{% endmacro %}}\n"
    return macros


@pytest.fixture(scope="module")
def shop(tmp_path_factory, lake):
    project = Project(tmp_path_factory.mktemp("project"), lake)
    for name in SIGNATURES:
        project.write(f"packages/{name}/dbt_project.yml", f"name: {name}\n")
        project.write(f"packages/{name}/macros/all.sql", package(name))
    project.write("packages.yml", json.dumps({"packages": [{"local": f"packages/{name}"} for name in SIGNATURES]}))
    project.dbt("deps")
    rows = "select * from values (1, 1, 'old'), (1, 2, null), (2, 4, 'x') t(id, n, v)"
    project.model("orders_eu", "{{ config(materialized='copy') }}" + rows)
    project.model("orders_us", "select 1 as id")
    project.model("ordersxx", "select 1 as id")
    project.dbt("run")
    return project


def rows(project, query):
    return [tuple(row) for row in project.dbt("show", "--inline", query, "--limit", "-1").returned[0].agate_table]


def test_deduplicate_keeps_a_row_that_holds_a_null(shop):
    found = rows(shop, "{{ dbt_utils.deduplicate(ref('orders_eu'), 'id', 'n desc') }} order by id")
    assert found == [(1, 2, None), (2, 4, "x")]


@pytest.mark.parametrize(
    ("pattern", "exclude", "expected"),
    [
        (r"ORDERS\\_%", "", [("orders_eu", "table"), ("orders_us", "view")]),
        ("%", "%_us", [("orders_eu", "table"), ("ordersxx", "view")]),
        ("nothing", "", []),
    ],
)
def test_tables_are_found_by_pattern_but_for_state_tables(shop, pattern, exclude, expected):
    call = f"dbt_utils.get_tables_by_pattern_sql('{shop.schema}%', '{pattern}', '{exclude}', target.database)"
    assert rows(shop, f"{{{{ {call} }}}}") == [(shop.schema, *each) for each in expected]


def test_unpivot_casts_to_string_by_default(shop):
    assert rows(shop, "select {{ dbt_utils.unpivot(none, 'varchar', 'x') }}") == [("1x",)]


def test_a_regex_may_be_raw_and_have_flags(shop):
    calls = [
        ("'a12'", r"\\d+$", True, ""),
        ("'it' || chr(39)", "t'", True, ""),
        ("'ä'", "Ä", False, "i"),
        ("'a'", "A", False, "ic"),
        ("''", "^$", False, ""),
    ]
    listed = (
        f'dbt_expectations.regexp_instr("{t}", "{regex}", 1, 1, {raw}, "{flags}")' for t, regex, raw, flags in calls
    )
    assert rows(shop, "select " + ", ".join(f"{{{{ {call} }}}}" for call in listed)) == [(2, 2, 1, 0, 1)]


def test_an_unknown_flag_is_refused(shop):
    query = "select {{ dbt_expectations.regexp_instr('v', 'a', 1, 1, false, 'q') }}"
    assert "Spark has no regex flag 'q'" in shop.dbt("show", "--inline", query, ok=False).output


def test_a_quantile_can_be_grouped(shop):
    query = (
        "select id, {{ dbt_expectations.quantile('n', 0.5, none) }} from {{ ref('orders_eu') }} group by 1 order by 1"
    )
    assert rows(shop, query) == [(1, 1.5), (2, 4)]


def test_dateadd_takes_the_whole_interval_and_keeps_parts_of_a_second(shop):
    steps = [("week", "3 - 1"), ("quarter", "2 - 1"), ("hour", "2 - 0.5"), ("millisecond", "2")]
    listed = (f"{{{{ dbt.dateadd('{part}', '{count}', \"'2024-01-31 00:00:00.25'\") }}}}" for part, count in steps)
    times = [
        (2, 14, 0, 0, 0, 250_000),
        (4, 30, 0, 0, 0, 250_000),
        (1, 31, 1, 30, 0, 250_000),
        (1, 31, 0, 0, 0, 252_000),
    ]
    assert rows(shop, f"select {', '.join(listed)}") == [tuple(datetime(2024, *t, timezone.utc) for t in times)]


def test_the_projects_own_version_wins(shop):
    own = shop.write("macros/own.sql", "{% macro default__quantile(field, quantile, partition) %}7{% endmacro %}")
    try:
        assert rows(shop, "select {{ dbt_expectations.quantile('n', 0.5, none) }}") == [(7,)]
    finally:
        own.unlink()
