"""Every materialization and operation on a shared catalog, from the local engine and under `remote`.

An engine is the `remote` server, which the project then knows only by its URL, and all tables and files are then in a
bucket. The tests of one catalog are one story, in their order.
"""

import json
from contextlib import nullcontext

import pytest
import yaml

from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import spark_minor
from dbt_smartlake.project.profiles import ProjectOptions
from integration_tests.catalogs.conftest import over_a_bucket
from integration_tests.support.harness import Project
from integration_tests.support.loads import FEB, JAN, MAR
from integration_tests.support.object_store import BUCKET
from integration_tests.support.streams import eventually, stopped_afterwards

pytestmark = pytest.mark.slow

PEOPLE = "{{ source('crm', 'people') }}"
FEED = "tblproperties={'delta.enableChangeDataFeed': true}"
SQL = {
    "plain": ("'table', persist_docs={'relation': true}", f"select people.id, people.v from {PEOPLE}"),
    "shown": ("'view'", "select * from {{ ref('plain') }} join {{ ref('kinds') }} using (v)"),
    "grown": ("'incremental', unique_key='id', incremental_strategy='merge'", f"select * from {PEOPLE}"),
    "history": ("'historize', unique_key='id', allow_schema_evolution='additions'", f"select * from {PEOPLE}"),
    "from_events": (
        "'historize', unique_key='id', change_time='at', execution_mode='change_feed'",
        "select * from {{ source('crm', 'events') }}",
    ),
    "latest": (
        "'deduplicate', unique_key='id', expectations=[{'name': 'b', 'condition': 'v != \"b\"', "
        "'on_violation': 'quarantine'}]",
        f"select * from {PEOPLE}",
    ),
    "merged": (f"'copy', save_mode='merge', unique_key='id', {FEED}, retention_hours=168", f"select * from {PEOPLE}"),
    "mirror": ("'stream', unique_key='id'", f"select * from {PEOPLE}"),
    "cut": ("'truncate', truncate_partitions={'kind': ['old']}", "select * from {{ source('crm', 'sales') }}"),
    "emptied": ("'truncate'", "select * from {{ source('crm', 'scraps') }}"),
    "sent": ("'file_transfer', from_path='@outbox', to_path='@sent', min_age_seconds=0", ""),
}
PYTHON = {
    "split": """
def model(dbt, session):
    dbt.config(materialized="transform", outputs={"odd": {}, "even": {}})
    rows = dbt.source("crm", "people")
    return {"odd": rows.where("id % 2 = 1"), "even": rows.where("id % 2 = 0")}
""",
    "mended": """
def model(dbt, session):
    dbt.config(materialized="file_transform", from_path="@outbox", to_path="@mended", min_age_seconds=0)
    return lambda source, target: target.write(source.read().upper())
""",
}
SNAPSHOT = {"name": "snap", "relation": "source('crm', 'people')"}
SNAPSHOT["config"] = {"unique_key": "id", "strategy": "check", "check_cols": "all"}


class Team(Project):
    """It writes one catalog. In Unity Catalog, its input is a catalog-managed table of another."""

    def __init__(self, root, lake, catalog, source_catalog, store):
        super().__init__(root, lake)
        self.own, self.crm = f"{catalog}.{self.schema}", f"{source_catalog}.{self.schema}_crm"
        self.is_unity, self.store, place = catalog != "spark_catalog", store, {}
        files = f"s3a://{BUCKET}/{self.schema}/" if store else ""
        if store:
            place = dict.fromkeys(("jars", "maven_packages", "spark_conf"))
            place |= {"remote": lifecycle.status(lake.profile).url, "connections": {"bucket": store.connection("")}}
            self.write(
                "dbt_project.yml", "{name: shop, profile: shop, models: {shop: {from_events: {+connection: bucket}}}}"
            )
        self.configure(catalog=catalog, erase_secret="a secret of the team's", **lake.keys | place)
        tables = [{"name": name} for name in ("people", "events", "sales")]
        tables[0]["freshness"] = {"warn_after": {"count": 1, "period": "day"}}
        tables.append({"name": "scraps", "external": {"location": f"{files}scraps", "file_format": "csv"}})
        source = {"name": "crm", "database": source_catalog, "schema": f"{self.schema}_crm", "tables": tables}
        models = [{"name": "plain", "description": "All people."}]
        self.write("models/all.yml", yaml.safe_dump({"sources": [source], "snapshots": [SNAPSHOT], "models": models}))
        self.write("seeds/kinds.csv", "v,kind\na,first\nb,second\nc,third\n")
        self.left_out = {"shown", "cut", "emptied"} if self.is_unity and spark_minor() == "4.1" else set()
        for name in SQL.keys() - self.left_out:
            self.model(name, f"{{{{ config(materialized={SQL[name][0].replace('@', files)}) }}}} {SQL[name][1]}")
        for name in PYTHON.keys() - self.left_out:
            self.write(f"models/{name}.py", PYTHON[name].replace("@", files))
        folder = f"{lake.profile.catalogs[source_catalog].root}/{self.schema}_crm"
        managed = ", 'delta.feature.catalogManaged' = 'supported'" * self.is_unity
        feed = f"using delta tblproperties ('delta.enableChangeDataFeed' = true{managed})"
        self.rows("create schema {crm}" + f" location '{folder}'" * (not self.is_unity))
        self.rows(f"create table {{crm}}.people (id int, v string) {feed}")
        self.rows(f"create table {{crm}}.events (id int, v string, at timestamp) {feed}")
        self.rows(f"create table {{crm}}.sales (id int, kind string) partitioned by (kind) location '{folder}/sales'")

    def rows(self, sql):
        return super().rows(sql.replace("{own}", self.own).replace("{crm}", self.crm))

    def table(self, name, columns="id, v"):
        return self.rows(f"select {columns} from {{own}}.{name} order by all")

    def file(self, path):
        return self.store.files.cat(f"{BUCKET}/{self.schema}/{path}") if self.store else (self.root / path).read_bytes()

    def deliver(self, time, rows):
        self.rows(f"insert overwrite {{crm}}.people values {rows}")
        self.rows(f"insert into {{crm}}.events select *, timestamp '{time}' from values {rows}")
        self.rows("insert into {crm}.sales values (1, 'old'), (2, 'new')")
        for folder in ("outbox", "scraps"):
            path = f"{folder}/{time.month}.csv"
            self.store.put(f"{self.schema}/{path}", b"v\na\n") if self.store else self.write(path, "v\na\n")
        self.dbt("build", vars={"reference_timestamp": time})


@pytest.fixture(scope="module", params=["unity", "unity remote", "hive", "hive remote"])
def team(request, tmp_path_factory):
    kind, *remote = request.param.split()
    catalogs = ("main", "other") if kind == "unity" else ("spark_catalog", "spark_catalog")
    store = request.getfixturevalue("store") if remote else None
    with over_a_bucket(kind, store, tmp_path_factory) if store else nullcontext(request.getfixturevalue(kind)) as lake:
        team = Team(tmp_path_factory.mktemp("team"), lake, *catalogs, store)
        team.deliver(JAN, "(1, 'a'), (2, 'b')")
        team.deliver(FEB, "(1, 'c'), (4, 'a')")
        yield team


VERSIONS = [(1, "a", FEB), (1, "c", None), (2, "b", FEB), (4, "a", None)]


def test_every_materialization_loads_twice(team):
    now, ever = [(1, "c"), (4, "a")], [(1, "c"), (2, "b"), (4, "a")]
    expected = {"plain": now, "shown": now, "mirror": now, "latest": now, "grown": ever, "merged": ever}
    expected |= {"split__odd": now[:1], "split__even": now[1:], "latest__quarantine": [("2", "b")]}
    expected |= {name: [(1, "a"), *ever] for name in ("snap", "from_events")}
    expected = {name: rows for name, rows in expected.items() if name not in team.left_out}
    assert {name: team.table(name) for name in expected} == expected
    assert team.table("history", "id, v, valid_to") == VERSIONS
    if "cut" not in team.left_out:
        assert team.table("cut", "kind") == [("new",), ("new",)]
    if "emptied" not in team.left_out:
        assert team.table("emptied", "v") == []
    assert (len(team.table("sent", "path")), team.file("mended/2.csv")) == (2, b"V\nA\n")
    assert not list(team.lake.path.glob(f"{team.schema}*")), "Nothing of it is in the local lake."


def test_docs_and_freshness_know_its_tables(team):
    team.dbt("docs", "generate")
    found = json.loads((team.root / "target/catalog.json").read_text())
    plain, people = found["nodes"]["model.shop.plain"], found["sources"]["source.shop.crm.people"]
    assert (list(plain["columns"]), plain["metadata"]["comment"]) == (["id", "v"], "All people.")
    assert (people["metadata"]["database"], people["stats"]["rows"]["value"]) == (team.crm.partition(".")[0], 2)
    assert len(found["nodes"]) == len({*SQL, *PYTHON, "snap", "kinds"} - team.left_out)
    assert team.dbt("source", "freshness").results["people"].status == "pass"


def test_the_repairs_work(team):
    versions = lambda: team.table("history", "id, v, valid_to")
    first = [(1, "a", None), (2, "b", None)]
    newest, _ = json.loads(team.smartlake("loads", "history", "--json").stdout)
    assert "1 new" in team.smartlake("diff", "history", "--from", str(JAN), "--to", str(FEB)).stdout
    team.smartlake("backup", "history")
    team.smartlake("undo", "--run", newest["run_id"], "--select", "history", "--yes")
    assert versions() == first
    assert "1 new, 1 changed, 1 deleted" in team.smartlake("plan", "history").stdout
    team.smartlake("restore", "history", "--yes")
    assert versions() == VERSIONS
    team.smartlake("rewind", "history", "--to", str(JAN), "--yes")
    assert versions() == first
    team.smartlake("pause", "history")
    assert "paused" in team.dbt("run", "--select", "history").results["history"].message
    team.smartlake("resume", "history")
    team.smartlake("repair", "history")
    team.smartlake("erase", "history", "--key", "id=1", "--yes")
    team.model("history", f"{{{{ config(materialized={SQL['history'][0]}) }}}} select id, v as w, 7 as n from {PEOPLE}")
    team.smartlake("alter", "history", "--rename", "v=w", "--apply", "--no-load", "--no-backup", "--yes")
    team.dbt("run", "--select", "history", vars={"reference_timestamp": MAR})
    assert team.table("history", "id, w, n, valid_to") == [(2, "b", None, MAR), (4, "a", 7, None)]
    team.smartlake("reload", "from_events", "--yes")


def test_a_started_stream_follows_its_input(team):
    with stopped_afterwards(ProjectOptions(team.root, team.root)):
        team.smartlake("stream", "start", "mirror")
        team.rows("update {crm}.people set v = 'b' where id = 1")
        eventually(lambda: team.table("mirror") == [(1, "b"), (4, "a")], pause=2)


def test_a_model_changes_its_materialization_and_a_history_is_protected(team):
    if "shown" not in team.left_out:
        team.model("plain", f"{{{{ config(materialized='view') }}}} select * from {PEOPLE}")
        team.model("shown", "{{ config(materialized='table') }} select *, 1 as n from {{ ref('plain') }}")
        team.dbt("run", "--select", "plain shown")
        assert team.table("shown", "id, n") == [(1, 1), (4, 1)]
    team.model("latest", "{{ config(materialized='table') }} select 1 as id")
    assert "protected" in team.dbt("run", "--select", "latest", ok=False).output


def test_a_clone_and_an_empty_run_go_to_another_schema(team):
    team.model("grown", f"{{{{ config(materialized='table', shallow_clone=true) }}}} select people.id from {PEOPLE}")
    team.dbt("run", "--select", "grown")
    team.write("state/manifest.json", (team.root / "target/manifest.json").read_text())
    team.configure(schema=f"{team.schema}_dev")
    try:
        team.dbt("clone", "--state", str(team.root / "state"), "--select", "merged grown")
        assert team.rows("select count(*) from {own}_dev.merged join {own}_dev.grown using (id)") == [(2,)]
        team.rows("drop table {own}_dev.grown")  # Unity Catalog leaves its files.
        team.dbt("clone", "--state", str(team.root / "state"), "--select", "grown")
        assert team.rows("select count(*) from {own}_dev.grown") == [(2,)]
        team.dbt("run", "--empty", "--select", "grown")
        assert team.rows("select * from {own}_dev.grown") == []
    finally:
        team.configure(schema=team.schema.removesuffix("_dev"))


def test_a_catalog_managed_table_and_an_unknown_catalog_are_refused_as_targets(team):
    if team.is_unity:
        team.rows("create table {own}.managed (id int) tblproperties ('delta.feature.catalogManaged' = 'supported')")
        for kind in ("table", "copy"):
            team.model("managed", f"{{{{ config(materialized='{kind}') }}}} select 1 as id")
            assert "can be an input but cannot be written" in team.dbt("run", "--select", "managed", ok=False).output
    team.model("lost", "{{ config(database='mian') }} select 1 as id")
    assert "There is no catalog named mian" in team.dbt("run", "--select", "lost", ok=False).output
