"""`smartlake sql`, with Jinja and with --output."""

import json
import zipfile
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow.parquet
import pytest
from python_calamine import CalamineWorkbook

from dbt_smartlake.cli.export import sheet
from integration_tests.support.harness import Project
from integration_tests.support.loads import values

TEXTS = [
    *("007", "=1+1", "{=1+1}", "+41 79", "@x", "12345678901234567890", "1e5", "2024-01-31", "TRUE", "NULL", "", None),
    *(" padded ", 'a,"b"\nc', "Zoë 😀", "http://example.com", "<r><t>x</t></r>", "_x0041_x0042_", "\\"),
]
OF_TEXTS = values(list(enumerate(TEXTS))) + " order by id"
TYPED = """select 123456789012345 as short, 9007199254740993 as long, 12.50 as price, cast(0 as decimal(20,10)) as fine,
12345678901234567.89 as sum, 0.1F as single, double('nan') as nan, true as yes, date'2024-01-31' as day,
date'1899-12-31' as early, timestamp'2024-01-31 10:00:00.123456' as at, x'00ff' as bytes,
named_struct('a', array(1, null), 'b', null) as nested, parse_json('{"a":1}') as variant, null as nothing"""


def written(project, query, name, *options):
    path = project.root / name
    project.smartlake("sql", query, "--output", str(path), *options)
    return path


def cells(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


@pytest.mark.slow
class TestJinja:
    @pytest.fixture(scope="class")
    @classmethod
    def shop(cls, lake, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("project"), lake)
        people = {"name": "people", "external": {"location": "people.csv", "file_format": "csv"}}
        project.write("models/sources.yml", json.dumps({"sources": [{"name": "crm", "tables": [people]}]}))
        project.model("raw", "{{ config(materialized='ephemeral') }} select * from {{ source('crm', 'people') }}")
        project.model(
            "history", "{{ config(materialized='historize', unique_key='id') }} select * from {{ ref('raw') }}"
        )
        for day, city in (("2024-01-01", "Bern"), ("2024-02-01", "Chur")):
            project.write("people.csv", f"id,city\n007,{city}\n")
            project.dbt("run", vars={"reference_timestamp": day})
        return project

    def test_refs_sources_history_macros_and_vars_work(self, shop):
        results = (shop.root / "target" / "run_results.json").read_text()
        query = """-- Then and now.
        select a.city as a, b.city as b, c.id as c, d.city as d, (select count(*) from history) as n
        from {{ smartlake_as_of(ref('history'), var('day')) }} a, {{ smartlake_current(ref('history')) }} b,
        {{ source('crm', 'people') }} c, {{ ref('raw') }} d;"""
        found = shop.smartlake("sql", query, "--json", "--vars", "{day: 2024-01-15}").stdout
        assert json.loads(found) == [{"a": "Bern", "b": "Chur", "c": "007", "d": "Chur", "n": 2}]
        assert (shop.root / "target" / "run_results.json").read_text() == results

    def test_braces_in_strings_are_text(self, shop):
        query = """select 'Hello {{ name }}' as a, '{%' as b"""
        assert json.loads(shop.smartlake("sql", query, "--json").stdout) == [{"a": "Hello {{ name }}", "b": "{%"}]
        assert json.loads(shop.smartlake("sql", "select '{{ 1 + 1 }}' as a {# #}", "--json").stdout) == [{"a": "2"}]

    def test_a_jobs_file_goes_beside_its_data_and_loses_no_row(self, shop, tmp_path, monkeypatch):
        monkeypatch.setenv("SMARTLAKE_DATA_DIR", str(tmp_path))
        assert "empty line" in shop.smartlake("sql", "values ('a'), (null)", "--output", "a.csv", ok=False).output
        shop.smartlake("sql", "values ('a')", "--output", "b.csv")
        assert [each.name for each in tmp_path.iterdir()] == ["b.csv"]

    def test_a_source_goes_into_a_file(self, shop):
        path = written(shop, "select * from {{ source('crm', 'people') }}", "copy.csv")
        assert path.read_text() == '"id","city"\n"007","Chur"\n'

    @pytest.mark.parametrize(
        ("query", "problem"),
        [
            ("select * from {{ ref('histroy') }}", "'histroy' which was not found"),
            ("select {{ nope() }}", "'nope' is undefined"),
            ("select {{ 1", "unexpected end of template"),
            ("{{ 'delete' }} from {{ ref('history') }}", "pass --yes"),
        ],
    )
    def test_what_is_wrong_is_named(self, shop, query, problem):
        assert problem in shop.smartlake("sql", query, ok=False).output


class TestTextStaysText:
    def test_in_csv(self, project):
        query = "select * from values (1, '007'), (2, ''), (3, null), (4, '=1+1'), (5, 'a,\"b\"\\nc') t(id, v)"
        result = project.smartlake("sql", query, "-o", str(project.root / "t.csv"))
        assert (project.root / "t.csv").read_text() == '"id","v"\n1,"007"\n2,""\n3,\n4,"=1+1"\n5,"a,""b""\nc"\n'
        assert "Wrote 5 rows" in result.stdout and "write .xlsx" in result.stderr

    def test_in_parquet(self, project):
        assert pyarrow.parquet.read_table(written(project, OF_TEXTS, "t.parquet"))["v"].to_pylist() == TEXTS

    def test_in_a_sheet(self, project):
        path = written(project, OF_TEXTS, "t.xlsx")
        assert cells(path) == [["id", "v"], *([at, text or ""] for at, text in enumerate(TEXTS))]
        markup = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml").decode()
        assert "<f>" not in markup and "<f " not in markup and "hyperlink" not in markup
        assert [f'r="B{TEXTS.index(each) + 2}"' in markup for each in ("", None)] == [True, False]


@pytest.mark.slow
class TestOtherTypes:
    def test_in_csv(self, project):
        assert written(project, TYPED, "t.csv").read_text().splitlines()[1] == (
            '123456789012345,9007199254740993,12.50,"0.0000000000",12345678901234567.89,0.1,nan,true,2024-01-31,'
            '1899-12-31,2024-01-31 10:00:00.123456Z,"00ff","{""a"":[1,null],""b"":null}","{""a"":1}",'
        )

    def test_in_parquet(self, project):
        [row] = pyarrow.parquet.read_table(written(project, TYPED, "t.parquet")).to_pylist()
        assert (row["long"], row["sum"]) == (9007199254740993, Decimal("12345678901234567.89"))
        assert row["at"] == datetime(2024, 1, 31, 10, 0, 0, 123456, timezone.utc)
        assert (row["bytes"], row["nested"], row["variant"]) == (b"\0\xff", {"a": [1, None], "b": None}, '{"a":1}')

    def test_a_sheet_has_as_text_what_excel_would_change(self, project):
        assert cells(written(project, TYPED, "t.xlsx"))[1] == [
            *(123456789012345, "9007199254740993", 12.5, 0, "12345678901234567.89", 0.1, "NaN", True),
            *(date(2024, 1, 31), "1899-12-31", datetime(2024, 1, 31, 10, 0, 0, 123000), "00ff"),
            *('{"a":[1,null],"b":null}', '{"a":1}', ""),
        ]


@pytest.mark.slow
class TestTheFile:
    def test_it_has_all_rows_in_order_unless_limited(self, project):
        query = "select id from range(0, 300000, 1, 4) order by id desc"
        assert written(project, query, "all.csv").read_text().split() == ['"id"', *map(str, range(299999, -1, -1))]
        assert written(project, query, "two.csv", "-n", "2").read_text().split() == ['"id"', "299999", "299998"]

    def test_an_empty_result_has_its_columns(self, project):
        query = "select 1 as id where false"
        assert written(project, query, "t.csv").read_text() == '"id"\n'
        assert pyarrow.parquet.read_table(written(project, query, "t.parquet")).column_names == ["id"]
        assert cells(written(project, query, "t.xlsx")) == [["id"]]

    def test_it_is_replaced_only_on_request_and_stays_private(self, project):
        path = project.write("t.csv", "old")
        path.chmod(0o600)
        assert "--yes" in project.smartlake("sql", "select 1 a", "-o", str(path), ok=False).output
        assert path.read_text() == "old"
        assert written(project, "select 1 a", "t.csv", "--yes").read_text() == '"a"\n1\n'
        assert path.stat().st_mode & 0o777 == 0o600

    @pytest.mark.parametrize(
        ("query", "name", "problem"),
        [
            (f"select id from range({sheet.ROWS + 1})", "t.xlsx", "A sheet holds 1,048,575 rows"),
            ("select repeat('😀', 16384) as long", "t.xlsx", "row 1 has more in long"),
            ("select 1 as a, 2 as A", "t.parquet", "two columns named a"),
            ("select 1 / (299999 - id) from range(0, 300000, 1, 4)", "t.csv", "DIVIDE_BY_ZERO"),
            ("drop table if exists nothing", "t.csv", "--output takes a query"),
            ("select 1", "t.xls", "must end in one of .csv, .parquet, .xlsx"),
        ],
    )
    def test_a_failure_leaves_the_old_one(self, project, query, name, problem):
        path = project.write(f"out/{name}", "old")
        assert problem in project.smartlake("sql", query, "-o", str(path), "--yes", ok=False).output
        assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [(name, "old")]
