"""kill -9 of the commands that rewrite a history's past, each time just after they have written a file."""

import subprocess
import time

import pytest

from integration_tests.support.erasure import files_that_hold
from integration_tests.support.harness import BIN
from integration_tests.support.repairs import model

pytestmark = pytest.mark.slow

GONE = "zz-forget-me"
VERSIONS = "select id, v, day(valid_from), day(valid_to) from {schema}.h order by 1, 3"


def killed(project, arguments, pattern, count=1):
    """Once `count` more files of the lake match."""
    files = lambda: set(project.lake.path.glob(f"{project.schema}*/{pattern}"))
    before, command = files(), subprocess.Popen([BIN / arguments[0], *arguments[1:]], cwd=project.root)
    try:
        while len(files() - before) < count:
            assert command.poll() is None, f"it ended before {count} of {pattern}"
            time.sleep(0.005)
    finally:
        command.kill()
        command.wait()


def deliver(project, day, value):
    project.write(f"in/2024-01-0{day}.csv", f"id,v\na,{value}\n{GONE},{value}\n")


@pytest.fixture
def shop(project):
    external = "{location: in, file_format: csv}"
    project.write("models/sources.yml", f"sources: [{{name: crm, tables: [{{name: c, external: {external}}}]}}]")
    mode = {"type": "dated_extracts", "extract_time": {"file_name": "[0-9-]{10}"}}
    config = {"materialized": "historize", "unique_key": "id", "execution_mode": mode, "keep_corrections": True}
    project.model("h", model("select * from {{ source('crm', 'c') }}", **config))
    deliver(project, 1, "x")
    deliver(project, 3, "z")
    project.dbt("run")
    return project


def history(*versions, keys=("a", GONE)):
    return [(key, *version) for key in keys for version in versions]


def test_a_late_extract_is_loaded_once(shop):
    deliver(shop, 2, "y")
    before, after = history(("x", 1, 3), ("z", 3, None)), history(("x", 1, 2), ("y", 2, 3), ("z", 3, None))
    for pattern in ("h/*.parquet", "h__corrections/*/*.parquet"):
        killed(shop, ["dbt", "run"], pattern)
        assert shop.rows(VERSIONS) in (before, after)
    shop.dbt("run")
    assert shop.rows(VERSIONS) == after
    kept = shop.rows("select count(*) from {schema}__smartlake.h__corrections where smartlake_change = 'replaced'")
    assert kept == [(4,)]


def test_a_repair_loses_no_version(shop):
    shop.rows("insert into {schema}.h values ('a', 'y', timestamp'2024-01-02', null)")
    before = shop.rows(VERSIONS)
    after = history(("x", 1, 2), ("y", 2, 3), ("z", 3, None), keys="a") + before[3:]
    for pattern in ("h__backup_*/**/*.parquet", "h/*.parquet"):
        killed(shop, ["smartlake", "repair", "h", "--apply"], pattern)
        assert shop.rows(VERSIONS) in (before, after)
    shop.smartlake("repair", "h", "--apply")
    assert shop.rows(VERSIONS) == after


def test_an_erasure_is_finished_and_spares_the_other_keys(shop):
    erase, kept = ["erase", "h", "--key", f"id={GONE}", "--yes"], history(("x", 1, 3), ("z", 3, None), keys="a")
    for pattern in ("h/*.parquet", "h/_delta_log/*.checkpoint.parquet", "h__corrections/_delta_log/*.checkpoint*"):
        killed(shop, ["smartlake", *erase], pattern)
        assert shop.rows(VERSIONS)[:2] == kept
    shop.smartlake(*erase)
    assert (shop.rows(VERSIONS), files_that_hold(shop.lake.path, shop.schema, GONE)) == (kept, [])
    deliver(shop, 2, "y")
    shop.dbt("run")
    assert shop.rows(VERSIONS) == history(("x", 1, 2), ("y", 2, 3), ("z", 3, None), keys="a")
