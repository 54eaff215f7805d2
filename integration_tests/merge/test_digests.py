"""A large history that is compared by digests gets the rows and counts that a join gives."""

import random

import pytest

from dbt_smartlake.merge import spark_conf
from dbt_smartlake.merge.digests import Digests
from integration_tests.support.extracts import day, in_order
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts, table_source
from integration_tests.support.quarantine import expect
from integration_tests.support.repairs import ALL, undo
from integration_tests.support.streams import FEED

pytestmark = pytest.mark.slow

CHECKS = [expect("sound", "v != 'bad'", "drop"), expect("odd", "id % 2 = 1", "warn")]


@pytest.fixture
def ways(monkeypatch):
    """How each load has got its digests, or that they have failed it. The rows cannot tell."""
    found, count_same, asked = [], Digests.count_same, set()

    def watched(digests):
        count = count_same(digests)
        if digests not in asked:
            found.append("failed" if count is None else "kept" if digests._handle > 0 else "read")
        asked.add(digests)
        return count

    monkeypatch.setattr(spark_conf, "SMALL_ROWS", 0)
    monkeypatch.setattr(Digests, "count_same", watched)
    return found


def test_digests_are_kept_only_from_the_load_that_the_table_ends_with(lake, ways):
    rng, extracts = random.Random(1), {}
    history = Loads(lake, "historize", unique_key="id", expectations=CHECKS)

    def load(number, **keys):
        rows = {key: rng.choice("aab") for key in range(60) if rng.random() < 0.8}
        result = history.load(day(number), list(rows.items()), **keys)
        assert (
            result.metrics["rows_read"]
            == len(rows)
            == sum(result.metrics[f"rows_{n}"] for n in ("inserted", "updated", "unchanged"))
        )
        extracts[number] = rows

    for number in (1, 2, 3):
        load(number)
    with history.refused("MetricCheckFailed"):
        load(4, metrics_fail_condition="key = 'rows_read'")
    load(4)
    load(5, run={"run_id": "wrong"})
    undo(history, "wrong")
    load(5)
    load(7)
    load(6, run={"backfill": [history.name.name]})
    load(8)
    history.load(day(9), [(key, "bad") for key in extracts[8]])
    extracts[9] = extracts[8]
    load(10)
    assert ways == ["read", "kept", "kept", "read", "kept", "read", "read", "read", "kept", "kept"]
    history.sql("update {this} set v = 'by hand' where valid_to is null")
    assert counts(history.load(day(11), list(extracts[10].items()))) == (0, len(extracts[10]), 0)
    found = history.sql(
        "select id, v, day(valid_from), day(valid_to) from {this} where day(valid_to) < 10 order by all"
    )
    assert found == [row for row in in_order(extracts) if row[3] and row[3] < 10]


def test_values_are_told_apart_exactly_as_by_a_join(lake, ways):
    history = Loads(lake, "historize", unique_key=["k", "l"])
    rows = "select k, l, a, b, double(d) as d from values {} t(k, l, a, b, d)".format
    before = "(1, null, 'x', null, '0'), (null, 1, 'xy', '', '0'), (2, 2, '', null, '0'), (3, 3, 'x', 'x', '0'), "
    after = "(1, null, null, 'x', '0'), (null, 1, 'x', 'y', '0'), (2, 2, null, null, '0'), (3, 3, 'x', 'x', '-0'), "
    history.load(JAN, rows(f"{before}(null, null, 'x', 'x', 'NaN')"))
    assert counts(history.load(FEB, rows(f"{after}(null, null, 'x', 'x', 'NaN')"))) == (0, 3, 0)
    assert ways == ["read"]


@pytest.mark.parametrize(("repeated", "checks"), [("(3, 'x')", []), ("(20, 'x'), (20, 'y')", []), ("(3, 'x')", CHECKS)])
def test_a_key_that_repeats_is_left_to_the_join(lake, ways, repeated, checks):
    history, rows = Loads(lake, "historize", unique_key="id", expectations=checks), "select id, 'a' as v from range(12)"
    history.load(JAN, rows)
    with history.refused("repeats in the input for 1 key"):
        history.load(FEB, f"{rows} union all values {repeated}")
    assert set(ways) == {"failed"}


def test_far_more_keys_than_there_is_room_for_are_all_loaded(lake, ways):
    history, rows = Loads(lake, "historize", unique_key="id"), "select id, '{}' as v from range({})".format
    history.load(JAN, rows("a", 10))
    assert counts(history.load(FEB, rows("b", 50_000))) == (49_990, 10, 0)
    assert counts(history.load(MAR, rows("b", 49_999))) == (0, 0, 1)
    assert ways == ["read", "read"]


def test_a_change_feed_uses_them_too(lake, ways):
    source = table_source(lake, f"{FEED} as select id, 'a' as v from range(5)")
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed")
    history.load(JAN, ALL, inputs=[source])
    changes = ["delete from {} where id = 1", "insert into {} values (1, 'a')", "update {} set v = if(id = 1, 'b', v)"]
    found = []
    for time, change in zip((FEB, MAR, APR), changes, strict=True):
        lake.rows(change.format(source.relation.sql))
        found.append(counts(history.load(time, ALL, inputs=[source])))
    assert (found, ways) == ([(0, 0, 1), (1, 0, 0), (0, 1, 0)], ["read", "kept", "kept"])
