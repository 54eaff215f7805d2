"""Without its native library, Hadoop would start `chmod` and `readlink` for each file of a commit."""

import stat
import sys
from pathlib import Path

import pytest

from dbt_smartlake.engine import lifecycle


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_commit_starts_no_process_and_leaves_its_files_as_hadoop_would(lake, tmp_path):
    def page_faults_of_children():
        return Path(f"/proc/{lifecycle.status(lake.profile).jvm_pid}/stat").read_text().rpartition(")")[2].split()[8]

    folder = tmp_path / "at 12:00"
    table, log = f"delta.`{folder}`", folder / "_delta_log"
    lake.session.sql(f"create table {table} (id int) using delta")
    before = page_faults_of_children()
    lake.session.sql(f"alter table {table} set tblproperties (note = 'kept')")

    assert page_faults_of_children() == before
    written = {file.name: stat.S_IMODE(file.stat().st_mode) for file in log.glob(f"*{1:020}*")}
    assert written == dict.fromkeys([f"{1:020}.json", f"{1:020}.crc", f".{1:020}.json.crc", f".{1:020}.crc.crc"], 0o644)
    assert lake.session.rows(f"describe detail {table}")[0]["properties"] == [("note", "kept")]
