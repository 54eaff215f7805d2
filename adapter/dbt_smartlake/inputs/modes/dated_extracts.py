"""`dated_extracts`: many full extracts in one place, each loaded at its own time."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from pyspark.sql.types import StructType

from dbt_smartlake.config.modes import DatedExtracts
from dbt_smartlake.config.partitions import Partition, shown
from dbt_smartlake.config.run import instant
from dbt_smartlake.errors import ConfigError, LoadRefused, NoData
from dbt_smartlake.inputs.batch import Batch, Effect, Scope, Situation
from dbt_smartlake.inputs.files import FileInput
from dbt_smartlake.inputs.opened import File, Opened
from dbt_smartlake.tables.types import find, resolve

Extracts = Mapping[datetime, Sequence[File | Partition]]


def pick(mode: DatedExtracts, now: Situation) -> Batch:
    by = mode.extract_time
    extracts = _by_column(mode, by, now.main) if isinstance(by, str) else _by_name(mode, by.file_name, now.main)
    name, newest = now.main.source.name, now.loaded_until
    # A table that was loaded without this mode goes on from where it is.
    since = now.position["since"] if now.position else newest and newest.isoformat()
    waiting = sorted(
        time
        for time in extracts
        if time.isoformat() not in now.ledger.entries and not (since and time <= instant(since))
    )
    for loaded, members in () if now.consuming else extracts.items():
        if _size(members) > now.ledger.entries.get(loaded.isoformat(), math.inf):
            now.lake.say(
                f"{name}: the extract of {loaded.isoformat()} has grown since it was loaded. That is not read."
            )
    if not waiting:
        raise NoData(f"{name} has no new extract" + (f" after {newest.isoformat()}" if newest else ""))
    time = waiting[0]
    if newest and time <= newest and now.effect is not Effect.APPENDS:
        raise LoadRefused(
            f"The extract of {time.isoformat()} in {name} came after the one of {newest.isoformat()} was loaded.",
            "Move it away to go on without it, or take a history back to before its date with `smartlake rewind`.",
        )
    now.ledger.add({time.isoformat(): _size(extracts[time])})
    scope, more = Scope(dating=(by.lower(),) if isinstance(by, str) else ()), len(waiting) > 1
    members = extracts[time]
    files = [each for each in members if isinstance(each, File)]
    partitions = [each for each in members if not isinstance(each, File)]
    main = now.main.only(files) if files else now.main.within(partitions)
    return Batch(main, scope, {"since": since}, time, partitions or None, backlog=more, more=more)


def _size(members: Sequence[File | Partition]) -> int:
    return sum(each.size if isinstance(each, File) else 1 for each in members)


def _by_column(mode: DatedExtracts, name: str, main: Opened) -> Extracts:
    field = find(StructType(main.partition_columns()), name)
    if field is None:
        schema = main.schema()
        field = schema[resolve(schema, [name], "extract_time")[0]]
    groups: dict[datetime, list[Partition]] = defaultdict(list)
    for partition in main.partitions([field]):
        groups[_time(mode, partition[field.name], shown(partition))].append(partition)
    return groups


def _by_name(mode: DatedExtracts, pattern: str, main: Opened) -> Extracts:
    if not isinstance(main, FileInput):
        raise ConfigError(f"{main.source.name} is not a file source. Name one of its columns as extract_time.")
    groups: dict[datetime, list[File]] = defaultdict(list)
    for file in main.files():
        found = re.search(pattern, file.name.rsplit("/", 1)[-1]) or re.search(pattern, file.name)
        if found is None:
            raise LoadRefused(
                f"{file.name} in {main.source.name} does not match extract_time's pattern {pattern}.",
                "Rename or move the file, or narrow the source's location, as in landing/*.csv.",
            )
        groups[_time(mode, "-".join(filter(None, found.groups())) or found[0], file.name)].append(file)
    return groups


def _time(mode: DatedExtracts, text: str | None, where: str) -> datetime:
    try:
        return instant(datetime.strptime(text or "", mode.time_format) if mode.time_format else text)
    except ValueError:
        raise LoadRefused(
            f"The extract {where} has no time: {text!r} is not {mode.time_format or 'an ISO date or time'}.",
            "Correct its name, or say how it is written in the mode's time_format, such as %d.%m.%Y.",
        ) from None
