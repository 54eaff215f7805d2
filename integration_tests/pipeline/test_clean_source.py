"""`delete_data_after_read`, and `new_files`, which can archive."""

import os
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbt_smartlake.materializations.copy import Copy
from dbt_smartlake.pipeline.reading.clean_source import CleanSource
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName
from integration_tests.support.loads import JAN, Loads, file_source, table_source, write

ALL = "select * from {0}"


def left(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@contextmanager
def meanwhile(monkeypatch, event):
    """`event` happens after the input was read, and before the commit."""
    work_out = Copy.changes
    with monkeypatch.context() as patch:
        patch.setattr(Copy, "changes", lambda *arguments: (work_out(*arguments), event())[0])
        yield


@contextmanager
def crash_after_commit(monkeypatch):
    def crash(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CleanSource, "remove", crash)
        yield


def test_only_the_files_that_were_read_are_deleted(lake, tmp_path, monkeypatch):
    copy, folder = Loads(lake, "copy", save_mode="append", delete_data_after_read=True), tmp_path / "in"
    write(folder / "a [1] 50%.csv", "id\n1\n")
    with meanwhile(monkeypatch, lambda: write(folder / "late.csv", "id\n2\n")):
        copy.load(JAN, ALL, inputs=[file_source(folder)])
    assert (copy.rows(), left(folder)) == ([("1",)], ["late.csv"])


@pytest.mark.slow
@pytest.mark.parametrize("dry", [False, True])
def test_a_file_that_changes_while_it_is_read_fails_the_load_and_its_plan(lake, tmp_path, monkeypatch, dry):
    copy, folder = Loads(lake, "copy", save_mode="append", delete_data_after_read=True), tmp_path / "in"
    write(folder / "a.csv", "id\n2\n")
    with meanwhile(monkeypatch, lambda: write(folder / "a.csv", "id\n2\n3\n")), copy.refused("changed while"):
        copy.load(JAN, ALL, inputs=[file_source(folder)], dry=dry)


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    ["select * from {0} where id = 1", "select id from {0} lateral view explode(array(1, 2)) twice where id = 1"],
)
def test_rows_that_the_model_leaves_out_are_deleted_only_if_that_is_allowed(lake, tmp_path, query):
    copy, folder = Loads(lake, "copy", save_mode="append", delete_data_after_read=True), tmp_path / "in"
    write(folder / "a.csv", "id\n1\n")
    copy.load(JAN, "select * from {0} where id = 1", inputs=[file_source(folder)])
    write(folder / "b.csv", "id\n1\n2\n")
    with copy.refused("delete_unloaded_rows"):
        copy.load(JAN, query, inputs=[file_source(folder)])
    assert left(folder) == ["b.csv"]

    copy.load(JAN, query, inputs=[file_source(folder)], delete_unloaded_rows=True)
    assert left(folder) == []


class TestACrashBeforeTheFilesAreDeleted:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        copy, folder = (
            Loads(lake, "copy", save_mode="append", delete_data_after_read=True),
            tmp_path_factory.mktemp("in"),
        )
        load = lambda: copy.load(JAN, ALL, inputs=[file_source(folder)])
        write(folder / "a.csv", "id\n2\n3\n")
        with crash_after_commit(pytest.MonkeyPatch):
            load()
        return SimpleNamespace(next_run=load(), rows=copy.rows(), left=left(folder), folder=folder, load=load)

    def test_the_next_run_deletes_them_and_loads_nothing(self, story):
        assert (story.next_run.code, story.rows, story.left) == ("NO_DATA", [("2",), ("3",)], [])

    @pytest.mark.slow
    def test_the_same_file_is_new_when_it_comes_again(self, story):
        write(story.folder / "a.csv", "id\n2\n3\n")
        assert story.load().metrics["rows_inserted"] == 2


@pytest.mark.slow
class TestInputThatIsNeverDeletedFrom:
    @pytest.fixture
    def copy(self, lake):
        return Loads(lake, "copy", save_mode="append", delete_data_after_read=True)

    def test_a_view(self, copy):
        view = TableName("loads", f"{copy.name.name}_view")
        copy.sql(f"create view {view.sql} as select 1 as id")
        with copy.refused("is neither files nor a Delta table"):
            copy.load(JAN, ALL, inputs=[Input("view", view)])

    @pytest.mark.parametrize("kind", ["historize", "deduplicate"])
    def test_a_keyed_table(self, lake, copy, kind):
        source = table_source(lake, f"(id int) tblproperties ('smartlake.action' = '{kind}')")
        with copy.refused(f"is a {kind} table, which is never deleted from"):
            copy.load(JAN, ALL, inputs=[source])

    def test_files_of_which_a_mode_picks_some_rows(self, copy, tmp_path):
        write(tmp_path / "in" / "a.csv", "id\n1\n2\n")
        mode = {"type": "partition_diff", "partition_columns": "id", "max_partitions": 1}
        with copy.refused("deletes whole files"):
            copy.load(JAN, ALL, inputs=[file_source(tmp_path / "in")], execution_mode=mode)

    @pytest.mark.parametrize("dry", [False, True])
    def test_files_that_the_model_does_not_read(self, copy, tmp_path, dry):
        write(tmp_path / "in" / "a.csv", "id\n1\n")
        with copy.refused("but the model does not read it"):
            copy.load(JAN, "select 1 as id", inputs=[file_source(tmp_path / "in")], dry=dry)


def test_new_files_reads_each_file_once(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode="new_files"), tmp_path / "in"
    for name in ("1", "2", "2"):
        write(folder / f"{name}.csv", f"id\n{name}\n")
        copy.load(JAN, ALL, inputs=[file_source(folder)])
    assert copy.rows() == [("1",), ("2",)]


@pytest.mark.slow
def test_read_only_sources_are_kept_and_not_loaded_twice(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", delete_data_after_read=True), tmp_path / "in"
    copy.lake = replace(copy.lake, profile=lake.profile.model_copy(update={"read_only_sources": True}))
    first = write(folder / "a.csv", "id\n1\n")
    copy.load(JAN, ALL, inputs=[file_source(folder)])
    os.utime(first, (0, 0))
    write(folder / "b.csv", "id\n2\n")
    copy.load(JAN, ALL, inputs=[file_source(folder)])
    assert (copy.rows(), left(folder)) == ([("1",), ("2",)], ["a.csv", "b.csv"])
    assert "read_only_sources: 2 loaded files of crm.in stay" in copy.said[-1]


@pytest.mark.slow
def test_one_partition_per_run_is_loaded_and_deleted(lake, tmp_path):
    mode = {"type": "partition_diff", "max_partitions": 1}
    copy = Loads(
        lake, "copy", save_mode="overwrite", partition_by="p", execution_mode=mode, delete_data_after_read=True
    )
    folder = tmp_path / "in"
    for value in (9, 10):
        write(folder / f"p={value}" / "x.csv", "id\n007\n")
    copy.load(JAN, ALL, inputs=[file_source(folder)])
    assert (copy.rows(), os.listdir(folder)) == ([("007", "9")], ["p=10"])
    assert copy.table().protected


@pytest.mark.slow
def test_delta_files_of_one_name_in_several_partitions_are_told_apart(lake, tmp_path):
    for day in (1, 2):
        (tmp_path / "raw" / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.table({"id": [day]}), tmp_path / "raw" / f"day={day}" / "data_0.parquet")
    lake.rows(f"convert to delta parquet.`{tmp_path / 'raw'}` partitioned by (day int)")
    mode = {"type": "partition_diff", "max_partitions": 1}
    copy = Loads(lake, "copy", save_mode="append", execution_mode=mode, delete_data_after_read=True)
    for _ in range(2):
        copy.load(JAN, ALL, inputs=[file_source(tmp_path / "raw", "delta")])
    assert copy.rows() == [(1, 1), (2, 2)]
    assert lake.rows(f"select * from delta.`{tmp_path / 'raw'}`") == []


@pytest.mark.slow
def test_rows_that_reach_a_delta_input_meanwhile_stay(lake, monkeypatch):
    stage = table_source(lake, "partitioned by (p) as select * from values (1, 'a'), (2, 'b') t(id, p)")
    copy = Loads(lake, "copy", save_mode="append", delete_data_after_read=True)
    staged = lambda: lake.rows(f"select id from {stage.relation.sql} order by 1")
    with meanwhile(monkeypatch, lambda: lake.rows(f"insert into {stage.relation.sql} values (3, 'b')")):
        copy.load(JAN, ALL, inputs=[stage])
    assert (copy.rows("id"), staged()) == ([(1,), (2,)], [(2,), (3,)])
    copy.load(JAN, ALL, inputs=[stage])
    assert (copy.rows("id"), staged()) == ([(1,), (2,), (3,)], [])

    lake.rows(f"insert into {stage.relation.sql} values (4, 'a'), (5, 'a')")
    with crash_after_commit(monkeypatch):
        copy.load(JAN, ALL, inputs=[stage])
    lake.rows(f"update {stage.relation.sql} set id = 40 where id = 4")
    with copy.refused("was rewritten by UPDATE"):
        copy.load(JAN, ALL, inputs=[stage])


@pytest.mark.slow
def test_new_files_are_loaded_once_however_many(lake, tmp_path):
    copy, folder = Loads(lake, "copy", save_mode="append", execution_mode="new_files"), tmp_path / "in"
    load = lambda **config: copy.load(JAN, ALL, inputs=[file_source(folder)], **config)
    with copy.refused("has no csv files"):
        load()
    for number in range(30):
        write(folder / f"{'long name ' * 10}{number}.csv", f"id\n{number}\n")
    load()
    assert len(copy.commits()[0].user_metadata) < 1000
    last = write(folder / "last.csv", "id\n30\n")
    assert load().metrics["rows_read"] == 1
    os.utime(last, (0, 0))
    assert load().code == "NO_DATA"
    last.write_text("id\n31\n")
    with copy.refused("last.csv of crm.in has changed since it was loaded"):
        load()
    assert copy.rows("count(*), count(distinct id)") == [(31, 31)]


@pytest.mark.slow
def test_new_files_are_archived_without_overwriting(lake, tmp_path):
    folder = tmp_path / "in"
    mode = {"type": "new_files", "archive": str(folder / "done")}
    history = Loads(lake, "historize", unique_key="id", execution_mode=mode)
    for time, key in ((JAN, 1), (JAN.replace(day=2), 2)):
        write(folder / "export.csv", f"id\n{key}\n")
        history.load(time, ALL, inputs=[replace(file_source(folder), archives=(mode["archive"],))])
    assert history.rows("id, valid_to") == [("1", None), ("2", None)]
    assert sorted(path.read_text() for path in folder.glob("done/export*.csv")) == ["id\n1\n", "id\n2\n"]
    assert os.listdir(folder) == ["done"]
