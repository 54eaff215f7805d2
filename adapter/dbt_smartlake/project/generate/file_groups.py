"""Which files of a folder make one table, by their names, the dates in these, and their headers."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.generate.contents import contents_of
from dbt_smartlake.sources.files.excel.workbook import LOCK_PREFIX
from dbt_smartlake.storage.hive_paths import is_hidden
from dbt_smartlake.storage.locations import no_glob

_ENDING = re.compile(
    r"\.(csv|tsv|psv|json|jsonl|ndjson)(\.gz)?$|(?:\.snappy|\.zstd|\.gz)?\.(parquet|xls[xm])$",
    re.IGNORECASE,
)
_HEADERS_COMPARED = 20
_DAYS = ("%Y-%m-%d", "%Y_%m_%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y")
_TIMES = ("%H%M%S", "%H-%M-%S", "%H_%M_%S", "%H%M", "%H-%M")
#: The longest first, so that a time is not left behind in the name.
_FORMATS = (
    *(day + gap + time for time in _TIMES for day in _DAYS for gap in ("T", "_", "-", " ", "")),
    *_DAYS,
    "%Y-%m",
)
_DIGITS = {form: re.sub("%.", "[0-9]{2}", form.replace(".", "[.]").replace("%Y", "[0-9]{4}")) for form in _FORMATS}
_PATTERNS = {form: re.compile(f"(?<![0-9]){digits}(?![0-9])") for form, digits in _DIGITS.items()}


@dataclass(frozen=True)
class Dated:
    """What the names of one table's extracts share."""

    before: str
    form: str
    after: str

    def mode(self, example: str) -> dict[str, object]:
        """The `execution_mode` that finds the date in a path such as `example`."""
        pattern, own_before = f"({_DIGITS[self.form]})", self.before.rpartition("/")[2]
        first = re.search(pattern, example[len(self.before) - len(own_before) :])
        if first and first.start() != len(own_before):  # Other digits come first.
            pattern = f"^.{{{len(own_before)}}}{pattern}"
        form = {} if self.form == _DAYS[0] else {"time_format": self.form}
        return {"type": "dated_extracts", "extract_time": {"file_name": pattern}, **form}


@dataclass
class Group:
    name: str
    #: A pattern below the folder.
    location: str
    file_format: str
    #: Paths below the folder, oldest first where they are dated.
    files: list[str] = field(default_factory=list)
    dated: Dated | None = None
    #: The folder that holds its key=value folders, or its Delta log.
    base: str | None = None


def group_files(root: Path, log: Callable[[str], None], encoding: str) -> list[Group]:
    groups, foreign = [], []
    partitioned: dict[tuple[str, str], list[str]] = defaultdict(list)
    dated: dict[Dated, list[tuple[object, str]]] = defaultdict(list)
    plain: dict[tuple[str, str], list[str]] = defaultdict(list)
    paths = list(_walk(root))
    for path in paths:
        file_format = _format_of(path)
        if path.endswith("/"):
            base = path.rstrip("/")
            groups.append(Group(base, no_glob(base), "delta", base=base))
        elif file_format is None:
            foreign.append(path)
        elif found := re.match(r"((?:[^/]*/)*?)[^/]*=[^/]*/", path):
            partitioned[found[1].rstrip("/"), file_format].append(path)
        elif date := _date_in(path):
            dated[date[0]].append((date[1], path))
        else:
            plain[os.path.dirname(path), file_format].append(path)
    if foreign:
        shown = ", ".join(foreign[:3]) + (f" and {len(foreign) - 3} more" if foreign[3:] else "")
        log(f"Not named as CSV, JSON, Parquet or Excel (.xlsx), and so left out: {shown}")

    for (base, file_format), files in partitioned.items():
        whole = len(files) == sum(path.startswith(os.path.join(base, "")) for path in paths)
        location = no_glob(base) if whole else _by_ending(base, "*=*/" * files[0][len(base) + 1 :].count("/"), files)
        groups.append(Group(base, location, file_format, files, base=base))
    for form, timed in dated.items():
        files = [path for _, path in sorted(timed)]
        digits = re.sub("%.", "[0-9]" * 2, form.form.replace("%Y", "[0-9]" * 4))
        location = no_glob(form.before) + digits + no_glob(form.after)
        groups.append(Group(_name(form.before + form.after), location, _format_of(files[0]) or "", files, form))
    for (folder, file_format), files in plain.items():
        below = [path for path in paths if path.startswith(os.path.join(folder, ""))]
        groups += _plain(root, folder, file_format, files, below, encoding)
    return groups


def _plain(root: Path, folder: str, file_format: str, files: list[str], below: list[str], encoding: str) -> list[Group]:
    neighbours = [path for path in below if os.path.dirname(path) == folder]
    parts = all(os.path.basename(path).startswith("part-") for path in files)
    dated_neighbours = any(_format_of(path) == file_format for path in set(neighbours) - set(files))
    if dated_neighbours or not (parts or (folder and _alike(root, files, file_format, encoding))):
        return [Group(_name(path), no_glob(path), file_format, [path]) for path in files]
    location = no_glob(folder) if len(files) == len(below) else _by_ending(folder, "", files)
    return [Group(folder, location, file_format, files)]


def _alike(root: Path, files: list[str], file_format: str, encoding: str) -> bool:
    """Whether they share most of their columns."""
    try:
        headers = [
            {name.lower() for name in contents_of(root / path, file_format, encoding).columns}
            for path in files[:_HEADERS_COMPARED]
        ]
    except ConfigError:  # It is reported with the table that it is taken for.
        return True
    return all(2 * len(each & headers[0]) > len(each | headers[0]) for each in headers[1:])


def _by_ending(folder: str, between: str, files: list[str]) -> str:
    endings = sorted({path[len(_ENDING.sub("", path)) :] for path in files})
    return os.path.join(no_glob(folder), f"{between}*" + ("{" + ",".join(endings) + "}" if endings[1:] else endings[0]))


def _date_in(path: str) -> tuple[Dated, datetime] | None:
    """The date in the last step of the path that has one."""
    for step in reversed(list(re.finditer("[^/]*[0-9]{4}[^/]*", path))):
        for form, pattern in _PATTERNS.items():
            for found in pattern.finditer(path, step.start(), step.end()):
                try:
                    time = datetime.strptime(found[0], form)
                except ValueError:
                    continue
                if 1970 <= time.year < 2100:
                    return Dated(path[: found.start()], form, path[found.end() :]), time
    return None


def _name(path: str) -> str:
    """customers/customers_.csv is customers."""
    steps = (step.strip("_-. ") for step in _ENDING.sub("", path).split("/"))
    return "/".join(dict.fromkeys(filter(None, steps)))


def _format_of(path: str) -> str | None:
    found = _ENDING.search(path)
    ending = (found[1] or found[3]).lower() if found else ""
    if ending.startswith("xls"):
        return "xlsx"
    return "csv" if ending.endswith("sv") else "json" if "json" in ending else ending or None


def _walk(root: Path) -> Iterator[str]:
    """The files that Spark would see, and Delta tables, which end in a slash."""
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        below = os.path.relpath(folder, root).removeprefix(".") + "/"
        if (real := os.path.realpath(folder)) in seen or "_delta_log" in folders:
            folders.clear()
            yield from [] if real in seen else [below]
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for name in sorted(files):
            path = Path(folder, name)
            if not (is_hidden(name) or name.startswith(LOCK_PREFIX)) and path.is_file() and path.stat().st_size:
                yield (below + name).lstrip("/")
