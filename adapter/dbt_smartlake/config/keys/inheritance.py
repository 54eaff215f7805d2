"""The keys that add up from a project's folders down to a model, so that setting one cannot undo a folder's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_LISTS = ("column_blacklist", "transformers", "expectations")
_MAPPINGS = ("additional_columns", "acl")


def joined(inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those of them that both levels set. One that is set empty stays empty, and so inherits nothing."""
    values: dict[str, Any] = {}
    for key in (*_LISTS, *_MAPPINGS):
        above, here = inherited.get(key), own.get(key)
        if not (above and here):
            continue
        if key in _LISTS:
            # A step that both list runs once, where the model puts it.
            values[key] = [each for each in _listed(above) if each not in _listed(here)] + _listed(here)
        elif isinstance(above, Mapping) and isinstance(here, Mapping):
            values[key] = {name: value for name, value in above.items() if name not in here} | dict(here)
    return values


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]
