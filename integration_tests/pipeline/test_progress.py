"""The lines that show how long work is getting on. Here, work is long after a second."""

import re
import time

import pytest

from dbt_smartlake import progress
from dbt_smartlake.engine import lifecycle
from integration_tests.support.loads import JAN, Loads, file_source, write
from integration_tests.support.servers import lake_with_own_engine

SLOW = "select id from range(0, 8, 1, 8) where reflect('java.lang.Thread', 'sleep', 1500L + id) is not null"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1.0)


def test_short_work_says_nothing_and_is_not_held_up():
    said, began = [], time.monotonic()
    with progress.heartbeat(said.append, str):
        time.sleep(0.1)
    assert said == [] and time.monotonic() - began < progress.QUIET_SECONDS / 2


@pytest.mark.parametrize(("seconds", "text"), [(20.2, "20s"), (125, "2m 05s"), (7260, "2h 01m")])
def test_the_time_spent_is_easy_to_read(seconds, text):
    assert progress.elapsed(seconds) == text


@pytest.mark.slow
def test_a_long_model_shows_its_step_and_sparks_tasks_in_the_log_file(project, impatient):
    project.model("loaded", "{{ config(materialized='copy') }}" + SLOW)
    project.model("built", "{{ config(materialized='table') }}" + SLOW)
    output = project.dbt("run", "--threads", "1").output
    tasks = r"after \d+s\. Spark has done \d of this statement's \d+ tasks\."
    for text in (output, project.log):
        assert re.search(f"loaded: still reading and checking {tasks}", text)
        assert re.search(f"built: still running {tasks}", text)
    assert "built: still" not in output.partition("OK created sql table model")[2]


@pytest.mark.slow
def test_a_backfill_says_how_far_it_has_come(lake, tmp_path, impatient):
    for day in (1, 2):
        write(tmp_path / f"day=2024-01-0{day}" / "part.csv", f"id\n{day}\n")
    mode = {"type": "dated_extracts", "extract_time": "day"}
    copy = Loads(lake, "copy", save_mode="append", execution_mode=mode)
    query = "select id from {0} where reflect('java.lang.Thread', 'sleep', 2000L + bigint(id)) is not null"
    copy.load(JAN, query, inputs=[file_source(tmp_path)])
    assert any("This is load 2 of the run, which has written 1 rows so far." in line for line in copy.said)


@pytest.mark.slow
def test_a_long_start_of_the_engine_says_what_it_waits_for(tmp_path, impatient):
    said = []
    with lake_with_own_engine(tmp_path / "lake") as lake:
        lifecycle.attach(lake.profile, said.append).release()
    assert re.match(r"Still waiting for the Spark engine after \d+s\. Spark is starting, and its log is ", said[-1])
