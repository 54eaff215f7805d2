"""Metric checks and the loads log, without dbt around them."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dbt_smartlake.audit import table
from dbt_smartlake.audit.buffer import AuditBuffer
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.checks.metrics import MetricCheckFailed, check_metrics
from dbt_smartlake.config.run import Run
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.spark.client import Client
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads


class Logged(Loads):
    """A history in a schema of its own, so with a log of its own."""

    def __init__(self, lake):
        super().__init__(lake, "historize", f"t_{uuid.uuid4().hex[:10]}", unique_key="id")
        self.log = f"{self.name.schema}__smartlake.loads"
        self.log_folder = lake.path / f"{self.name.schema}__smartlake" / "loads"
        self.new_process()

    def new_process(self):
        """What the last one had not flushed is lost, as after kill -9."""
        self.audit_buffer = AuditBuffer()
        self.lake = replace(self.lake, record=self.audit_buffer.record)

    def flush(self):
        assert self.audit_buffer.flush(self.lake) == []

    def failure(self, message=""):
        return AuditRecord(self.name, "m", "historize", Run(run_id="r", reference_timestamp=JAN), message=message)

    def attempts(self):
        return AuditBuffer().attempts(self.lake, self.name, "m")[::-1]

    def stored(self, columns):
        return self.sql(f"select {columns} from {self.log} order by ended_at")


@pytest.fixture
def history(lake):
    return Logged(lake)


class TestAGoodAFailedAndAnEmptyAttempt:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        history = Logged(lake)
        history.config |= {"metrics_fail_condition": "key = 'rows_deleted' and value > 1", "feed": "crm"}
        history.load(JAN, [(1, "a"), (2, "b"), (3, "c")], run={"run_id": "night", "attempt": 2, "target": "prod"})
        with history.refused(r"MetricCheckFailed: rows_deleted = 2 meets .* Nothing was written") as caught:
            history.load(FEB, [(1, "a")])
        history.load(FEB, [(1, "a")], run={"empty_or_sample": "--empty"})
        history.flush()
        good, bad, empty = history.attempts()
        return SimpleNamespace(history=history, error=caught.type, good=good, bad=bad, empty=empty)

    def test_the_failed_check_leaves_the_table_untouched(self, story):
        assert story.error is MetricCheckFailed
        assert story.history.rows("id, valid_to") == [(1, None), (2, None), (3, None)]

    def test_a_load_is_logged_with_its_run(self, story):
        good = story.good
        assert (good.state, good.run_id, good.attempt, good.target, good.feed) == ("OK", "night", 2, "prod", "crm")

    def test_a_load_is_logged_with_its_commit(self, story):
        good, history = story.good, story.history
        assert (good.reference_timestamp, good.table_version, good.metrics["rows_inserted"]) == (JAN, 0, 3)
        assert json.loads(good.marker) == json.loads(history.commits()[0].user_metadata)
        assert good.fingerprint == history.table().metadata.fingerprint

    def test_a_failure_is_logged_with_its_metrics_and_its_error(self, story):
        bad = story.bad
        assert (bad.state, bad.metrics["rows_deleted"], bad.marker, bad.table_version) == ("FAILED", 2, None, None)
        assert "MetricCheckFailed" in bad.message

    def test_a_run_under_empty_is_marked(self, story):
        assert (story.empty.state, story.empty.rehearsal) == ("NO_DATA", True)

    def test_attempts_have_their_times(self, story):
        assert story.good.started_at < story.good.ended_at < story.bad.started_at

    def test_one_flush_writes_one_file(self, story):
        assert len(list(story.history.log_folder.glob("*.parquet"))) == 1


@pytest.mark.slow
def test_a_condition_sees_the_model_under_both_names(lake):
    metrics = {"rows_read": 1200000, "pct_deleted": 12.5}
    check_metrics(lake.session, "it's", "data_object_id = 'other' and value > 0 -- never", metrics)
    with pytest.raises(MetricCheckFailed, match=r"rows_read = 1200000, pct_deleted = 12\.5 meets"):
        check_metrics(lake.session, "it's", 'dataObjectId = "it\'s" and data_object_id = dataObjectId', metrics)
    with pytest.raises(ConfigError, match="'rows_red', which is not a metric"):
        check_metrics(lake.session, "m", "false and key = 'rows_red'", metrics)
    with pytest.raises(ConfigError, match=r"(?s)cannot be evaluated.*over data_object_id, key and value"):
        check_metrics(lake.session, "m", "pct_deleted > 10", metrics)


def test_a_load_that_was_never_logged_is_filled_in_once(history):
    history.load(JAN, [(1, "a")])
    history.flush()
    history.load(FEB, [(1, "a"), (2, "b")], run={"run_id": "stalled"})
    stalled = history.audit_buffer
    history.new_process()

    _, seen = history.attempts()
    assert (seen.run_id, seen.recovered, seen.table_version, seen.metrics["rows_inserted"]) == ("stalled", True, 1, 1)

    history.load(MAR, [(2, "b")])
    history.flush()
    assert history.stored("table_version, recovered") == [(0, False), (1, True), (2, False)]

    assert stalled.flush(history.lake) == []
    assert [(each.table_version, each.recovered) for each in history.attempts()] == [(0, False), (1, False), (2, False)]


def test_a_started_model_reads_the_log_only_after_another_run_has_filled_its_loads_in(history):
    def statements_to_forget(buffer):
        with history.lake.session.recording(lambda statement: None) as statements:
            buffer.forget_logged(history.lake, history.name.namespace)
        return len(statements)

    history.load(JAN, [(1, "a")])
    history.flush()
    history.load(FEB, [(1, "b")])
    started = history.audit_buffer
    started.record(history.failure("kept"))
    assert (statements_to_forget(started), len(started.waiting)) == (0, 2)

    history.new_process()
    history.load(MAR, [(1, "c")])
    history.flush()
    assert statements_to_forget(started) == 1
    assert [entry.message for _, entry in started.waiting] == ["kept"]


@pytest.mark.slow
def test_the_usual_flush_is_one_statement_and_a_repeat_fills_in_too(history):
    history.load(JAN, [(1, "a")])
    history.new_process()
    history.load(JAN, [(1, "a")])
    history.flush()
    history.load(FEB, [(1, "b")])
    with history.lake.session.recording(lambda statement: None) as statements:
        history.flush()

    assert len(statements) == 1
    assert history.stored("table_version, recovered") == [(0, True), (None, False), (1, False)]


@pytest.mark.slow
def test_a_remote_target_keeps_the_same_log(history):
    history.lake = replace(history.lake, profile=history.lake.profile.model_copy(update={"remote": "sc://unused"}))
    history.load(JAN, [(1, "a")])
    history.flush()
    history.load(FEB, [(1, "b")])
    history.new_process()
    history.load(APR, [(1, "c")])
    history.flush()

    assert [(each.table_version, each.recovered) for each in history.attempts()] == [(0, False), (1, True), (2, False)]


@pytest.mark.slow
def test_processes_that_flush_at_once_lose_nothing(history):
    def process(number):
        with closing(Client(history.lake.profile, print)) as client, closing(client.session()) as session:
            audit_buffer = AuditBuffer()
            for turn in range(2):
                audit_buffer.record(history.failure(f"{number}.{turn}"))
                assert audit_buffer.flush(replace(history.lake, session=session)) == []

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(process, range(3)))

    assert sorted(each.message for each in history.attempts()) == ["0.0", "0.1", "1.0", "1.1", "2.0", "2.1"]


@pytest.mark.slow
def test_small_files_are_compacted_and_text_stays_text(history, monkeypatch):
    monkeypatch.setattr(table, "COMPACT_EVERY", 2)
    monkeypatch.setattr(table, "VACUUM_EVERY", 2)
    messages = ['O\'Hara \\n "x" ${a} `b`\nnext', "Zürich \U0001f600 \x00", ""]
    for message in messages:
        history.audit_buffer.record(replace(history.failure(message), partitions=[{"day": None, "a'b": "c"}]))
        history.flush()

    operations = [row["operation"] for row in history.lake.session.rows(f"describe history {history.log}")]
    assert {"OPTIMIZE", "VACUUM END"} <= set(operations)
    assert history.lake.session.rows(f"describe detail {history.log}")[0]["numFiles"] == 1
    assert [each.message for each in history.attempts()] == messages
    assert history.attempts()[0].partitions == [{"day": None, "a'b": "c"}]


@pytest.mark.slow
def test_a_forgotten_log_is_continued_and_a_newer_one_is_left_alone(history, tmp_path):
    history.audit_buffer.record(history.failure("first"))
    history.flush()
    shutil.copytree(history.log_folder, tmp_path / "kept")
    history.sql(f"drop table {history.log}")
    shutil.copytree(tmp_path / "kept", history.log_folder)
    history.audit_buffer.record(history.failure("second"))
    history.flush()
    assert history.stored("message") == [("first",), ("second",)]

    with history.lake.session.settings({table.USER_METADATA: '{"format": 2, "logged": {}}'}):
        history.sql(f"alter table {history.log} set tblproperties ('smartlake.format' = '2')")
    history.audit_buffer.record(history.failure("third"))
    (warning,) = history.audit_buffer.flush(history.lake)

    assert "has format 2" in warning
    assert len(history.stored("message")) == 2
    with pytest.raises(SmartlakeError, match="Upgrade dbt-smartlake"):
        history.attempts()
