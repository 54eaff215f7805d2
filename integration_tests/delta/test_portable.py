"""The profile's `portable_tables`. The judge is a reader that knows none of the features."""

import json

import pytest
from deltalake import DeltaTable

from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS
from integration_tests.support.harness import Project
from integration_tests.support.loads import FEB, JAN, Loads

pytestmark = pytest.mark.slow

CONFIGS = {
    "history": "materialized='historize', unique_key='id', "
    "expectations=[{'name': 'named', 'condition': \"name != 'bad'\", 'on_violation': 'quarantine'}]",
    "latest": "materialized='deduplicate', unique_key='id'",
    "merged": "materialized='copy', save_mode='merge', unique_key='id', "
    "tblproperties={'delta.enableChangeDataFeed': true}",
    "increments": "materialized='incremental', incremental_strategy='merge', unique_key='id', "
    "on_schema_change='sync_all_columns'",
}


def model(project, name, columns="*"):
    project.model(name, f"{{{{ config({CONFIGS[name]}) }}}} select {columns} from {{{{ ref('people') }}}}")


def plain_rows(folder, *columns):
    table = DeltaTable(folder)
    assert table.protocol().min_reader_version == 1, folder
    return sorted(tuple(row.values()) for row in table.to_pyarrow_table(columns=list(columns)).to_pylist())


@pytest.fixture(scope="module")
def shop(tmp_path_factory, lake):
    project = Project(tmp_path_factory.mktemp("project"), lake)
    # As for a large table.
    project.configure(portable_tables=True, spark_conf={MERGE_WRITES_VECTORS: "true"})
    for name in CONFIGS:
        model(project, name)
    project.model("mirror", "{{ config(materialized='stream', unique_key='id') }} select * from {{ ref('merged') }}")
    for people in ("(1, 'ann'), (2, 'bob')", "(1, 'anna'), (2, 'bob'), (3, 'bad')"):
        project.model("people", f"select *, 'x' as fax from values {people} t(id, name)")
        project.dbt("run")
    return project


def test_no_table_that_users_read_needs_a_feature(shop):
    folder, now = shop.lake.path / shop.schema, [(1, "anna"), (2, "bob"), (3, "bad")]
    assert {path.parent.name: plain_rows(path.parent, "id", "name") for path in folder.glob("*/_delta_log")} == {
        **dict.fromkeys(("latest", "merged", "increments", "mirror"), now),
        "history": [(1, "ann"), (1, "anna"), (2, "bob")],
        "history__quarantine": [("3", "bad")],
    }
    assert ("history",) in plain_rows(shop.lake.path / f"{shop.schema}__smartlake" / "loads", "model")


def test_dbts_own_materializations_refuse_what_needs_one(shop):
    model(shop, "increments", "id, name")
    shop.model("spaced", "{{ config(materialized='table') }} select 1 as `the id`")
    results = shop.dbt("run", "-s", "increments", "spaced", ok=False).results
    assert "Dropping fax needs Delta's column mapping" in results["increments"].message
    assert "--full-refresh" in results["increments"].message
    assert "The name of 'the id'" in results["spaced"].message


def test_alter_writes_the_table_anew_to_rename_drop_and_widen(shop):
    model(shop, "latest", "bigint(id) as id, name as first_name")
    shop.smartlake("alter", "latest", "--rename", "name=first_name", "--apply", "--yes")
    folder = shop.lake.path / shop.schema / "latest"
    assert plain_rows(folder, "id", "first_name") == [(1, "anna"), (2, "bob"), (3, "bad")]
    fields = json.loads(DeltaTable(folder).schema().to_json())["fields"]
    assert [(each["name"], each["type"]) for each in fields[:-1]] == [("id", "long"), ("first_name", "string")]


def test_a_load_refuses_what_needs_one_unless_its_model_asks_for_it(lake):
    latest = Loads(lake, "deduplicate", unique_key="id", allow_schema_evolution=True, ignore_old_deleted_columns=True)
    usual = latest.lake
    latest.lake = type(usual)(lake.session, lake.profile.model_copy(update={"portable_tables": True}), print)
    latest.load(JAN, [(1, "a")])
    with latest.refused("Widening id needs Delta's type widening"):
        latest.load(FEB, [(1, "a")], "id bigint, v string")
    with latest.refused("Dropping v needs Delta's column mapping.*\n.*smartlake alter"):
        latest.load(FEB, [(1,)], "id int")
    with latest.refused("The name of 'a b'"):
        latest.load(FEB, [(1, "a", "b")], "id int, v string, `a b` string")

    portable, latest.lake = latest.lake, usual
    latest.load(FEB, [(1, "b")])
    assert plain_rows(latest.folder, "id", "v") == [(1, "b")]

    latest.lake = portable
    latest.load(FEB.replace(day=2), [(1,)], "id int", tblproperties={"delta.columnMapping.mode": "name"})
    assert latest.table().schema.names == ["id", "captured_at"]
