"""What the first release stored still opens, and its loads go on where they stood.

`format_1/make.py` says what the lake holds: the loads of January 1 and 2. These tests deliver January 3.
"""

import os
import tarfile
from datetime import datetime, timezone

import pytest

from dbt_smartlake.engine import lifecycle
from integration_tests.format_1.make import ARCHIVE, deliver
from integration_tests.support.harness import LocalLake, Project
from integration_tests.support.jobs import Jobs

TODAY = {"reference_timestamp": "2024-01-03"}
FIRST, SECOND, THIRD = (datetime(2024, 1, day, tzinfo=timezone.utc) for day in (1, 2, 3))
PEOPLE, EVERYONE = ["1 c", "3 c", "4 a"], ["1 c", "2 a", "3 c", "4 a"]
VERSIONS = "id, v, day(valid_from), day(valid_to)"
HISTORY = ["1 a 1 2", "1 b 2 3", "1 c 3", "2 a 1 3", "3 a 1 2", "3 c 3", "4 a 2"]


def up_to(last, first=1):
    return sorted(map(str, range(first, last + 1)))


#: Each table's columns, and their values in its rows. NULL is left out.
EXPECTED = {
    "overwritten": ("id, v", PEOPLE),
    "appended": ("id, v", ["1 a", "1 b", "1 c", "2 a", "2 a", "3 a", "3 c", "4 a", "4 a"]),
    "merged": ("id, v", EVERYONE),
    "named": ("id", up_to(6)),
    "from_drop": ("id", up_to(3)),
    "from_inbox": ("id", up_to(3)),
    "new_clicks": ("id", up_to(83, first=0)),
    "by_folder": ("id", up_to(3)),
    "by_partition": ("id", up_to(6)),
    "by_watermark": ("id", up_to(6)),
    "by_function": ("id", up_to(6)),
    "by_extract": ("id", up_to(6)),
    "history": (VERSIONS, HISTORY),
    "from_extracts": (VERSIONS, HISTORY),
    "from_feed": (VERSIONS, ["1 a 1 2", "1 b 2 3", "1 c 3", "2 a 1", "3 a 1 3", "3 c 3", "4 a 2"]),
    # The version from the 20th comes of an event that had made none, and so was only in the event store.
    "from_events": (VERSIONS, ["1 a 10 15", "1 a 20", "1 b 15 20", "2 a 10 20", "2 b 20"]),
    "split__odd": ("id", ["1", "3", "5"]),
    "split__even": ("id", ["2", "4", "6"]),
    "mirror": ("id, v", EVERYONE),
    "streamed_orders": ("id", up_to(6)),
    "trimmed": ("id, kind", ["1 new", "2 new", "3 new"]),
    "sent": ("regexp_extract(path, '[0-9].csv$', 0)", ["1.csv", "2.csv", "3.csv"]),
    "shouted": ("regexp_extract(path, '[0-9].csv$', 0)", ["1.csv", "2.csv", "3.csv"]),
    "plain_table": ("id, v", PEOPLE),
    "plain_view": ("id, v", EVERYONE),
    "increments": ("id", up_to(6)),
    "days": ("day", up_to(3)),
    "people_snapshot": (
        "id, v, if(dbt_valid_to is null, 'open', null)",
        ["1 a", "1 b", "1 c open", "2 a", "3 a", "3 c open", "4 a open"],
    ),
}


class StoredProject(Project):
    """It has files of its own."""

    def __init__(self, root):
        self.root, self.lake, self.schema = root, LocalLake(root / "lake"), "shop"

    def contents(self, **columns):
        """The rows of several tables as sorted text, in one query."""
        queries = (
            f"select '{name}' as name, concat_ws(' ', {listed}) from shop.{name}" for name, listed in columns.items()
        )
        found = self.rows(" union all ".join(queries))
        return {name: sorted(row for table, row in found if table == name) for name in columns}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """After the third day's run."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    # Delta expires a log by its files' times, and the outcome must not depend on the archive's age.
    for path in sorted(folder.glob("shop/lake/*/*/_delta_log/*")):
        os.utime(path)
    shop = StoredProject(folder / "shop")
    try:
        deliver(shop.root, 3, shop.rows)
        shop.results = shop.dbt("build", "--exclude", "named", vars=TODAY).results
        shop.dbt("run", "-s", "named", vars={**TODAY, "partition_values": [{"day": "2024-01-03"}]})
        yield shop
    finally:
        shop.lake.close()
        lifecycle.stop(shop.lake.profile)


def test_every_model_loads_its_next_input(shop):
    found = shop.contents(**{name: columns for name, (columns, _) in EXPECTED.items()})
    assert found == {name: rows for name, (_, rows) in EXPECTED.items()}


def test_only_what_is_new_is_read(shop):
    metrics = lambda name: shop.results[name].adapter_response["metrics"]
    assert [metrics(name)["rows_read"] for name in ("new_clicks", "from_events", "streamed_orders")] == [2, 1, 2]
    assert metrics("mirror")["records_written"] == 2
    assert [metrics(name)["files_written"] for name in ("sent", "shouted")] == [1, 1]


def test_files_arrive_and_loaded_input_goes(shop):
    files = lambda folder: {path.name: path.read_text() for path in (shop.root / folder).iterdir()}
    assert files("sent") == files("orders")
    assert files("shouted") == {name: text.upper() for name, text in files("orders").items()}
    assert (files("drop"), files("events"), sorted(files("archive"))) == ({}, {}, ["1.csv", "2.csv", "3.csv"])
    assert shop.rows("select * from raw.inbox") == []


def test_the_paused_table_waits_until_it_is_resumed(shop):
    assert shop.results["latest"].message == "NO_DATA: paused: stocktaking"
    shop.smartlake("resume", "latest")
    shop.dbt("run", "-s", "latest", vars=TODAY)
    assert shop.contents(latest="id, v") == {"latest": EVERYONE}


def test_backups_bring_back_the_first_days_rows_and_progress(shop):
    tables = {"history": VERSIONS, "new_clicks": "id"}
    for name in tables:
        shop.smartlake("restore", name, "--yes")
    assert shop.contents(**tables) == {"history": ["1 a 1", "2 a 1", "3 a 1"], "new_clicks": up_to(79, first=0)}
    shop.dbt("run", "-s", "new_clicks", vars=TODAY)
    assert shop.contents(new_clicks="id") == {"new_clicks": up_to(83, first=0)}


@pytest.mark.slow
def test_input_that_joins_what_the_first_release_loaded_is_not_passed_over(shop):
    shop.rows("insert into raw.readings values (7, date '2024-01-03')")
    shop.write("sales/batch=1/late.csv", "id\n9\n")
    shop.dbt("run", "-s", "by_watermark", "by_folder", vars=TODAY)
    assert shop.contents(by_watermark="id", by_folder="id") == {"by_watermark": up_to(7), "by_folder": [*up_to(4), "9"]}
    shop.rows("insert into raw.readings values (8, date '2024-01-01')")
    shop.dbt("run", "-s", "by_partition", "by_extract", vars=TODAY)
    assert shop.contents(by_partition="id", by_extract="id") == {"by_partition": up_to(8), "by_extract": up_to(8)}


@pytest.mark.slow
def test_a_history_of_the_first_release_takes_a_late_extract(shop):
    shop.write("extracts/2023-12-31.csv", "id,v\n1,a\n2,z\n")
    shop.dbt("run", "-s", "from_extracts", vars=TODAY)
    assert shop.contents(from_extracts=VERSIONS) == {"from_extracts": sorted(["1 a 31 2", "2 z 31 1", *HISTORY[1:]])}
    late = {"reference_timestamp": "2024-01-01T12:00", "backfill": "history"}
    shop.smartlake("restore", "history", "--yes")
    shop.dbt("run", "-s", "history", vars=TODAY)
    shop.dbt("run", "-s", "history", vars=late)
    expected = ["1 a 1 1", "1 c 1", "2 a 1 1", "3 a 1 1", "3 c 1", "4 a 1"]
    assert shop.contents(history=VERSIONS) == {"history": expected}


def test_the_loads_log_and_the_job_history_go_on(shop):
    logged = shop.rows(
        "select reference_timestamp, run_id from shop__smartlake.loads where model = 'appended' order by ended_at"
    )
    assert [time for time, _ in logged] == [FIRST, SECOND, THIRD]
    jobs = Jobs(shop)
    jobs.cli("run", "quick")
    runs = jobs.runs()
    assert [(run["id"], run["job"], run["status"]) for run in runs] == [
        (1, "daily", "success"),
        (2, "daily", "success"),
        (3, "broken", "error"),
        (4, "quick", "success"),
    ]
    assert [run["run_id"] for run in runs[:2]] == [run_id for _, run_id in logged[:2]]
    assert "shop.from_events" in jobs.cli("logs", 2).stdout
    assert [node.inserted for node in jobs.queue().history.nodes(2, 1) if node.name == "appended"] == [3]
