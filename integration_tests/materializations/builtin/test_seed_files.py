"""Reading a seed's CSV and choosing its types."""

import pytest

from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.builtin.seed import infer_type, read_seed


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "-9223372036854775808"], "bigint"),
        (["9223372036854775808"], "decimal(19,0)"),
        (["1", "2.50"], "decimal(18,2)"),
        (["1" * 39], "string"),
        (["1.5e-3", "2"], "double"),
        (["1.5e-3", "9007199254740993"], "string"),
        (["12e3"], "string"),
        (["007"], "string"),
        (["+41791234567"], "string"),
        (["1,000"], "string"),
        (["50%"], "string"),
        (["True", "false"], "boolean"),
        (["2024-02-29"], "date"),
        (["2023-02-29"], "string"),
        (["2024-02-29", "2024-02-29T01:02:03.123456Z"], "timestamp"),
        (["2024-02-29 01:02:03.123456789"], "string"),
        ([], "string"),
    ],
)
def test_a_type_is_chosen_only_if_it_loses_nothing(values, expected):
    assert infer_type(values) == expected


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n1,2,3\n", "line 3: 3 cells, but the header has 2. The row ends past the column b: 1,2,3"),
        (b"a,b\n1\n", "line 2: 1 cells"),
        (b'a,b\n1,"open\n2,x\n', "Close each quoted cell"),
        (b"a,A\n1,2\n", "2 columns are named a"),
        (b"a,\n1,2\n", "column 2 has no name"),
        ("a\nМосква\n".encode("cp1251"), "line 2 is not UTF-8"),  # noqa: RUF001
        ("a\nŁódź\n".encode("cp1250"), "set encoding in the seed's config"),
        (b"1,a\n2,b\n", "line 1 is data, not a header"),
        (b"full name\nDoe, Jane\nRoe, Rick\n", "line 1 or line 2 may be the header"),
        (b"a,n\nx,1\ny,2\nTotal,3\n", "line 4 is a total"),
        (b"a,n\n,(kg)\ny,2\n", "line 2 holds units"),
        (b"PK\x03\x04rest", "an Excel workbook"),
    ],
)
def test_a_malformed_file_is_refused(tmp_path, content, problem):
    path = tmp_path / "seed.csv"
    path.write_bytes(content)
    with pytest.raises(ValidationFailed, match=problem):
        read_seed(path, {})


def test_bare_separators_are_a_row_of_nulls_but_for_those_at_the_end(tmp_path):
    path = tmp_path / "seed.csv"
    path.write_text("a,b\n1,x\n,\n\n2,y\n,\n,\n")
    assert [column.cells for column in read_seed(path, {}).columns] == [["1", None, "2"], ["x", None, "y"]]


def test_a_blank_line_is_a_null_only_where_there_is_one_column(tmp_path):
    path = tmp_path / "seed.csv"
    path.write_text("a\n1\n\n2\n")
    assert read_seed(path, {}).columns[0].cells == ["1", None, "2"]
    path.write_text("a,b\n1,x\n\n2,y\n")
    assert read_seed(path, {}).columns[0].cells == ["1", "2"]


@pytest.mark.parametrize(
    "content",
    [
        "id,name,n\n1,Zoë €,1234.5\n2,b,1000\n".encode("utf-8-sig"),
        "id;name;n\r\n1;Zoë €;1.234,5\r\n2;b;1.000\r\n;;\r\n".encode(),
        'id\tname\tn\r\n1\t"Zoë €"\t1234.5\r\n\r\n2\tb\t1000'.encode(),
        "sep=|\n id | name |n|\n1|Zoë €|1234.5|\n2|b|1000|\n".encode(),
        "Made by,me\n\nid,name,n\r1,Zoë €,1234.5\r2,b,1000\r".encode(),
        'id, name, n\n1, "Zoë €", 1234.5\n2, b, 1000\n'.encode(),
    ],
)
def test_a_seed_is_the_same_however_it_was_saved(tmp_path, content):
    path = tmp_path / "seed.csv"
    path.write_bytes(content)
    assert [(each.name, each.data_type, each.cells) for each in read_seed(path, {}).columns] == [
        ("id", "bigint", ["1", "2"]),
        ("name", "string", ["Zoë €", "b"]),
        ("n", "decimal(18,1)", ["1234.5", "1000"]),
    ]


def test_a_seed_is_read_in_the_encoding_that_is_given(tmp_path):
    path = tmp_path / "seed.csv"
    path.write_bytes("a\nŁódź\n".encode("cp1250"))
    assert read_seed(path, {}, encoding="windows-1250").columns[0].cells == ["Łódź"]


def test_a_number_that_may_be_thousands_stays_text(tmp_path):
    path = tmp_path / "seed.csv"
    path.write_text("a;n\nx;1.234\n")
    assert read_seed(path, {}).columns[1].data_type == "string"
