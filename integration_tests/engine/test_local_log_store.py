"""A log on the local disk is listed as Delta's own store would list it."""

import json
import os
import shutil

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.settings import ANY_LOG_STORE, engine_settings
from dbt_smartlake.errors import SparkError

KEY = "spark.delta.logStore.file.impl"
OLD = 5000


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
    assert [total(lake, folder, f"version as of {version}") for version in (1, 3)] == [1, 6]


def commit_file(folder, version, ending=".json"):
    return folder / "_delta_log" / f"{version:020}{ending}"


@pytest.fixture
def aged(lake, tmp_path):
    """A table with the id 1, whose log begins with a checkpoint at the version OLD. Every third version gets one."""
    young, folder = tmp_path / "young", tmp_path / "aged"
    lake.session.sql(f"create table delta.`{young}` (id int) using delta tblproperties (delta.checkpointInterval = 3)")
    for _ in range(3):
        lake.session.sql(f"insert overwrite delta.`{young}` values (1)")
    shutil.copytree(young, folder, ignore=shutil.ignore_patterns("0*", ".*", "_last_checkpoint"))
    for ending in (".json", ".checkpoint.parquet"):
        shutil.copy(commit_file(young, 3, ending), commit_file(folder, OLD, ending))
    size = json.loads((young / "_delta_log" / "_last_checkpoint").read_text())["size"]
    (folder / "_delta_log" / "_last_checkpoint").write_text(json.dumps({"version": OLD, "size": size}))
    return folder


def total(lake, folder, as_of=""):
    return lake.session.rows(f"select sum(id) as n from delta.`{folder}` {as_of}")[0]["n"]


def test_a_long_logs_folder_is_not_read_for_its_newest_version(lake, aged):
    def is_read_by(action):
        os.utime(aged / "_delta_log", (0, 1))
        action()
        return (aged / "_delta_log").stat().st_atime > 0

    if not is_read_by(lambda: os.listdir(aged / "_delta_log")):
        pytest.skip("This file system does not note when a folder is read.")
    lake.session.sql(f"insert into delta.`{aged}` values (10)")

    assert not is_read_by(lambda: lake.session.sql(f"insert into delta.`{aged}` values (100)"))
    assert not is_read_by(lambda: total(lake, aged))
    assert total(lake, aged) == 111


@pytest.mark.parametrize("checkpoints", ["in one file", "in parts", "v2"])
def test_a_long_log_has_every_version_whatever_its_checkpoints_become(lake, aged, tmp_path, checkpoints):
    policy = "v2" if checkpoints == "v2" else "classic"
    lake.session.sql(f"alter table delta.`{aged}` set tblproperties (delta.checkpointPolicy = '{policy}')")
    with lake.session.settings({"spark.databricks.delta.checkpoint.partSize": "2"} if "parts" in checkpoints else {}):
        for id in (10, 100, 1000, 10_000):
            lake.session.sql(f"insert into delta.`{aged}` values ({id})")
    assert commit_file(aged, OLD + 4, ".checkpoint.parquet").exists() == (checkpoints == "in one file")
    # Delta has a copy in no cache. Without the older commits, it must find the newest checkpoint.
    copy = shutil.copytree(aged, tmp_path / "copy")
    for version in range(OLD, OLD + 4):
        commit_file(copy, version).unlink()

    assert total(lake, aged) == total(lake, copy) == 11_111
    assert [total(lake, aged, f"version as of {OLD + later}") for later in (0, 3)] == [1, 111]


def test_a_commit_that_a_long_log_has_lost_is_not_written_again(lake, aged, tmp_path):
    lake.session.sql(f"alter table delta.`{aged}` set tblproperties (delta.checkpointInterval = 1000)")
    for id in (10, 100):
        lake.session.sql(f"insert into delta.`{aged}` values ({id})")
    copy = shutil.copytree(aged, tmp_path / "copy")
    for ending in (".json", ".crc"):
        commit_file(copy, OLD + 2, ending).unlink()

    with pytest.raises(SparkError, match="DELTA_VERSIONS_NOT_CONTIGUOUS"):
        lake.session.sql(f"insert into delta.`{copy}` values (1000)")
    assert not commit_file(copy, OLD + 2).exists()


def test_a_long_logs_expired_files_are_removed(lake, aged):
    expired = [commit_file(aged, OLD - 1, ending) for ending in (".checkpoint.0000000001.0000000002.parquet", ".json")]
    for file in expired:
        file.write_text("old")
        os.utime(file, (0, 0))

    lake.session.sql(f"insert into delta.`{aged}` values (10)")

    assert not any(file.exists() for file in expired)
    assert total(lake, aged) == 11


@pytest.mark.parametrize(("given", "expected"), [({ANY_LOG_STORE: "own"}, None), ({KEY: "own"}, "own")])
def test_a_profiles_own_store_is_left_alone(tmp_path, given, expected):
    """Delta refuses a store for all schemes beside one for a single scheme."""
    assert engine_settings(Profile(project_root=tmp_path, schema="shop", spark_conf=given)).get(KEY) == expected
