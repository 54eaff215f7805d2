"""Putting messages into the order of the changes that they tell of, by their envelopes.

A change that has a position in the database's log goes by that. A message without one, such as a row of a snapshot,
comes after all that were sent before it, and before all others. Clocks decide nothing but the time that is shown.
"""

from __future__ import annotations

#: A value that is greater for the later change of a key, and a time that never goes back in that order.
LOG_ORDER, LOG_TIME = "_smartlake_log_order", "_smartlake_log_time"


def first_deliveries(rows: str, key: str, envelope: str, first: str = "0") -> str:
    """A query for the rows without the messages that came a second time. The lowest value of `first` came first."""
    sent = f"IF({envelope}.position IS NULL, struct({envelope}.sent, {envelope}.offset), NULL)"
    same = f"PARTITION BY {key}, {envelope}.time, {envelope}.position, {sent}"
    ranked = f"rank() OVER ({same} ORDER BY {first}, {envelope}.sent, {envelope}.offset) AS _smartlake_delivery"
    return (
        f"SELECT * EXCEPT (_smartlake_delivery) FROM (SELECT *, {ranked} FROM ({rows})) WHERE _smartlake_delivery = 1"
    )


def plainly_follows(later: str, earlier: str) -> str:
    """A condition on two envelopes, of which `later` has no earlier time. It is never NULL.

    If it holds from each of a key's messages to the next, they are in the log's order, and none has come twice.
    """
    sent = " > ".join(f"struct({each}.sent, {each}.offset)" for each in (later, earlier))
    return f"({sent} AND coalesce({later}.position > {earlier}.position, {later}.time > {earlier}.time)) IS TRUE"


def in_log_order(rows: str, key: str, envelope: str) -> str:
    """A query for the rows with LOG_ORDER and LOG_TIME. `key` names a column."""
    as_sent = f"OVER (PARTITION BY {key} ORDER BY {envelope}.sent, {envelope}.offset)"
    # A later change cannot have an earlier place, unless the log has started again, as in a restored database.
    is_latest = f"{envelope}.time > lag({envelope}.time) {as_sent}"
    starts_again = f"{envelope}.position < lag({envelope}.position) {as_sent} AND {is_latest}"
    rows = f"SELECT *, {envelope}.position IS NULL OR {starts_again} AS _smartlake_begins FROM ({rows})"
    era = f"count_if(_smartlake_begins) {as_sent}"
    order = f"named_struct('era', {era}, 'position', {envelope}.position, 'stays', NOT {envelope}.is_delete)"
    ordered = f"SELECT * EXCEPT (_smartlake_begins), {order} AS {LOG_ORDER} FROM ({rows})"
    time = f"max({envelope}.time) OVER (PARTITION BY {key} ORDER BY {LOG_ORDER})"
    return f"SELECT *, {time} AS {LOG_TIME} FROM ({ordered})"
