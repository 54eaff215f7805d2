"""Sources with `external`, read straight from their files."""

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from integration_tests.support.harness import Project

KINDS = ("table", "view")


def sources(project, **tables):
    listed = [{"name": name, **table} for name, table in tables.items()]
    project.write("models/sources.yml", yaml.safe_dump({"sources": [{"name": "crm", "tables": listed}]}))


@pytest.fixture(scope="module")
def built(lake, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("formats"), lake)
    project.write("in/c.csv", 'id,v\n007,"say ""hi"""\n2,"two\nlines"\n3,"C:\\"\n4,\n5,NA\n')
    project.write("in/s.csv", "id;v\n1;a,b\n")
    project.write("in/j.json", '{"id": 1, "v": {"x": "j"}}\n')
    pyarrow.parquet.write_table(pyarrow.table({"id": [1], "v": ["p"]}), project.root / "in/p.parquet")
    project.rows(f"create table delta.`{project.root}/in/d` using delta as select 1 id, 'd' v")
    sources(
        project,
        c={
            "external": {"location": "in/c.csv", "file_format": "csv"},
            "columns": [{"name": "id", "data_tests": ["unique"]}],
        },
        s={"external": {"location": "in/s.csv", "file_format": "csv", "options": {"sep": ";"}}},
        j={"external": {"location": "in/j.json", "file_format": "json"}},
        p={"external": {"location": str(project.root / "in/p.parquet"), "file_format": "parquet"}},
        d={"external": {"location": "in/d", "file_format": "delta"}},
    )
    joined = """
        select s.v as s, j.v.x as j, other.v as p, {{ source('crm', 'd') }}.v as d, '{{ source('crm', 'd') }}' as text
        from {{ source('crm', 's') }} join {{ source('crm', 'j') }} on true, {{ source('crm', 'p') }} other
        cross join {{ source('crm', 'd') }} -- {{ source('crm', 'c') }}
    """
    project.model("inner_", "{{ config(materialized='ephemeral') }} select c.id, v from {{ source('crm', 'c') }}")
    for kind in KINDS:
        project.model(f"cells_{kind}", f"{{{{ config(materialized='{kind}') }}}} select * from {{{{ ref('inner_') }}}}")
        project.model(f"joined_{kind}", f"{{{{ config(materialized='{kind}') }}}} {joined}")
    project.dbt("build")
    return project


@pytest.fixture(scope="module")
def cells(built):
    """By materialization, before and after the file changes."""
    read = lambda kind: built.rows(f"select * from {{schema}}.cells_{kind} order by id")
    before = {kind: read(kind) for kind in KINDS}
    built.write("in/c.csv", "id,v\n9,fresh\n")
    built.dbt("run", "-s", "cells_table")
    return {kind: {"before": before[kind], "after": read(kind)} for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_cells_are_read_exactly(cells, kind):
    assert cells[kind]["before"] == [("007", 'say "hi"'), ("2", "two\nlines"), ("3", "C:\\"), ("4", None), ("5", "NA")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_file_is_read_afresh(cells, kind):
    assert cells[kind]["after"] == [("9", "fresh")]


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_is_bound_where_sql_names_it_and_nowhere_else(built, kind):
    assert built.rows(f"select * from {{schema}}.joined_{kind}") == [("a,b", "j", "p", "d", "`crm`.`d`")]


@pytest.fixture(scope="module")
def failures(lake, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bad"), lake)
    project.write("ragged.csv", "id,v\n1,a,extra\n")
    project.write("broken.json", '{"id": 1}\n{"id": \n')
    sources(
        project,
        ragged={"external": {"location": "ragged.csv", "file_format": "csv"}},
        broken={"external": {"location": "broken.json", "file_format": "json"}},
        absent={"external": {"location": "absent.csv", "file_format": "csv"}},
        unknown={"external": {"location": "a.ods", "file_format": "ods"}},
    )
    for name in ("ragged", "broken", "absent", "unknown"):
        project.model(name, f"{{{{ config(materialized='table') }}}} select id from {{{{ source('crm', '{name}') }}}}")
    return project.dbt("run", ok=False).results


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        ("ragged", "ragged.csv"),
        ("ragged", "1,a,extra"),
        ("broken", "broken.json: this is not valid JSON"),
        ("absent", "Source crm.absent has no csv files at absent.csv"),
        ("unknown", "external of source crm.unknown: file_format"),
    ],
)
def test_a_bad_source_fails_its_model_and_says_why(failures, model, problem):
    assert problem in failures[model].message


def test_no_such_error_shows_a_java_stack(failures):
    assert not any("\tat " in result.message for result in failures.values())


@pytest.mark.slow
def test_declared_types_reach_python_models_freshness_and_views(project):
    project.write("in/c/c.csv", "Export\n\nID;Seen\n007;31.01.2024 10:00\n".encode("utf-16"))
    folder = project.write("in/p/code=007/_SUCCESS", "").parent
    pyarrow.parquet.write_table(pyarrow.table({"id": [1]}), folder / "p.parquet", compression="gzip")
    fresh = {"loaded_at_field": "seen", "freshness": {"warn_after": {"count": 1, "period": "day"}}}
    columns = [{"name": "seen", "data_type": "timestamp", "data_tests": ["not_null"]}]
    sources(
        project,
        c={
            "external": {"location": "in/c", "file_format": "csv", "options": {"encoding": "UTF-16"}},
            "columns": columns,
            "config": fresh,
        },
        p={"external": {"location": "in/p", "file_format": "parquet"}},
    )
    project.write("models/py.py", "def model(dbt, session):\n    return dbt.source('crm', 'c')\n")
    project.model("both", "select c.*, code from {{ source('crm', 'c') }}, {{ source('crm', 'p') }}")
    project.dbt("build")
    assert project.rows("select id, day(seen) from {schema}.py") == [("007", 31)]
    assert project.rows("select id, day(seen), code from {schema}.both") == [("007", 31, "007")]
    (result,) = project.dbt("source", "freshness").returned.results
    assert (result.status, result.max_loaded_at.isoformat()) == ("warn", "2024-01-31T10:00:00+00:00")
