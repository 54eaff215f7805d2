"""Proposing a key: the likeliest columns that are unique and never NULL in each extract."""

from __future__ import annotations

import itertools
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MOST_CANDIDATES, _LEADING, _LONGEST_KEY = 8, 3, 3
_KEY_WORD = re.compile(r"id|key|pk|uuid|guid|code|no|nr|num|number|nummer|sku|line|pos|position|seq", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d+[.,]\d+")


def _sounds_like_a_key(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return bool(words and _KEY_WORD.fullmatch(words[-1]))


class KeyFinder:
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
