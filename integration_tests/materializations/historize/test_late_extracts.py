"""A history depends only on the set of its extracts."""

import random
from types import SimpleNamespace

import pytest

from integration_tests.support.extracts import BY_NAME, DatedHistory, day, in_order, random_extract
from integration_tests.support.loads import APR, FEB, JAN, MAR, MAY, Loads, counts, table_source, write
from integration_tests.support.repairs import confirmed, rewind, undo

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("style", "config"),
    [
        ("smartlake", {}),
        pytest.param("dbt", {}, marks=slow),
        pytest.param("sdlb", {}, marks=slow),
        pytest.param("smartlake", {"hard_deletes": "ignore"}, marks=slow),
        pytest.param("smartlake", {"filter_clause": "v = 'a'"}, marks=slow),
    ],
)
def test_extracts_in_any_order_give_the_history_of_the_ordered_load(lake, tmp_path, style, config):
    rng, history = random.Random(f"{style} {config}"), DatedHistory(lake, tmp_path, history_style=style, **config)
    closes = lambda key, value: "hard_deletes" not in config and (value == "a" or not config)
    steps = (
        [[5], [3], [1, 3, 4]]
        if (style, config) == ("smartlake", {})
        else [[5], [8], [2], [6], [8], [1, 2, 4, 6], [5], [9, 7]]
    )
    for numbers in steps:
        for number in numbers:
            history.deliver(number, random_extract(rng))
        history.run()
        assert history.spans() == in_order(history.extracts, closes), numbers
        for number in () if config else numbers:
            history.file(number).unlink()
    if style == "dbt":
        ordered = DatedHistory(lake, tmp_path / "ordered", history_style=style)
        for number, rows in history.extracts.items():
            ordered.deliver(number, rows)
        ordered.run()
        assert history.rows() == ordered.rows()


def backfill(history, time, rows, columns="id int, v string", **keys):
    run = {"backfill": [history.name.name], **keys.pop("run", {})}
    return history.load(time, rows, columns, run=run, **keys)


@slow
class TestABackfill:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        history, columns = Loads(lake, "historize", unique_key="id", check_cols="v"), "id int, v string, note string"
        history.load(JAN, [(1, "a", "jan"), (2, "a", "jan")], columns)
        history.load(MAR, [(1, "a", "mar"), (2, "a", "mar")], columns)
        history.load(APR, [(1, "a", "apr"), (2, "b", "apr"), (3, "a", "apr")], columns)
        before, late = history.rows(), [(1, "x", "feb"), (2, "a", "feb")]
        with history.refused("backfill"):
            history.load(FEB, late, columns)
        commits = len(history.commit_files())
        result = backfill(history, FEB, late, columns, run={"run_id": "late"})
        found = SimpleNamespace(result=result, commits=len(history.commit_files()) - commits, before=before)
        found.split, found.again = (
            history.versions(1, "v, note"),
            backfill(history, FEB, late, columns, run={"run_id": "late"}),
        )
        undo(history, "late")
        found.undone = history.rows()
        backfill(history, MAR, [(1, "a", "fixed"), (2, "b", "fixed"), (3, "a", "fixed")], columns)
        found.moved = history.versions(2, "v, note")
        backfill(history, JAN, [(1, "a", "fixed"), (2, "a", "jan")], columns)
        found.corrected = history.versions(1, "v, note")
        return found

    def test_it_holds_until_the_next_extract_even_if_that_changed_nothing(self, story):
        assert story.split == [("a", "jan", JAN, FEB), ("x", "feb", FEB, MAR), ("a", "jan", MAR, None)]

    def test_it_is_one_commit_and_says_how_many_versions_it_rewrote(self, story):
        assert (story.commits, story.result.message) == (1, "0 new, 1 changed, 0 deleted, 1 past versions rewritten")
        assert story.result.metrics["versions_rewritten"] == 1

    def test_it_changes_nothing_a_second_time(self, story):
        assert story.again.metrics["records_written"] == 0

    def test_undo_takes_it_back(self, story):
        assert story.undone == story.before

    def test_a_version_that_starts_earlier_has_the_values_of_its_new_start(self, story):
        assert story.moved == [("a", "jan", JAN, MAR), ("b", "fixed", MAR, None)]

    def test_a_correction_reaches_columns_that_are_not_compared(self, story):
        assert story.corrected == [("a", "fixed", JAN, None)]


@slow
def test_a_late_extract_that_changes_nothing_still_ends_an_earlier_one(lake):
    history = Loads(lake, "historize", unique_key="id")
    history.load(JAN, [(1, "a")])
    history.load(APR, [(1, "a")])
    backfill(history, MAR, [(1, "a")])
    backfill(history, FEB, [(1, "b")])
    assert history.versions(1) == [("a", JAN, FEB), ("b", FEB, MAR), ("a", MAR, None)]


@slow
def test_a_backfill_is_checked_and_refused_where_the_past_is_not_known(lake):
    history, many = Loads(lake, "historize", unique_key="id"), "select int(id), 'a' as v from range({})".format
    history.load(JAN, many(500))
    history.load(MAR, many(500), hard_deletes="ignore")
    history.load(MAY, many(500))
    for message, time, rows in [("cut short", APR, many(200)), ("empty", APR, []), ("builds on it", FEB, many(501))]:
        with history.refused(message):
            backfill(history, time, rows)
    history.sql("update {this} set valid_to = timestamp'2024-04-15' where id = 1")
    with history.refused("changes at 2024-04-15"):
        backfill(history, APR, many(501))


@slow
def test_an_adopted_history_takes_extracts_only_from_its_first_load_on(lake):
    history = Loads(lake, "historize", unique_key="id")
    history.sql("create table {this} as select 1 id, 'a' v, timestamp'2024-01-01' valid_from, timestamp(null) valid_to")
    history.load(MAR, [(1, "a")])
    history.load(MAY, [(1, "a")])
    with history.refused("not all known"):
        backfill(history, FEB, [(1, "b")])
    backfill(history, APR, [(1, "b")])
    assert history.versions(1) == [("a", JAN, APR), ("b", APR, MAY), ("a", MAY, None)]


@slow
def test_a_replay_needs_the_later_files_and_can_be_waived(lake, tmp_path):
    history = DatedHistory(lake, tmp_path, hard_deletes="ignore")
    history.deliver(1, {"1": "a"})
    history.deliver(3, {"2": "a"})
    history.run()
    history.file(3).unlink()
    history.deliver(2, {"1": "b"})
    with history.refused("(?s)cannot be replayed.*2024-01-03.*Put those back"):
        history.run()
    assert history.run(run=confirmed(history)).code == history.run().code == "NO_DATA"


@slow
def test_late_extracts_fail_refuses_a_late_and_a_corrected_one(lake, tmp_path):
    history = DatedHistory(lake, tmp_path, mode={"late_extracts": "fail"})
    history.deliver(2, {"1": "a"})
    history.run()
    history.deliver(1, {"1": "b"})
    with history.refused("came after"):
        history.run()
    history.deliver(2, {"1": "corrected"})
    with history.refused("has changed since it was loaded"):
        history.run()


@slow
def test_an_old_extract_follows_the_rules_of_schema_evolution(lake, tmp_path):
    history = DatedHistory(lake, tmp_path)
    history.deliver(5, ["1,a,new"], "id,v,gained")
    history.run()
    history.deliver(1, ["1,a,old"], "id,v,lost")
    history.deliver(2, ["1,a"])
    with history.refused("gained .* is missing"):
        history.run()
    history.run(allow_schema_evolution=True)
    assert history.spans("gained, lost") == [(None, None, 2, 5), (None, "old", 1, 2), ("new", None, 5, None)]

    history.deliver(3, ["1,a,older"], "id,v,dropped")
    history.run(allow_schema_evolution=True, ignore_old_deleted_columns=True)
    assert history.table().schema.names == ["id", "v", "gained", "lost", "valid_from", "valid_to"]


@slow
def test_the_column_that_dates_the_extracts_follows_a_split(lake):
    rows = "(1, 'a', date'2024-01-01'), (1, 'a', date'2024-04-01')"
    source = table_source(lake, f"partitioned by (day) as select * from values {rows} t(id, v, day)")
    history = Loads(lake, "historize", unique_key="id", execution_mode={**BY_NAME, "extract_time": "day"})
    history.load(MAY, "select * from {0}", inputs=[source])
    lake.rows(f"insert into {source.relation.sql} values (1, 'b', date'2024-02-01'), (1, 'b', date'2024-03-01')")
    history.load(MAY, "select * from {0}", inputs=[source])
    assert history.versions(1, "v, month(day)") == [("a", 1, JAN, FEB), ("b", 2, FEB, APR), ("a", 4, APR, None)]


@slow
@pytest.mark.parametrize(
    ("query", "config"),
    [
        ("select id, v from {0}", {"column_whitelist": ["id", "v"]}),
        ("with s as (select * from {0}) select id, max(v) as v from s group by id", {}),
        ("select * except (n) from (select *, rank() over (partition by id order by v) n from {0}) where n = 1", {}),
        ("select * from {0} where id in (select id from {0})", {}),
        ("select * from {0}", {"transformers": [{"type": "sql", "query": "select distinct id, v from input"}]}),
    ],
)
def test_many_extracts_go_in_together_and_the_model_sees_each_alone(lake, tmp_path, query, config):
    rng, history = random.Random(1), DatedHistory(lake, tmp_path, query, **config)
    for number in range(1, 11):
        history.deliver(number, random_extract(rng))
    result, expected = history.run(), in_order(history.extracts)
    assert (history.spans(), len(history.commit_files())) == (expected, 1)
    new, changed, deleted = counts(result)
    assert (new + changed, changed + deleted) == (len(expected), sum(row[3] is not None for row in expected))
    assert result.message.startswith("10 extracts: ")


@slow
def test_the_extracts_before_a_bad_one_are_loaded(lake, tmp_path):
    history = DatedHistory(lake, tmp_path, metrics_fail_condition="key = 'rows_updated' and value > 1")
    for number in range(1, 12):
        history.deliver(number, dict.fromkeys("12", "b" if number == 2 else "a"))
    with pytest.raises(Exception, match="rows_updated = 2"):
        history.run()
    assert history.spans() == [("1", "a", 1, None), ("2", "a", 1, None)]


@slow
def test_repeated_keys_among_late_extracts_are_picked_or_refused(lake, tmp_path):
    history = DatedHistory(lake, tmp_path)
    history.deliver(3, ["1,c"])
    history.run()
    history.deliver(1, ["1,a", "1,a"])
    history.deliver(2, ["1,b", "1,a"])
    with history.refused("id=1, extract=2024-01-02"):
        history.run()
    history.run(sequence_by="v")
    assert history.spans() == [("1", "a", 1, 2), ("1", "b", 2, 3), ("1", "c", 3, None)]


@slow
def test_rewind_keeps_the_extracts_up_to_its_time_however_they_came(lake, tmp_path):
    rng, history = random.Random(2), DatedHistory(lake, tmp_path)
    for number in range(2, 13):
        history.deliver(number, random_extract(rng))
    history.run()
    history.deliver(1, random_extract(rng))
    history.run()
    rewind(history, day(10))
    assert history.spans() == in_order({number: history.extracts[number] for number in range(1, 11)})
    assert history.run().message.startswith("2 extracts: ")
    assert history.spans() == in_order(history.extracts)


@slow
def test_a_history_that_comes_to_the_mode_takes_the_extracts_that_it_lacks(lake, tmp_path):
    history = DatedHistory(lake, tmp_path)
    history.load(day(2), [("1", "loaded")], "id string, v string", execution_mode=None)
    history.load(day(3).replace(hour=2), [("1", "loaded")], "id string, v string", execution_mode=None)
    history.deliver(1, {"1": "older"})
    history.deliver(2, {"1": "not read again"})
    history.deliver(3, {"1": "nor this, which was loaded at night"})
    history.run()
    assert history.spans() == [("1", "loaded", 2, None), ("1", "older", 1, 2)]
    assert history.run().code == "NO_DATA"


@slow
def test_a_late_file_of_events_is_loaded(lake, tmp_path):
    history = DatedHistory(lake, tmp_path, change_time="at")
    for number, value in [(3, "b"), (1, "a")]:
        history.deliver(number, [f"1,{value},2024-01-0{number}"], "id,v,at")
        history.run()
    assert history.spans() == [("1", "a", 1, 3), ("1", "b", 3, None)]


@slow
def test_a_part_of_an_extract_does_not_replace_it_unasked(lake, tmp_path):
    history = DatedHistory(lake, tmp_path)
    other = write(history.source / "2024-01-01_part2.csv", "id,v\n2,a\n")
    history.deliver(1, {"1": "a"})
    history.run()
    other.unlink()
    history.deliver(1, {"1": "b"})
    with history.refused("may not be whole"):
        history.run()
    history.run(run={"backfill": [history.name.name]})
    assert history.spans() == [("1", "b", 1, None)]


@slow
def test_a_correction_that_is_cut_is_refused_also_beside_other_extracts(lake, tmp_path):
    history, rows = DatedHistory(lake, tmp_path), lambda count: dict.fromkeys(map(str, range(count)), "a")
    for number in (1, 3):
        history.deliver(number, rows(500))
    history.run()
    history.deliver(2, rows(500))
    for count, message in ((0, "empty"), (200, "cut short")):
        history.deliver(1, rows(count))
        with history.refused(f"2024-01-01.*{message}"):
            history.run()
