"""Loads of so many messages that they take shortcuts, which must never change the history."""

import pytest

from integration_tests.support.backlog import MANY, Backlog

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("has_schema", [True, False])
def test_a_backlog_is_read_once_unless_a_message_is_unlike_the_first_ones(bus, kafka, has_schema):
    backlog = Backlog(bus, kafka, has_schema)
    history = backlog.history
    backlog.changes(2 * MANY)
    assert backlog.load() == 2
    backlog.changes(2 * MANY)
    assert backlog.load() == 2

    backlog.changes(MANY)
    backlog.changes(MANY, added="yes")
    assert backlog.load() == 3
    added = sum(1 for _, message in backlog.sent if message and message.get("payload", message)["op"] != "d")
    assert history.sql("select count(added) from {this}") == [(added,)]

    backlog.changes(MANY, added="yes")
    backlog.send(backlog.sent[-300:])
    backlog.changes(MANY, added="yes")
    assert backlog.load() == 2

    backlog.changes(2 * MANY, added="yes")
    backlog.send([(1, b'{"op": ')])
    with history.refused(r"Partition 1, offset \d+ of .* is not one of Debezium's"):
        history.run()
    history.read_as(on_bad_value="quarantine")
    assert backlog.load() == 2


def test_a_tombstone_without_its_delete_closes_its_key_at_the_end_of_a_backlog(bus, kafka):
    backlog = Backlog(bus, kafka)
    backlog.changes(2 * MANY)
    backlog.load()
    backlog.changes(2 * MANY)
    key, last = next((key, message) for key, message in reversed(backlog.sent) if message)
    assert last["payload"]["op"] != "d"
    backlog.send([(key, None)])
    backlog.history.run()
    value, _, end = backlog.history.versions(key)[-1]
    assert value == last["payload"]["after"]["v"] and end is not None


def test_a_large_backlog_keeps_the_versions_that_it_closes_out_of_the_next_loads_way(bus, kafka):
    backlog = Backlog(bus, kafka, has_schema=False)
    backlog.changes(100)
    backlog.load()
    backlog.changes(240_000)
    backlog.load()
    files = "select count(distinct valid_to is null) as kinds from {this} group by _metadata.file_name"
    assert set(backlog.history.sql(files)) == {(1,)}
