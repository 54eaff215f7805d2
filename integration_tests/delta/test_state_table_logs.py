"""A table that each load adds to beside its own is opened without going through its log."""

import pytest

from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state import quarantine
from dbt_smartlake.state.state_table import KEPT_OUT, StateTable


@pytest.mark.parametrize("kind", ["events_0a1b2c3d", KEPT_OUT, quarantine.ACTION])
def test_only_the_newest_commit_is_read(lake, kind):
    lake = Lake(lake.session, lake.profile, print)
    table = StateTable(lake, TableName("long_logs", "customers"), kind, "id INT")
    lake.session.sql(f"insert into {table.ensure().sql} values (1)")
    first = lake.local_path(table.registered().location) / "_delta_log" / f"{0:020}.json"
    whole = first.read_bytes()

    first.write_text('{"commitInfo": half written')
    try:
        progress = table.registered().progress
    finally:
        first.write_bytes(whole)

    assert (progress.version, progress.seq, progress.metadata) == (1, 2, None)
