"""What a dimension adds to the versions of a key: overwritten values, records of deletions, and surrogate keys."""

from __future__ import annotations

from collections.abc import Sequence

from dbt_smartlake.delta.schema.scd2_columns import surrogate_key
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.sql.quoting import quote, quote_all, select_list
from dbt_smartlake.state.event_store import TIME

#: A version holds from TIME until just before END, which is NULL while it is open. It is FRESH if its values are
#: those of the load in hand.
END, FRESH = "_smartlake_end", "_smartlake_fresh"
#: Whether a version only records that its key was deleted, and its surrogate key.
GONE, SURROGATE = "_smartlake_gone", "_smartlake_surrogate"
#: What happens to a version, and where the stored one ended.
STEP, OLD_END = "_smartlake_step", "_smartlake_old_end"
_IN_TIME = f"PARTITION BY {KEY} ORDER BY {TIME}"


def overwritten(versions: str, names: Sequence[str]) -> str:
    """With the values of each key's last version in these columns."""
    if not names:
        return versions
    latest = {name: f"max_by({quote(name)}, {TIME}) OVER (PARTITION BY {KEY})" for name in names}
    return f"SELECT * EXCEPT ({quote_all(names)}), {select_list(latest)} FROM ({versions})"


def with_deletions(versions: str, stored: str | None, names: Sequence[str]) -> str:
    """With a record, GONE, wherever a version ends and no other starts. It has the values of that version.

    Housekeeping may have removed some of a key's `stored` rows. Such a hole is no deletion, and a record stays although
    the version before it has gone.
    """
    listed, holes = quote_all(names), ""
    anchors = f"SELECT {KEY}, {TIME}, {END}, {listed} FROM ({versions})"
    if stored:
        beside = (
            f"SELECT *, lag({END}) OVER ({_IN_TIME}) <=> {TIME} AS _smartlake_follows, "
            f"lead({TIME}) OVER ({_IN_TIME}) <=> {END} AS _smartlake_is_followed FROM ({stored})"
        )
        anchors += (
            f" UNION ALL SELECT {KEY}, {TIME}, {TIME}, {listed} FROM ({beside}) WHERE {GONE} AND NOT _smartlake_follows"
        )
        holes = (
            f"ANTI JOIN (SELECT {KEY}, {END} FROM ({beside}) WHERE NOT _smartlake_is_followed) hole "
            f"ON hole.{KEY} = v.{KEY} AND hole.{END} = v.{END}"
        )
    in_order = f"OVER ({_IN_TIME}, {END} DESC NULLS FIRST)"
    is_covered = f"lag({TIME}) {in_order} IS NOT NULL AND (lag({END}) {in_order} < {TIME}) IS NOT TRUE"
    marked = f"SELECT *, {END} <=> {TIME} AND {is_covered} AS _smartlake_is_covered FROM ({anchors})"
    followed = f"SELECT *, lead({TIME}) {in_order} AS _smartlake_next FROM ({marked}) WHERE NOT _smartlake_is_covered"
    return (
        f"SELECT {KEY}, {TIME}, {END}, {FRESH}, FALSE AS {GONE}, {listed} FROM ({versions}) UNION ALL "
        f"SELECT {KEY}, {END}, _smartlake_next, TRUE, TRUE, {listed} FROM ({followed}) v {holes} "
        f"WHERE {END} IS NOT NULL AND NOT {END} <=> _smartlake_next"
    )


def with_surrogate_keys(steps: str, state: tuple[str, str], salt: int) -> str:
    """For the versions to be inserted. `state` gives the compared values of a row `new` and of a row `old`.

    A version whose start has moved is deleted and inserted, and keeps its surrogate key. So one that opens later at
    its first start needs another.
    """
    overlap = f"(new.{TIME} >= old.{OLD_END}) IS NOT TRUE AND (old.{TIME} >= new.{END}) IS NOT TRUE"
    pairs = (
        f"SELECT new.{KEY}, new.{TIME}, min_by(old.{SURROGATE}, old.{TIME}) AS kept FROM {steps} new JOIN {steps} old "
        f"ON new.{KEY} = old.{KEY} AND new.{STEP} = 'insert' AND old.{STEP} = 'delete' AND new.{GONE} = old.{GONE} "
        f"AND (new.{GONE} OR {state[0]} <=> {state[1]}) AND {overlap} GROUP BY 1, 2"
    )
    moved = f"SELECT {KEY}, min({TIME}) AS {TIME}, kept FROM ({pairs}) GROUP BY {KEY}, kept"
    derived = surrogate_key(f"v.{KEY}", f"v.{TIME}")
    taken = f"SELECT DISTINCT {SURROGATE} AS used FROM {steps}"
    value = f"coalesce(v.{SURROGATE}, moved.kept, md5(taken.used || '{salt}'), {derived})"
    return (
        f"SELECT v.* EXCEPT ({SURROGATE}), {value} AS {SURROGATE} FROM {steps} v "
        f"LEFT JOIN ({moved}) moved ON v.{KEY} = moved.{KEY} AND v.{TIME} = moved.{TIME} "
        f"LEFT JOIN ({taken}) taken ON {derived} = taken.used"
    )
