"""The web page, in headless Chromium."""

import pytest

from dbt_smartlake.project.job_step import NodeState
from integration_tests.support.jobs import BROKEN, QUICK, TOKEN, Jobs, until

MARKUP = "<img src=x onerror=document.title='run'>"


def test_a_job_is_run_watched_cancelled_and_retried(project, browser):
    jobs = Jobs(project)
    timed = {"schedule": {"cron": "30 6 1 1 *"}, "triggers": {"schedule": True}, "timezone": "Europe/Zurich"}
    jobs.define(held={"name": MARKUP, "execute_steps": [QUICK, jobs.gate()], **timed}, loud=[f'{BROKEN}"{MARKUP}"'])
    with jobs.serve() as server:
        browser.sign_in(server.url, "wrong")
        browser.sees(".notice", "not this server's token")
        browser.sign_in(server.url)
        browser.sees("#job-held", "-01-01 06:30:00 CET")
        browser.sees("#job-held", MARKUP)

        browser.click("#job-held button")
        browser.sees("#step-2 .badge", "running")
        history = jobs.queue().history
        with until(lambda: (log := history.log(history.steps(1)[1])).exists() and log).open("a") as log:
            log.write("a line while it runs\n")
        browser.sees("#step-2 pre", "a line while it runs")
        browser.click("#heading button")
        browser.sees("#heading .badge", "cancelled")
        assert browser.texts("#heading button") == ["Retry"]
        browser.click("#heading button")
        browser.sees("#facts b", "2")
        jobs.open_gate()
        browser.sees("#heading .badge", "success")

        run = server.wait_for(server.trigger("loud", cause=MARKUP), 20)
        browser.driver.get(run["href"])
        browser.sees("#step-1 pre", MARKUP)
        browser.sees("#facts", MARKUP)
        assert browser.texts("main img") == []
        loaded = browser.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert {url.startswith(server.url) for url in loaded} == {True}

        browser.click("header button")
        browser.sees("h1", "Sign in")


def test_a_run_shows_its_timeline_and_a_model_its_loads(project, browser):
    jobs = Jobs(project).define(load=[QUICK])
    queue = jobs.queue()
    for day, counts in enumerate([(100, 0, 0), (10, 20, 5)], 1):
        run, start = queue.add(queue.definitions.job("load"), "api", "").id, day * 86400
        queue.history.put_node(run, 1, 1, NodeState("model.shop.a", "a", "view", "success", start, start + 1))
        node = NodeState("model.shop.h", "h", "historize", "success", start + 1, start + 4, "", *counts)
        queue.history.put_node(run, 1, 1, node)
    boxes = lambda selector: browser.driver.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.getBoundingClientRect())", selector
    )
    with jobs.serve() as server:
        browser.sign_in(f"{server.url}/runs/2")
        browser.sees("#timeline", "historize")
        first, second = boxes("#timeline rect")
        assert (second["left"], second["width"]) == pytest.approx((first["right"], 3 * first["width"]), abs=1)

        browser.click("#timeline a")
        browser.sees("figcaption", "Rows per load")
        heights = [box["height"] for kind in ("new", "changed", "deleted") for box in boxes(f"#chart .{kind}")]
        assert [100 * height / heights[0] for height in heights] == pytest.approx([100, 10, 20, 5], abs=0.1)
        assert browser.texts("#model tr")[1].split("\t")[2:5] == ["10", "20", "5"]


@pytest.mark.slow
def test_on_a_phone_a_job_is_run_cancelled_and_read_by_keyboard_alone(project, browser):
    jobs = Jobs(project)
    jobs.define(held={"execute_steps": [QUICK, jobs.gate()], "description": "A long description, " * 5})
    with jobs.serve() as server, browser.as_phone():
        browser.driver.get(server.url)
        until(lambda: browser.driver.switch_to.active_element.get_attribute("id") == "token")
        assert browser.beyond_a_phone() == []
        browser.press(TOKEN, "\n")
        browser.sees("h1", "Jobs")
        browser.tab_to("Run held")
        first = server.trigger("held", cause="x" * 200)
        browser.sees("#job-held .badge", "running")
        assert (browser.focused(), browser.beyond_a_phone()) == ("Run held", []), "An update keeps the focus"

        browser.press("\n")
        browser.sees("#heading", "run 2")
        browser.tab_to("Cancel run 2")
        server.api("POST", f"/runs/{first}/cancel")
        browser.sees("#step-2 .badge", "running")
        browser.press("\n")
        browser.sees("#heading .badge", "cancelled")

        browser.tab_to(QUICK)
        browser.press("\n")
        browser.tab_to("Log of step 1")
        browser.sees("#step-1 pre", "version")
        assert browser.beyond_a_phone() == []
        browser.tab_to("Sign out")
        browser.press("\n")
        browser.sees("h1", "Sign in")
