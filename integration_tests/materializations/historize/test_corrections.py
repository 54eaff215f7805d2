"""`keep_corrections`: a history answers as it would have at an earlier time."""

from datetime import datetime, timezone

import pytest

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.operations.history_faults import HistoryRepair
from dbt_smartlake.sql.quoting import literal
from dbt_smartlake.state.corrections import Corrections
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads
from integration_tests.support.repairs import EVENT, killed_after_the_commit, model, undo

pytestmark = pytest.mark.slow


def now():
    return datetime.now(timezone.utc)


def known(history, time):
    rows = Corrections(history.lake, history.name).as_known(history.table(), history.name.sql, literal(time))
    return history.sql(f"select * from {rows} order by all")


def assert_answers_as_it_did(history, steps):
    held = [(now(), [])]
    for step in steps:
        step()
        held.append((now(), history.rows()))
    for time, rows in held:
        assert known(history, time) == rows


def test_loads_corrections_and_an_undo_all_leave_the_earlier_answers(lake):
    history = Loads(lake, "historize", unique_key="id", keep_corrections=True)
    late = {"backfill": [history.name.name]}
    steps = [
        lambda: history.load(JAN, [(1, "a"), (2, "a")]),
        lambda: history.load(MAR, [(1, "b"), (3, "a")]),
        lambda: history.load(FEB, [(1, "b"), (4, "a")], run=late),
        lambda: history.load(JAN, [(1, "x"), (2, "a")], run={**late, "run_id": "wrong"}),
        lambda: undo(history, "wrong"),
    ]
    assert_answers_as_it_did(history, steps)


def test_late_events_leave_the_earlier_answers(lake):
    history = Loads(lake, "historize", unique_key="id", change_time="at", keep_corrections=True)
    events = [[(1, "a", JAN), (1, "c", MAR)], [(1, "c", FEB), (2, "a", JAN)]]
    assert_answers_as_it_did(history, [lambda rows=rows: history.load(APR, rows, EVENT) for rows in events])


def test_the_next_run_keeps_what_a_killed_one_has_not(lake, monkeypatch):
    history = Loads(lake, "historize", unique_key="id")
    history.load(JAN, [(1, "a")])
    history.load(FEB, [(1, "b")])
    history.config["keep_corrections"] = True
    history.load(FEB, [(1, "b")])
    before, rows = now(), history.rows()
    with killed_after_the_commit(monkeypatch):
        history.load(MAR, [(1, "c")])
    with pytest.raises(SmartlakeError, match="not up to date"):
        known(history, before)
    history.load(MAR, [(1, "c")])
    assert known(history, before) == rows
    with pytest.raises(Exception, match="keeps its corrections since"):
        known(history, JAN)


def test_the_macro_takes_known_at_also_after_a_rename(project):
    config = {"materialized": "historize", "unique_key": "id", "keep_corrections": True}
    project.model("h", model("select 1 as id, '{{ var('v') }}' as {{ var('name', 'v') }}", **config))
    project.dbt("run", vars={"v": "first", "reference_timestamp": "2024-01-01"})
    then = now().isoformat()
    project.dbt("run", vars={"v": "corrected", "reference_timestamp": "2024-01-01", "backfill": "h"})
    project.smartlake("alter", "h", "--rename", "v=w", "--apply", "--no-load", "--vars", "{v: corrected, name: w}")
    answer = "select w from {{{{ smartlake_as_of(ref('h'), '2024-02-01', known_at={!r}) }}}}".format
    project.model("answers", f"{answer(then)} union all {answer('current_timestamp()')}")
    project.dbt("run", "-s", "answers", vars={"v": ""})
    assert sorted(project.rows("select * from {schema}.answers")) == [("corrected",), ("first",)]


def test_a_duplicate_and_its_repair_leave_the_earlier_answers(lake):
    history = Loads(lake, "historize", unique_key="id", keep_corrections=True)
    steps = [
        lambda: history.load(JAN, [(1, "a"), (2, "a")]),
        lambda: history.sql("insert into {this} select id, if(id = 1, v, 'b'), valid_from, valid_to from {this}"),
        lambda: HistoryRepair(history.target, load_strategy("historize", history.config), "v").apply(),
    ]
    assert_answers_as_it_did(history, steps)


def test_what_housekeeping_deletes_is_not_kept(lake):
    config = {"partition_by": "v", "housekeeping": {"retain": "v != 'old'"}, "keep_corrections": True}
    history = Loads(lake, "historize", unique_key="id", **config)
    history.load(JAN, [(1, "old"), (2, "old")])
    then = now()
    history.load(FEB, [(1, "new"), (2, "old")])
    assert known(history, then) == [(2, "old", JAN, None)]
    assert history.sql(f"select id, v from loads__smartlake.{history.name.name}__corrections") == [(1, "new")]
