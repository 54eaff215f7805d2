"""Excel files as a source."""

from datetime import date, datetime
from decimal import Decimal

import pytest
import yaml

from dbt_smartlake.errors import SmartlakeError
from integration_tests.support.loads import FEB, JAN, Loads
from integration_tests.support.text_files import Landing
from integration_tests.support.workbooks import Formatted, Formula, workbook

HEAD = ["id", "v"]
DATED = {"type": "dated_extracts", "extract_time": {"file_name": "[0-9]{4}-[0-9]{2}-[0-9]{2}"}}


def test_workbooks_are_read_by_column_name_with_their_types_and_partitions(lake, tmp_path):
    files = {
        "code=007/a b+%.xlsx": workbook([["Prices of March"], ["zip", "price"], [Formatted(42, "00000"), 1.234]]),
        "code=008/b.xlsx": workbook([["Price", "zip"], [17.0, Formula("#N/A")]]),
        "code=008/~$b.xlsx": b"lock",
    }
    assert Landing(lake, tmp_path, "xlsx", {"price": "decimal(6,3)"}).put(files).rows() == [
        ("#N/A", Decimal(17), "008"),
        ("00042", Decimal("1.234"), "007"),
    ]


@pytest.mark.slow
def test_options_for_typed_in_text_leave_real_numbers_and_dates_alone(lake, tmp_path):
    types = {"id": "int", "n": "decimal(9,3)", "day": "date", "at": "timestamp_ntz", "third": "double", "ok": "boolean"}
    rows = [
        list(types),
        [Formatted(1, "000-0"), 1.234, date(2024, 2, 1), datetime(2024, 2, 1, 13, 5), 1 / 3, True],
        ["2", "1.234", "2/3/24", date(2024, 2, 1), None, "no"],
    ]
    landing = Landing(lake, tmp_path, "xlsx", types, options={"decimal": ",", "dateFormat": "M/d/yy"})
    assert landing.put({"a.xlsx": workbook(rows)}).rows() == [
        (1, Decimal("1.234"), date(2024, 2, 1), datetime(2024, 2, 1, 13, 5), 1 / 3, True),
        (2, Decimal(1234), date(2024, 2, 3), datetime(2024, 2, 1), None, False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cell", "problem"),
    [
        ("double", Formula("#DIV/0!"), "'#DIV/0!', which does not fit the type double"),
        ("int", 1.5, "'1.5', which does not fit"),
        ("date", 45000, "'45000', which does not fit"),
        ("date", datetime(2024, 1, 1, 9), "'2024-01-01 09:00:00', which does not fit"),
        ("double", "1.234", "'1.234', which may be a fraction or thousands"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(lake, tmp_path, kind, cell, problem):
    landing = Landing(lake, tmp_path, "xlsx", {"v": kind}).put({"a b.xlsx": workbook([HEAD, [1, cell]])})
    assert f"a b.xlsx: the column v holds {problem}" in landing.refusal()


@pytest.mark.slow
def test_a_lost_column_is_refused_where_it_is_read(lake, tmp_path):
    files = {"2024-01-01.xlsx": workbook([HEAD, [1, "a"]]), "2024-02-01.xlsx": workbook([["id"], [2]])}
    landing = Landing(lake, tmp_path, "xlsx").put(files)
    assert landing.rows("id") == [("1",), ("2",)]
    with pytest.raises(SmartlakeError, match=r"2024-02-01\.xlsx: the file lacks the column v"):
        landing.rows()


@pytest.mark.slow
def test_a_header_alone_gives_no_rows_but_an_empty_or_cut_workbook_is_refused(lake, tmp_path):
    landing = Landing(lake, tmp_path, "xlsx", {"id": "int"}).put({"a.xlsx": workbook([HEAD])})
    assert landing.rows() == []
    assert "b.xlsx is empty" in landing.put({"b.xlsx": workbook([])}).refusal()
    assert "b.xlsx: the workbook is cut off" in landing.put({"b.xlsx": workbook([HEAD])[:999]}).refusal()


@pytest.mark.slow
def test_files_that_only_spark_reaches_are_read(lake, tmp_path):
    files = {f"a {at}.xlsx": workbook([["x"]], Rows=[HEAD, [at, "a"]]) for at in range(2)} | {"~$a 0.xlsx": b"lock"}
    assert Landing(lake, tmp_path, "xlsx", sheet="Rows").put(files).as_remote().rows() == [("0", "a"), ("1", "a")]


@pytest.mark.slow
def test_dated_workbooks_become_a_history(lake, tmp_path):
    files = {"c_2024-01-01.xlsx": workbook([HEAD, [1, "a"]]), "c_2024-02-01.xlsx": workbook([HEAD, [1, "b"]])}
    landing = Landing(lake, tmp_path, "xlsx", {"id": "int"}).put(files)
    history = Loads(lake, "historize", unique_key="id", execution_mode=DATED)
    history.load(FEB, "select * from {0}", inputs=[landing.source])
    assert history.versions(1) == [("a", JAN, FEB), ("b", FEB, None)]


@pytest.mark.slow
def test_new_files_loads_each_workbook_once(lake, tmp_path):
    landing = Landing(lake, tmp_path, "xlsx").put({"a.xlsx": workbook([HEAD, [1, "a"]])})
    copy = Loads(lake, "copy", execution_mode="new_files", save_mode="append")
    copy.load(JAN, "select * from {0}", inputs=[landing.source])
    copy.load(FEB, "select * from {0}", inputs=[landing.put({"b.xlsx": workbook([HEAD, [2, "b"]])}).source])
    assert copy.rows() == [("1", "a"), ("2", "b")]


@pytest.mark.slow
def test_tables_tests_and_freshness_work_and_views_streams_and_truncate_are_refused(project):
    project.write("in/a.xlsx", workbook([["x"]], Rows=[["note"], HEAD, [1, date(2024, 1, 31)]]))
    external = {"location": "in", "file_format": "xlsx", "sheet": "Rows", "range": "A2:B"}
    fresh = {"freshness": {"error_after": {"count": 1, "period": "day"}}}
    columns = [{"name": "v", "data_type": "timestamp", "data_tests": ["not_null"]}]
    tables = [
        {"name": "a", "external": external, "columns": columns, "config": fresh},
        {"name": "by_column", "external": external, "columns": columns, "config": fresh | {"loaded_at_field": "v"}},
    ]
    project.write("models/sources.yml", yaml.safe_dump({"sources": [{"name": "crm", "tables": tables}]}))
    query = "select * from {{ source('crm', 'a') }}"
    for kind in ("table", "view", "stream", "truncate"):
        project.model(f"a_{kind}", f"{{{{ config(materialized='{kind}') }}}} {query}")
    results = project.dbt("build", ok=False).results
    assert project.rows("select id, date(v) from {schema}.a_table") == [("1", date(2024, 1, 31))]
    assert "A view cannot read the Excel files" in results["a_view"].message
    assert "A stream cannot read the Excel files" in results["a_stream"].message
    assert "truncate cannot empty the Excel files" in results["a_truncate"].message
    fresh = project.dbt("source", "freshness", ok=False).results
    assert (fresh["a"].status, fresh["by_column"].status) == ("pass", "error")
