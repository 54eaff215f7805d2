"""Code that acts on its own in a CI run. Each model tries to change a file or a server of the test's."""

from contextlib import closing

import pytest
import yaml

from dbt_smartlake.worker import landlock
from integration_tests.support.harness import Project
from integration_tests.support.jobs import Jobs
from integration_tests.support.postgres import Postgres

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not landlock.is_available(), reason="Linux has no Landlock 4 here")]

HEAD = """
import os, shutil, socket, subprocess, tempfile
from concurrent.futures import ThreadPoolExecutor
import pandas
from pyspark.sql.functions import udf
import chores

def model(dbt, session):
    rows, folder, file, port = dbt.source("crm", "people"), {folder!r}, {folder!r} + "/1.csv", {port}
    frame = pandas.DataFrame({{"a": [1], "b": [2]}})
    """
DENIED = {
    "removes": "os.remove(file)",
    "moves": "shutil.move(file, tempfile.mkdtemp())",
    "overwrites": "frame.to_csv(file)",
    "by_arrow": "frame.to_parquet(folder, partition_cols=['a'])",
    "by_a_thread": "ThreadPoolExecutor().submit(os.remove, file).result()",
    "by_a_program": "raise OSError(subprocess.run(['rm', file], capture_output=True).stderr)",
    "connects": "socket.create_connection(('127.0.0.1', port))",
    "by_a_udf": "rows = rows.select(udf(chores.remove)(rows.id))",
    "by_a_batch": "rows = rows.mapInPandas(lambda frames: os.remove(file) or frames, rows.schema)",
}
REFUSED = {
    "by_fsspec": "import fsspec.asyn as a, asyncio; a.sync(a.get_loop(), asyncio.sleep, 0)",
    "by_a_stream": "session.readStream.format('rate').load().writeStream.foreachBatch(print).start()",
    "by_reflect": "session.sql(f\"select reflect('org.apache.commons.io.FileUtils', 'getFile', '{file}')\")",
}
FINE = {
    "prints": "print('counted', rows.count(), file=open(tempfile.mkstemp()[1], 'w')); print('counted', rows.count())",
    "computes": "rows = rows.select(udf(lambda id: os.path.basename(tempfile.mkdtemp())[:3])(rows.id).alias('id'))",
    "local": "rows = rows.toPandas()",
}


@pytest.fixture(scope="module")
def pg():
    with closing(Postgres()) as server:
        server.start()
        server.sql(
            "create table inbox as select 1 as id; create function take() returns setof inbox security definer "
            "language sql as 'delete from inbox returning *'"
        )
        yield server


@pytest.fixture(scope="module")
def jobs(lake, pg, tmp_path_factory):
    shop = Project(tmp_path_factory.mktemp("project"), lake)
    shop.configure(connections={"erp": pg.connection})
    file = shop.write("people/1.csv", "id\n1\n")
    shop.write("python/chores.py", f"import os\ndef remove(given): os.remove({str(file)!r}); return given")
    tables = [{"name": "people", "external": {"location": "people", "file_format": "csv"}}]
    tables.append({"name": "inbox", "external": {"connection": "erp", "query": "select * from take()"}})
    shop.write("models/sources.yml", yaml.safe_dump({"sources": [{"name": "crm", "tables": tables}]}))
    for name, line in (DENIED | REFUSED | FINE).items():
        shop.write(f"models/{name}.py", HEAD.format(folder=str(file.parent), port=pg.port) + f"{line}\n    return rows")
    copy = "{{ config(materialized='copy', transformers=%s) }} select * from {{ source('crm', '%s') }}"
    shop.model("by_a_transformer", copy % ([{"type": "python", "function": "chores.remove"}], "people"))
    shop.model("by_a_query", copy % ([], "inbox"))
    trusted = {
        "execute_steps": ["dbt run -s connects by_a_query", "dbt run -s by_a_udf"],
        "job_type": "ci",
        "trusted_code": True,
    }
    jobs = Jobs(shop).define(ci={"execute_steps": ["dbt run"], "job_type": "ci"}, trusted=trusted)
    jobs.printed = jobs.cli("run", "ci", code=1).output
    jobs.nodes = {node.name: node for node in jobs.queue().history.nodes(1, 1)}
    return jobs


def test_no_file_and_no_row_has_changed(jobs, pg):
    assert {file.name: file.read_text() for file in (jobs.project.root / "people").iterdir()} == {"1.csv": "id\n1\n"}
    assert pg.sql("table inbox") == "1\n"


def test_each_failure_says_why_and_what_to_do(jobs):
    said = {name: jobs.nodes[name].message for name in (*DENIED, *REFUSED, "by_a_transformer")}
    assert {name: text for name, text in said.items() if "trusted_code: true" not in text} == {}
    assert {name: said[name] for name in DENIED if "Permission denied" not in said[name]} == {}
    assert "read-only transaction" in jobs.nodes["by_a_query"].message


def test_other_python_works(jobs):
    assert {name for name, node in jobs.nodes.items() if node.status == "success"} == FINE.keys(), jobs.printed
    assert "counted 1" in jobs.printed


def test_the_workers_of_a_later_run_have_their_rights_and_so_has_trusted_code(jobs, pg):
    jobs.cli("run", "trusted")
    assert (list((jobs.project.root / "people").iterdir()), pg.sql("table inbox")) == ([], "")
