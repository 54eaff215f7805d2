"""`dated_extracts`: many full extracts in one place, each loaded at its own time."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import accumulate

from pyspark.sql.types import StructField, StructType

from dbt_smartlake.config.modes import DatedExtracts
from dbt_smartlake.config.partitions import Partition, shown
from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.schema.types import find, resolve
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.sources.files.source import FileInput
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, ModeSelection, WriteMode
from dbt_smartlake.sources.modes.extracts.late import LateExtracts
from dbt_smartlake.sources.modes.extracts.together import grouped
from dbt_smartlake.sources.modes.partition_contents import Change, Part, PartitionContents
from dbt_smartlake.sources.snapshot import File, SourceSnapshot

#: From this many on, extracts that are in order go into a history together.
_MANY = 10
#: What one load takes at most, unless it is a replay.
_MAX_EXTRACTS, _MAX_BYTES = 400, 1 << 30


def pick(mode: DatedExtracts, now: ModeContext) -> ModeSelection:
    by = mode.extract_time
    columns = [_column(by, now.main)] if isinstance(by, str) else []
    extracts = _by_column(mode, columns[0], now.main) if isinstance(by, str) else _by_name(mode, by.file_name, now.main)
    name, done = now.main.source.name, now.processed.entries
    newest = now.table.metadata.loaded_until if now.table and now.table.metadata else None
    contents = PartitionContents(now, columns)
    # A table that was loaded without this mode goes on from where it is.
    since: str | None = now.position["since"] if now.position else newest.isoformat() if newest else None
    new = [time for time, part in extracts.items() if part.key not in done]
    coverage = InputCoverage(extract_time_columns=tuple(each.name.lower() for each in columns))
    inserts = mode.late_extracts == "insert"
    if now.extract_times and newest and inserts:
        late = LateExtracts(mode, now, now.extract_times, extracts, contents)
        if chosen := late.pick([time for time in new if time <= newest], since):
            taken = chosen if late.replays else _first_of(chosen, extracts, contents)
            coverage = replace(coverage, may_be_late=True, backlog=bool({*chosen, *new} - {*taken, *late.left_out}))
            return _together({time: extracts[time] for time in taken}, now, contents, coverage, since)
        new, changed = [time for time in new if time > newest], {}
    else:
        new = [time for time in new if not (since and time <= instant(since))]
        changed = _changed(mode, now, [part for part in extracts.values() if part.key in done], contents, newest)
    waiting = sorted([*new, *changed])
    if not waiting:
        raise NoData(f"{name} has no new extract" + (f" after {newest.isoformat()}" if newest else ""))
    time = waiting[0]
    part, change = extracts[time], changed.get(time)
    if newest and time <= newest and not change and not now.appends and not (now.takes_any_order and inserts):
        remedy = "To load it, set the mode's late_extracts to insert."
        if not now.extract_times:
            remedy = "Or take a history back to before its date with `smartlake rewind`."
        raise ValidationFailed(
            f"The extract of {time.isoformat()} in {name} came after the one of {newest.isoformat()} was loaded.",
            f"Move it away to go on without it. {remedy}",
        )
    if now.extract_times and len(waiting) >= _MANY and not now.one_by_one:
        taken = _first_of(waiting, extracts, contents)
        coverage = replace(coverage, backlog=len(taken) < len(waiting))
        return _together({time: extracts[time] for time in taken}, now, contents, coverage, since)
    coverage = replace(coverage, backlog=len(waiting) > 1)
    main, coverage = contents.select([change] if change else [], [] if change else [part], coverage, part.label)
    return ModeSelection(main, coverage, {"since": since}, time, more=coverage.backlog)


def _first_of(
    times: Sequence[datetime], extracts: Mapping[datetime, Part], contents: PartitionContents
) -> list[datetime]:
    sizes = accumulate(sum(file.size for file in contents.files_of(extracts[time])) for time in times[:_MAX_EXTRACTS])
    return [time for time, size in zip(times, sizes, strict=False) if size <= _MAX_BYTES or time == times[0]]


def _together(
    taken: Mapping[datetime, Part],
    now: ModeContext,
    contents: PartitionContents,
    coverage: InputCoverage,
    since: object,
) -> ModeSelection:
    main, coverage = contents.select([], [*taken.values()], coverage, "")
    selection = ModeSelection(main, coverage, {"since": since}, max(taken), more=coverage.backlog)
    if len(taken) == 1:
        return selection
    coverage = replace(coverage, extracts=sorted(taken))
    return replace(selection, coverage=coverage, extracts=grouped(now.main, taken, contents))


def _changed(
    mode: DatedExtracts, now: ModeContext, loaded: Sequence[Part], contents: PartitionContents, newest: datetime | None
) -> dict[datetime, Change]:
    """The loaded extracts that have changed, and can be loaded again."""
    if mode.changed_extracts == "ignore":
        return {}
    changed = contents.changes(loaded)
    unloadable = [change.part for change in changed if not _can_load(now, change, contents, newest)]
    if unloadable and (now.consuming or not now.confirmed):
        remedy = "Put it back as it was."
        if now.extract_times:
            remedy = "To load it, set the mode's late_extracts to insert."
        elif now.keeps_history:
            remedy = "To load it, take the history back to before its date with `smartlake rewind`, and run again."
        elif now.consuming:
            remedy = "Move the new files away, or give them a later date."
        raise ValidationFailed(
            f"{unloadable[0].label} in {now.main.source.name} has changed since it was loaded.",
            remedy + f" To go on without the change, {now.how_to_confirm}." * (not now.consuming),
        )
    for part in unloadable:
        now.lake.log(f"{part.label} has changed since it was loaded. Going on without the change.")
    contents.accept(unloadable)
    return {instant(change.part.key): change for change in changed if change.part not in unloadable}


def _can_load(now: ModeContext, change: Change, contents: PartitionContents, newest: datetime | None) -> bool:
    is_newest = instant(change.part.key) == newest
    if now.write_mode is WriteMode.MERGES:
        return is_newest and not now.keeps_history
    if now.write_mode is WriteMode.OVERWRITES:
        split_by = {name.lower() for name in now.table.partition_by} if now.table else set()
        return not now.consuming and (is_newest or any(each.name.lower() in split_by for each in contents.columns))
    return now.consuming or contents.can_append(change)


def _column(name: str, main: SourceSnapshot) -> StructField:
    if field := find(StructType(main.partition_columns()), name):
        return field
    schema = main.schema()
    return schema[resolve(schema, [name], "extract_time")[0]]


def _by_column(mode: DatedExtracts, field: StructField, main: SourceSnapshot) -> dict[datetime, Part]:
    groups: dict[datetime, list[Partition]] = defaultdict(list)
    for partition in main.partitions([field]):
        groups[_time(mode, partition[field.name], shown(partition))].append(partition)
    return {time: _extract(time, partitions) for time, partitions in groups.items()}


def _by_name(mode: DatedExtracts, pattern: str, main: SourceSnapshot) -> dict[datetime, Part]:
    if not isinstance(main, FileInput):
        raise ConfigError(f"{main.source.name} is not a file source. Name one of its columns as extract_time.")
    groups: dict[datetime, list[File]] = defaultdict(list)
    for file in main.files():
        found = re.search(pattern, file.name.rsplit("/", 1)[-1]) or re.search(pattern, file.name)
        if found is None:
            raise ValidationFailed(
                f"{file.name} in {main.source.name} does not match extract_time's pattern {pattern}.",
                "Rename or move the file, or narrow the source's location, as in landing/*.csv.",
            )
        groups[_time(mode, "-".join(filter(None, found.groups())) or found[0], file.name)].append(file)
    return {time: _extract(time, files=files) for time, files in groups.items()}


def _extract(time: datetime, partitions: Sequence[Partition] = (), files: Sequence[File] = ()) -> Part:
    return Part(time.isoformat(), f"The extract of {time.isoformat()}", partitions, files)


def _time(mode: DatedExtracts, text: str | None, where: str) -> datetime:
    try:
        return instant(datetime.strptime(text or "", mode.time_format) if mode.time_format else text)
    except ValueError:
        raise ValidationFailed(
            f"The extract {where} has no time: {text!r} is not {mode.time_format or 'an ISO date or time'}.",
            "Correct its name, or say how it is written in the mode's time_format, such as %d.%m.%Y.",
        ) from None
