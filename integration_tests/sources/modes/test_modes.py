"""Execution modes that go by partitions, values and dates."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dbt_smartlake.config.source import Requirements
from dbt_smartlake.materializations.historize.materialization import Historize
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts, file_source, table_source, write

ALL = "select * from {0}"


def insert(lake, source, rows):
    lake.rows(f"insert into {source.relation.sql} values {rows}")


class TestPartitionDiff:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        rows = "(1, 10, 1), (2, 10, 2), (3, 9, 1), (-1, 11, 1), (4, 99, 1)"
        sales = table_source(lake, f"partitioned by (day) as select * from values {rows} t(n, day, shop)")
        shops = table_source(lake, "partitioned by (day) as select * from values (1, 0), (2, 0) t(shop, day)")
        mode = {"max_partitions": 2, "select_condition": "day < 50", "fail_condition": "day = 12"}
        copy = Loads(
            lake, "copy", execution_mode={"type": "partition_diff", **mode}, inputs_to_ignore_filter=[shops.name]
        )
        totals = "select s.day, sum(n) n, sum(sum(n)) over () t from {0} s join {1} using (shop) where n > 0 group by 1"
        load = lambda **config: copy.load(JAN, totals, inputs=[sales, shops], **config)
        story = SimpleNamespace(copy=copy, load=load, sales=sales)
        load()
        story.first_rows, story.second, story.third = copy.rows(), load(), load()
        return story

    def test_the_first_partitions_are_picked_before_the_model_runs(self, story):
        assert story.first_rows == [(9, 3, 6), (10, 3, 6)]

    def test_a_partition_that_yields_no_rows_counts_as_processed(self, story):
        assert (story.second.metrics["rows_read"], story.third.code) == (0, "NO_DATA")

    def test_two_inputs_need_a_main_one(self, story):
        with story.copy.refused("Set main_input to one of"):
            story.load(inputs_to_ignore_filter=[])

    @pytest.mark.slow
    def test_a_partition_that_fails_the_condition_is_loaded_only_by_name(self, story, lake):
        insert(lake, story.sales, "(5, 12, 1)")
        with story.copy.refused(r"fail_condition \(day = 12\) holds for day=12"):
            story.load()
        story.load(run={"partition_values": [{"DAY": "012"}]})
        assert (story.copy.rows(), story.load().code) == ([(9, 3, 6), (10, 3, 6), (12, 5, 5)], "NO_DATA")


class TestNamedPartitions:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        history, folder = Loads(lake, "historize", unique_key="id"), tmp_path_factory.mktemp("named") / "in"
        write(folder / "c=CH" / "x.csv", "id\n1\n2\n")
        write(folder / "c=DE" / "x.csv", "id\n3\n4\n")
        history.load(JAN, ALL, inputs=[file_source(folder)])
        write(folder / "c=CH" / "x.csv", "id\n1\n3\n")
        write(folder / "c=DE" / "x.csv", "id\n9\n")

        def load(time, *countries, code=ALL, expected=None, **config):
            source = replace(file_source(folder), expected=Requirements(expected_partitions_condition=expected))
            run = {"partition_values": [{"c": c} for c in countries]}
            return history.load(time, code, inputs=[source], run=run, **config)

        story = SimpleNamespace(history=history, load=load)
        story.named = load(FEB, "CH", "FR", expected="c != 'FR'", execution_mode="fail_if_no_partition_values")
        story.rows = history.rows("id, c, valid_to")
        story.everything = load(MAR, "CH", execution_mode="process_all")
        return story

    def test_a_history_closes_keys_only_within_them(self, story):
        assert counts(story.named) == (0, 1, 1)
        assert story.rows == [
            ("1", "CH", None),
            ("2", "CH", FEB),
            ("3", "CH", None),
            ("3", "DE", FEB),
            ("4", "DE", None),
        ]

    def test_process_all_ignores_them(self, story):
        assert counts(story.everything) == (1, 0, 1)

    def test_a_model_can_insist_on_them(self, story):
        with story.history.refused("names none"):
            story.load(APR, execution_mode="fail_if_no_partition_values")

    def test_one_that_the_input_lacks_is_refused(self, story):
        with story.history.refused("crm.in has no partition c=FR"):
            story.load(APR, "CH", "FR")

    def test_the_model_must_return_their_column(self, story):
        with story.history.refused("the model does not return that column"):
            story.load(APR, "CH", code="select id from {0}", allow_schema_evolution=True)


def next_ids(context, step):
    last = context.state or 0
    return {"filter": f"id > {last} and id <= {last + step}", "state": last + step}


def test_a_custom_mode_goes_on_from_its_state(lake):
    source = table_source(lake, "as select id from range(1, 9)")
    mode = {"type": "custom", "function": f"{__name__}.next_ids", "options": {"step": 2}}
    copy = Loads(lake, "copy", save_mode="append", execution_mode=mode)
    for time in (JAN, FEB):
        copy.load(time, ALL, inputs=[source])
    assert copy.rows() == [(1,), (2,), (3,), (4,)]


@pytest.mark.slow
def test_a_delta_input_holds_still_for_the_run(lake):
    source = table_source(lake, "as select 1 as id")
    copy = Loads(lake, "copy", save_mode="append", execution_mode={"type": "watermark", "compare_column": "id"})

    def producer(binder):
        insert(lake, source, "(2)")
        return lake.session.sql(binder.bind(f"select * from {source.relation.sql}"))

    copy.load(JAN, ALL, inputs=[source], producer=producer)
    assert copy.rows() == [(1,)]
    copy.load(JAN, ALL, inputs=[source])
    assert copy.rows() == [(1,), (2,)]


@pytest.mark.slow
def test_watermark_goes_by_several_columns(lake):
    source = table_source(lake, "(at timestamp, id string)")
    mode = {"type": "watermark", "compare_column": ["at", "id"]}
    copy = Loads(lake, "copy", save_mode="append", execution_mode=mode)
    load = lambda **config: copy.load(JAN, ALL, inputs=[source], **config)
    assert (load().code, copy.rows()) == ("NO_DATA", [])
    insert(lake, source, "('2024-01-01 00:00:00.000001', '9')")
    load()
    insert(lake, source, "('2024-01-01 00:00:00.000001', '10'), ('2024-01-01', '99'), ('2024-01-02', '1')")
    load()
    assert copy.rows("id") == [("1",), ("10",), ("9",), ("99",)]
    assert "no rows past 2024-01-02 00:00:00.000000Z, 1" in load().message
    with copy.refused("an append would double"):
        load(execution_mode={**mode, "look_back": "1 hour"})
    with copy.refused("has rows, but no record of what change_feed has read"):
        load(execution_mode="change_feed")
    insert(lake, source, "(null, '5')")
    assert (load().metrics["rows_inserted"], load().code) == (1, "NO_DATA")


@pytest.mark.slow
def test_look_back_finds_late_rows_and_closes_nothing(lake):
    source = table_source(lake, "as select * from values (1, timestamp'2024-01-01 10:00:00') t(id, at)")
    mode = {"type": "watermark", "compare_column": "at", "look_back": "1 hour", "late_rows": "ignore"}
    history = Loads(lake, "historize", unique_key="id", execution_mode=mode)
    history.load(JAN, ALL, inputs=[source])
    lake.rows(f"insert overwrite {source.relation.sql} values (2, '2024-01-01 09:30:00'), (3, '2024-01-01 08:30:00')")
    history.load(FEB, ALL, inputs=[source])
    assert history.rows("id, valid_to") == [(1, None), (2, None)]
    assert history.table().metadata.inputs["position"]["values"] == ["2024-01-01 10:00:00.000000Z"]


class TestDatedExtracts:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        """The first run is killed at the second of three extracts."""
        mode = {"type": "dated_extracts", "extract_time": {"file_name": r"\d+\.\d+\.\d+"}, "time_format": "%d.%m.%Y"}
        mode["late_extracts"] = "fail"
        history = Loads(lake, "historize", unique_key="id", execution_mode=mode)
        folder = tmp_path_factory.mktemp("dated") / "in"
        load = lambda: history.load(APR, ALL, inputs=[file_source(folder)])
        files = {"1.3.2024": "1,b", "01.02.2024": "1,a\n2,x", "1.1.2024-a": "1,a", "1.1.2024-b": "2,x"}
        for name, rows in files.items():
            write(folder / f"c_{name}.csv", f"id,v\n{rows}\n")
        work_out = Historize.changes

        def killed_in_february(strategy, load):
            if load.time == FEB:
                raise KeyboardInterrupt
            return work_out(strategy, load)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Historize, "changes", killed_in_february)
            load()
        return SimpleNamespace(history=history, folder=folder, load=load, resumed=load())

    def test_each_is_loaded_at_its_own_time(self, story):
        assert story.history.rows() == [("1", "a", JAN, MAR), ("1", "b", MAR, None), ("2", "x", JAN, MAR)]

    def test_a_killed_run_resumes(self, story):
        assert story.resumed.message == "2 extracts: 0 new, 1 changed, 1 deleted"

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("c_1.1.2024-c.csv", "extract of 2024-01-01.* has changed since it was loaded"),
            ("c_15.1.2024.csv", "extract of 2024-01-15.* came after the one of 2024-03-01"),
            ("notes.csv", "notes.csv in crm.in does not match"),
        ],
    )
    def test_a_file_that_has_no_place_in_the_history_is_refused(self, story, request, name, message):
        request.addfinalizer(write(story.folder / name, "id,v\n3,late\n").unlink)
        with story.history.refused(message):
            story.load()


@pytest.mark.slow
def test_the_column_that_dates_an_extract_is_no_change(lake):
    rows = "(1, 'a', date'2024-01-01'), (1, 'a', date'2024-02-01'), (2, 'x', date'2024-02-01')"
    source = table_source(lake, f"partitioned by (day) as select * from values {rows} t(id, v, day)")
    history = Loads(
        lake, "historize", unique_key="id", execution_mode={"type": "dated_extracts", "extract_time": "Day"}
    )
    history.load(APR, ALL, inputs=[source])
    assert history.rows("id, valid_from, valid_to") == [(1, JAN, None), (2, FEB, None)]
