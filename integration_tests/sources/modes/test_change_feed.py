"""`change_feed`."""

import random
import shutil
from datetime import timedelta

import pytest

from integration_tests.support.loads import FEB, JAN, MAR, Loads, counts, table_source

FEED = "tblproperties ('delta.enableChangeDataFeed' = true)"
ALL = "select * from {0}"


def run(lake, source, *statements):
    for statement in statements:
        lake.rows(statement.replace("{0}", source.relation.sql))


def test_a_history_takes_only_the_keys_that_have_changed(lake):
    source = table_source(lake, f"{FEED} as select id, 'a' v from range(100)")
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed")
    history.load(JAN, ALL, inputs=[source])
    run(lake, source, "update {0} set id = id * 100, v = 'b' where id < 2")
    assert history.load(FEB, ALL, inputs=[source]).metrics["rows_read"] == 2
    assert history.sql("select * from {this} where id < 2 or id > 99 order by all") == [
        *[(0, "a", JAN, FEB), (0, "b", FEB, None)],
        *[(1, "a", JAN, FEB), (100, "b", FEB, None)],
    ]


def test_a_commit_that_leaves_the_log_as_the_feed_is_read_is_not_passed_over(lake, monkeypatch):
    source = table_source(lake, f"{FEED} as select id, 'a' v from range(3)")
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed")
    history.load(JAN, ALL, inputs=[source])
    run(lake, source, "update {0} set v = 'b' where id = 0")
    run(lake, source, "alter table {0} set tblproperties (delta.checkpointInterval = 1)")
    run(lake, source, "update {0} set v = 'b' where id = 1", "update {0} set v = 'b' where id = 2")
    checkpoint = lake.session.checkpoint

    def after_log_cleanup(rows, hint):
        if hint == "changes":
            (lake.path / "loads" / source.name / "_delta_log" / f"{3:020}.json").unlink(missing_ok=True)
        return checkpoint(rows, hint)

    monkeypatch.setattr(lake.session, "checkpoint", after_log_cleanup)
    history.load(FEB, ALL, inputs=[source])

    assert history.sql("select id from {this} where v = 'b' order by id") == [(0,), (1,), (2,)]
    assert "Comparing all of it instead." in history.said[-1]


def random_change(rng, step):
    row = lambda: f"({rng.randrange(12)}, {rng.choice(['null', 1, 2, 3])}, {step * 1000 + rng.randrange(1000)})"
    rows = ", ".join(row() for _ in range(4))
    return rng.choice(
        [
            f"insert into {{0}} values {rows}",
            f"insert into {{0}} values {rows}",
            f"update {{0}} set v = {rng.randrange(4)} where id % 3 = {rng.randrange(3)}",
            f"update {{0}} set id = id + 2 where id = {rng.randrange(12)}",
            f"delete from {{0}} where seq % 3 = {rng.randrange(3)}",
            f"insert overwrite {{0}} values {rows}",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_feed_gives_what_full_extracts_give(lake, seed):
    """The model maps keys and filters rows, and keys have several rows."""
    rng = random.Random(seed)
    source = table_source(lake, f"{FEED} as select int(id) id, int(id % 3) v, int(id) seq from range(10)")
    model = "select id div 2 as id, v, seq from {0} where v is distinct from 3"
    config = {"unique_key": "id", "sequence_by": ["seq", "v"], "allow_empty_input": True}
    pairs = [
        (Loads(lake, kind, **config, **own), Loads(lake, kind, **config, **own, execution_mode="change_feed"))
        for kind, own in (("historize", {}), ("deduplicate", {"update_captured_column_only_when_changed": True}))
    ][: 1 if seed == 1 else 2]
    for step in range(5):
        for full, fed in pairs:
            for each in (full, fed):
                each.load(JAN + timedelta(step), model, inputs=[source])
        run(lake, source, *(random_change(rng, step + 1) for _ in range(2 if step < 4 else 0)))
    for full, fed in pairs:
        assert fed.rows() == full.rows()
        assert len(full.rows()) > 5 and not any("instead" in line for line in fed.said)


@pytest.mark.slow
def test_a_broken_feed_falls_back_and_says_so(lake):
    source = table_source(lake, f"{FEED} as select id, 'a' v from range(100)")
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed")
    times = (JAN + timedelta(day) for day in range(9))
    load = lambda: history.load(next(times), ALL, inputs=[source])
    load()
    history.said.clear()
    run(lake, source, "optimize {0}")
    assert load().code == "NO_DATA"
    run(lake, source, "delete from {0} where id = 0")
    result = load()
    assert (counts(result), result.metrics["rows_read"], history.said) == ((0, 0, 1), 0, [])

    run(lake, source, "delete from {0} where id = 1", "insert into {0} values (100, 'n')")
    shutil.rmtree(lake.path / "loads" / source.name / "_change_data")
    assert counts(load()) == (1, 0, 1) and "is gone or was not recorded" in history.said[-1]
    run(lake, source, f"create or replace table {{0}} {FEED} as select id, 'a' v from range(3, 100)")
    assert counts(load()) == (0, 0, 2) and "it was rebuilt. Comparing all of it instead." in history.said[-1]
    run(lake, source, "alter table {0} set tblproperties ('delta.enableChangeDataFeed' = false)")
    assert counts(load()) == (0, 0, 0) and "its change feed is off" in history.said[-1]


@pytest.mark.slow
def test_an_append_takes_the_net_new_rows_and_a_merge_mirrors_deletes(lake):
    source = table_source(lake, f"{FEED} as select * from values (1, map('k', 1)), (2, null) t(id, m)")
    append = Loads(lake, "copy", save_mode="append", execution_mode="change_feed")
    merge = Loads(lake, "copy", save_mode="merge", unique_key="id", execution_mode="change_feed")
    for copy in (append, merge):
        copy.load(JAN, ALL, inputs=[source])
    run(lake, source, "insert into {0} values (3, null)", "insert overwrite {0} values (1, map('k', 1)), (4, null)")
    for copy in (append, merge):
        copy.load(FEB, ALL, inputs=[source])
    assert (append.rows("id"), merge.rows("id")) == ([(1,), (2,), (4,)], [(1,), (4,)])
    run(lake, source, f"create or replace table {{0}} {FEED} as select 5 id, map('k', 1) m")
    with append.refused("it was rebuilt. Nothing was written.\nTo resync"):
        append.load(MAR, ALL, inputs=[source])


@pytest.mark.slow
def test_a_model_must_work_row_by_row(lake):
    source, lookup = (table_source(lake, f"{FEED} as select 1 id") for _ in range(2))
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed", main_input=source.name)
    for model, part in {
        "with c as (select id, count(*) n from {0} group by id) select * from c": "an aggregate",
        "select id, rank() over (order by id) r from {0}": "a window",
        "select distinct id from {0}": "DISTINCT",
        "select id from {0} limit 5": "a limit",
        "select id from {0} a join {0} b using (id)": "a join with itself",
        "select id from {1} left join {0} using (id)": "the optional side",
        "select id from {0} where id in (select id + 1 from {0})": "a subquery",
    }.items():
        with history.refused(f"puts it through {part}"):
            history.load(JAN, model, inputs=[source, lookup])


@pytest.mark.slow
def test_a_change_in_another_input_has_everything_compared(lake):
    source, lookup = (table_source(lake, f"{FEED} as select 1 id") for _ in range(2))
    history = Loads(lake, "historize", unique_key="id", execution_mode="change_feed", main_input=source.name)
    model = "with n as (select id, count(*) n from {1} group by id) select *, 'a\\nB' t from {0} left join n using (id)"
    history.load(JAN, model, inputs=[source, lookup])
    run(lake, lookup, "insert into {0} values (1)")
    assert counts(history.load(FEB, model, inputs=[source, lookup])) == (0, 1, 0)
    assert f"{lookup.name} may have changed" in history.said[-1]
