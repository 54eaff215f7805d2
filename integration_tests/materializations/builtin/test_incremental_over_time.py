"""`incremental` over events in time: microbatches, `--sample` and `--empty`."""

import shutil

import pytest


@pytest.mark.slow
def test_microbatch_replaces_the_days_that_it_runs_for_in_sql_and_python(project):
    def run(version, start):
        days = f"select timestamp(col1) at, date(col1) day, {version} v from values '2024-01-01', '2024-01-02'"
        project.model("events", "{{ config(event_time='at') }}" + days)
        project.dbt("run", "--event-time-start", start, "--event-time-end", "2024-01-03")

    config = (
        "config(materialized='incremental', incremental_strategy='microbatch', event_time='at', batch_size='day', "
        "begin='2024-01-01', partition_by='day')"
    )
    project.model("in_sql", f"{{{{ {config} }}}} select * from {{{{ ref('events') }}}}")
    project.write("models/in_python.py", f"def model(dbt, session):\n    dbt.{config}\n    return dbt.ref('events')\n")

    run(1, "2024-01-01")
    run(2, "2024-01-02")

    for name in ("in_sql", "in_python"):
        assert project.rows(f"select day(day), v from {{schema}}.{name} order by 1") == [(1, 1), (2, 2)]


def events(project, *days):
    """Each is the day of January 2024 on which an event happened, or a pair of that and its value."""
    listed = ", ".join(str(day if isinstance(day, tuple) else (day, "a")) for day in days)
    project.model(
        "events",
        "{{ config(event_time='at') }} select make_timestamp(2024, 1, col1, 12, 0, 0) as at, col2 as v, "
        f"'2024-01' as month from values {listed}",
    )


def over_events(project, name, where="", **config):
    project.model(
        name,
        f"{{{{ config({ {'materialized': 'incremental', **config}!r}) }}}} select * from {{{{ ref('events') }}}} e "
        f"{{% if is_incremental() %}} {where} {{% endif %}}",
    )


def days(project, name):
    return project.rows(f"select day(at), v from {{schema}}.{name} order by all")


NEWER = "where at > (select max(at) from {{ this }})"
MICROBATCH = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "day", "begin": "2024-01-01"}


def sample(start, end):
    return "--sample", f"{{start: '2024-01-0{start}', end: '2024-01-0{end}'}}"


def window(start, end):
    return "--event-time-start", f"2024-01-0{start}", "--event-time-end", f"2024-01-0{end}"


def test_empty_leaves_an_existing_table_as_it_is(project):
    events(project, 1)
    over_events(project, "whole", incremental_strategy="insert_overwrite")
    project.dbt("run")

    assert project.dbt("run", "--empty", "-s", "whole").results["whole"].adapter_response["code"] == "NO_DATA"
    assert days(project, "whole") == [(1, "a")]


@pytest.mark.slow
def test_a_sample_moves_no_filter_past_real_rows_and_still_finds_a_broken_model(project):
    events(project, 1)
    over_events(project, "newer", NEWER)
    project.dbt("run")
    events(project, 1, 2, 3)

    project.dbt("run", *sample(3, 4))
    project.dbt("run", "--empty", "--full-refresh", "-s", "newer")
    assert days(project, "newer") == [(1, "a")]
    project.dbt("run", "-s", "newer")
    assert days(project, "newer") == [(1, "a"), (2, "a"), (3, "a")]

    over_events(project, "newer", "where no_such_column")
    assert "no_such_column" in project.dbt("run", "--empty", "-s", "newer", ok=False).output


@pytest.mark.slow
def test_the_first_real_run_replaces_a_table_that_a_sample_made(project):
    events(project, 1, 2, 3)
    over_events(project, "newer", NEWER)
    over_events(project, "in_parquet", NEWER, file_format="parquet")
    over_events(project, "batched", **MICROBATCH, partition_by="at")
    over_events(project, "filled", NEWER)
    project.dbt("run", *sample(2, 4))
    assert days(project, "newer") == days(project, "batched") == [(2, "a"), (3, "a")]
    project.rows("insert into {schema}.filled values (timestamp '2024-01-09', 'by hand', '2024-01')")

    results = project.dbt("run", *window(1, 2), "--exclude", "events", ok=False).results

    assert days(project, "newer") == days(project, "in_parquet") == [(1, "a"), (2, "a"), (3, "a")]
    assert days(project, "batched") == [(1, "a")]
    assert "others have added rows to it" in results["filled"].message
    assert days(project, "filled") == [(2, "a"), (3, "a"), (9, "by hand")]

    events(project, 4)
    project.dbt("run", "-s", "events", "newer", "in_parquet")
    assert days(project, "newer") == days(project, "in_parquet") == [(day, "a") for day in (1, 2, 3, 4)]


@pytest.mark.slow
def test_a_table_that_the_catalog_lost_keeps_its_rows(project):
    events(project, 1)
    over_events(project, "newer", NEWER)
    project.dbt("run")
    folder, aside = project.lake.path / project.schema / "newer", project.root / "aside"
    shutil.copytree(folder, aside)
    project.rows("drop table {schema}.newer")
    shutil.copytree(aside, folder)
    events(project, 2)

    assert "Run again" in project.dbt("run", ok=False).results["newer"].message
    project.dbt("run", "-s", "newer")
    assert days(project, "newer") == [(1, "a"), (2, "a")]


@pytest.mark.slow
def test_a_microbatch_replaces_its_own_time_whatever_the_partitions(project):
    over_events(project, "monthly", **MICROBATCH, partition_by="month")
    over_events(project, "unpartitioned", **MICROBATCH)
    events(project, 1, 2, 3)
    project.dbt("run", *window(1, 4), ok=None)
    assert days(project, "monthly") == [(1, "a"), (2, "a"), (3, "a")]

    events(project, (1, "b"), (2, "b"))
    project.dbt("run", *window(2, 4))
    assert days(project, "monthly") == days(project, "unpartitioned") == [(1, "a"), (2, "b")]


@pytest.mark.slow
def test_a_microbatch_over_dates_that_are_text(project):
    project.model("events", "{{ config(event_time='at') }} select * from values '2024-01-01', '2024-01-02' t(at)")
    config = {"materialized": "incremental", **MICROBATCH}
    for name, value in {"as_text": "at", "as_date": "date(at)"}.items():
        project.model(name, f"{{{{ config({config!r}) }}}} select {value} as at from {{{{ ref('events') }}}}")
    project.dbt("run", *window(1, 3))
    project.dbt("run", *window(2, 3))
    for name in ("as_text", "as_date"):
        assert project.rows(f"select day(at) from {{schema}}.{name} order by 1") == [(1,), (2,)]


@pytest.mark.slow
def test_a_microbatch_that_would_touch_other_batches_is_refused(project):
    events(project, 1, 2)
    over_events(project, "monthly", **MICROBATCH, partition_by="month", file_format="parquet")
    over_events(project, "daily", **MICROBATCH, partition_by="at", file_format="parquet")
    config = {"materialized": "incremental", **MICROBATCH, "partition_by": "at"}
    project.model("unfiltered", f"{{{{ config({config!r}) }}}} select * from {{{{ ref('events').render() }}}}")

    output = project.dbt("run", *window(1, 3), ok=False).output

    assert "monthly is a parquet table, which is replaced by whole partitions" in output
    assert days(project, "monthly") == [(1, "a")]
    assert days(project, "daily") == [(1, "a"), (2, "a")]
    assert "The model returns 1 row outside its batch" in output
