"""The options of a dimension, each held against a plain model."""

import random
from datetime import datetime, timezone

import pytest

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.operations import alter, alter_steps
from dbt_smartlake.operations.diff import diff
from dbt_smartlake.operations.history_faults import HistoryRepair
from dbt_smartlake.operations.model_shapes import ModelShape
from integration_tests.support.dimensions import ALL_OPTIONS, Dimension, stored_rows
from integration_tests.support.extracts import TODAY, DatedHistory, day
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts, values
from integration_tests.support.repairs import model, rewind, undo

slow = pytest.mark.slow
ROW, EVENT = (
    "id string, v string, u string, o string",
    "id string, v string, u string, o string, at timestamp, op string",
)
CHECKED = {"expectations": [{"name": "sound", "condition": "v != 'bad'", "on_violation": "drop"}]}
EVENTS = {"change_time": "at", "delete_when": "op = 'D'", "historize_blacklist": "op"}


def only(*keys):
    return {key: ALL_OPTIONS[key] for key in keys}


def random_rows(rng):
    row = lambda: {"v": rng.choice(["a", "a", "a", "b", "bad"]), "u": rng.choice("xy"), "o": rng.choice("pq")}
    return {f"{key:02}": row() for key in range(80) if rng.random() < 0.75}


def deliver(history, number, rows):
    history.deliver(number, [",".join([key, *row.values()]) for key, row in rows.items()], "id,v,u,o")


def modelled(config, extracts):
    dimension = Dimension(config)
    for number, rows in sorted(extracts.items()):
        dimension.extract(number, rows)
    return dimension


@pytest.mark.parametrize(
    ("config", "runs"),
    [
        (ALL_OPTIONS, [1, 1, 1]),
        pytest.param(ALL_OPTIONS, [10, 1, 10, 1], marks=slow),
        pytest.param(only("surrogate_key_column", "is_current_column", "valid_to_current"), [1, 1, 1], marks=slow),
        pytest.param({**only("update_columns"), "hard_deletes": "ignore"}, [1, 1, 10], marks=slow),
        pytest.param({**only("overwrite_columns"), "history_style": "sdlb"}, [1, 1, 1], marks=slow),
        pytest.param({**only("hard_deletes"), "history_style": "dbt"}, [1, 1, 1], marks=slow),
    ],
)
def test_extracts_with_bad_rows_give_the_rows_of_the_model(lake, tmp_path, config, runs):
    rng, history, extracts = random.Random(str(config)), DatedHistory(lake, tmp_path, **config, **CHECKED), {}
    for count in runs:
        for number in range(len(extracts) + 1, len(extracts) + 1 + count):
            extracts[number] = random_rows(rng)
            deliver(history, number, extracts[number])
        history.run()
    assert stored_rows(history, "vuo") == modelled(config, extracts).rows("vuo")


@slow
def test_late_extracts_give_the_same_rows_and_no_version_changes_its_surrogate_key(lake, tmp_path):
    rng, history, extracts, keys = random.Random(1), DatedHistory(lake, tmp_path, **ALL_OPTIONS, **CHECKED), {}, {}
    for at, numbers in enumerate([[4], [8], [6], [2], [5, 7], [6], [8], [9]]):
        for number in numbers:
            extracts[number] = {key: row for key, row in random_rows(rng).items() if at > 3 or row["v"] != "bad"}
            deliver(history, number, extracts[number])
        history.run()
        # What the first part of a split version held in u and a corrected extract's key in o has been overwritten.
        columns = "vo" if at < 5 else "v"
        assert stored_rows(history, columns) == modelled(ALL_OPTIONS, extracts).rows(columns), numbers
        before, keys = keys, {row[:2]: row[2] for row in history.rows("id, valid_from, sk")}
        assert all(keys[version] == sk for version, sk in before.items() if version in keys)


@slow
@pytest.mark.parametrize(
    "config",
    [
        ALL_OPTIONS,
        {"null_mode": "skip"},
        {**ALL_OPTIONS, "null_mode": "skip"},
        {"null_mode": "skip", "hard_deletes": "ignore"},
    ],
)
def test_events_in_any_order_give_the_rows_of_the_model(lake, config):
    rng, history, loaded = random.Random(str(config)), Loads(lake, "historize", unique_key="id", **EVENTS, **config), []
    sent = lambda choices: rng.choice([*choices, None])
    events = [
        (f"{key:02}", sent("aab"), sent("xy"), sent("pq"), day(at), rng.choice("UUUD"))
        for key in range(60)
        for at in range(1, 9)
    ]
    rng.shuffle(events)
    for part in (events[:160], events[150:320], events[320:]):
        history.load(day(20 + len(loaded)), part, EVENT)
        loaded.append(part)
        assert stored_rows(history, "vuo") == of_events(config, loaded)
    rewind(history, day(21))
    assert stored_rows(history, "vuo") == of_events(config, loaded[:2])


def of_events(config, loads):
    dimension = Dimension(config)
    for key, v, u, o, at, op in sorted({event for part in loads for event in part}, key=lambda event: event[4]):
        dimension.delete(at.day, key) if op == "D" else dimension.see(at.day, key, {"v": v, "u": u, "o": o})
    return dimension.rows("vuo")


@slow
def test_a_version_keeps_its_surrogate_key_when_it_moves_and_no_other_gets_it(lake):
    config = {"unique_key": "id", "surrogate_key_column": "sk"}
    history, twin = Loads(lake, "historize", **config), Loads(lake, "historize", **config)
    for each, kind in ((history, "int"), (twin, "bigint")):
        each.load(JAN, [(1, "a")], f"id {kind}, v string")
        each.load(MAR, [(1, "b")], f"id {kind}, v string")
    keys = history.rows("v, sk")
    assert twin.rows("v, sk") == keys
    history.load(FEB, [(1, "b")], run={"backfill": [history.name.name]})
    assert (history.rows("v, sk"), history.versions(1)[1]) == (keys, ("b", FEB, None))
    rewind(history, FEB)
    history.load(MAR, [(1, "c")])
    assert history.rows("v, sk")[:2] == keys and len(set(history.rows("sk"))) == 3


def altered(history, columns, **config):
    history.config |= config
    strategy, schema = load_strategy("historize", history.config), history.lake.session.sql(values([], columns)).schema
    plan = alter.plan_alter(ModelShape(history.target, strategy, schema), {}, False)
    alter_steps.change(history.target, plan.pending)
    return plan


@slow
def test_alter_fills_the_old_rows_and_the_repairs_know_them(lake):
    rng, history = random.Random(2), Loads(lake, "historize", unique_key="id", check_cols="v")
    extracts = {
        number: {k: {**row, "o": row["v"]} for k, row in random_rows(rng).items() if row["v"] != "bad"}
        for number in range(1, 5)
    }
    load = lambda number, **keys: history.load(
        day(number), [(k, *r.values()) for k, r in extracts[number].items()], ROW, **keys
    )
    for number in (1, 2, 3):
        load(number)
    with history.refused("another valid_to_current and surrogate_key_column .*\n.*smartlake alter"):
        load(4, **ALL_OPTIONS)
    plan = altered(history, ROW, **ALL_OPTIONS)
    assert "add a record for each deletion" in plan.changes() and plan.losses[0].endswith("earlier values of o")
    expected = lambda last: modelled(ALL_OPTIONS, {n: extracts[n] for n in range(1, last + 1)}).rows("vo")
    assert stored_rows(history, "vo") == expected(3)
    result = load(4, run={"run_id": "last"})
    assert stored_rows(history, "vo") == expected(4)
    assert (
        diff(history.target, day(3), day(4), 1)[0]["deleted"]
        == counts(result)[2]
        == len(extracts[3].keys() - extracts[4].keys())
    )
    undo(history, "last")
    assert stored_rows(history, "vo") == expected(3)
    repair = lambda: HistoryRepair(history.target, load_strategy("historize", history.config), None)
    assert repair().faults == []
    history.sql("update {this} set is_current = not is_current where id < '10'")
    history.sql("update {this} set sk = null where id > '70'")
    assert [fault.name for fault in repair().faults] == ["wrong current flag", "no surrogate key of its own"]
    repair().apply()
    assert stored_rows(history, "vo") == expected(3)
    rewind(history, day(2))
    assert [row[:2] + row[3:] for row in stored_rows(history, "vo")] == [row[:2] + row[3:] for row in expected(2)]


@slow
def test_alter_fills_the_nulls_of_events(lake):
    history = Loads(lake, "historize", unique_key="id", **EVENTS)
    events = [
        ("1", "a", "x", "p", day(1), "U"),
        ("1", None, "x", None, day(2), "U"),
        ("1", "b", None, None, day(3), "U"),
    ]
    history.load(TODAY, events, EVENT)
    altered(history, EVENT, null_mode="skip")
    assert stored_rows(history, "vuo") == of_events(history.config, [events]) and len(history.rows()) == 2
    with history.refused("another update_columns"):
        history.load(TODAY, events, EVENT, update_columns="v")
    assert altered(history, EVENT, update_columns="v").losses == ["1 versions that are joined to the one before"]
    assert stored_rows(history, "v") == [("1", "b", 1, None, False)]


@slow
def test_versions_that_were_removed_are_not_taken_for_deletions(lake):
    history = Loads(lake, "historize", unique_key="id", hard_deletes="new_record")
    for time, rows in ((JAN, [(1, "a"), (2, "a")]), (FEB, [(1, "b")]), (MAR, [(1, "c")])):
        history.load(time, rows)
    history.sql("delete from {this} where v = 'b' or id = 2 and not is_deleted")
    history.load(APR, [(1, "d"), (2, "b")])
    assert history.versions(1, "v") == [("a", JAN, FEB), ("c", MAR, APR), ("d", APR, None)]
    assert history.versions(2, "is_deleted") == [(True, FEB, APR), (False, APR, None)]


@slow
def test_a_snapshot_with_records_of_deletions_is_adopted_and_read_by_the_macros(project):
    rows = "select * from values (1, 'a'), (2, 'a'), (3, 'a') t(id, v) where id in ({{ var('ids') }})"
    config = "unique_key='id', strategy='check', check_cols='all', hard_deletes='new_record'"
    old = project.write("snapshots/h.sql", f"{{% snapshot h %}}{{{{ config({config}) }}}} {rows}{{% endsnapshot %}}")
    for ids in ("1, 2, 3", "1, 3"):
        project.dbt("snapshot", vars={"ids": ids})
    old.unlink()
    project.model(
        "h", model(rows, materialized="historize", unique_key="id", history_style="dbt", hard_deletes="new_record")
    )
    macros = ("smartlake_current(ref('h'))", "smartlake_as_of(ref('h'), '2999-01-01')")
    project.model("now", " union all ".join(f"select id from {{{{ {macro} }}}}" for macro in macros))
    project.write("models/h.yml", "models: [{name: h, data_tests: [smartlake_valid_history]}]")
    assert project.dbt("build", vars={"ids": "1, 2"}).results["h"].message == "1 new, 0 changed, 1 deleted"
    flags = project.rows("select id, dbt_is_deleted from {schema}.h order by id, dbt_valid_from")
    assert flags == [(1, "False"), (2, "False"), (2, "True"), (2, "False"), (3, "False"), (3, "True")]
    assert sorted(project.rows("select * from {schema}.now")) == [(1,), (1,), (2,), (2,)]


@slow
def test_open_versions_hold_valid_to_current(lake):
    history = Loads(lake, "historize", unique_key="id", valid_to_current="to_date('2999-01-01')")
    history.load(JAN, [(1, "a")])
    assert history.versions(1) == [("a", JAN, datetime(2999, 1, 1, tzinfo=timezone.utc))]
    with history.refused("a real version could end at"):
        history.load(FEB, [(1, "a")], valid_to_current="2030-01-01")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"update_columns": "ID"}, "both in update_columns and in unique_key"),
        ({"update_columns": "v", "overwrite_columns": "v"}, "both in update_columns and in overwrite_columns"),
        ({"surrogate_key_column": "valid_to"}, "must differ"),
        ({"null_mode": "skip"}, "needs change_time"),
    ],
)
def test_options_that_contradict_each_other_are_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        load_strategy("historize", {"unique_key": "id", **config})
