"""Unity Catalog beside a lake's own catalog."""

import fcntl
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from dbt_smartlake.engine.installation import spark_minor
from integration_tests.support.harness import Project
from integration_tests.support.loads import FEB, JAN, Loads
from integration_tests.support.postgres import free_port

pytestmark = pytest.mark.slow

SOURCE = "sources: [{name: crm, tables: [{name: people, external: {location: people, file_format: csv}}]}]"
PEOPLE = "select * from {{ source('crm', 'people') }}"


@pytest.fixture
def shop(unity, tmp_path):
    project = Project(tmp_path / "project", unity)
    project.configure(**unity.keys)
    project.write("models/sources.yml", SOURCE)
    project.write("people/1.csv", "id,at\n1,2024-01-01\n")
    return project


def test_a_history_moves_into_it_with_its_events_and_the_lakes_own_models_read_it(shop, unity):
    config = "materialized='historize', unique_key='id', change_time='at', execution_mode='new_files'"
    shop.model("history", f"{{{{ config({config}) }}}} {PEOPLE}")
    shop.dbt("run")
    shop.model("history", f"{{{{ config({config}, database='main') }}}} {PEOPLE}")
    assert "Give one of them another schema" in shop.dbt("run", ok=False).output
    root = Path(unity.keys["catalogs"]["main"]["location"])
    for suffix in ("", "__smartlake"):
        shutil.copytree(unity.path / f"{shop.schema}{suffix}", root / f"{shop.schema}_team{suffix}")
    shop.model("history", f"{{{{ config({config}, database='main', schema='team') }}}} {PEOPLE}")
    shop.model("own", "select id from {{ smartlake_current(ref('history')) }}")
    shop.write("people/2.csv", "id,at\n2,2024-01-02\n")
    assert "is loaded by" in shop.dbt("run", ok=False).output
    assert "1 new" in shop.dbt("run", vars={"confirm_repair": "history"}).results["history"].message
    assert shop.rows("select * from {schema}.own order by id") == [("1",), ("2",)]
    assert shop.rows("select id from {schema}.history") == [("1",)]
    assert unity.keys["catalogs"]["main"]["token"] not in shop.log


@pytest.mark.skipif(spark_minor() == "4.1", reason="Spark 4.1 has no views in Unity Catalog")
def test_a_view_that_it_refuses_leaves_the_old_one(shop):
    shop.configure(catalog="main")
    shop.model("shown", "select 1 as id")
    shop.dbt("run")
    shop.model("shown", PEOPLE)
    assert "Make the model a table" in shop.dbt("run", ok=False).output
    shop.model("shown", "{{ config(materialized='table') }} select int(raise_error('no')) as id")
    shop.dbt("run", ok=False)
    assert shop.rows("select * from main.{schema}.shown") == [(1,)]


@pytest.mark.parametrize("wrong", ["token", "unity_catalog", "name"])
def test_a_wrong_entry_says_what_to_check(shop, unity, wrong):
    changed = {"token": {"token": "wr0ng"}, "unity_catalog": {"unity_catalog": f"http://127.0.0.1:{free_port()}"}}
    name = "mian" if wrong == "name" else "main"
    shop.configure(catalog=name, catalogs={name: unity.keys["catalogs"]["main"] | changed.get(wrong, {})})
    shop.model("one", "select 1 as id")
    assert "Check that the server in unity_catalog runs" in shop.dbt("run", ok=False).output


def test_a_commit_waits_for_that_of_another_engine(unity):
    log = Loads(unity, "copy", save_mode="append")
    log.load(JAN, [(1, "a")])
    with ThreadPoolExecutor() as pool, (log.folder / "_delta_log/.smartlake.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        load = pool.submit(log.load, FEB, [(2, "b")])
        while len(log.data_files()) < 2 and not load.done():
            wait([load], 0.2)
        wait([load], 5)
        assert len(log.commit_files()) == 1
    assert (load.result().code, len(log.commit_files())) == ("OK", 2)


@pytest.mark.skipif(spark_minor() == "4.1", reason="Spark 4.1 has no views in Unity Catalog")
def test_a_table_that_was_dropped_is_made_again_among_its_files(shop):
    shop.configure(catalog="main")
    shop.write("tests/none.sql", "{{ config(store_failures=true) }} select * from {{ ref('one') }} where id < 0")
    for number, kind in enumerate(("table", "view", "table")):
        shop.model("one", f"{{{{ config(materialized='{kind}') }}}} select {number} as id")
        shop.dbt("build")
    assert shop.rows("select * from main.{schema}.one") == [(2,)]


def test_a_table_with_a_location_is_no_laptops_own_and_can_be_cloned_from_the_lakes_catalog(shop, unity):
    shop.model("one", "{{ config(materialized='table') }} select 1 as id")
    shop.write(
        "models/placed.py",
        "def model(dbt, session):\n"
        f"    dbt.config(materialized='copy', database='main', location='placed_{shop.schema}')\n"
        "    return session.createDataFrame([(dbt.this.database,)], 'name string')\n",
    )
    shop.dbt("run")
    assert shop.rows("select * from main.{schema}.placed") == [("main",)]
    named = shop.rows("show tblproperties main.{schema}.placed ('smartlake.target')")
    assert named == [("smartlake.target", unity.keys["catalogs"]["main"]["location"])]
    shop.write("state/manifest.json", (shop.root / "target/manifest.json").read_text())
    shop.configure(catalog="main", schema=f"{shop.schema}_dev")
    shop.dbt("clone", "--state", str(shop.root / "state"), "--select", "one")
    assert shop.rows("select * from main.{schema}.one") == [(1,)]
