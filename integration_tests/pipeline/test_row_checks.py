"""Expectations, repeats and bad values in table loads, and the quarantine."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.operations.erase.erasure import Erasure
from dbt_smartlake.operations.erase.keys import Keys
from dbt_smartlake.pipeline.quarantining import Quarantining
from integration_tests.support.erasure import files_that_hold
from integration_tests.support.extracts import TODAY, DatedHistory
from integration_tests.support.loads import APR, FEB, JAN, MAR, Loads, counts, file_source, table_source, write
from integration_tests.support.quarantine import expect, quarantined
from integration_tests.support.repairs import ALL, EVENT, model, new_schema, undo
from integration_tests.support.streams import FEED
from integration_tests.support.workbooks import workbook

slow = pytest.mark.slow
HAS_V = [expect("has_v", "v != ''")]


class TestAHistoryWithExpectations:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        checks = [*HAS_V, expect("no_d", "v not like '%d%'", "drop"), expect("no_w", "v != 'w'", "warn")]
        history = Loads(lake, "historize", unique_key="id", expectations=[*checks, expect("small", "id < 10", "fail")])
        history.load(JAN, [(key, "a") for key in range(1, 6)])
        rows = [(1, None), (2, "d"), (3, "w"), (4, "b"), (6, "")]
        with history.refused(r"small \(id < 10\) is violated by 1 row, such as \(id=11, v=x\)"):
            history.load(FEB, [*rows, (11, "x")])
        with history.refused("pct_quarantined = 40 meets"):
            history.load(FEB, rows, metrics_fail_condition="key = 'pct_quarantined' and value > 1")
        return SimpleNamespace(history=history, result=history.load(FEB, rows, run={"run_id": "second"}))

    def test_a_rejected_row_leaves_its_key_open(self, story):
        assert story.history.sql("select id, v from {this} where valid_to is null order by 1") == [
            (1, "a"),
            (2, "a"),
            (3, "w"),
            (4, "b"),
        ]

    def test_the_quarantine_has_the_rows_of_the_committed_load(self, story):
        assert quarantined(story.history, "id, v, smartlake_violations, smartlake_run_id") == [
            ("1", None, ["has_v", "no_d", "no_w"], "second"),
            ("6", "", ["has_v"], "second"),
        ]

    def test_each_is_counted(self, story):
        wanted = {"violations.has_v": 2, "violations.no_d": 2, "violations.small": 0, "rows_read": 5, "pct_dropped": 20}
        assert story.result.metrics.items() >= wanted.items()
        assert story.result.message == "0 new, 2 changed, 1 deleted, 2 quarantined, 1 dropped"
        assert story.history.said[-1].endswith("warning: the expectation no_w is violated by 2 rows.")


@slow
def test_a_killed_load_is_quarantined_once_and_undo_takes_it_back(lake, monkeypatch):
    table = Loads(lake, "copy", save_mode="append", expectations=HAS_V, acl={"permission": "700"})

    def killed(*arguments, **keys):
        raise KeyboardInterrupt

    table.load(JAN, [(1, "a"), (2, None)])
    for step, key in (
        ("dbt_smartlake.pipeline.target_table.TargetTable.commit", 3),
        (f"{Quarantining.__module__}.Quarantining.publish", 4),
    ):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(step, killed)
            table.load(FEB, [(key, None)])
    assert quarantined(table, "id") == [("2",)]
    table.load(MAR, [(5, None, 1)], "id int, v string, `a b` int", allow_schema_evolution=True, run={"run_id": "last"})
    assert quarantined(table, "id, `a b`") == [("2", None), ("4", None), ("5", "1")]
    folder = table.folder.with_name(f"{table.name.name}__quarantine")
    assert {path.stat().st_mode & 0o77 for path in (folder, *folder.rglob("*"))} == {0}
    undo(table, "last")
    assert quarantined(table, "id") == [("2",), ("4",)]


@slow
def test_a_change_feed_judges_only_its_changes_and_deletes_no_rejected_key(lake):
    source = table_source(lake, f"{FEED} as select * from values (1, 'a'), (2, 'a'), (3, null) t(id, v)")
    config = {"save_mode": "merge", "unique_key": "id", "execution_mode": "change_feed", "expectations": HAS_V}
    table = Loads(lake, "copy", **config)
    table.load(JAN, ALL, inputs=[source])
    lake.rows(f"update {source.relation.sql} set v = null where id = 1")
    lake.rows(f"delete from {source.relation.sql} where id = 2")
    table.load(FEB, ALL, inputs=[source])
    assert (table.rows(), quarantined(table, "id")) == ([(1, "a")], [("1",), ("3",)])


@slow
def test_differing_repeats_are_quarantined_and_their_key_stays(lake):
    history = Loads(lake, "historize", unique_key="id", sequence_by="n", on_duplicate_key="quarantine")
    history.load(JAN, [(1, "a", 0), (2, "a", 0), (3, "a", 0)], "id int, v string, n int")
    rows = [(1, "x", 2), (1, "y", 2), (1, "old", 1), (2, "b", 2), (2, "c", 1), (3, "b", 1), (3, "b", 1)]
    result = history.load(FEB, rows, "id int, v string, n int")
    assert (counts(result), result.metrics["violations.duplicate_key"], result.metrics["rows_read"]) == (
        (0, 2, 0),
        3,
        7,
    )
    assert quarantined(history, "id, v") == [("1", "old"), ("1", "x"), ("1", "y")]

    events = Loads(lake, "historize", unique_key="id", change_time="at", on_duplicate_key="quarantine")
    events.load(APR, [(1, "a", JAN), (1, "x", FEB), (1, "y", FEB), (1, "b", MAR)], EVENT)
    assert events.versions(1) == [("a", JAN, MAR), ("b", MAR, None)]


def typed(folder, file_format="csv", **external):
    source = file_source(folder, file_format, on_bad_value="quarantine", **external)
    return replace(source, column_types={"id": "int", "n": "decimal(5, 1)"})


SAVED = {
    "csv": lambda rows: "id,n\n" + "".join(f"{key},{n}\n" for key, n in rows),
    "json": lambda rows: json.dumps([{"id": key, "n": n} for key, n in rows]),
    "xlsx": lambda rows: workbook([("id", "n"), *rows]),
}


@slow
@pytest.mark.parametrize("file_format", SAVED)
def test_a_row_with_a_bad_value_is_quarantined_with_its_file(lake, tmp_path, file_format):
    history, file = Loads(lake, "historize", unique_key="id"), tmp_path / f"in.{file_format}"
    for time, rows in ((JAN, [(1, 1), (2, 1), (3, 1), (4, 1)]), (FEB, [(1, "n/a"), (2, 1.25), (3, 2), ("x", 1)])):
        content = SAVED[file_format](rows)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = history.load(time, "select * from {0} where n > 0", inputs=[typed(tmp_path, file_format)])
    assert result.message == "0 new, 1 changed, 1 deleted, 3 quarantined"
    assert quarantined(history, "id, n, smartlake_violations[1], smartlake_file") == [
        ("1", "n/a", "bad_value.n", str(file)),
        ("2", "1.25", "bad_value.n", str(file)),
        ("x", "1.0", "bad_value.id", str(file)),
    ]


@slow
def test_the_model_says_which_key_a_bad_value_belongs_to_and_erase_finds_it(lake, tmp_path):
    history, renamed = Loads(lake, "historize", new_schema(), unique_key="key"), "select id as key, n, name from {0}"
    load = lambda time, query: history.load(time, query, inputs=[typed(tmp_path)])
    write(tmp_path / "in.csv", "id,n,name\n1,1,zz-forget-me\n2,1,a\n3,1,a\n")
    load(JAN, renamed)
    write(tmp_path / "in.csv", "id,n,name\n1,oops,zz-forget-me\n2,1,a\n")
    with history.refused("gives no key for some"):
        load(FEB, f"{renamed} where n > 0")
    assert counts(load(FEB, renamed)) == (0, 0, 1)
    Erasure(history.target, Keys.of_options(["key=1"]), None).apply()
    load(MAR, renamed)
    assert files_that_hold(lake.path, history.name.schema, "zz-forget-me") == []


@slow
def test_bad_values_in_many_extracts_hold_their_keys_each_in_its_own(lake, tmp_path):
    history = DatedHistory(lake, tmp_path)
    for number in range(1, 11):
        history.deliver(number, {"1": "oops" if number == 3 else "1", **({"2": "1"} if number != 3 else {})}, "id,n")
    assert history.load(TODAY, ALL, inputs=[typed(history.source)]).message.startswith("10 extracts")
    assert history.spans("id") == [(1, 1, None), (2, 1, 3), (2, 4, None)]
    assert quarantined(history, "n, day(smartlake_reference_timestamp)") == [("oops", 3)]


@slow
def test_through_dbt_a_folder_adds_its_expectations_and_other_readers_still_fail(project):
    project.write("in.csv", "id,v\n1,a\n2,\nx,b\n4,long\n")
    table = {"name": "c", "external": {"location": "in.csv", "file_format": "csv", "on_bad_value": "quarantine"}}
    sources = [{"name": "crm", "tables": [{**table, "columns": [{"name": "id", "data_type": "int"}]}]}]
    project.write("models/sources.yml", json.dumps({"sources": sources}))
    project.write(
        "dbt_project.yml", json.dumps({"name": "shop", "profile": "shop", "models": {"+expectations": HAS_V}})
    )
    rows = "select * from {{ source('crm', 'c') }}"
    project.model("good", model(rows, expectations=[expect("short", "length(v) = 1 or v is null")]))
    columns = [
        {"name": "id", "data_type": "int"},
        {"name": "v", "data_type": "string", "constraints": [{"type": "not_null"}]},
    ]
    contract = {"name": "good", "config": {"contract": {"enforced": True}}, "columns": columns}
    project.write("models/good.yml", json.dumps({"models": [contract]}))
    project.model("bad", "select id from {{ smartlake_quarantine(ref('good')) }}")
    project.model("plain", model(rows, materialized="table"))
    project.model("wrong", model(rows, expectations=[expect("typo", "vv = 1")]))
    project.write(
        "models/both.py",
        "def model(dbt, session):\n    dbt.config(materialized='transform', outputs=['a', 'b'])\n"
        "    return {'a': dbt.source('crm', 'c'), 'b': dbt.source('crm', 'c')}\n",
    )
    results = project.dbt("run", ok=False).results
    assert sorted(project.rows("select * from {schema}.bad")) == [("2",), ("4",), ("x",)]
    assert "does not fit the type int" in results["plain"].message
    assert "The expectation typo is not a condition" in results["wrong"].message
    assert results["both"].message == "a: 2 written, 0 replaced, 2 quarantined; b: 2 written, 0 replaced, 1 quarantined"


@pytest.mark.parametrize("names", [["a", "A"], ["bad_value"], ["has email"]])
def test_a_name_that_could_not_name_a_metric_is_refused(names):
    with pytest.raises(ConfigError, match="expectations"):
        load_strategy("copy", {"expectations": [expect(name, "true") for name in names]})


@slow
def test_a_key_that_the_model_computes_is_never_closed_for_a_bad_value(lake, tmp_path):
    history = Loads(lake, "historize", unique_key="id")
    write(tmp_path / "in.csv", "id,n\n1,1\n2,1\n")
    rows = "select id + 10 as id, n from {0} where n > 0 union all select 99, 1"
    history.load(JAN, rows, inputs=[typed(tmp_path)])
    write(tmp_path / "in.csv", "id,n\n1,oops\n2,1\n")
    with history.refused("gives no key for some"):
        history.load(FEB, rows, inputs=[typed(tmp_path)])
    appended = Loads(lake, "copy", save_mode="append", execution_mode={"type": "watermark", "compare_column": "id"})
    with appended.refused("Remove on_bad_value"):
        appended.load(FEB, ALL, inputs=[typed(tmp_path)])


@slow
def test_a_rejected_latest_row_lets_no_older_one_in_and_a_repeated_time_quarantines(lake):
    history, columns = (
        Loads(lake, "historize", unique_key="id", sequence_by="n", expectations=HAS_V),
        "id int, v string, n int",
    )
    history.load(JAN, [(1, "old", 1), (1, "new", 2)], columns)
    history.load(JAN, [(1, "old", 1), (1, None, 2)], columns)
    assert (history.versions(1), quarantined(history, "n")) == ([("new", JAN, None)], [("2",)])
