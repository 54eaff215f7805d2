"""`change_feed`: only what has changed in a Delta input since the last load."""

from __future__ import annotations

from dbt_smartlake.config.modes import ChangeFeed
from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.delta.table.net_rows import gained, netted
from dbt_smartlake.errors import NoData, SparkError, ValidationFailed
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, ModeSelection
from dbt_smartlake.sources.snapshot import FilteredSource
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.sql.quoting import quote_all

_ENABLED = "delta.enableChangeDataFeed"


class _Broken(Exception):
    """The feed does not tell all that has changed."""


def pick(mode: ChangeFeed, now: ModeContext) -> ModeSelection:
    main, appends = now.main, now.appends
    position = main.position if isinstance(main, DeltaInput) else {}
    if now.position is None and not appends:
        return ModeSelection(main, position=position)
    try:
        if not isinstance(main, DeltaInput) or main.travels:
            raise _Broken("it is not a Delta table at its newest version")
        if main.properties.get(_ENABLED, "").lower() != "true":
            raise _Broken(f"its change feed is off (set the table property {_ENABLED} to true)")
        if now.position is None:
            return ModeSelection(main, InputCoverage(is_partial=True), position)
        if not appends and (change := now.other_change()):
            raise _Broken(change)
        changes = _changes(main, now.position.get("id"), now.position.get("version", 0), appends)
    except _Broken as reason:
        problem = f"The changes of {main.source.name} cannot be followed: {reason}."
        if not appends:
            now.lake.log(f"{problem} Comparing all of it instead.")
            return ModeSelection(main, position=position)
        if now.confirmed and position:
            now.lake.log(f"{problem} Going on from its version {position['version']}, without the changes before.")
            return ModeSelection(FilteredSource(main, main.frame().limit(0)), InputCoverage(is_partial=True), position)
        raise ValidationFailed(
            problem,
            "To resync, load it whole: set allow_full_refresh: true and run with --full-refresh. "
            f"To keep the table and do without the missed changes, {now.how_to_confirm}.",
        ) from None
    session, schema = now.lake.session, main.schema()
    images = f"SELECT {quote_all(schema.names)} FROM {changes}"
    if not appends:
        return ModeSelection(main, position=position, changed=FilteredSource(main, session.sql(images)))
    # A row that came and went, or was only rewritten, cancels out.
    came = "_change_type IN ('insert', 'update_postimage')"
    net = netted(f"{images} WHERE {came}", f"{images} WHERE NOT {came}", schema)
    return ModeSelection(
        FilteredSource(main, session.sql(gained(f"({net})"))), InputCoverage(is_partial=True), position
    )


def _changes(main: DeltaInput, table_id: str | None, loaded: int, appends: bool) -> str:
    """A checkpointed view of the feed since version `loaded`."""
    if table_id != main.id or loaded > main.version:
        raise _Broken("it was rebuilt")
    changing = [commit for commit in _all_since(main, loaded) if commit.changes_data]
    if not changing:
        raise NoData(f"{main.source.name} has not changed")
    if not appends and any("COLUMN" in commit.operation for commit in changing):
        raise _Broken("its columns have changed")
    # Commits that changed nothing may be past Delta's retention without harm.
    first, session = changing[-1].version, main.lake.session
    reader = session.spark.read.options(readChangeFeed=True, startingVersion=first, endingVersion=main.version)
    try:
        changes = session.checkpoint(reader.table(main.table), "changes")
    except SparkError as error:
        session.check_not_cancelled()
        raise _Broken(f"its feed from version {first} is gone or was not recorded ({error.condition})") from None
    _all_since(main, loaded)  # Delta passes over a commit that log cleanup has taken meanwhile.
    return changes


def _all_since(main: DeltaInput, loaded: int) -> list[Commit]:
    since = main.commits_since(loaded)
    if len(since) < main.version - loaded:
        raise _Broken(f"version {loaded + 1} is no longer in its log")
    return since
