"""What is read of a workbook, and what is refused. No Spark is needed."""

import io
import sys
from datetime import date, datetime
from zipfile import ZipFile

import pytest

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.source import External
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.project.generate.folder import find_files
from dbt_smartlake.sources.files.excel.table import read_table
from integration_tests.support.workbooks import Formatted, Formula, rewritten, workbook

HEAD, ONE, TWO = ["id", "name", "amount"], [1, "Ada", 10], [2, "Bob", 20.5]
PLAIN = [HEAD, ONE, TWO]
READ = {"id": ["1", "2"], "name": ["Ada", "Bob"], "amount": ["10", "20.5"]}
COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)


def read(content, **options):
    content = content if isinstance(content, bytes) else workbook(content)
    return {column.name: column.texts for column in read_table(content, options)}


def zipped(name):
    saved = io.BytesIO()
    with ZipFile(saved, "w") as archive:
        archive.writestr(name, "x")
    return saved.getvalue()


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("007", "007"),
        (" a\r\nb ", " a\nb "),
        (None, None),
        (17.0, "17"),
        (-3, "-3"),
        (1e-7, "0.0000001"),
        (1e22, "1" + "0" * 22),
        (True, "TRUE"),
        (Formatted(42, "00000"), "00042"),
        (Formatted(123456, "00000"), "123456"),
        (Formatted(1234567, r"000\-00\-0000"), "001-23-4567"),
        (Formatted(4.5, "00000"), "4.5"),
        (Formatted(1234.567, "#,##0.00"), "1234.567"),
        (Formatted(0.15, "0%"), "0.15"),
        (date(2024, 1, 30), "2024-01-30"),
        (datetime(2024, 1, 31, 13, 5, 9, 120000), "2024-01-31 13:05:09.12"),
        (Formatted(0.5, "hh:mm"), "12:00:00"),
        (Formatted(1.5, "[h]:mm"), "36:00:00"),
        (Formatted(-0.25, "[h]:mm"), "-06:00:00"),
        (Formatted(-5, "yyyy-mm-dd"), "-5"),
        (Formatted(60, "yyyy-mm-dd"), "60"),
        (Formula(3), "3"),
        (Formula("#N/A"), "#N/A"),
        (Formula("#DIV/0!"), "#DIV/0!"),
    ],
)
def test_a_cell_becomes_text(cell, text):
    assert read([["id", "v"], [1, cell]])["v"] == [text]


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ("><v>0.30000000000000004</v>", "0.3"),
        ("><v>9007199254740993</v>", "9007199254740993"),
        ("><v>-12345678901234567890</v>", "-12345678901234567890"),
        (' t="e"><v>#SPILL!</v>', "#SPILL!"),
        (' t="str"><f>""</f><v></v>', None),
        (' t="inlineStr"><is><t>a</t></is>', "a"),
    ],
)
def test_a_cell_that_another_program_wrote_becomes_text(xml, text):
    assert read(rewritten(workbook([["id", "v"], [1, 99]]), "><v>99</v>", xml))["v"] == [text]


def test_errors_are_found_in_cells_without_addresses():
    content = rewritten(workbook([["id", "v"], [1, "a"], [2, Formula("#N/A")]]), r' r="\w+"', "")
    assert read(content)["v"] == ["a", "#N/A"]


def test_an_error_is_null_only_on_request():
    assert read([["id", "v"], [1, Formula("#N/A")], [2, Formula("#REF!")]], nullvalue="#N/A")["v"] == [None, "#REF!"]


def test_dates_that_count_from_1904_are_the_same_days():
    assert read(workbook([["day"], [date(2024, 1, 31)]], date_1904=True)) == {"day": ["2024-01-31"]}


@pytest.mark.parametrize("result", ["<v>0</v>", "<v/>", ""])
def test_a_formula_that_was_never_calculated_is_refused_where_it_is_read(result):
    content = rewritten(workbook([["id", "v"], [1, Formula(0)]]), "</f><v>0</v>", f"</f>{result}")
    with pytest.raises(SmartlakeError, match="B2 of 'Data' holds a formula that was never calculated"):
        read(content)
    assert read(content, range="A:A") == {"id": ["1"]}


def test_zero_is_a_result_among_others():
    assert read([["id", "v"], [1, Formula(0)], [2, Formula(5)]])["v"] == ["0", "5"]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([["Customers of March"], *PLAIN], {}),
        ([["Report"], ["As of", date(2024, 1, 1)], [], *PLAIN], {}),
        ([["Report"], [], *([None, None, *row] for row in PLAIN)], {}),
        ([[" id ", "name", "amount"], [], ONE, [" "], HEAD, TWO], {}),
        ([*PLAIN, ["Total", None, 30.5]], {"totals": "skip"}),
        ([["a", "b", "c"], *PLAIN], {"skiprows": "1"}),
        ([["a", "b", "c", "d"], *(["x", *row, "y"] for row in PLAIN)], {"range": "b2:d"}),
        ([*PLAIN, [], ["Source: the CRM"]], {"range": "$A$1:$F$3"}),
    ],
)
def test_the_table_is_found(rows, options):
    assert read(rows, **options) == READ


def test_a_sheet_may_have_no_header_no_rows_or_nothing():
    assert read([ONE], header="false") == {"_c0": ["1"], "_c1": ["Ada"], "_c2": ["10"]}
    assert read([HEAD]) == {"id": [], "name": [], "amount": []}
    assert read([]) == read([], sheet="Data") == read(PLAIN, range="H9") == {}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ([ONE, TWO], "Line 1 is data, not a header"),
        ([["id", None, "amount"], ONE], "column 2 has no name"),
        ([["id", "ID", "amount"], ONE], "2 columns are named id"),
        ([*PLAIN, ["Total", None, 30.5]], "Line 4 is a total"),
        ([HEAD, ONE, ["Subtotal", None, 10], TWO], "Line 3 looks like a total"),
        ([HEAD, ONE, [3], TWO, [], ["Source: the CRM"]], "Line 6 looks like a note"),
        (workbook(PLAIN)[:-200], "cut off or damaged"),
        (rewritten(workbook(PLAIN), "</sheetData>.*", ""), "cut off or damaged"),
        (rewritten(workbook(PLAIN), 'r="C3"', 'r="XFD1048576"'), "reaches to XFD1048576"),
        ([["v"], [Formatted(1e300, "[h]:mm")]], "too large"),
        (COMPOUND, r"old format, \.xls"),
        (COMPOUND + "EncryptedPackage".encode("utf-16-le"), "is encrypted"),
        (b"id,v\n1,a\n", "no Excel workbook"),
        (zipped("xl/workbook.bin"), r"perhaps \.xlsb"),
        (workbook(PLAIN, Old=PLAIN, hidden=["Old"]), r"which sheet to read.*'Data', 'Old' \(hidden\)"),
        (workbook([], Old=PLAIN, hidden=["Old"]), "which sheet to read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_refused(content, problem):
    with pytest.raises(SmartlakeError, match=problem):
        read(content)


def test_a_sheet_is_read_if_it_is_named_or_the_only_one_with_values():
    assert read(workbook([], Second=PLAIN, Third=[])) == READ
    assert read(workbook([["x"]], Second=PLAIN, hidden=["Second"]), sheet="second") == READ
    with pytest.raises(SmartlakeError, match=r"no sheet 'Date', but 'Data'\.\nDid you mean Data\?"):
        read(PLAIN, sheet="Date")


def test_merged_cells_in_the_data_need_a_choice():
    content = workbook([["All regions"], ["region", "id"], ["North", 1], [None, 2]], merged=["A1:B1", "A3:A4"])
    with pytest.raises(SmartlakeError, match="A3:A4 of 'Data' are merged"):
        read(content)
    assert read(content, mergedcells="repeat")["region"] == ["North", "North"]
    assert read(content, mergedcells="first")["region"] == ["North", None]


def test_without_the_reader_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[xlsx\]'"):
        read(PLAIN)


def external(**keys):
    return parse(External, {"location": "in", "file_format": "xlsx", **keys}, "external")


def test_sheet_and_range_may_stand_in_either_place():
    given = {"sheet": 2024, "range": "B3:F"}
    assert external(**given).options == external(options=given).options == {"sheet": "2024", "range": "B3:F"}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"sheet": "a", "options": {"Sheet": "b"}}, "another value under options"),
        ({"sheet": "a", "file_format": "csv"}, "only for file_format xlsx"),
        ({"range": "F9:A1"}, "range must go from"),
        ({"range": "Data!A1:B2"}, "range must go from"),
        ({"options": {"sep": ";"}}, "sep is not an option of xlsx"),
        ({"options": {"mergedCells": True}}, "takes repeat or first"),
    ],
)
def test_a_wrong_setting_is_refused(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        external(**keys)


def test_generate_finds_dated_workbooks_and_their_key(tmp_path):
    (tmp_path / "in").mkdir()
    files = dict.fromkeys(["c_2024-01-01.xlsx", "c_2024-02-01.xlsx"], workbook(PLAIN)) | {"~$c_2024-02-01.xlsx": b"x"}
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    (found,) = find_files(tmp_path / "in", tmp_path, print)
    assert (found.name, found.external["file_format"], found.shape().key) == ("c", "xlsx", ["id"])
