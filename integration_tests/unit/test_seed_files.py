"""Reading a seed's CSV and choosing its types."""

import pytest

from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs.seeds import infer_type, read_seed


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
        (b"a,b\n1,2\n1,2,3\n", "line 3: 3 cells, but the header has 2"),
        (b"a,b\n1\n", "line 2: 1 cells"),
        (b'a,b\n1,"open\n2,x\n', "Close each quoted cell"),
        (b"a,A\n1,2\n", "2 columns are named a"),
        (b"a,\n1,2\n", "column 2 has no name"),
        (b"a\ncaf\xe9\n", "not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused(tmp_path, content, problem):
    path = tmp_path / "seed.csv"
    path.write_bytes(content)
    with pytest.raises(LoadRefused, match=problem):
        read_seed(path, {})


def test_a_blank_line_is_a_null_only_where_there_is_one_column(tmp_path):
    path = tmp_path / "seed.csv"
    path.write_text("a\n1\n\n2\n")
    assert read_seed(path, {}).columns[0].cells == ["1", None, "2"]
    path.write_text("a,b\n1,x\n\n2,y\n")
    assert read_seed(path, {}).columns[0].cells == ["1", "2"]
