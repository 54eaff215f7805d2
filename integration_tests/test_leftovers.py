"""The files of a write that never committed are removed, and no others."""

import os
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from dbt_smartlake.engine.client import Client
from dbt_smartlake.errors import SparkError
from dbt_smartlake.sql import TableName, literal
from dbt_smartlake.tables import leftovers, write_notes
from loading import APR, FEB, JAN, MAR, Loads, counts, table_source

ROWS = "select id, id % 2 as half, if(id < {}, 'b', 'a') as v from range(0, 20, 1, 1)"


def interrupt(profile, name):
    with suppress(KeyboardInterrupt), write_notes.noted(profile, name):
        raise KeyboardInterrupt


def notes(lake, name):
    return [note for note in leftovers.due(lake.profile, [name.schema], time.time()) if note.table == name]


def sweep(lake, name):
    leftovers.sweep(lake, notes(lake, name))


def stray(folder, name="part-00000-{}-c000.snappy.parquet"):
    folder.mkdir(exist_ok=True)
    path = folder / name.format(uuid.uuid4())
    path.write_bytes(b"PAR1")
    return path


def test_the_next_good_run_removes_what_a_failed_write_left(project):
    config = "{{ config(materialized='historize', unique_key='id') }}"
    project.model("h", config + ROWS.format(0))
    project.dbt("run")
    folder = project.lake.path / project.schema / "h"
    committed = set(folder.glob("*part-*"))
    project.rows("alter table {schema}.h add constraint known check (v = 'a' or id < 3)")
    project.model("h", config + ROWS.format(9))
    assert "known" in project.dbt("run", ok=False).output
    left = {stray(folder), *folder.glob("*part-*")} - committed
    assert project.rows("describe history {schema}.h")[0][0] == 1, "the failed run committed nothing"

    project.model("h", config + ROWS.format(2))
    assert "that an interrupted write had left" in project.dbt("run").output
    assert not [path for path in left if path.exists()] and all(path.exists() for path in committed)
    assert not notes(project.lake, TableName(project.schema, "h"))
    assert project.rows("select count(*) from {schema}.h version as of 0") == [(20,)]
    assert project.rows("select count(*), count(valid_to) from {schema}.h") == [(22, 2)]


@pytest.mark.parametrize("policy", ["classic", pytest.param("v2", marks=pytest.mark.slow)])
def test_files_that_only_a_checkpoint_names_stay_and_so_do_those_of_others(lake, policy):
    settings = {"delta.enableChangeDataFeed": True, "delta.checkpointInterval": 2, "delta.checkpointPolicy": policy}
    history = Loads(lake, "historize", unique_key="id", partition_by="half", tblproperties=settings)
    history.use_deletion_vectors()
    folder = history.folder
    interrupt(lake.profile, history.name)
    for changed, day in enumerate((JAN, FEB, MAR)):
        history.load(day, ROWS.format(changed))
    for version in (0, 1):  # As log cleanup does.
        (folder / "_delta_log" / f"{version:020}.json").unlink()
    rows, kept = history.rows(), {path for path in history.data_files() if "_change_data" not in path.parts}
    assert any(path.suffix == ".bin" for path in kept)
    feed = f"select id, _change_type from table_changes({literal(str(history.name))}, 2) order by all"
    changes = lake.rows(feed)
    shutil.copytree(folder / "_delta_log", folder / "ab" / "_delta_log")
    kept |= {stray(folder, "mine-{}.parquet"), stray(folder / "exports"), stray(folder / "ab")}
    gone = {stray(folder / "half=1"), stray(folder, "deletion_vector_{}.bin"), stray(folder / "_change_data")}

    sweep(history.lake, history.name)
    assert not [path for path in gone if path.exists()] and not [path for path in kept if not path.exists()]
    assert history.rows() == rows and lake.rows(feed) == changes
    assert counts(history.load(APR, ROWS.format(3))) == (0, 1, 0)


def test_nothing_is_swept_under_our_own_write_or_before_the_note_or_in_a_table_of_others(lake):
    copy, theirs = Loads(lake, "copy"), table_source(lake, "(id int)").relation
    copy.load(JAN, [(1, "a")])
    assert not notes(lake, copy.name), "a write that ends well leaves no note"
    old, new, other = stray(copy.folder), stray(copy.folder), stray(copy.folder.with_name(theirs.name))
    os.utime(old, (0, time.time() - 60))
    for name in (copy.name, theirs):
        interrupt(lake.profile, name)
    with write_notes.noted(lake.profile, copy.name):
        sweep(copy.lake, copy.name)
    assert new.exists() and len(notes(lake, copy.name)) == 1
    for name in (copy.name, theirs):
        sweep(copy.lake, name)
    assert (old.exists(), new.exists(), other.exists()) == (True, False, True)
    assert not notes(lake, theirs)


def test_another_programs_write_whose_files_were_removed_cannot_commit(lake, tmp_path):
    copy = Loads(lake, "copy")
    copy.load(JAN, "select 0L as id")
    before, go = copy.data_files(), tmp_path / "go"
    interrupt(lake.profile, copy.name)

    def held_back(batches):
        from pyspark import TaskContext

        while TaskContext.get().partitionId() and not go.exists():
            time.sleep(0.05)
        yield from batches

    with closing(Client(lake.profile, print)) as client, closing(client.session()) as rival:
        rows = rival.view(rival.spark.range(1, 3, 1, 2).mapInArrow(held_back, "id long"), "rows")
        with ThreadPoolExecutor() as pool:
            try:
                writing = pool.submit(rival.sql, f"insert into {copy.name.sql} select * from {rows}")
                while not writing.done() and not any(path.stat().st_size for path in copy.data_files() - before):
                    time.sleep(0.05)
                time.sleep(1)
                sweep(copy.lake, copy.name)
                assert "removed" in copy.said[-1]
            finally:
                go.touch()
            with pytest.raises(SparkError, match="DELTA_METADATA_CHANGED"):
                writing.result()
    assert copy.rows() == [(0,)]
