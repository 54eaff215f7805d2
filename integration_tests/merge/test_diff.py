"""The ways in which a load saves work give the same rows and counts as the plain way."""

import json

import pytest

from dbt_smartlake.delta.table.snapshot import describe, read_table, spark_detail
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.merge import join_strategy, spark_conf
from dbt_smartlake.merge.digests import Digests
from dbt_smartlake.worker.commits import TXN_VERSION
from integration_tests.support.harness import LocalLake
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts

pytestmark = pytest.mark.slow


@pytest.fixture
def large(monkeypatch):
    """Small tables take the way of large ones."""
    monkeypatch.setattr(spark_conf, "SMALL_ROWS", 0)


@pytest.mark.parametrize(
    ("materialized", "config", "kept"),
    [
        ("historize", {}, 1003),
        ("deduplicate", {"update_captured_column_only_when_changed": True}, 1001),
        ("copy", {"save_mode": "merge"}, 1001),
    ],
)
def test_a_merge_into_a_large_table_writes_only_its_changes(lake, large, materialized, config, kept):
    table = Loads(lake, materialized, unique_key=["id", "part"], **config)
    rows = "select nullif(id, 0) as id, array(string(id % 3)) as part, if(id in ({}), 'b', 'a') as v from range({})"
    table.load(JAN, rows.format(-1, 1000))
    assert counts(table.load(FEB, rows.format("0, 7", 1001))) == (1, 2, 0)
    assert table.sql("select id from {this} where v = 'b' order by id") == [(None,), (7,)]
    assert table.sql("select count(*) from {this}") == [(kept,)]
    merge = table.commits()[0].metrics
    assert (merge["numTargetRowsCopied"], merge["numTargetFilesAdded"]) == ("0", "1")
    assert merge["numSourceRows"] == ("5" if materialized == "historize" else "3")


def row_counts(result):
    return {name: count for name, count in result.metrics.items() if name.startswith("rows_") and count}


@pytest.fixture
def joins(monkeypatch):
    """The ways of comparing that have been tried. Both give the same rows, so nothing else tells them apart."""
    tried = []

    def watch(name):
        real = getattr(join_strategy, name)
        monkeypatch.setattr(join_strategy, name, lambda *args, **named: tried.append(name) or real(*args, **named))

    monkeypatch.setattr(Digests, "_expected_rows", lambda self: None)  # As on a cluster.
    watch("by_hashing")
    watch("by_sorting")
    return tried


class TestALargeHistory:
    ROWS = "select nullif(id, 0) as id, if(id in (0, 7), '{}', 'a') as v from range({})"
    SECOND = ROWS.format("b", 1003) + " where id != 5"

    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        history = Loads(lake, "historize", unique_key="id")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(spark_conf, "SMALL_ROWS", 0)
            history.load(JAN, cls.ROWS.format("a", 1000))
            return history, history.load(FEB, cls.SECOND)

    def test_its_changes_are_counted(self, story):
        changes = {"rows_inserted": 3, "rows_updated": 2, "rows_deleted": 1}
        assert row_counts(story[1]) == {"rows_read": 1002, "rows_unchanged": 997, **changes}

    def test_its_changes_become_versions(self, story):
        assert story[0].sql("select count(*), count(valid_to) from {this}") == [(1005, 3)]

    # A key that is otherwise the same, one that has changed, the NULL key, and a new one.
    @pytest.mark.parametrize("repeated", ["(3, 'x')", "(7, 'x')", "(null, 'x')", "(2000, 'x'), (2000, 'y')"])
    def test_a_repeated_key_is_refused(self, story, large, joins, repeated):
        with story[0].refused("repeats in the input for 1 key"):
            story[0].load(MAR, f"{self.SECOND} union all values {repeated}")
        assert joins == ["by_hashing", "by_sorting"]


def test_a_large_history_is_compared_without_sorting_until_a_key_repeats(lake, large, joins):
    history, rows = Loads(lake, "historize", unique_key="id"), "select id, 'a' as v from range(12)"
    history.load(JAN, rows)
    for time, expected in ((FEB, ["by_hashing", "by_sorting"]), (MAR, ["by_sorting"])):
        joins.clear()
        result = history.load(time, f"{rows} union all values (3, 'a')")
        assert (row_counts(result), joins) == ({"rows_read": 13, "rows_unchanged": 12}, expected)


@pytest.mark.parametrize("codegen", ["true", "false"])
def test_any_one_repeat_is_noticed_without_sorting(lake, large, joins, codegen):
    history = Loads(lake, "historize", unique_key="id")
    rows = "select id, 'a' as v from range(12)"
    history.load(JAN, rows)
    joins.clear()
    with lake.session.settings({"spark.sql.codegen.wholeStage": codegen, "spark.sql.shuffle.partitions": "2"}):
        assert (row_counts(history.load(FEB, rows)), joins) == ({"rows_read": 12, "rows_unchanged": 12}, ["by_hashing"])
        for key in range(12):
            # As many rows as before: the repeat stands in for a key that is gone.
            with history.refused(f"such as id={key} "):
                history.load(MAR, f"{rows} where id != {(key + 1) % 12} union all values ({key}, 'b')")
    assert joins.count("by_hashing") == 13


def test_an_input_that_outgrows_the_hash_tables_is_sorted(tmp_path, large, joins):
    lake = LocalLake(tmp_path, spark_conf={"spark.testing.memory": str(560 << 20), "spark.sql.shuffle.partitions": "1"})
    try:
        history = Loads(lake, "historize", unique_key="id")
        history.load(JAN, "select id, 'a' as v from range(10)")
        result = history.load(FEB, "select id, repeat(string(id % 10), 1000) as v from range(300000)")
        assert row_counts(result) == {"rows_read": 300000, "rows_inserted": 299990, "rows_updated": 10}
        assert joins[-2:] == ["by_hashing", "by_sorting"]
    finally:
        lake.close()
        lifecycle.stop(lake.profile)


@pytest.mark.parametrize("materialized", ["historize", "deduplicate"])
def test_a_load_like_the_last_compiles_no_code(lake, materialized):
    table = Loads(lake, materialized, unique_key="id")
    compiling = "select java_method('org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator', 'compileTime')"
    spent = []
    for at, time in enumerate((JAN, FEB, MAR, APR)):
        table.load(time, [(1, f"v{at}"), (2, "a")])
        spent.append(int(lake.rows(f"{compiling} from values (1)")[0][0]))
    assert 0 < spent[2] == spent[3]


def test_a_merges_settings_end_with_it(lake):
    history, before = Loads(lake, "historize", unique_key="id"), lake.session.spark.conf.getAll
    history.load(JAN, [(1, "a")])
    history.load(FEB, [(1, "b")])
    deltas_own = {"spark.databricks.delta.lastCommitVersionInSession": "1"}
    assert lake.session.spark.conf.getAll == before | deltas_own
    assert before["spark.sql.shuffle.partitions"] != "200"


def shuffled_by_the_merge(event_log):
    """The rows that the jobs of a table's second commit have shuffled, by Spark's own metrics."""
    events = [json.loads(line) for line in event_log.read_text().splitlines()]
    jobs = (event for event in events if event["Event"] == "SparkListenerJobStart")
    stages = {stage for job in jobs if job["Properties"].get(TXN_VERSION) == "2" for stage in job["Stage IDs"]}
    tasks = (event for event in events if event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] in stages)
    return sum(task["Task Metrics"]["Shuffle Write Metrics"]["Shuffle Records Written"] for task in tasks)


def test_a_large_tables_rows_are_filtered_before_they_are_shuffled(tmp_path_factory, large):
    events = tmp_path_factory.mktemp("events")
    logging = {"enabled": "true", "dir": str(events), "compress": "false", "rolling.enabled": "false"}
    settings = {f"spark.eventLog.{key}": value for key, value in logging.items()}
    # A table as small as this one would be broadcast.
    lake = LocalLake(
        tmp_path_factory.mktemp("lake"), spark_conf=settings | {"spark.sql.autoBroadcastJoinThreshold": "-1"}
    )
    try:
        history = Loads(lake, "historize", unique_key="id")
        history.load(JAN, "select id, 'a' as v from range(10000)")
        history.load(FEB, "select id, if(id = 1, 'b', 'a') as v from range(10000)")
    finally:
        lake.close()
        lifecycle.stop(lake.profile)
    assert 0 < shuffled_by_the_merge(next(events.glob("local-*"))) < 1000


def test_keys_with_the_same_hash_stay_apart(lake):
    assert lake.rows("select xxhash64(struct(1, int(null))) = xxhash64(struct(int(null), 1))") == [(True,)]
    history, columns = Loads(lake, "historize", unique_key=["a", "b"]), "a int, b int, v string"
    assert counts(history.load(JAN, [(1, None, "x"), (None, 1, "y")], columns)) == (2, 0, 0)
    second = history.load(FEB, [(1, None, "x"), (None, 1, "z")], columns)
    assert row_counts(second) == {"rows_read": 2, "rows_updated": 1, "rows_unchanged": 1}
    assert counts(history.load(MAR, [(1, None, "x")], columns)) == (0, 0, 1)
    assert history.rows() == [(None, 1, "y", JAN, FEB), (None, 1, "z", FEB, MAR), (1, None, "x", JAN, None)]


def test_the_last_loads_count_of_rows_holds_only_until_someone_else_writes(lake):
    history = Loads(lake, "historize", unique_key="id")
    history.load(JAN, [(1, "a"), (2, "a"), (3, "a"), (4, "a")])
    assert history.table().current_rows == 4
    history.sql("delete from {this} where id > 2")
    assert history.table().current_rows is None
    assert history.load(FEB, [(1, "a")]).metrics["pct_deleted"] == 50
    assert history.table().current_rows == 1


def test_a_checksum_file_says_what_spark_says(lake):
    table = Loads(lake, "copy")
    table.sql(
        "create table {this} (id int comment 'its id', v varchar(3), s struct<a: array<date>>, day string) "
        "partitioned by (day) comment 'one\\nLocation: file:/else\\nProvider: csv' tblproperties (k = 'v')"
    )
    for change in (
        "insert into {this} values (1, 'a', null, 'mon')",
        "alter table {this} alter column v type string",
        "alter table {this} set tblproperties (delta.columnMapping.mode = 'name')",
    ):
        table.sql(change)
        quick, slow = describe(table.lake, table.name), spark_detail(table.lake, table.name.sql)
        assert "version" in quick
        assert read_table(table.lake, table.name, quick) == read_table(table.lake, table.name, slow)
    max(table.folder.glob("_delta_log/0*.crc")).unlink()
    assert describe(table.lake, table.name) == slow
