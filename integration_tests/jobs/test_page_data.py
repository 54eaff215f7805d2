"""What the page shows of a real lake that a job from Git has loaded, in headless Chromium."""

import json

import pytest

from integration_tests.support.git import Repository
from integration_tests.support.harness import Project
from integration_tests.support.jobs import TOKEN, Jobs, until

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
KEY = "o'Neil `x`"
#: The key changes, is gone for a month, and comes back. Each day has a row without a plan.
DAYS = {"2024-01-01": "free", "2024-02-01": "gold", "2024-03-01": None, "2024-04-01": MARKUP}
HAS_PLAN = {"name": "has_plan", "condition": "plan is not null", "on_violation": "quarantine"}


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    project, repository = Project(tmp_path_factory.mktemp("shop"), lake), Repository(tmp_path_factory.mktemp("git"))
    limit = lambda day: {"freshness": {"warn_after": {"count": 2, "period": "day"}}, "loaded_at_query": f"select {day}"}
    tables = [
        {"name": "people", "external": {"location": "people", "file_format": "csv"}, "config": limit("now()")},
        {"name": "stale", "config": limit("timestamp'2020-01-01'")},
        {"name": "broken", "config": limit("nothing")},
    ]
    config = {"materialized": "historize", "unique_key": ["name", "shop"], "expectations": [HAS_PLAN]}
    model = {"name": "customers", "description": f"Who has paid. </script>{MARKUP}", "config": config}
    files = {
        "dbt_project.yml": "name: shop\nprofile: shop\n",
        "models/schema.yml": json.dumps({"sources": [{"name": "crm", "tables": tables}], "models": [model]}),
        "models/customers.sql": "select name, int(shop) as shop, plan, 'CH' as end from {{ source('crm', 'people') }}",
    }
    repository.commit(files)
    (project.root / "dbt_project.yml").unlink()
    job = {"environment_id": "live", "execute_steps": ["dbt run"]}
    framed = {**job, "generate_docs": True, "run_generate_sources": True}
    jobs = Jobs(project).define({"live": {"git_url": repository.url, "target": "dev"}}, load=job, framed=framed)
    for day, plan in DAYS.items():
        rows = ["name,shop,plan", "ann,1,free", f"{MARKUP},{day[6]},", *([f"{KEY},1,{plan}"] if plan else [])]
        project.write("people/all.csv", "\n".join(rows))
        jobs.cli("run", "framed" if plan == "gold" else "load", "--reference-timestamp", day)
    with jobs.serve() as started:
        yield started


@pytest.fixture
def page(server, browser):
    browser.driver.delete_all_cookies()
    browser.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
    browser.sign_in(server.url)
    browser.sees("h1", "Jobs")
    return browser


def cells(browser, table):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map(row => [...row.cells].map(e => e.innerText.trim()))"
    )
    return browser.driver.execute_script(script, f"{table} tr:has(td)")


def test_sources_are_shown_with_the_stale_ones_first(page):
    broken, stale, fresh = cells(page, "#sources")
    assert (broken[:3], fresh[:3]) == (["crm.broken", "dev", "runtime error"], ["crm.people", "dev", "pass"])
    assert (stale[2], stale[3], stale[5]) == ("warn", "2020-01-01 00:00:00 UTC", "warn after 2 days")


def test_on_a_phone_the_keyboard_leads_to_a_keys_versions(page):
    with page.as_phone():
        assert page.beyond_a_phone() == []
        page.tab_to("customers")
        page.press("\n")
        page.sees("figcaption", "Rows per load")
        assert page.beyond_a_phone() == []
        page.tab_to("A key's versions")
        page.press("\n")
        until(lambda: page.driver.switch_to.active_element.get_attribute("name") == "key")
        page.press(KEY, "\t", "1", "\n")
        page.sees("#versions", "gold")
        assert page.beyond_a_phone() == []

    assert [(row[0][:10], row[1][:10], *row[3:]) for row in cells(page, "#versions")] == [
        ("2024-01-01", "2024-02-01", "free", "CH"),
        ("2024-02-01", "2024-03-01", "gold", "CH"),
        ("2024-03-01", "2024-04-01", "deleted"),
        ("2024-04-01", "now", MARKUP, "CH"),
    ]
    assert (page.texts("mark"), page.texts("main img")) == (["gold", MARKUP], [])
    starts = page.driver.execute_script("return [...document.querySelectorAll('rect')].map(e => e.getBBox().x)")
    assert [start / starts[1] for start in starts] == pytest.approx([0, 1, 60 / 31, 91 / 31], abs=0.02)


def test_a_key_that_no_version_has_or_that_is_not_of_its_type_finds_nothing(server):
    assert "No version has that key" in server.page(
        "/versions/model.shop.customers?target=dev&key=ann&key=1'+or+true--"
    )


def test_the_count_of_quarantined_rows_leads_to_them(page):
    page.click("#models a[href^='/quarantine']")
    page.sees("#rows", "has_plan")
    assert [(row[0][:10], *row[1:5]) for row in cells(page, "#rows")] == [
        (day, "has_plan", MARKUP, day[6], "NULL") for day in reversed(DAYS)
    ]
    with page.as_phone():
        assert (page.beyond_a_phone(), page.texts("main img")) == ([], [])


def test_the_newest_docs_are_served_and_their_scripts_have_no_rights(page, server):
    page.click("nav a")
    page.sees("body", "Welcome")
    page.driver.get(f"{server.url}/docs?target=dev#!/model/model.shop.customers")
    page.sees("body", "Who has paid.")
    page.sees("body", "valid_from")
    attempt = (
        "const done = arguments[0]; fetch('/', {credentials: 'include'}).then(() => 'read', () => 'refused').then(done)"
    )
    assert (page.driver.execute_script("return origin"), page.driver.execute_async_script(attempt)) == (
        "null",
        "refused",
    )


@pytest.mark.parametrize("path", ["/docs", "/quarantine/model.shop.customers", "/versions/model.shop.customers"])
def test_these_pages_need_a_session_and_a_target_that_a_job_has_loaded(server, path):
    assert server.request("GET", f"{path}?target=dev").status_code == 401
    signed_in = server.request("POST", "/login", data={"token": TOKEN}).cookies
    assert server.request("GET", f"{path}?target=other", cookies=signed_in).status_code == 404
