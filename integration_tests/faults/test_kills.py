"""kill -9, of dbt or of the engine, at seeded moments of every materialization."""

import itertools
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from dbt_smartlake.delta.maintenance import compaction
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.errors import EngineError
from dbt_smartlake.storage import locks
from integration_tests.support.every_materialization import MODELS, Shop
from integration_tests.support.loads import APR, FEB, JAN, MAR, MAY, Loads, counts
from integration_tests.support.vacuum import vacuum_now

pytestmark = pytest.mark.slow

KILLS = 50
VICTIMS = ("dbt", "jvm_pid", *["dbt"] * 4, "supervisor_pid", *["dbt"] * 3)
STATEMENT = "Smartlake adapter:"


def clean_run(shop):
    """For each model, how many seconds each of its statements was the latest."""
    dbt, timeline, current = shop.spawn("run", "--debug", "--threads", "1"), {}, None
    lines = [(time.monotonic(), line) for line in dbt.stdout]
    assert dbt.wait() == 0, "".join(line for _, line in lines[-60:])
    for at, line in lines:
        if started := re.search(rf"START .* model {shop.schema}\.(\w+)", line):
            current = timeline[started[1]] = [at]
        elif current and (STATEMENT in line or " OK " in line):
            current.append(at)
            current = None if " OK created" in line else current
    return {name: [end - start for start, end in itertools.pairwise(times)] for name, times in timeline.items()}


def killed_run(shop, model, victim, statement, delay):
    """Counting statements keeps the moment inside the load on a machine of any speed. False if the model was done."""
    dbt = shop.spawn("run", "--debug", "--select", model)
    try:
        lines = itertools.dropwhile(lambda line: " START " not in line, dbt.stdout)
        steps = (line for line in lines if " START " in line or STATEMENT in line)
        if next(itertools.islice(steps, statement, None), None) is None:
            return False
        engine = lifecycle.status(shop.lake.profile)
        time.sleep(delay)
        if dbt.poll() is not None:
            return False
        os.kill(dbt.pid if victim == "dbt" else getattr(engine, victim), signal.SIGKILL)
        return " OK created" not in dbt.communicate(timeout=300)[0]
    finally:
        dbt.kill()
        dbt.wait()


def files_that_outlast_a_vacuum(shop):
    """By table, how many more data files its folder holds than its latest version has."""
    found = Counter()
    for log in shop.lake.path.glob(f"{shop.schema}*/*/_delta_log"):
        table = f"delta.`{log.parent}`"
        vacuum_now(shop.lake, table)
        files = [path for path in log.parent.rglob("part-*.parquet") if log not in path.parents]
        found[log.parent.name] = len(files) - shop.lake.session.rows(f"describe detail {table}")[0]["numFiles"]
    return +found


def test_after_a_kill_and_a_rerun_every_table_equals_a_clean_runs(own_lake, tmp_path, monkeypatch):
    clean, shaken = Shop(tmp_path / "clean", own_lake), Shop(tmp_path / "shaken", own_lake)
    choose, kills = random.Random(1), Counter()
    for day in itertools.count():
        clean.deliver(day)
        monkeypatch.setenv("SMARTLAKE_REFERENCE_TIMESTAMP", shaken.deliver(day).isoformat())
        own_lake.close()
        timeline = clean_run(clean)
        for model in MODELS:
            if kills.total() < KILLS:
                victim, seconds = VICTIMS[kills.total() % len(VICTIMS)], timeline[model]
                # By time, but a long first step, in which a cold engine loads its classes, must not take every kill.
                statement = choose.choices(range(len(seconds)), [min(each, 1.5) for each in seconds])[0]
                delay = choose.random() * seconds[statement]
                kills[model, victim] += killed_run(shaken, model, victim, statement, delay)
                print(f"day {day}: {victim} in {model}, {delay:.2f} s after statement {statement}: {kills.total()}")
            shaken.dbt("run", "--select", model)
        with closing(own_lake):
            assert shaken.contents() == clean.contents(), f"day {day}"
        if kills.total() == KILLS:
            break

    assert {model for model, _ in +kills} == set(MODELS) and {victim for _, victim in +kills} == set(VICTIMS)
    assert not [lock for lock in (own_lake.profile.state_dir / "locks").iterdir() if locks.is_used(lock)]
    assert len(list((tmp_path / "temporary").iterdir())) == 1, "only the running engine has a folder"
    rows = shaken.contents()
    assert not files_that_outlast_a_vacuum(shaken)
    assert shaken.contents() == rows


def test_a_kill_in_a_compaction_leaves_its_load_whole(own_lake, monkeypatch):
    monkeypatch.setattr(compaction, "EVERY", 4)
    history = Loads(own_lake, "historize", unique_key="id")
    history.use_deletion_vectors()
    rows = "select id, if(id < {}, 'b', 'a') as v from range(0, 20, 1, 1)"
    for changed, day in enumerate((JAN, FEB, MAR)):
        history.load(day, rows.format(changed))
    jvm, half_written = lifecycle.status(own_lake.profile).jvm_pid, set()

    def kill_at_a_new_file(before):
        while not (new := set(history.folder.glob("*.parquet")) - before):
            time.sleep(0.002)
        os.kill(jvm, signal.SIGKILL)
        half_written.update(new)

    def watch(statement):
        """A compaction begins by counting the rows of each file."""
        if "_metadata.row_index" in statement:
            before = set(history.folder.glob("*.parquet"))
            threading.Thread(target=kill_at_a_new_file, args=(before,), daemon=True).start()

    with own_lake.session.recording(watch), pytest.raises(EngineError, match="run the command again"):
        history.load(APR, rows.format(3))
    own_lake.close()
    history.lake = replace(history.lake, session=own_lake.session)
    assert history.table().files == 4
    assert counts(history.load(APR, rows.format(3))) == (0, 0, 0)
    assert counts(history.load(MAY, rows.format(4))) == (0, 1, 0)
    closed = history.sql("select id, valid_to from {this} where valid_to is not null order by id")
    assert closed == list(enumerate((FEB, MAR, APR, MAY)))
    assert history.sql("select count(*) from {this}") == [(24,)]

    rows = history.rows()
    assert half_written and all(path.exists() for path in half_written)
    vacuum_now(own_lake, history.name.sql)
    assert not any(path.exists() for path in half_written)
    assert history.rows() == rows
