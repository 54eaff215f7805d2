"""`erase`."""

from types import SimpleNamespace

import pytest

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.operations import alter, alter_steps, backups
from dbt_smartlake.operations.erase import purge
from dbt_smartlake.operations.erase.erasure import Erasure, allow_again
from dbt_smartlake.operations.erase.keys import Keys
from dbt_smartlake.operations.model_shapes import ModelShape
from integration_tests.support.erasure import files_that_hold
from integration_tests.support.loads import APR, FEB, JAN, MAR, MAY, Loads, values, write
from integration_tests.support.repairs import confirmed, model, new_schema, restore, with_profile

#: It is the largest of its column, so Delta's statistics have it.
GONE = "zz-forget-me"
PEOPLE = "id string, v string"


def erase(loads, *given):
    return Erasure(loads.target, Keys.of_options(given), None).apply()


def holders(loads, text=GONE):
    return files_that_hold(loads.harness.path, loads.name.schema, text)


class TestATableThatHadTheKey:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        table, rows = Loads(lake, "deduplicate", new_schema(), unique_key="id"), [("a", "x"), (GONE, "x")]
        table.load(JAN, rows, PEOPLE)
        story = SimpleNamespace(table=table, before=holders(table), properties=table.table().properties)
        erase(table, f"ID={GONE}")
        story.after, story.result = holders(table), table.load(FEB, rows, PEOPLE)
        return story

    def test_no_file_holds_it_afterwards(self, story):
        assert {path.suffix for path in story.before} >= {".parquet", ".json"}
        assert story.after == []

    def test_a_later_load_leaves_it_out_and_counts_it(self, story):
        assert story.table.rows("id, v") == [("a", "x")]
        assert story.result.message.endswith(", 1 rows of erased keys left out")

    def test_the_table_keeps_its_properties(self, story):
        assert story.table.table().properties == {**story.properties, "smartlake.erased": story.table.name.key}


@pytest.mark.slow
def test_events_corrections_archive_backups_and_hidden_rows_are_erased(lake):
    config = {"change_time": "at", "keep_corrections": True, "partition_by": "part"}
    config |= {"housekeeping": {"archive": "part = 'old'"}}
    history, columns = (
        Loads(lake, "historize", new_schema(), unique_key="id", **config),
        f"{PEOPLE}, part string, at timestamp",
    )
    history.use_deletion_vectors()
    history.load(MAY, [(key, "a", "old", JAN) for key in ("a", GONE)], columns)
    history.load(MAY, [(key, v, "new", at) for key in ("a", GONE) for v, at in [("b", FEB), ("c", APR)]], columns)
    backups.backup(history.target)
    history.load(MAY, [(GONE, "late", "new", MAR)], columns)
    held_in = " ".join(map(str, holders(history)))
    assert all(f"__{kind}" in held_in for kind in ("archive", "backup", "corrections", "events"))

    erase(history, f"id={GONE}")
    assert holders(history) == []
    history.load(MAY, [(GONE, "d", "new", MAY), ("a", "x", "new", MAR)], columns)
    assert history.rows("id, v") == [("a", "b"), ("a", "c"), ("a", "x")]
    assert "known_at now starts" not in str(history.said)
    restore(history)
    assert history.rows("id, v") == [("a", "b"), ("a", "c")]
    assert holders(history) == []


@pytest.mark.slow
def test_a_partition_of_the_key_goes_and_the_key_may_be_allowed_again(lake):
    table, rows = Loads(lake, "copy", new_schema(), partition_by="id"), [("a", "x"), (GONE, "x")]
    table.load(JAN, rows, PEOPLE)
    erase(table, f"id={GONE}")
    assert holders(table) == []
    table.load(FEB, rows, PEOPLE, run={"full_refresh": True})
    assert table.rows() == rows[:1]
    assert allow_again(table.target, Keys.of_options([f"id={GONE}"])).startswith("1 erased keys may")
    table.load(MAR, rows, PEOPLE)
    assert table.rows() == rows


@pytest.mark.slow
def test_an_erasure_that_is_killed_is_finished_by_running_it_again(lake, monkeypatch):
    history = Loads(lake, "historize", new_schema(), unique_key="id", tblproperties={"delta.checkpointInterval": "5"})
    history.load(JAN, [("a", "x"), (GONE, "x")], PEOPLE)
    properties, checkpoint = history.table().properties, purge._checkpoint

    def killed_after_it(*arguments):
        checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(purge, "_checkpoint", killed_after_it)
        erase(history, f"id={GONE}")
    erase(history, f"id={GONE}")
    assert (holders(history), history.table().properties) == ([], {**properties, "smartlake.erased": history.name.key})
    history.load(MAR, [("a", "x")], PEOPLE)
    history.load(FEB, [("a", "y"), (GONE, "x")], PEOPLE, run={"backfill": [history.name.name]})
    assert history.rows("id, v") == [("a", "x"), ("a", "x"), ("a", "y")]


@pytest.mark.slow
def test_a_load_that_could_not_leave_the_keys_out_is_refused(lake):
    table = Loads(lake, "copy", new_schema(), allow_schema_evolution=True)
    with_profile(table, erase_secret="a long secret of production")
    table.load(JAN, [(7, "x")])
    with table.refused("id is int, and 'seven' is not"):
        erase(table, "id=seven")
    erase(table, "id=007")
    widened = "select cast(7 as decimal(12, 2)) as id, 'x' as v"
    assert table.load(FEB, widened, allow_empty_input=True).metrics["rows_erased"] == 1
    with table.refused("does not return id"):
        table.load(MAR, "select 'x' as v")
    with_profile(table, erase_secret=None)
    with table.refused("a secret that this target lacks"):
        table.load(MAR, [(7, "x")])


@pytest.mark.slow
def test_the_command_asks_and_covers_a_renamed_key_a_stream_and_the_loads_log(project):
    feed = "tblproperties (delta.enableChangeDataFeed = true)"
    project.rows(f"create schema {project.schema}_raw")
    project.rows(
        f"create table {project.schema}_raw.people {feed} as select * from values ('a', 1), ('{GONE}', 1) t(id, n)"
    )
    project.write(
        "models/sources.yml", f"sources: [{{name: raw, schema: {project.schema}_raw, tables: [{{name: people}}]}}]"
    )
    people = "select id as {}, n from {{{{ source('raw', 'people') }}}}".format
    project.model("mirror", model(people("id"), materialized="stream", unique_key="id"))
    project.model("h", model(people("id"), materialized="historize", unique_key="id"))
    project.model("report", "select count(*) as n from {{ ref('h') }}")
    project.dbt("run")
    project.model("h", model(f"{people('id')} union all select '{GONE}', 2", materialized="historize", unique_key="id"))
    assert GONE in project.dbt("run", "-s", "h", ok=False).results["h"].message
    project.model("h", model(people("person"), materialized="historize", unique_key="person"))
    project.smartlake("alter", "h", "--rename", "id=person", "--apply", "--no-load")

    assert "report is a view model" in project.smartlake("erase", "h+", "--key", "person=a", ok=False).output
    asked = project.smartlake("erase", "h", "--key", f"person={GONE}", ok=False).output
    assert f"{project.schema}.h: 1 rows" in asked and "pass --yes" in asked
    done = project.smartlake("erase", "h", "--key", f"person={GONE}", "--yes").stdout
    assert "downstream: report" in done and "upstream: raw.people" in done
    project.smartlake("erase", "mirror", "--keys-file", str(project.write("keys.csv", f"id\r\n{GONE}\r\n")), "--yes")
    assert files_that_hold(project.lake.path, project.schema, GONE) == []

    project.rows(f"update {project.schema}_raw.people set n = 2")
    results = project.dbt("run").results
    assert [results[name].adapter_response["metrics"]["rows_erased"] for name in ("h", "mirror")] == [1, 1]
    assert project.rows("select * from {schema}.mirror") == [("a", 2)]
    assert project.rows("select person, n from {schema}.h order by n") == [("a", 1), ("a", 2)]


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        (["id=1", "ID=a=b"], Keys(["id"], [["1"], ["a=b"]])),
        (["id=1", "region=eu"], Keys(["id", "region"], [["1", "eu"]])),
    ],
)
def test_options_name_several_keys_or_the_columns_of_one(given, keys):
    assert Keys.of_options(given) == keys


@pytest.mark.parametrize("given", [["id"], ["id="], ["id=1", "region=eu", "id=2"]])
def test_options_that_are_unclear_are_refused(given):
    with pytest.raises(SmartlakeError, match="--key"):
        Keys.of_options(given)


def test_a_keys_file_is_read_as_people_save_it(tmp_path):
    path = write(tmp_path / "keys.csv", "\ufeffRequests\r\n\r\nid;region\r\n007;eu\r\n;\r\n")
    assert Keys.of_file(path, "UTF-8") == Keys(["id", "region"], [("007", "eu")])


@pytest.mark.parametrize(("text", "message"), [("17\n", "keys.csv"), ("id,region\n1,\n", "empty cell")])
def test_a_keys_file_without_a_header_or_a_value_is_refused(tmp_path, text, message):
    with pytest.raises(SmartlakeError, match=message):
        Keys.of_file(write(tmp_path / "keys.csv", text), "UTF-8")


@pytest.mark.slow
def test_a_renamed_column_is_found_in_the_archive_and_a_backup_without_it_is_dropped(lake):
    config = {"save_mode": "append", "partition_by": "v", "housekeeping": {"archive": "v = 'old'"}}
    table, renamed = Loads(lake, "copy", new_schema(), allow_schema_evolution=True, **config), "person string, v string"
    table.load(JAN, [("x", "new")], "other string, v string")
    backups.backup(table.target)
    table.load(FEB, [("a", "old"), (GONE, "old")], PEOPLE)
    shape = ModelShape(table.target, load_strategy("copy", table.config), lake.session.sql(values([], renamed)).schema)
    alter_steps.change(table.target, alter.plan_alter(shape, {"id": "person"}, False).pending)
    table.load(MAR, [("b", "old"), (GONE, "old")], renamed)
    erase(table, f"person={GONE}")
    assert (holders(table), backups.backups(table.target)) == ([], [])
    assert table.sql(f"select coalesce(id, person) from {table.name}__archive order by 1") == [("a",), ("b",)]
    table.load(APR, [("c", "new", "c@example.com")], f"{renamed}, email string")
    with table.refused("has rows from before the table had email"):
        erase(table, "email=c@example.com")


@pytest.mark.slow
def test_a_model_that_is_renamed_keeps_its_erased_keys_and_its_backups(lake):
    old, rows = Loads(lake, "deduplicate", new_schema(), unique_key="id"), [("a", "x"), ("b", "x"), (GONE, "x")]
    old.load(JAN, rows, PEOPLE)
    backups.backup(old.target)
    erase(old, "id=b")
    new = Loads(lake, "deduplicate", old.name.schema, unique_key="id", location=str(old.folder))
    new.load(FEB, rows, PEOPLE, run=confirmed(new))
    erase(new, f"id={GONE}")
    new.load(MAR, rows, PEOPLE)
    assert (new.rows("id"), holders(new)) == ([("a",)], [])
