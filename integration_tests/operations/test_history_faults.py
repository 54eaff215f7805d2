"""`repair`."""

from types import SimpleNamespace

import pytest

from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.operations.history_faults import HistoryRepair
from integration_tests.support.loads import APR, FEB, JAN, JUN, MAR, MAY, Loads, values
from integration_tests.support.repairs import backed_up, model

COLUMNS = "id int, v string, note string, valid_from timestamp, valid_to timestamp"
#: By key: its versions, and what they must become.
CASES = {
    1: ([("a", JAN, FEB), ("b", FEB, MAR), ("b", APR, None)], [("a", JAN, FEB), ("b", FEB, MAR), ("b", APR, None)]),
    2: ([("a", JAN, MAR), ("b", FEB, None)], [("a", JAN, FEB), ("b", FEB, None)]),
    3: ([("a", JAN, None), ("b", FEB, None)], [("a", JAN, FEB), ("b", FEB, None)]),
    4: ([("x", JAN, JAN), ("a", JAN, None), ("y", MAR, FEB), ("z", None, FEB)], [("a", JAN, None)]),
    5: ([("a", JAN, None), ("a", JAN, None)], [("a", JAN, None)]),
    6: ([("a", JAN, FEB), ("a", FEB, MAR), ("a", MAR, APR), ("b", APR, None)], [("a", JAN, APR), ("b", APR, None)]),
    7: ([("a", JAN, FEB), ("a", JAN, MAR)], [("a", JAN, MAR)]),
    8: ([("a", JAN, None), ("b", JAN, None)], [("b", JAN, None)]),
}


def planned(history, prefer=None):
    return HistoryRepair(history.target, load_strategy("historize", history.config), prefer)


class TestAHistoryWithEveryFault:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake):
        history = Loads(lake, "historize", unique_key="id", historize_blacklist="note")
        rows = [(key, v, str(start), start, end) for key, (given, _) in CASES.items() for v, start, end in given]
        history.sql(f"create table {{this}} as {values(rows, COLUMNS)}")
        story = SimpleNamespace(history=history, before=history.rows(), found=planned(history))
        with history.refused("--prefer EXPRESSION"):
            story.found.apply()
        planned(history, "v").apply()
        return story

    def test_each_kind_is_counted(self, story):
        once = ("no start", "empty interval", "reversed interval", "exact duplicate", "second open version", "overlap")
        counted = {fault.name: fault.count for fault in story.found.faults}
        assert counted == {**dict.fromkeys(once, 1), "same start": 2, "equal neighbours": 2}

    def test_differing_versions_of_one_instant_are_listed(self, story):
        assert [each.split(", ")[::3] for each in story.found.undecided.examples] == [["id=8", "v=a"], ["id=8", "v=b"]]

    def test_they_are_mended_in_one_commit(self, story):
        mended = [(key, *version) for key, (_, versions) in CASES.items() for version in versions]
        assert story.history.sql("select id, v, valid_from, valid_to from {this} order by 1, 3") == mended
        assert len(story.history.commit_files()) == 2

    def test_the_backup_has_the_rows_as_they_were(self, story):
        assert backed_up(story.history) == [story.before]


@pytest.mark.slow
def test_a_history_of_smart_data_lake_builder_is_adopted_once_it_is_mended(lake):
    history = Loads(lake, "historize", unique_key="id", history_style="sdlb")
    rows = "(1, 'a', '2024-01-01', '2024-02-01'), (1, 'b', '2024-02-01', '9999-12-31'), "
    rows += "(2, 'a', '2024-01-01', '9999-12-31'), (3, 'a', '2024-01-01', '3000-01-01')"
    typed = "id, v, timestamp(a) as dl_ts_captured, timestamp(b) as dl_ts_delimited"
    history.sql(f"create table {{this}} as select {typed} from values {rows} t(id, v, a, b)")
    with history.refused("smartlake repair"):
        history.load(JUN, [(1, "b"), (2, "a"), (3, "a")])
    planned(history).apply()
    assert history.load(JUN, [(1, "b"), (2, "a"), (3, "a")]).metrics["records_written"] == 0
    ends = ["2024-01-31 23:59:59.999", *["9999-12-31 00:00:00"] * 3]
    assert [end for (end,) in history.rows("string(dl_ts_delimited)")] == ends


@pytest.mark.slow
def test_a_snapshot_that_adoption_refuses_is_mended_by_the_command(project):
    snapshot = "{{ config(unique_key='id', strategy='check', check_cols='all') }} select 1 as id, 'a' as v"
    old = project.write("snapshots/h.sql", f"{{% snapshot h %}}{snapshot}{{% endsnapshot %}}")
    project.dbt("snapshot")
    project.rows(f"insert into {{schema}}.h (id, v, dbt_valid_from) values (1, 'older', timestamp'{MAY}')")
    old.unlink()
    config = {"materialized": "historize", "unique_key": "id", "history_style": "dbt", "hard_deletes": "ignore"}
    project.model("h", model("select 1 as id, 'a' as v", **config))
    assert "smartlake repair" in project.dbt("run", ok=False).results["h"].message

    assert "second open version: 1. The earlier one ends" in project.smartlake("repair", "h").stdout
    assert "Mended 1 faults" in project.smartlake("repair", "h", "--apply").stdout
    assert "has no faults" in project.smartlake("repair", "h").stdout
    assert project.dbt("run").results["h"].message == "0 new, 0 changed, 0 deleted"
