"""Seeds arrive exactly as written, or not at all."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pytest
import yaml

UTC = timezone.utc

CELLS = """\ufeffid,text,big,amount,at,day,ok,zip,unit price
1,O'Hara,9007199254740993,0.10,2024-03-10 02:30:00.000001,2024-02-29,true,01234,50%
2,C:\\new,-9223372036854775808,12345678901234567.89,2024-03-10T02:30:00+01:00,,FALSE,99999,${x}
3,"say ""hi"", é
and \\",,,,null,,, padded\x20
"""


def test_cells_are_exact(project):
    project.write("seeds/cells.csv", CELLS)
    project.write("seeds/typed.csv", "Prices\r\n\r\nID;word;price\r\n1;null;2,5\r\n".encode("utf-8-sig"))
    project.write("seeds/no_rows.csv", "id,name\n")
    config = {"delimiter": ";", "column_types": {"id": "smallint", "word": "string", "price": "decimal(5,2)"}}
    project.write("seeds/seeds.yml", yaml.safe_dump({"seeds": [{"name": "typed", "config": config}]}))

    seeded = project.dbt("seed", "--show")

    assert seeded.results["cells"].adapter_response["rows_affected"] == 3
    assert list(zip(*project.rows("select * from {schema}.cells order by id"), strict=True)) == [
        (1, 2, 3),
        ("O'Hara", "C:\\new", 'say "hi", é\nand \\'),
        (9007199254740993, -(2**63), None),
        (Decimal("0.10"), Decimal("12345678901234567.89"), None),
        (datetime(2024, 3, 10, 2, 30, 0, 1, UTC), datetime(2024, 3, 10, 1, 30, tzinfo=UTC), None),
        (date(2024, 2, 29), None, None),
        (True, False, None),
        ("01234", "99999", None),
        ("50%", "${x}", " padded "),
    ]
    assert project.rows("select typeof(id), word, string(price) from {schema}.typed") == [("smallint", "null", "2.50")]
    assert project.rows("select id, name from {schema}.no_rows") == []


@pytest.mark.slow
def test_a_seed_is_utf_8_unless_its_config_names_an_encoding(project):
    project.write("seeds/cities.csv", "city\nŁódź\n".encode("cp1250"))
    message = project.dbt("seed", ok=False).results["cities"].message
    assert "cities.csv: line 2 is not UTF-8" in message and "set encoding" in message
    project.write("seeds/seeds.yml", "seeds: [{name: cities, config: {encoding: windows-1250}}]")
    project.dbt("seed")
    assert project.rows("select * from {schema}.cities") == [("Łódź",)]


def test_a_bad_seed_keeps_the_old_table_and_a_good_one_may_change_its_columns(project):
    project.write("seeds/seeds.yml", "seeds: [{name: codes, config: {column_types: {id: int}}}]")
    project.write("seeds/codes.csv", "id\n1\n")
    project.dbt("seed")

    project.write("seeds/codes.csv", "id\n2\nthree\n")
    assert "codes.csv: the column id holds 'three'" in project.dbt("seed", ok=False).results["codes"].message
    assert project.rows("select * from {schema}.codes") == [(1,)]

    project.write("seeds/codes.csv", "name,id\nb,2\n")
    project.dbt("seed")
    assert project.rows("select * from {schema}.codes") == [("b", 2)]


@pytest.mark.slow
def test_a_date_does_not_drop_a_time_of_day(project):
    project.write("seeds/seeds.yml", "seeds: [{name: days, config: {column_types: {day: date}}}]")
    project.write("seeds/days.csv", "day\n2024-01-31 00:00:00\n")
    project.dbt("seed")

    project.write("seeds/days.csv", "day\n2024-01-31 13:05:00\n")
    assert "does not fit the type date" in project.dbt("seed", ok=False).results["days"].message
    assert project.rows("select * from {schema}.days") == [(date(2024, 1, 31),)]
