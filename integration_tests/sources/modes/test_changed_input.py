"""A partition or an extract that changes after it was loaded is loaded again, or refused."""

import os
from types import SimpleNamespace

import pytest

from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts, file_source, table_source, write
from integration_tests.support.previews import preview

ALL = "select * from {0}"
BY_NAME = {"type": "dated_extracts", "extract_time": {"file_name": r"\d{4}-\d\d-\d\d"}}


class TestAnAppendOfPartitionsThatChange:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        copy = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff")
        folder = tmp_path_factory.mktemp("changing") / "in"
        load = lambda **run: copy.load(JAN, ALL, inputs=[file_source(folder)], run=run)
        first = write(folder / "day=1" / "a.csv", "id\n1\n")
        write(folder / "day=2" / "a.csv", "id\n2\n")
        load()
        os.utime(first, (0, 0))
        story = SimpleNamespace(copy=copy, load=load, touched=load())
        write(folder / "day=1" / "b.csv", "id\n3\n")
        write(folder / "day=2" / "a.csv", "id\n20\n")
        write(folder / "day=3" / "a.csv", "id\n4\n")
        story.preview = preview(copy, JAN, ALL, inputs=[file_source(folder)])
        story.changed = load()
        return story

    def test_a_file_that_was_only_touched_is_no_change(self, story):
        assert story.touched.code == "NO_DATA"

    def test_late_rows_are_appended_and_a_correction_replaces_its_partition(self, story):
        assert story.copy.rows() == [("1", "1"), ("20", "2"), ("3", "1"), ("4", "3")]
        assert counts(story.changed) == (3, 0, 1)

    def test_a_plan_leaves_out_the_rows_that_the_table_has(self, story):
        appended = [("appended", "20", "2"), ("appended", "3", "1"), ("appended", "4", "3")]
        assert story.preview == [*appended, ("replaced", "2", "2")]

    @pytest.mark.slow
    def test_naming_a_loaded_partition_appends_nothing_again(self, story):
        assert counts(story.load(partition_values=[{"day": 1}])) == (0, 0, 0)


@pytest.mark.slow
def test_an_append_keeps_the_rows_of_files_that_were_cleaned_away(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda **run: copy.load(JAN, ALL, inputs=[file_source(folder)], run=run)
    old = write(folder / "day=1" / "a.csv", "id\n1\n")
    write(folder / "day=1" / "b.csv", "id\n2\n")
    load()
    old.unlink()
    assert load().code == "NO_DATA"
    write(folder / "day=1" / "c.csv", "id\n3\n")
    with copy.refused("day=1 has both lost and gained rows"):
        load()
    load(partition_values=[{"day": 1}])
    assert copy.rows("id") == [("2",), ("3",)]


@pytest.mark.slow
def test_an_append_without_the_partition_column_takes_added_files_and_refuses_corrections(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda **run: copy.load(JAN, "select id from {0}", inputs=[file_source(folder)], run=run)
    write(folder / "day=1" / "a.csv", "id\n1\n")
    load()
    write(folder / "day=1" / "b.csv", "id\n2\n")
    write(folder / "day=2" / "a.csv", "id\n3\n")
    load()
    with copy.refused("day=1 .*has been appended before"):
        load(partition_values=[{"day": 1}])
    write(folder / "day=1" / "a.csv", "id\n10\n")
    with copy.refused("day=1 of crm.in has changed since it was loaded"):
        load()
    assert load(confirm_repair=[copy.name.name]).code == "NO_DATA"
    assert load().code == "NO_DATA"
    assert copy.rows() == [("1",), ("2",), ("3",)]


@pytest.mark.slow
def test_a_delta_partition_is_judged_by_its_rows(lake):
    source = table_source(lake, "partitioned by (day) as select * from values (1, 1), (2, 2) t(id, day)")
    sql = lambda statement: lake.rows(statement.format(source.relation.sql))
    copy = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff", additional_columns={"by": "run.id"})
    load = lambda: copy.load(JAN, ALL, inputs=[source])
    sql("insert into {} values (3, 1)")
    load()
    sql("optimize {}")
    assert load().code == "NO_DATA"
    sql("delete from {} where id = 1")
    sql("update {} set id = 20 where id = 2")
    load()
    assert copy.rows("id, day") == [(1, 1), (3, 1), (20, 2)]


@pytest.mark.slow
class TestADeltaInputThatIsTrimmed:
    """The model's clock column makes each row differ from the one that was appended."""

    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        source = table_source(lake, "partitioned by (day) as select id, 1 as day from range(4)")
        sql = lambda statement: lake.rows(statement.format(source.relation.sql))
        copy = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff")
        load = lambda: copy.load(JAN, "select *, current_timestamp() as loaded_at from {0}", inputs=[source])
        load()
        sql("delete from {} where id = 0")
        story = SimpleNamespace(copy=copy, sql=sql, load=load, only_trimmed=load())
        sql("delete from {} where id = 1")
        sql("insert into {} values (4, 2)")
        load()
        return story

    def test_a_trim_alone_is_nothing_to_load(self, story):
        assert story.only_trimmed.code == "NO_DATA"

    def test_an_append_keeps_the_trimmed_rows_and_takes_the_new_partition(self, story):
        assert story.copy.rows("id") == [(0,), (1,), (2,), (3,), (4,)]

    def test_a_partition_that_has_gained_a_row_too_is_refused(self, story):
        story.sql("insert overwrite {} values (9, 1), (4, 2)")
        with story.copy.refused("day=1 has both lost and gained rows"):
            story.load()


@pytest.mark.slow
@pytest.mark.parametrize("materialized", ["deduplicate", "historize"])
def test_an_old_partition_that_is_read_again_does_not_undo_a_later_one(lake, tmp_path, materialized):
    table, folder = Loads(lake, materialized, unique_key="id", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda time: table.load(time, ALL, inputs=[file_source(folder)])
    write(folder / "day=1" / "a.csv", "id,v\n1,old\n2,old\n")
    load(JAN)
    write(folder / "day=2" / "a.csv", "id,v\n1,new\n")
    load(FEB)
    write(folder / "day=1" / "b.csv", "id,v\n3,late\n")
    write(folder / "day=0" / "a.csv", "id,v\n1,older\n")
    write(folder / "day=3" / "a.csv", "id,v\n2,new\n")
    assert counts(load(MAR)) == (1, 1, 0)
    current = "where valid_to is null" * (materialized == "historize")
    assert table.sql(f"select id, v from {{this}} {current} order by 1") == [("1", "new"), ("2", "new"), ("3", "late")]


@pytest.mark.slow
def test_a_late_file_of_a_partition_that_was_loaded_and_deleted(lake, tmp_path):
    config = {"execution_mode": "partition_diff", "delete_data_after_read": True, "partition_by": "day"}
    for save_mode in ("append", "overwrite"):
        copy, folder = Loads(lake, "copy", save_mode=save_mode, **config), tmp_path / save_mode
        write(folder / "day=1" / "a.csv", "id\n1\n")
        copy.load(JAN, ALL, inputs=[file_source(folder)])
        late = write(folder / "day=1" / "b.csv", "id\n2\n")
        if save_mode == "append":
            copy.load(JAN, ALL, inputs=[file_source(folder)])
            assert (copy.rows("id"), late.exists()) == ([("1",), ("2",)], False)
        else:
            with copy.refused("day=1 .* was loaded and removed before"):
                copy.load(JAN, ALL, inputs=[file_source(folder)])


@pytest.mark.slow
def test_an_append_takes_a_file_that_is_added_to_an_extract(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode=BY_NAME), tmp_path / "in"
    load = lambda: copy.load(APR, ALL, inputs=[file_source(folder)])
    write(folder / "2024-01-01_a.csv", "id\n1\n")
    write(folder / "2024-02-01_a.csv", "id\n2\n")
    load()
    write(folder / "2024-01-01_b.csv", "id\n3\n")
    load()
    assert (load().code, copy.rows()) == ("NO_DATA", [("1",), ("2",), ("3",)])


@pytest.mark.slow
def test_a_corrected_extract_replaces_what_an_overwrite_made_of_it(lake, tmp_path):
    mode = {"type": "dated_extracts", "extract_time": "day"}
    copy, folder = Loads(lake, "copy", partition_by="day", execution_mode=mode), tmp_path / "in"
    load = lambda: copy.load(APR, ALL, inputs=[file_source(folder)])
    write(folder / "day=2024-01-01" / "a.csv", "id\n1\n")
    write(folder / "day=2024-02-01" / "a.csv", "id\n2\n")
    load()
    write(folder / "day=2024-01-01" / "a.csv", "id\n3\n")
    load()
    assert copy.rows() == [("2", "2024-02-01"), ("3", "2024-01-01")]


@pytest.mark.slow
def test_partitions_that_stay_from_before_input_was_deleted_are_not_loaded_again(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda **config: copy.load(JAN, ALL, inputs=[file_source(folder)], **config)
    write(folder / "day=1" / "a.csv", "id\n1\n")
    load()
    write(folder / "day=2" / "a.csv", "id\n2\n")
    load(delete_data_after_read=True)
    assert copy.rows("id") == [("1",), ("2",)]
    write(folder / "day=1" / "b.csv", "id\n3\n")
    with copy.refused("not known which of the rows that are there today came later"):
        load(delete_data_after_read=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [{"action": "historize", "unique_key": "id"}, {"action": "copy", "save_mode": "append"}]
)
def test_a_new_partition_does_not_make_up_for_one_that_is_cut(lake, tmp_path, config):
    table, folder = Loads(lake, execution_mode="partition_diff", **config), tmp_path / "in"
    deliver = lambda day, ids: write(folder / f"day={day}" / "a.csv", "\n".join(["id", *map(str, ids)]))
    deliver(1, range(300))
    table.load(JAN, ALL, inputs=[file_source(folder)])
    deliver(1, range(150))
    deliver(2, range(300, 600))
    with table.refused("would leave 150 of 300 current rows"):
        table.load(FEB, ALL, inputs=[file_source(folder)])


@pytest.mark.slow
def test_a_key_moves_between_partitions_that_have_no_order(lake, tmp_path):
    history, folder = Loads(lake, "historize", unique_key="id", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda time: history.load(time, ALL, inputs=[file_source(folder)])
    write(folder / "country=AT" / "a.csv", "id\n1\n")
    write(folder / "country=CH" / "a.csv", "id\n2\n3\n")
    load(JAN)
    write(folder / "country=AT" / "a.csv", "id\n1\n2\n")
    with history.refused(r"its key \{2\} is in another partition too"):
        load(FEB)
    write(folder / "country=CH" / "a.csv", "id\n3\n")
    load(FEB)
    assert history.versions(2, "country") == [("CH", JAN, FEB), ("AT", FEB, None)]


@pytest.mark.slow
def test_a_keyed_table_without_the_partition_column_takes_a_change_of_the_newest_alone(lake, tmp_path):
    latest, folder = Loads(lake, "deduplicate", unique_key="id", execution_mode="partition_diff"), tmp_path / "in"
    load = lambda time: latest.load(time, "select id, v from {0}", inputs=[file_source(folder)])
    write(folder / "day=1" / "a.csv", "id,v\n1,old\n")
    load(JAN)
    write(folder / "day=1" / "b.csv", "id,v\n2,late\n")
    write(folder / "day=2" / "a.csv", "id,v\n1,new\n")
    load(FEB)
    assert latest.rows("id, v") == [("1", "new"), ("2", "late")]
    write(folder / "day=1" / "c.csv", "id,v\n3,later\n")
    with latest.refused("day=1 comes out of order"):
        load(MAR)


@pytest.mark.slow
def test_a_changed_partition_does_not_bring_a_deleted_key_back(lake, tmp_path):
    config = {"save_mode": "merge", "unique_key": "id", "save_mode_options": {"delete_condition": "new.op = 'D'"}}
    copy, folder = Loads(lake, "copy", execution_mode="partition_diff", **config), tmp_path / "in"
    for day, op in enumerate("ID"):
        write(folder / f"day={day}" / "a.csv", f"id,op\n1,{op}\n")
        copy.load(JAN, ALL, inputs=[file_source(folder)])
    write(folder / "day=0" / "b.csv", "id,op\n2,I\n")
    with copy.refused("would bring back the keys"):
        copy.load(JAN, ALL, inputs=[file_source(folder)])
