"""Reading many extracts in one scan, with each row dated by its extract."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import datetime
from functools import partial

from dbt_smartlake.sources.files.folder import bare_path
from dbt_smartlake.sources.files.source import FileInput
from dbt_smartlake.sources.files.text.reader import PATH
from dbt_smartlake.sources.modes.base import EXTRACT, Extracts
from dbt_smartlake.sources.modes.partition_contents import Part, PartitionContents, partitions_of
from dbt_smartlake.sources.snapshot import FilteredSource, SourceSnapshot
from dbt_smartlake.sql.quoting import literal, quote


def grouped(main: SourceSnapshot, taken: Mapping[datetime, Part], contents: PartitionContents) -> list[Extracts]:
    """Runs of extracts with the same columns, in date order."""
    runs: dict[tuple[int, Hashable], dict[datetime, Part]] = defaultdict(dict)
    last: tuple[int, Hashable] = (0, None)
    for at, (time, part) in enumerate(sorted(taken.items())):
        files = contents.files_of(part)
        columns = main.columns_of(files) if isinstance(main, FileInput) and files else True
        last = last if columns is not None and columns == last[1] else (at, columns)
        runs[last][time] = part
    return [
        Extracts(
            {time: main.only(part.files) if part.files else main.within(part.partitions) for time, part in run.items()},
            {time: part.partitions for time, part in run.items()},
            partial(_dated, main, run, contents) if len(run) > 1 else None,
        )
        for run in runs.values()
    ]


def _dated(main: SourceSnapshot, run: Mapping[datetime, Part], contents: PartitionContents) -> SourceSnapshot:
    session = main.lake.session
    if files := [file for part in run.values() for file in part.files]:
        assert isinstance(main, FileInput)
        rows: SourceSnapshot = main.only(files).with_paths()
        kept, mark = f"* EXCEPT ({PATH})", PATH
        times = {bare_path(file): time for time, part in run.items() for file in part.files}
    else:
        name = contents.columns[0].name
        rows, kept, mark = main.within(partitions_of(run.values())), "*", quote(name)
        times = {str(each[name]): time for time, part in run.items() for each in part.partitions}
    listed = ", ".join(f"({literal(text)}, {literal(time)})" for text, time in times.items())
    query = (
        f"SELECT /*+ BROADCAST(dated) */ given.{kept}, dated.{EXTRACT} "
        f"FROM {session.view(rows.frame(), 'extracts')} given JOIN (VALUES {listed}) dated(mark, {EXTRACT}) "
        f"ON CAST(given.{mark} AS STRING) = dated.mark"
    )
    return FilteredSource(main, session.sql(query))
