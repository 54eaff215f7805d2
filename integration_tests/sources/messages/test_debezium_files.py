"""Debezium's envelope, on files of its messages. A topic's are decoded and ordered by the same code."""

import base64
import json
import random
from datetime import date, datetime, timezone
from decimal import Decimal

import pytest

from dbt_smartlake.merge import diff
from dbt_smartlake.operations.erase.erasure import Erasure
from dbt_smartlake.operations.erase.keys import Keys
from integration_tests.support.loads import counts
from integration_tests.support.messages import UNSENT, FileLoads, at, change, field

TIME, DECIMAL = "io.debezium.time.", "org.apache.kafka.connect.data.Decimal"


def row(key, value, **more):
    return {"id": key, "v": value, **more}


def as_bytes(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)).decode()


def decimal(name, precision, scale):
    return field(name, "bytes", DECIMAL, parameters={"scale": str(scale), "connect.decimal.precision": str(precision)})


@pytest.fixture(scope="module")
def story(lake, tmp_path_factory):
    """Each key has a story of its own, in two loads."""
    history = FileLoads(lake, tmp_path_factory.mktemp("changes"), unique_key="id")
    first = [
        change("r", row(1, "read"), 10, snapshot="first"),
        change("r", row(2, "stale"), 10, snapshot="last"),
        change("u", row(2, "fresh"), 9, sent=11),
        change("u", row(3, "third"), 20, lsn=2003),
        change("c", row(3, "first"), 20, lsn=2001),
        change("u", row(3, "second"), 20, lsn=2002),
        change("c", row(4, "a"), 21),
        change("u", row(4, "b"), 22),
        change("c", row(5, "here"), 23),
        change("c", row(6, "old key"), 24),
        change("c", row(8, "before the clock is set back"), 25),
        change("c", row(9, "large", size=1), 26),
        change("u", row(9, UNSENT, size=2), 27),
        change("c", row(10, "moves"), 28),
    ]
    history.deliver("\ufeff" + json.dumps(first[0], indent=None), *first[1:], "", "null")
    history.second = history.deliver(
        change("c", row(4, "a"), 21, sent=40),
        change("d", row(5, None), 41),
        change("u", row(7, "new key"), 42, before=row(6, "old key")),
        change("u", row(8, "after"), 15, lsn=4300, sent=43),
        change("u", row(9, UNSENT, size=3), 44),
        change("d", row(10, None), 45),
        change("c", row(11, UNSENT), 45),
        change("u", row(11, UNSENT, size=4), 46),
        change("u", row(1, "read", added="yes"), 47),
    )
    return history


def test_the_table_has_only_the_rows_columns_and_takes_one_that_is_added(story):
    assert story.table().schema.names == ["id", "size", "v", "added", "valid_from", "valid_to"]
    assert story.versions(1, "v, added") == [("read", None, at(10), at(47)), ("read", "yes", at(47), None)]


def test_a_change_during_the_snapshot_outranks_its_row_although_that_has_the_later_time(story):
    assert story.versions(2) == [("fresh", at(10), None)]


def test_changes_in_one_millisecond_go_by_the_log(story):
    assert story.versions(3) == [("third", at(20), None)]


def test_a_message_that_comes_again_changes_nothing(story):
    assert story.versions(4) == [("a", at(21), at(22)), ("b", at(22), None)]


def test_a_delete_closes_its_key(story):
    assert story.versions(5) == [("here", at(23), at(41))]


def test_an_update_of_the_key_closes_the_old_one(story):
    assert (story.versions(6), story.versions(7)) == ([("old key", at(24), at(42))], [("new key", at(42), None)])


def test_the_log_outranks_a_clock_that_was_set_back(story):
    assert story.versions(8) == [("after", at(25), None)]


def test_a_large_value_that_was_not_sent_is_the_one_before(story):
    assert [each[:2] for each in story.versions(9, "v, size")] == [("large", 1), ("large", 2), ("large", 3)]
    assert [each[:2] for each in story.versions(11, "v, size")] == [("moves", None), ("moves", 4)]


TYPES = [
    (field("id", "int32"), 1, 1),
    (field("tiny", "int16"), -3, -3),
    (field("real", "double"), "NaN", "NaN"),
    (field("yes", "boolean"), True, True),
    (field("it's `odd`", "string"), 'a "b"', 'a "b"'),
    (field("data", "bytes"), "AP8=", b"\0\xff"),
    (decimal("price", 10, 2), as_bytes(-5), Decimal("-0.05")),
    (decimal("largest", 38, 0), as_bytes(10**38 - 1), Decimal(10**38 - 1)),
    (decimal("smallest", 38, 3), as_bytes(1 - 10**38), Decimal(f"-{'9' * 35}.999")),
    (field("any", "struct", "io.debezium.data.VariableScaleDecimal"), {"scale": 3, "value": "MDk="}, Decimal("12.345")),
    (field("day", "int32", f"{TIME}Date"), -1, date(1969, 12, 31)),
    (field("millis", "int64", f"{TIME}Timestamp"), 1500, datetime(1970, 1, 1, 0, 0, 1, 500000)),
    (field("micros", "int64", f"{TIME}MicroTimestamp"), -1, datetime(1969, 12, 31, 23, 59, 59, 999999)),
    (field("nanos", "int64", f"{TIME}NanoTimestamp"), 1704067200000001999, datetime(2024, 1, 1, 0, 0, 0, 1)),
    (field("zoned", "string", f"{TIME}ZonedTimestamp"), "2024-01-01T01:00:00.5+01:00", at(0.5)),
    (field("clock", "int64", f"{TIME}MicroTime"), 86399000001, "23:59:59.000001"),
    (field("short", "int32", f"{TIME}Time"), 1001, "00:00:01.001"),
    (field("long", "int64", f"{TIME}NanoTime"), 3600 * 10**9 + 1, "01:00:00.000000001"),
    (field("prices", "array", items=decimal("", 5, 1)), [as_bytes(128), None], [Decimal("12.8"), None]),
    (field("point", "struct", fields=[]), {"x": 1}, '{"x":1}'),
]


def test_the_embedded_schema_gives_each_column_its_type(lake, tmp_path):
    log = FileLoads(lake, tmp_path, "copy")
    fields, given = [each for each, _, _ in TYPES], {each["field"]: sent for each, sent, _ in TYPES}
    reordered = dict(reversed(change("c", dict.fromkeys(given) | {"id": 2}, 2, fields=fields).items()))
    log.deliver(change("c", given, 1, fields=fields), json.dumps(reordered))
    full, empty = log.sql("select * from {this} order by id")
    assert [value if value == value else "NaN" for value in full[: len(TYPES)]] == [value for _, _, value in TYPES]
    assert full[len(TYPES) :] == ("insert", at(1), f"{100:020}", [])
    assert empty[: len(TYPES)] == (2, *[None] * (len(TYPES) - 1))


@pytest.mark.slow
def test_without_a_schema_the_declared_types_say_how_to_read_a_value(lake, tmp_path):
    types = {"id": "int", "price": "decimal(10,2)", "day": "date", "seen": "timestamp_ntz", "paid": "timestamp"}
    history = FileLoads(lake, tmp_path, types=types, unique_key="id")
    given = {"id": 1, "price": as_bytes(1234), "day": 19723, "seen": 1704067200000001, "paid": "2024-01-01T00:00:00Z"}
    with history.refused(r"A line of .* has '1704067200000001' in the column seen.*\n.*time_units"):
        history.deliver(change("c", given, 1))
    history.read_as(time_units={"seen": "microseconds"})
    history.run()
    seen, paid = datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1, tzinfo=timezone.utc)
    assert history.rows("id, price, day, seen, paid") == [(1, Decimal("12.34"), date(2024, 1, 1), seen, paid)]


@pytest.mark.slow
def test_a_file_that_is_not_one_message_on_each_line_is_refused_with_the_first_bad_line(lake, tmp_path):
    history, messages = FileLoads(lake, tmp_path, unique_key="id"), [change("c", row(key, "a"), key) for key in (1, 2)]
    files = {
        json.dumps(messages, indent=2).encode(): r"\[",
        json.dumps(messages).encode(): r'\[\{"before": null.{84}',
        f"{json.dumps(messages[0])}\n// the end".encode(): "// the end",
        json.dumps(messages[0]).encode("utf-16"): "FFFE7B00.{92}",
    }
    for content, beginning in files.items():
        (tmp_path / "saved.json").write_bytes(content)
        with history.refused(rf"saved.json .* begins with '{beginning}'.*\n.*UTF-8, with one whole message on each"):
            history.run()
    (tmp_path / "saved.json").write_bytes("\r\n".join(map(json.dumps, messages)).encode("utf-8-sig"))
    history.run()
    assert history.rows("id, v") == [(1, "a"), (2, "a")]


@pytest.mark.slow
def test_a_truncate_and_a_second_snapshot_close_the_keys_that_they_remove(lake, tmp_path):
    history = FileLoads(lake, tmp_path, unique_key="id")
    history.deliver(*(change("c", row(key, "a"), key) for key in (1, 2)))
    history.deliver(change("c", row(3, "a"), 3), change("t", None, 10), change("c", row(2, "b"), 10, lsn=1001))
    history.deliver(change("c", row(4, "late"), 4), change("t", None, 10, sent=20), change("c", row(5, "a"), 15))
    assert history.rows("id, v, valid_to") == [
        *((1, "a", at(10)), (2, "a", at(10)), (2, "b", None)),
        *((3, "a", at(10)), (4, "late", at(10)), (5, "a", None)),
    ]
    waiting = history.deliver(change("r", row(2, "b"), 30, snapshot="first_in_data_collection"))
    assert "snapshot" in waiting.message and "not complete" in waiting.message
    # The database was restored, so its log starts again.
    history.deliver(change("r", row(6, "a"), 30, sent=31, snapshot="last"), change("u", row(2, "c"), 40, lsn=1))
    assert history.versions(2)[1:] == [("b", at(10), at(40)), ("c", at(40), None)]
    assert (history.versions(5), history.versions(6)) == ([("a", at(15), at(30))], [("a", at(30), None)])


@pytest.mark.slow
def test_a_model_may_rename_compute_filter_and_check(lake, tmp_path):
    query = "select id as customer, v as note, length(v) as size from {0} c where c.land = 'CH'"
    rule = {"name": "short", "condition": "size < 9", "on_violation": "quarantine"}
    history = FileLoads(lake, tmp_path, query=query, unique_key="customer", expectations=[rule])
    history.deliver(*(change("c", row(key, "abc", land="CH", other="x"), key) for key in (1, 2, 3)))
    history.deliver(
        change("u", row(1, "abc", land="DE"), 11),
        change("d", {"id": 2}, 12),
        change("u", row(3, UNSENT, land="CH", other=UNSENT), 13),
        change("c", row(4, "far too long", land="CH"), 14),
    )
    assert history.rows("customer, note, size, valid_to") == [
        (1, "abc", 3, at(11)),
        (2, "abc", 3, at(12)),
        (3, "abc", 3, None),
    ]
    assert lake.rows(f"select customer, note from {history.name}__quarantine") == [("4", "far too long")]
    with history.refused("leaves out the value of v"):
        history.deliver(change("u", row(1, UNSENT, land="CH"), 20))


@pytest.mark.slow
def test_an_erased_key_needs_no_large_value_and_another_can_be_loaded_without(lake, tmp_path):
    history = FileLoads(lake, tmp_path, unique_key="id")
    history.deliver(change("c", row(1, "large"), 1), change("c", row(2, "large"), 2))
    Erasure(history.target, Keys.of_options(["id=1"]), None).apply()
    history.deliver(change("u", row(1, UNSENT), 3), change("u", row(2, "restored"), 4, lsn=1))
    with history.refused("confirm_repair"):
        history.deliver(change("u", row(3, UNSENT), 5))
    history.confirmed()
    assert history.rows("id, v, valid_to") == [(2, "large", at(4)), (2, "restored", None), (3, None, None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "config", "message"),
    [
        ("select id + 1 as id, v from {0}", {}, "which the model computes"),
        ("select id, max(v) as v from {0} group by id", {}, "puts it through an aggregate"),
        ("select id, explode(array('x', 'y')) as v from {0}", {}, "different events for id=1"),
        ("select * from {0}", {"sequence_by": "v"}, "come from Debezium's envelope"),
        ("select * from {0}", {"execution_mode": "process_all"}, "only new_messages follows"),
    ],
)
def test_a_model_that_could_not_follow_the_changes_is_refused(lake, tmp_path, query, config, message):
    history = FileLoads(lake, tmp_path, query=query, unique_key="id", **config)
    with history.refused(message):
        history.deliver(change("c", row(1, "a"), 1))


@pytest.mark.slow
def test_a_history_of_extracts_goes_on_from_messages(lake, tmp_path):
    history = FileLoads(lake, tmp_path, types={"id": "int"}, unique_key="id")
    history.load(at(0), [(1, "a"), (2, "b")])
    history.deliver(change("u", row(1, "c"), 5), change("u", row(2, UNSENT), 6))
    assert history.rows("id, v, valid_to") == [(1, "a", at(5)), (1, "c", None), (2, "b", None)]


@pytest.mark.slow
def test_a_large_value_is_never_taken_from_before_a_change_that_was_kept_out(lake, tmp_path):
    rule = {"name": "small", "condition": "size < 9", "on_violation": "drop"}
    history = FileLoads(lake, tmp_path, unique_key="id", expectations=[rule])
    history.deliver(*(change("c", row(key, "old", size=1), key) for key in (1, 2, 3)))
    history.deliver(*(change("u", row(key, UNSENT if key == 1 else "new", size=9), 10 + key) for key in (1, 2, 3)))
    history.deliver(change("u", row(1, UNSENT, size=2), 21), change("u", row(2, "newer", size=2), 22))
    history.deliver(change("u", row(2, UNSENT, size=3), 32))
    current = "select id, v, size from {this} where valid_to is null order by id"
    assert history.sql(current) == [(1, "old", 2), (2, "newer", 3), (3, "old", 1)]
    with history.refused("leaves out the value of v"):
        history.deliver(change("u", row(3, UNSENT, size=2), 43))
    keys = f"select distinct _smartlake_key_hash from loads__smartlake.{history.name.name}__kept_out"
    assert len(lake.rows(keys)) == 2  # The change of the first key sent no value.
    Erasure(history.target, Keys.of_options(["id=2"]), None).apply()
    assert len(lake.rows(keys)) == 1
    with history.refused("leaves out the value of v"):
        history.run()
    Erasure(history.target, Keys.of_options(["v=newer"]), None).apply()
    assert lake.rows(keys.replace("key_hash", "value_hash")) == [(0,)]
    with history.refused("leaves out the value of v"):
        history.run()


@pytest.mark.slow
def test_a_snapshot_of_only_some_rows_closes_no_key(lake, tmp_path):
    def snapshot(keys, second, sequence='[null,"7"]'):
        marks = {1: "first", keys: "last"}
        for key in range(1, keys + 1):
            yield change("r", row(key, "a"), second, snapshot=marks.get(key, "true"), sequence=sequence)

    history = FileLoads(lake, tmp_path, unique_key="id")
    history.deliver(*snapshot(200, 1))
    with history.refused("would leave 5 of 200 current rows"):
        history.deliver(*snapshot(5, 2))
    assert counts(history.deliver(*snapshot(199, 3))) == (0, 0, 1)
    blocking = '["7","7"]'
    assert counts(history.deliver(*snapshot(190, 4, blocking))) == (0, 0, 0)
    assert counts(history.deliver(*snapshot(198, 5), *snapshot(3, 6, blocking))) == (0, 0, 1)


@pytest.mark.slow
def test_many_loads_give_the_history_that_one_gives(lake, tmp_path):
    """The second and third follow the open versions, the third only key by key, and the last has late changes."""
    chance = random.Random(7)

    def changes(keys, seconds):
        for second in seconds:
            yield change(chance.choice("uuud"), row(chance.choice(keys), chance.choice("ab")), second)

    low, high = range(10), range(10, 20)
    deliveries = [
        [*changes(low, range(0, 100, 2))],
        [*changes(low, range(100, 200, 2)), *changes(high, range(101, 150, 2))],
        [*changes(high, range(151, 200, 2)), *changes(low, range(200, 240))],
        [*changes(low, range(1, 100, 4)), *changes(high, range(240, 260))],
    ]
    many, one = (FileLoads(lake, tmp_path / name, unique_key="id") for name in ("many", "one"))
    for delivery in deliveries:
        many.deliver(*delivery)
        assert many.table().current_rows == many.sql("select count(*) from {this} where valid_to is null")[0][0]
    one.deliver(*(each for delivery in deliveries for each in delivery))
    assert many.rows() == one.rows()


@pytest.mark.slow
def test_a_change_does_not_overlap_a_version_that_was_closed_by_hand(lake, tmp_path):
    history = FileLoads(lake, tmp_path, unique_key="id")
    history.deliver(change("c", row(1, "a"), 1))
    history.sql(f"update {{this}} set valid_to = timestamp '{at(10)}'")
    history.deliver(change("u", row(1, "b"), 5))
    assert history.versions(1) == [("a", at(1), at(10)), ("b", at(10), None)]


@pytest.mark.slow
def test_the_log_orders_the_changes_around_a_delete_that_is_ignored(lake, tmp_path):
    history = FileLoads(lake, tmp_path, unique_key="id", hard_deletes="ignore")
    history.deliver(
        change("c", row(1, "first"), 3, lsn=1, sent=10),
        change("u", row(1, "second"), 1, lsn=2, sent=11),
        change("d", row(1, None), 2, lsn=3, sent=12),
    )
    assert history.versions(1) == []  # The delete is the last change at that time.


@pytest.mark.slow
def test_keys_that_are_too_many_to_broadcast_are_not_mistaken_for_others_with_their_hash(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(diff, "_BROADCAST_KEYS", 0)
    history = FileLoads(lake, tmp_path, types={"id": "int", "part": "int"}, unique_key=["id", "part"])
    history.deliver(change("c", row(1, "a", part=None), 1), change("c", row(None, "x", part=1), 2))
    for second, value in ((5, "c"), (3, "b")):
        result = history.deliver(change("u", row(1, value, part=None), second))
        assert (*counts(result), result.metrics["rows_unchanged"]) == (0, 1, 0, 0)
    assert history.rows("v, valid_to") == [("a", at(3)), ("b", at(5)), ("c", None), ("x", None)]
