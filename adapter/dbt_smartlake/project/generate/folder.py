"""The tables in a folder of extracts, each with the likeliest key: unique and never NULL in each extract."""

from __future__ import annotations

import itertools
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.generate.contents import FileContents, Rows, contents_of, reading
from dbt_smartlake.project.generate.file_groups import Group, group_files
from dbt_smartlake.project.generate.project_files import Found, Shape
from dbt_smartlake.sources.files.text.encodings import codec_of
from dbt_smartlake.storage.hive_paths import partition_of
from dbt_smartlake.storage.locations import no_glob

#: The rows in which keys are checked. The tables of a large folder share the total.
_TOTAL_ROWS, _MOST_ROWS, _FEWEST_ROWS = 5_000_000, 1_000_000, 25_000
_MOST_CANDIDATES, _LEADING, _LONGEST_KEY = 8, 3, 3
_KEY_WORD = re.compile(r"id|key|pk|uuid|guid|code|no|nr|num|number|nummer|sku|line|pos|position|seq", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d+[.,]\d+")


def find_files(folder: Path, project_root: Path, log: Callable[[str], None], encoding: str = "UTF-8") -> list[Found]:
    root = Path(os.path.abspath(folder))
    if project_root.is_relative_to(root.resolve()):
        raise ConfigError(f"{folder} holds the dbt project itself. Name the folder of the extracts.")
    codec_of(encoding)  # An unknown one is no fault of a table.
    groups = group_files(root, log, encoding)
    if not groups:
        raise ConfigError(f"{folder} holds no CSV, JSON, Parquet or Excel files. Name the folder of the extracts.")
    inside = next((each for each in (root, root.resolve()) if each.is_relative_to(project_root)), None)
    prefix = no_glob(str(inside.relative_to(project_root) if inside else root))
    most_rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _TOTAL_ROWS // len(groups)))
    return [
        Found(
            group.name or root.name,
            {"location": os.path.join(prefix, group.location).rstrip("/"), "file_format": group.file_format},
            partial(_shape, root, group, most_rows, encoding),
            frozenset(os.path.realpath(root / path) for path in _paths(group)),
        )
        for group in groups
    ]


def _paths(group: Group) -> set[str]:
    """What another source's location would name, if it read any of these files."""
    return {*group.files, *(map(os.path.dirname, group.files) if group.base is None else [group.base])}


def _shape(root: Path, group: Group, most_rows: int, encoding: str) -> Shape:
    if group.file_format == "delta":
        return Shape([], [], "No key is looked for in a Delta table. Set unique_key to historize it.")
    day = _day_column(group)
    newest = contents_of(root / group.files[-1], group.file_format, encoding)
    folders = list(_partition(group, group.files[-1]))
    finder, options = _KeyFinder(newest.columns, [] if day else folders), newest.options
    for path in _newest_first(group, finder, most_rows, apart=bool(day or group.dated)):
        contents = newest if path == group.files[-1] else contents_of(root / path, group.file_format, encoding)
        # An option that is written down binds every file, so each file must agree with it.
        options = {key: value for key, value in options.items() if contents.options.get(key) == value}
        with reading(root / path, encoding):
            rows = _rows(contents, _partition(group, path), finder.candidates)
            finder.add(itertools.islice(rows, most_rows - finder.rows))

    key = finder.key()
    recurs = finder.recurs(key) if key else None
    config: dict[str, Any] = {}
    if group.dated:
        config["execution_mode"] = group.dated.mode(group.files[-1])
    elif day and recurs:
        config["execution_mode"] = {"type": "dated_extracts", "extract_time": day}
    checked = f"{'the first' if finder.rows >= most_rows else 'all'} {finder.rows:,} rows"
    note = f"The key is a guess. It holds in {checked}."
    if not key:
        found = "No key was found" if finder.rows else "There are no rows to find a key in"
        note = (
            f"{found}, so each {'extract' if group.dated else 'run'} replaces the copy. Set unique_key to historize it."
        )
    elif group.dated and recurs is False:
        config["hard_deletes"] = "ignore"
        note += " The extracts share no key, so each is taken to add rows."
    return Shape([*newest.columns, *folders], key, note, options, config, guessed=bool(key))


def _newest_first(group: Group, finder: _KeyFinder, most_rows: int, *, apart: bool) -> Iterator[str]:
    """Files until enough rows are read. Those that stand `apart` are one extract for each date."""
    files = reversed(group.files)
    for _, extract in itertools.groupby(files, lambda path: apart and (path if group.dated else os.path.dirname(path))):
        finder.start_extract()
        yield from itertools.takewhile(lambda path: finder.rows < most_rows, extract)


def _rows(contents: FileContents, partition: Partition, names: list[str]) -> Rows:
    own = {name.lower(): name for name in contents.columns}
    present = [name for name in names if name.lower() in own]
    rows = contents.rows([own[name.lower()] for name in present] or contents.columns[:1])
    if present == names:
        return rows
    return ([row[present.index(name)] if name in present else partition.get(name) for name in names] for row in rows)


def _partition(group: Group, path: str) -> Partition:
    return {} if group.base is None else partition_of(path[len(group.base) :].split("/")[:-1])


def _day_column(group: Group) -> str | None:
    """The partition column, if there is just one and it holds dates."""
    pairs = {pair for path in group.files for pair in _partition(group, path).items()}
    names = {name for name, _ in pairs}
    dates = all(re.fullmatch(r"\d{4}-\d\d-\d\d", value or "") for _, value in pairs)
    return names.pop() if len(names) == 1 and dates else None


def _sounds_like_a_key(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return bool(words and _KEY_WORD.fullmatch(words[-1]))


class _KeyFinder:
    """Keeps a hash of each value in the columns that might be part of a key."""

    def __init__(self, columns: Sequence[str], folders: Sequence[str] = ()) -> None:
        """`folders` are partition columns."""
        named = sorted(filter(_sounds_like_a_key, columns), key=lambda name: name.lower() != "id")
        self.candidates = list(dict.fromkeys([*named[: _MOST_CANDIDATES - _LEADING], *columns[:_LEADING], *folders]))
        self._folders = set(folders)
        self.rows = 0
        self._unfit: set[int] = set()
        self._extracts: list[list[array[int]]] = []

    def start_extract(self) -> None:
        self._extracts.append([array("q") for _ in self.candidates])

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        """Each row has a value for each of `candidates`."""
        rows = iter(rows)
        while batch := list(itertools.islice(rows, 10_000)):
            self.rows += len(batch)
            for at, values in enumerate(zip(*batch, strict=True)):
                # An amount is unique only by chance.
                amount = not _sounds_like_a_key(self.candidates[at]) and _FRACTION.fullmatch(str(values[0]))
                if amount or any(value is None or isinstance(value, float | list | dict) for value in values):
                    self._unfit.add(at)
                self._extracts[-1][at].extend(map(hash, map(str, values)))

    def key(self) -> list[str]:
        fit = [at for at in range(len(self.candidates)) if at not in self._unfit] if self.rows else []
        keys = [each for size in range(1, _LONGEST_KEY + 1) for each in itertools.combinations(fit, size)]
        keys = [key for key in keys if not {self.candidates[at] for at in key} <= self._folders]
        for key in sorted(keys, key=lambda key: sum(not _sounds_like_a_key(self.candidates[at]) for at in key)):
            if all(len(np.unique(each)) == len(each) for each in self._hashes(key)):
                return [self.candidates[at] for at in key]
        return []

    def recurs(self, key: Sequence[str]) -> bool | None:
        """Whether extracts share keys, as full ones do. None if there are no two to compare."""
        hashes = [each for each in self._hashes([self.candidates.index(name) for name in key]) if len(each)]
        return len(np.unique(np.concatenate(hashes))) < sum(map(len, hashes)) if len(hashes) > 1 else None

    def _hashes(self, key: Sequence[int]) -> list[Any]:
        found = []
        for columns in self._extracts:
            combined = np.zeros(len(columns[0]), np.int64)
            for at in key:
                combined = combined * 1_000_003 + np.asarray(columns[at], np.int64)
            found.append(combined)
        return found
