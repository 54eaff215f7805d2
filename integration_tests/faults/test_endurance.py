"""Loads that are many, long or wide."""

import os
import re
import statistics
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from dbt_smartlake.audit.buffer import AuditBuffer
from dbt_smartlake.delta.maintenance.compaction import EVERY
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.spark.lake import Lake
from integration_tests.support.loads import FEB, JAN, Loads, counts

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _with_the_optimizing_compiler(monkeypatch):
    """As users' engines have it. The other tests are too short to gain from it."""
    monkeypatch.delenv("JAVA_TOOL_OPTIONS")


def live_heap(pid):
    """In MB. Spark drops cached blocks only after a collection has found them unused, so it takes two."""
    for _ in range(2):
        time.sleep(3)
        command = [find_java().resolve().with_name("jcmd"), str(pid), "GC.class_histogram"]
        histogram = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    print(*histogram.splitlines()[:14], sep="\n")
    return int(re.search(r"Total +\d+ +(\d+)", histogram)[1]) >> 20


def processor_seconds(pid):
    """Unlike the clock's, they do not depend on what else the machine does."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_500_loads_leave_the_engine_as_small_and_as_quick(own_lake):
    """Five models take turns, one of them a history with deletion vectors and compactions."""
    history, log = Loads(own_lake, "historize", unique_key="id"), Loads(own_lake, "copy", save_mode="append")
    models, audit_buffer = [history, log, *(Loads(own_lake, "copy") for _ in range(3))], AuditBuffer()
    pid, seconds, heaps = lifecycle.status(own_lake.profile).jvm_pid, [], {}
    for turn in range(1, 101):
        before = processor_seconds(pid)
        for model in models:
            own_lake.close()  # Each dbt command has a session of its own.
            model.lake = Lake(own_lake.session, own_lake.profile, print, audit_buffer.record)
            model.use_deletion_vectors()
            model.load(JAN + timedelta(hours=turn), f"select id, ({turn} + id) div 100 as v from range(0, 1000, 1, 1)")
        assert audit_buffer.flush(model.lake) == []
        seconds.append((processor_seconds(pid) - before) / len(models))
        if turn in (20, 100):
            heaps[turn] = live_heap(pid)
            print(f"{5 * turn} loads: {heaps[turn]} MB, {statistics.mean(seconds[-EVERY:]):.2f} s each", flush=True)
    assert history.sql("select count(*), count(valid_to) from {this}") == [(1990, 990)]
    assert log.sql("select count(*) from {this}") == [(100_000,)]
    assert heaps[100] < 1.2 * heaps[20]
    # Over one cycle of compactions each, the first once the JVM has compiled most of its code.
    assert statistics.mean(seconds[-EVERY:]) < 1.25 * statistics.mean(seconds[40 - EVERY : 40])


def test_fifty_million_keys_load_under_the_default_heap(own_lake):
    history = Loads(own_lake, "historize", unique_key="id")
    rows = """select id, concat('Customer ', h) as name, concat('mail-', h + if(id % 125 = 1, {0}, 0)) as email,
        concat('Street ', h % 50000) as street, concat('City ', h % 900) as city, concat('S', h % 7) as segment,
        int(h % 1000) as visits, cast(h % 1000000 as decimal(14, 2)) as balance, h / 7 as score, h % 3 = 0 as active,
        date_from_unix_date(int(h % 15000)) as born, timestamp_seconds(h) as joined
        from (select id, id * 2654435761 % 4294967296 as h from range({0} * 50000, 50000000 + {0} * 50000))"""
    assert counts(history.load(JAN, rows.format(0))) == (50_000_000, 0, 0)
    assert counts(history.load(FEB, rows.format(1))) == (50_000, 399_600, 50_000)
    assert history.sql("select count(*), count(valid_to) from {this}") == [(50_449_600, 449_600)]


@pytest.mark.parametrize("materialized", ["historize", "deduplicate"])
def test_a_table_of_1000_columns_loads(lake, materialized):
    table = Loads(lake, materialized, unique_key="id")
    if materialized == "historize":
        table.use_deletion_vectors()
    kinds = ("string(id + {})", "id + {}", "cast(id + {} as decimal(12, 2))")
    columns = ", ".join(f"{kinds[at % 3].format(at)} as c{at}" for at in range(1, 999))
    rows = f"select id, {columns}, if(id = 3, '{{}}', 'a') as last from range({{}})"
    table.load(JAN, rows.format("a", 100))
    assert counts(table.load(FEB, rows.format("b", 101))) == (1, 1, 0)
    assert table.sql("select id, c997 from {this} where last = 'b'") == [(3, 1000)]
