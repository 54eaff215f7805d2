"""The compaction that follows every 17th load."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from dbt_smartlake.delta.maintenance import compaction
from dbt_smartlake.delta.maintenance.compaction import DataFile, worth_rewriting
from dbt_smartlake.spark.client import Client
from dbt_smartlake.storage.locations import local_path
from integration_tests.support.jobs import until
from integration_tests.support.loads import APR, FEB, JAN, MAR, MAY, Loads, counts

ROWS = "select id, if(id < {}, 'b', 'a') as `a v`, id % 2 as p from range(0, 20, 1, 1)"
SMALL, LARGE = 1, 100


def chosen(*files):
    named = [DataFile(str(at), *file) for at, file in enumerate(files)]
    return sorted(int(file.name) for file in worth_rewriting(named, 32, 0.4))


@pytest.mark.parametrize(
    ("files", "rewritten"),
    [
        pytest.param([("", SMALL, 10, 10, 0), ("", SMALL, 10, 9, 1), ("", LARGE, 10, 10, 0)], [0, 1], id="small"),
        pytest.param([("", SMALL, 10, 10, 0), ("", SMALL, 10, 0, 10)], [], id="one of each kind"),
        pytest.param([("a", SMALL, 10, 10, 0), ("b", SMALL, 10, 10, 0)], [], id="one in each partition"),
        pytest.param([("", LARGE, 10, 5, 0), ("", LARGE, 10, 7, 0)], [0], id="hidden rows"),
        pytest.param([("", LARGE, 10, 1, 9), ("", LARGE, 10, 0, 10)], [0], id="few open among closed"),
    ],
)
def test_which_files_are_rewritten(files, rewritten):
    assert chosen(*files) == rewritten


@pytest.fixture(autouse=True)
def _every_fourth_load(monkeypatch):
    monkeypatch.setattr(compaction, "EVERY", 4)


def after_four_loads(lake, action="historize", **config):
    table = Loads(lake, action, unique_key="id", **config)
    table.use_deletion_vectors()
    for changed, day in enumerate((JAN, FEB, MAR, APR)):
        table.load(day, ROWS.format(changed))
    return table


def files_of(history, is_closed="valid_to is not null"):
    """The numbers of open and closed versions in each."""
    counted = f"count_if(not {is_closed}), count_if({is_closed})"
    return history.sql(f"select {counted} from {{this}} group by _metadata.file_path order by all")


@pytest.fixture(scope="module")
def compacted(lake):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compaction, "EVERY", 4)
        return after_four_loads(lake, tblproperties={"delta.enableChangeDataFeed": "true"})


def test_open_and_closed_versions_end_in_files_of_their_own(compacted):
    assert files_of(compacted) == [(0, 3), (20, 0)]


def test_a_read_of_the_open_versions_skips_the_closed_ones(compacted):
    assert (
        len(compacted.lake.session.sql(f"select * from {compacted.name.sql} where valid_to is null").inputFiles()) == 1
    )


def test_a_compaction_changes_no_row_and_shows_in_no_change_feed(compacted):
    commit = compacted.commits()[0]
    assert commit.operation == "OPTIMIZE"
    assert compacted.rows() == compacted.sql(f"select * from {{this}} version as of {commit.version - 1} order by all")
    assert compacted.sql(f"select * from table_changes('{compacted.name.key}', {commit.version})") == []


def test_the_loads_progress_outlasts_it(compacted):
    assert compacted.table().metadata.reference_timestamp == APR
    assert counts(compacted.load(MAY, ROWS.format(4), dry=True)[0]) == (0, 1, 0)


@pytest.mark.slow
def test_a_partitioned_history_with_an_open_end_is_split_in_each_partition(lake):
    history = after_four_loads(lake, partition_by="p", history_style="sdlb")
    assert files_of(history, "year(dl_ts_delimited) < 9999") == [(0, 1), (0, 2), (10, 0), (10, 0)]


@pytest.mark.slow
def test_a_large_file_is_rewritten_once_many_of_its_rows_are_hidden(lake):
    table = Loads(lake, "deduplicate", unique_key="id", update_captured_column_only_when_changed=True)
    table.use_deletion_vectors()
    conf = {**table.lake.profile.spark_conf, "spark.databricks.delta.optimize.minFileSize": "1"}
    table.lake = replace(table.lake, profile=table.lake.profile.model_copy(update={"spark_conf": conf}))
    with lake.session.settings(conf):
        for changed, day in zip((0, 1, 2, 12), (JAN, FEB, MAR, APR), strict=True):
            table.load(day, ROWS.format(changed))
    stored = "select count(*), max(_metadata.row_index) + 1 from {this} group by _metadata.file_path order by all"
    assert table.sql(stored) == [(1, 1), (1, 1), (8, 8), (10, 10)]


@pytest.mark.slow
def test_a_delete_during_a_compaction_is_kept(lake, monkeypatch):
    """It commits after the compaction has copied the open versions, while that dawdles over the closed ones."""
    rewrite = compaction.call_java

    def delete_after_a_new_file(folder, before):
        until(lambda: set(folder.rglob("part-*.parquet")) - before, 60)
        with closing(Client(lake.profile, print)) as client, closing(client.session()) as other:
            other.sql(f"delete from delta.`{folder}` where id = 19")

    def beside_a_delete(session, method, location, names, view, queries, **purpose):
        folder, slowly = local_path(location), " AND reflect('java.lang.Thread', 'sleep', 4000L) IS NOT NULL"
        with ThreadPoolExecutor() as pool:
            deleting = pool.submit(delete_after_a_new_file, folder, set(folder.rglob("part-*.parquet")))
            try:
                return rewrite(session, method, location, names, view, queries + slowly, **purpose)
            finally:
                deleting.result()

    monkeypatch.setattr(compaction, "call_java", beside_a_delete)
    history = after_four_loads(lake)
    assert history.sql("select count(*), count(valid_to), max(id) from {this}") == [(22, 3, 18)]
    assert "DELTA_CONCURRENT" in history.said[-1]


@pytest.mark.slow
def test_a_table_that_tracks_its_rows_keeps_their_ids(lake):
    history = after_four_loads(lake, tblproperties={"delta.enableRowTracking": "true"})
    commit, ids = history.commits()[0], "select id, valid_from, _metadata.row_id from {this} %s order by all"
    assert commit.operation == "OPTIMIZE"
    assert history.sql(ids % "") == history.sql(ids % f"version as of {commit.version - 1}")


@pytest.mark.slow
def test_a_model_that_says_how_its_files_are_kept_is_left_alone(lake):
    assert after_four_loads(lake, housekeeping={"compact": False}).table().files == 4


@pytest.mark.slow
def test_a_state_tables_files_are_merged_in_two_rounds(lake):
    store = Loads(lake, "copy", save_mode="append")
    for day in (JAN, FEB):
        store.load(day, "select /*+ coalesce(1) */ uuid() as v from range(40000)")
    compaction.merge_small_files(store.lake, store.name, compaction.EVERY)
    assert store.table().files == 2
    compaction.merge_small_files(store.lake, store.name, compaction.EVERY**2)
    assert (store.table().files, store.sql("select count(*) from {this}")) == (1, [(80000,)])
