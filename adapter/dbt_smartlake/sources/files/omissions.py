"""What a read of a source's files would pass over in silence: an empty file, a column that a file lacks.

To a history, the rows that are missing for such a reason look deleted, and the values look changed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from posixpath import basename

from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources.files.folder import (
    among,
)
from dbt_smartlake.sources.files.text.reader import path_of, refusal
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import literal

_ENDINGS = {
    "csv": ("csv", "tsv", "psv"),
    "json": ("json", "jsonl", "ndjson"),
    "parquet": ("parquet",),
    "xlsx": ("xlsx", "xlsm", "xls"),
}
_PACKED = r"(?:\.(?:gz|gzip|bz2|zst|zstd|lz4|snappy|deflate))?"
#: Spark's first task writes a file even if it has no rows, and so does each task of an RDD, of Hadoop and of Hive.
_OF_AN_IDLE_TASK = re.compile(rf"part-00000-.*c\d{{3}}\..*|(?:part-(?:[mr]-)?\d{{5}}|\d{{6}}_\d+){_PACKED}")
_DATED = re.compile(r"(?<!\d)(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_T ]?\d\d(?:[-_:]?\d\d){1,2})?(?!\d)")


def named_like_data(file_format: str, files: Sequence[File]) -> str:
    """A pattern, for Python and Java, of the paths that may hold the source's rows. A log or a flag file does not."""
    names = {re.sub(f"{_PACKED}$", "", basename(file.name).lower()) for file in files}
    endings = {*_ENDINGS[file_format], *(name.rpartition(".")[2] for name in names if "." in name)}
    bare = "|[^/.]+" if any("." not in name for name in names) else ""
    return rf"(?i:.*/(?![._])(?:[^/]*\.(?:{'|'.join(map(re.escape, sorted(endings)))}){bare}){_PACKED})"


def empty_among(empty: Sequence[File], read: Sequence[File]) -> list[File]:
    """The empty files that belong with some that are read: in their partitions, and of no later date."""
    latest = max((_date(file) for file in read), default="")
    partitions = {tuple(file.partition.items()) for file in read}
    return [file for file in empty if tuple(file.partition.items()) in partitions and _date(file) <= latest]


def refuse_empty(lake: Lake, source: str, empty: Sequence[File]) -> None:
    for file in empty:
        name, path = basename(file.name), lake.local_path(file.location)
        of_a_finished_job = path and name.startswith("part-") and path.with_name("_SUCCESS").exists()
        if not (of_a_finished_job or _OF_AN_IDLE_TASK.fullmatch(name)):
            raise ValidationFailed(
                f"In {source}, {file.name} is empty, as after a failed export or transfer.",
                "Get the file again, or delete it if it is meant to have no rows.",
            )


def oldest_first(files: Sequence[File]) -> list[tuple[tuple[int, str], File]]:
    """Each file behind its age. A date in the names outlasts copying, and is the same for the parts of an extract."""
    dated = all(map(_date, files))
    newest = max((file.modified for file in files), default=0) + 1
    written = [(newest, "") if file.is_new_part else (file.modified, file.name) for file in files]
    aged = [((0, _date(file)) if dated else age, file) for age, file in zip(written, files, strict=True)]
    return sorted(aged, key=lambda each: each[0])


def lost_columns(groups: Sequence[tuple[Collection[str], Sequence[File]]], uri: str) -> dict[str, str]:
    """`groups` are files with the columns that they have. Newer files may gain a column, but not lose one.

    For each column that some have lost, by its name in lower case: SQL that refuses the rows of those files and
    is NULL in all others. Whoever does not read the column does not evaluate it.
    """
    group_of = {file.location: at for at, (_, files) in enumerate(groups) for file in files}
    own = [{name.lower() for name in columns} for columns, _ in groups]
    partial = {name for name in set[str]().union(*own) if not all(name in each for each in own)}
    aged = oldest_first([file for _, files in groups for file in files]) if partial else []
    lost = {}
    for name in partial:
        since, first = next(each for each in aged if name in own[group_of[each[1].location]])
        if lacking := [file for age, file in aged if age >= since and name not in own[group_of[file.location]]]:
            refuse = refusal(
                "the file lacks the column \0, which \0 has",
                "Get the file again with that column",
                "mergeSchema to true, which makes it NULL,",
                literal(name),
                literal(first.name),
                file=path_of(uri),
            )
            lost[name] = f"CASE WHEN {among(lacking, uri)} THEN {refuse} END"
    return lost


def _date(file: File) -> str:
    found = _DATED.search(file.name)
    return re.sub(r"\D", "", found[0]) if found else ""
