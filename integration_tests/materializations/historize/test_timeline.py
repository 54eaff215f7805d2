"""`smartlake_timeline`."""

import random

import pytest

from integration_tests.support.extracts import day
from integration_tests.support.loads import values
from integration_tests.support.repairs import model

pytestmark = pytest.mark.slow

DAYS = range(1, 10)


def by_day(events):
    """What each key holds on each day."""
    held = {}
    for key, value, _, at in sorted(events, key=lambda event: event[3]):
        held |= {(key, number): value for number in DAYS if number >= at.day}
    return {place: value for place, value in held.items() if value != "gone"}


def test_it_is_cut_wherever_a_history_changes_and_takes_no_join(project):
    rng, held = random.Random(1), []
    for name, key, config in (
        ("a", "id", {}),
        ("b", "b_id", {"hard_deletes": "new_record"}),
        ("c", "id", {"history_style": "sdlb"}),
    ):
        pick = lambda: rng.choice(["x", "x", "y", None, "gone"])
        events = [(k, pick(), rng.random(), day(n)) for k in range(40) for n in DAYS[:-1] if rng.random() < 0.3]
        rows = values(events, f"{key} int, v string, noise double, at timestamp")
        project.model(
            name,
            model(rows, materialized="historize", unique_key=key, change_time="at", delete_when="v = 'gone'", **config),
        )
        held.append(by_day(events))
    project.model("t", "select * from {{ smartlake_timeline([ref('a'), ref('b'), ref('c')], columns=['v']) }}")
    project.dbt("compile")
    project.dbt("run")

    expected = []
    for key, number in sorted({place for each in held for place in each}):
        row = [key, *(each.get((key, number)) for each in held)]
        if expected and expected[-1][:4] == row and expected[-1][5] == number:
            expected[-1][5] += 1
        else:
            expected.append([*row, number, number + 1])
    found = project.rows(
        "select id, a_v, b_v, c_v, day(valid_from), nvl(day(valid_to), 10) from {schema}.t order by 1, 5"
    )
    assert found == [*map(tuple, expected)]
    assert "Join" not in project.rows("explain select * from {schema}.t")[0][0]
