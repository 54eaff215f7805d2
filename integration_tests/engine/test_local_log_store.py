"""A log on the local disk is listed as Delta's own store would list it."""

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.settings import ANY_LOG_STORE, engine_settings

KEY = "spark.delta.logStore.file.impl"


def test_versions_are_found_from_the_start_and_after_a_checkpoint_among_other_files(lake, tmp_path):
    folder = tmp_path / "at 12:00"
    table, sql = f"delta.`{folder}`", lake.session.sql
    sql(f"create table {table} (id int) using delta tblproperties (delta.checkpointInterval = 2)")
    (folder / "_delta_log" / "notes of 12:00.txt").write_text("mine")
    (folder / "_delta_log" / "dangling").symlink_to(tmp_path / "nowhere")
    for id in (1, 2, 3):
        sql(f"insert into {table} values ({id})")

    assert lake.session.setting(KEY) == "dbt_smartlake.LocalLogStore"
    assert [row["version"] for row in lake.session.rows(f"describe history {table}")] == [3, 2, 1, 0]
    for version, total in ((1, 1), (3, 6)):
        assert lake.session.rows(f"select sum(id) as n from {table} version as of {version}") == [{"n": total}]


@pytest.mark.parametrize(("given", "expected"), [({ANY_LOG_STORE: "own"}, None), ({KEY: "own"}, "own")])
def test_a_profiles_own_store_is_left_alone(tmp_path, given, expected):
    """Delta refuses a store for all schemes beside one for a single scheme."""
    assert engine_settings(Profile(project_root=tmp_path, schema="shop", spark_conf=given)).get(KEY) == expected
