"""`historize` and file sources through dbt."""

import json
from types import SimpleNamespace

import pytest

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.errors import SparkError
from integration_tests.support.harness import Project
from integration_tests.support.loads import FEB, JAN, MAR
from integration_tests.support.sp500 import SP500, assert_gives_back

SOURCE = """
sources:
  - name: crm
    tables:
      - name: c
        external:
          location: "{{ env_var('EXTRACT', 'c.csv') }}"
          file_format: csv
          options: {mode: "{{ env_var('CSV_MODE', 'FAILFAST') }}"}
"""
HISTORY = "{{ config(materialized='historize', unique_key='id'%s) }} select c.id, v from {{ source('crm', 'c') }};"


@pytest.fixture
def shop(project):
    project.write("models/sources.yml", SOURCE)
    project.model("history", HISTORY % "")
    return project


def load(project, time, text, *arguments, ok=True):
    project.write("c.csv", f"id,v\n{text}\n")
    return project.dbt(*(arguments or ["run"]), vars={"reference_timestamp": time}, ok=ok)


def stored(project):
    return project.rows("select * from {schema}.history order by id, valid_from")


class TestAHistoryInAProject:
    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lake, tmp_path_factory):
        shop = Project(tmp_path_factory.mktemp("shop"), lake)
        shop.write("models/sources.yml", SOURCE)
        shop.model("history", HISTORY % "")
        shop.write("models/tests.yml", "models: [{name: history, data_tests: [smartlake_valid_history]}]")
        shop.model("then", "select * from {{ smartlake_as_of(ref('history'), '2024-01-31 23:59:59') }} h")
        shop.model("boundary", """select * from {{ smartlake_as_of(ref('history'), "date'2024-01-31' + 1") }}""")
        shop.model("now", "select h.* from {{ smartlake_current(ref('history')) }} as h")
        shop.dbt("compile")
        load(shop, "2024-01-01", "1,a\n2,x", "run", "-s", "history")
        story = SimpleNamespace(shop=shop, second=load(shop, "2024-02-01T01:00:00+01:00", "1,b\n3,n", "build"))
        story.results = json.loads((shop.root / "target/run_results.json").read_text())["results"]
        story.rows = stored(shop)
        story.views = {view: shop.rows(f"select v from {{schema}}.{view} order by id") for view in cls.VIEWS}
        return story

    VIEWS = ("then", "boundary", "now")

    def test_each_run_adds_its_versions(self, story):
        assert story.rows == [("1", "a", JAN, FEB), ("1", "b", FEB, None), ("2", "x", JAN, FEB), ("3", "n", FEB, None)]

    def test_the_result_line_has_the_counts(self, story):
        assert "[1 new, 1 changed, 1 deleted in " in story.second.output

    def test_run_results_have_the_metrics(self, story):
        (result,) = (each for each in story.results if each["unique_id"] == "model.shop.history")
        metrics = result["adapter_response"]["metrics"]
        assert [metrics[f"rows_{what}"] for what in ("read", "inserted", "updated", "deleted")] == [2, 1, 1, 1]

    def test_the_statements_are_written_to_the_target_folder(self, story):
        assert "MERGE INTO" in (story.shop.root / "target/run/shop/models/history.sql").read_text()

    def test_the_macros_read_it_as_of_a_time_and_as_it_is(self, story):
        assert story.views == {"then": [("a",), ("x",)], "boundary": [("b",), ("n",)], "now": [("b",), ("n",)]}

    def test_the_generic_test_names_each_fault(self, story):
        story.shop.rows(
            "insert into {schema}.history values ('2', 'overlap', '2024-01-15', '2024-03-01'), "
            "('3', 'open twice', '2024-03-01', null), ('4', 'empty', '2024-01-01', '2024-01-01')"
        )
        story.shop.dbt("test", "--store-failures", ok=False)
        assert story.shop.rows(
            "select id, smartlake_fault from {schema}_dbt_test__audit.smartlake_valid_history_history_ order by id"
        ) == [("2", "overlaps the next version"), *[("3", "more than one open version")] * 2, ("4", "empty interval")]


class TestNothingReplacesAHistoryByAccident:
    ROWS = (("1", "a", JAN, None), ("2", "x", JAN, None))

    @pytest.fixture(scope="class")
    @classmethod
    def loaded(cls, lake, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("shop"), lake)
        project.write("models/sources.yml", SOURCE)
        project.model("history", HISTORY % "")
        load(project, JAN, "1,a\n2,x")
        return project

    @pytest.fixture
    def shop(self, loaded):
        """Each test leaves the rows as they were."""
        loaded.model("history", HISTORY % "")
        yield loaded
        assert stored(loaded) == list(self.ROWS)

    def test_an_empty_run(self, shop):
        result = load(shop, FEB, "1,b", "build", "--empty", "--full-refresh")
        assert "--empty leaves the table as it is" in result.output

    @pytest.mark.slow
    def test_a_sample_run(self, shop):
        result = load(shop, FEB, "1,b", "run", "--sample", "3 days").results["history"]
        assert result.adapter_response["code"] == "NO_DATA"

    def test_a_full_refresh(self, shop):
        assert "--full-refresh is ignored" in load(shop, FEB, "1,a\n2,x", "run", "--full-refresh").output

    @pytest.mark.parametrize(
        "kind", ["table", *(pytest.param(k, marks=pytest.mark.slow) for k in ("view", "incremental"))]
    )
    def test_another_materialization(self, shop, kind):
        shop.model("history", f"{{{{ config(materialized='{kind}') }}}} select 1 as id")
        output = shop.dbt("run", "--full-refresh", ok=False).output
        assert f"protected historize table, whose rows cannot be rebuilt, and this {kind}" in output

    @pytest.mark.slow
    def test_a_seed(self, shop):
        (shop.root / "models/history.sql").unlink()
        seed = shop.write("seeds/history.csv", "id\n1\n")
        output = shop.dbt("seed", "--full-refresh", ok=False).output
        seed.unlink()
        assert "and this seed would replace it" in output

    @pytest.mark.slow
    def test_a_catalog_that_fails(self, shop, monkeypatch):
        def failing(*arguments):
            raise SparkError("the catalog is down")

        monkeypatch.setattr(listing, "entries", failing)
        assert "the catalog is down" in load(shop, MAR, "1,a\n2,x\n3,n", ok=False).output


@pytest.mark.slow
def test_a_history_goes_on_where_the_catalog_lists_no_table(shop, monkeypatch):
    load(shop, JAN, "1,a")
    monkeypatch.setattr(listing, "entries", lambda *arguments: {})
    load(shop, MAR, "1,a\n3,n")
    assert stored(shop) == [("1", "a", JAN, None), ("3", "n", MAR, None)]


@pytest.mark.slow
def test_the_first_load_replaces_the_table_of_an_empty_run(shop):
    load(shop, MAR, "1,left out", "run", "--empty")
    assert stored(shop) == []
    load(shop, JAN, "1,a")
    assert stored(shop) == [("1", "a", JAN, None)]


@pytest.mark.slow
def test_allow_full_refresh_lets_a_history_be_rebuilt(shop):
    load(shop, MAR, "1,a")
    shop.model("history", HISTORY % ", allow_full_refresh=true")
    load(shop, JAN, "9,z", "run", "--full-refresh")
    assert stored(shop) == [("9", "z", JAN, None)]


@pytest.mark.slow
def test_two_processes_at_once_in_far_off_time_zones(shop):
    load(shop, JAN, "1,a")
    shop.write("c.csv", "id,v\n1,b\n2,x\n")
    processes = [
        shop.spawn("run", "--target-path", zone[:4], env={"TZ": zone, "SMARTLAKE_REFERENCE_TIMESTAMP": "2024-02-01"})
        for zone in ("Pacific/Kiritimati", "America/Los_Angeles")
    ]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert stored(shop) == [("1", "a", JAN, FEB), ("1", "b", FEB, None), ("2", "x", FEB, None)]


@pytest.mark.slow
def test_mistakes_name_the_model_and_the_key(shop):
    shop.write("c.csv", "id,v\n1,a\n")
    shop.model("history", HISTORY % ", historize_blacklst=['v']")
    shop.model("no_key", "{{ config(materialized='historize') }} select 1 as id")
    shop.model("deletes", HISTORY % ", hard_deletes='remove'")
    shop.model("not_a_history", "select * from {{ smartlake_current(source('crm', 'c')) }}")
    results = shop.dbt("run", ok=False).results
    assert (
        "history: historize_blacklst is not a config key. Did you mean historize_blacklist?"
        in results["history"].message
    )
    assert "unique_key: this key is required" in results["no_key"].message
    assert "hard_deletes: Input should be 'invalidate', 'ignore' or 'new_record'" in results["deletes"].message
    assert "crm.c is not a history" in results["not_a_history"].message
    assert "'01/02/2024' is not a time" in shop.dbt("run", vars={"reference_timestamp": "01/02/2024"}, ok=False).output


RAGGED = ("2012-12-27", "2013-05-05", "2013-10-05")


@pytest.mark.slow
@pytest.mark.skipif(not SP500.is_dir(), reason="the S&P 500 extracts are not beside the checkout")
def test_the_history_of_real_extracts_gives_each_one_back(shop, monkeypatch):
    shop.model(
        "history",
        "{{ config(materialized='historize', unique_key='Symbol', allow_schema_evolution=true) }}"
        "select * from {{ source('crm', 'c') }}",
    )
    extracts = sorted(SP500.glob("*.csv"))
    assert len(extracts) == 29
    for extract in extracts:
        monkeypatch.setenv("EXTRACT", str(extract))
        monkeypatch.setenv("CSV_MODE", "PERMISSIVE" if extract.stem in RAGGED else "FAILFAST")
        monkeypatch.setenv("SMARTLAKE_REFERENCE_TIMESTAMP", extract.stem)
        shop.dbt("run")
    assert_gives_back(shop.lake.session.rows(f"select * from {shop.schema}.history"), extracts)
