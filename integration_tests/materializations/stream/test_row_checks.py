"""Row checks in a stream."""

from dataclasses import replace

import pytest

from integration_tests.support.loads import file_source, write
from integration_tests.support.quarantine import expect, quarantined
from integration_tests.support.streams import Stream

pytestmark = pytest.mark.slow

CHECKS = [
    expect("has_v", "v != ''"),
    expect("no_d", "v is distinct from 'd'", "drop"),
    expect("small", "id < 10", "fail"),
]


def test_a_rejected_change_leaves_the_sinks_row(lake):
    stream = Stream(lake, unique_key="id", expectations=CHECKS, on_duplicate_key="quarantine")
    stream.change("insert into {source} values (1, 'a'), (2, 'a'), (3, 'a'), (4, null), (5, 'x'), (5, 'y')")
    assert stream.run().message == "3 new, 0 changed, 0 deleted, 3 quarantined"
    stream.change(
        "update {source} set v = if(id = 1, null, 'b') where id in (1, 2, 4)",
        "update {source} set v = 'd' where id = 2",
        "delete from {source} where id = 3",
    )
    assert "pct_dropped" in stream.refusal(metrics_fail_condition="key = 'pct_dropped' and value > 1")
    metrics = stream.run().metrics
    assert (metrics["violations.has_v"], metrics["rows_dropped"]) == (1, 1)
    assert stream.rows() == [(1, "a"), (2, "b"), (4, "b")]
    assert quarantined(stream, "id, smartlake_violations[0]") == [
        ("1", "has_v"),
        ("4", "has_v"),
        *[("5", "duplicate_key")] * 2,
    ]
    stream.change(
        "insert into {source} values (4, ''), (5, 'z')", "delete from {source} where id = 4 and v = 'b' or v = 'z'"
    )
    stream.run()
    assert stream.rows() == [(1, "a"), (2, "b"), (4, "b")]
    stream.change("insert into {source} values (11, 'a')")
    assert "small (id < 10) is violated by 1 row, such as (id=11, v=a)" in stream.refusal()


def test_an_append_quarantines_bad_values_of_its_files_once(lake, tmp_path):
    source = replace(file_source(tmp_path, on_bad_value="quarantine"), column_types={"id": "int"})
    stream = Stream(lake, source=source, expectations=CHECKS)
    write(tmp_path / "1.csv", "id,v\n1,a\nx,b\n3,\n")
    assert stream.run().message == "1 appended, 2 quarantined"
    write(tmp_path / "2.csv", "id,v\ny,c\n")
    assert stream.run().metrics["pct_quarantined"] == 100
    assert stream.rows() == [(1, "a")]
    assert quarantined(stream, "id, right(smartlake_file, 5)") == [("3", None), ("x", "1.csv"), ("y", "2.csv")]
