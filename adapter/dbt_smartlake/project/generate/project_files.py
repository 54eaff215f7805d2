"""Adding tables to a project: only those that it lacks, under names that are free, over no file that exists.

Names come from the data, so none may become code.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dbt_smartlake.config.database import name_parts
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.project.manifest import Nodes
from dbt_smartlake.storage.locations import local_path, resolve_pattern

_LONGEST_NAME = 55
_HISTORY_COLUMNS = ("valid_from", "valid_to")


@dataclass(frozen=True)
class Shape:
    """What a table's columns and rows say about how to load it."""

    columns: Sequence[str]
    key: Sequence[str]
    #: Why it has this key, or none. It is printed, and stands above the model.
    note: str = ""
    #: The source's options, and further keys of the model's config.
    options: dict[str, str] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it has a key that is only a guess, which no database enforces.
    guessed: bool = False

    @property
    def materialization(self) -> str:
        return "historize" if self.key else "copy"


@dataclass(frozen=True)
class Found:
    #: As the data spells it.
    name: str
    #: The keys of `external` that say where it is.
    external: Mapping[str, Any]
    #: Asked only of tables that are new, since it may read their rows.
    shape: Callable[[], Shape]
    #: Its files and their folders, or its connection, schema and name.
    parts: frozenset[Hashable]


def plain_name(name: str, fallback: str = "table") -> str:
    """A name that files, dbt and Spark's catalog all take as it is."""
    letters = "".join(
        char for char in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(char)
    )
    return re.sub("[^a-z0-9]+", "_", letters)[:_LONGEST_NAME].strip("_") or fallback


class ProjectWriter:
    def __init__(self, nodes: Nodes, profile: Profile, source: str, folder: Path) -> None:
        self._source, self._folder = source, folder
        manifest = nodes.manifest
        every: list[Any] = [*manifest.nodes.values(), *manifest.sources.values()]
        every += itertools.chain.from_iterable(manifest.disabled.values())
        sources = [node for node in every if node.resource_type == "source"]
        blocks = [each.external.to_dict(omit_none=True) for each in sources if each.external is not None]
        self._read = {each for external in blocks for each in _read_by(profile, external)}
        own = [each for each in sources if source in (each.source_name.lower(), each.schema.lower())]
        self._tables = {name.lower() for each in own for name in (each.name, each.identifier)}
        self._models = {node.name.lower() for node in every if node.resource_type in ("model", "seed", "snapshot")}

    def finish_interrupted(self) -> None:
        """A run that was killed may have written a table's source, and left its model as a draft."""
        for draft in self._folder.glob(".*.sql.part"):
            sql = draft.with_name(draft.stem[1:])
            if sql.with_suffix(".yml").exists() and not os.path.lexists(sql):
                draft.rename(sql)
            else:
                draft.unlink()

    def new(self, found: Iterable[Found]) -> list[Found]:
        """The tables that no source reads yet, whatever its name or file."""
        return [each for each in found if not each.parts & self._read]

    def add(self, found: Iterable[Found], *, write: bool, keys_confirmed: bool) -> Iterator[tuple[str, Shape | str]]:
        """Each model's name, with its shape or the reason why it was left out."""
        # Of Orders and orders, the one that is plain already keeps its name.
        for each in sorted(found, key=lambda each: (plain_name(each.name), plain_name(each.name) != each.name)):
            table = self._free_table(plain_name(each.name))
            model = f"{self._source}_{table}"
            sql, properties = self._folder / f"{model}.sql", self._folder / f"{model}.yml"
            if model in self._models or os.path.lexists(sql) or os.path.lexists(properties):
                yield model, "A model or file of this name exists. Move it, or pass another --name."
                continue
            try:
                shape = each.shape()
            except SmartlakeError as error:
                yield model, str(error)
                continue
            if write:
                code = _model_text(self._source, table, shape, key_confirmed=keys_confirmed)
                _create(sql, code, properties, _properties_text(self._source, table, each.external, model, shape))
            yield model, shape

    def _free_table(self, name: str) -> str:
        numbered = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        free = next(each for each in numbered if each not in self._tables)
        self._tables.add(free)
        return free


def _read_by(profile: Profile, external: Mapping[str, Any]) -> Iterator[Hashable]:
    """The table, or the local files and folders, that a source names."""
    if "table" in external:
        yield external.get("connection"), *name_parts(str(external["table"]))
    if "topic" in external:
        yield external.get("connection"), external["topic"]
    if "location" not in external:
        return
    with suppress(ConfigError):
        if path := local_path(resolve_pattern(profile, external["location"], external.get("connection"))):
            # Python's patterns have no {a,b}, and escape in another way.
            pattern = re.sub(r"\\(.)|\{[^}]*\}", lambda found: glob.escape(found[1]) if found[1] else "*", str(path))
            yield from map(os.path.realpath, glob.glob(pattern))


def _create(sql: Path, code: str, properties: Path, described: str) -> None:
    """Both files, or neither. The model appears last, since dbt cannot parse a project that lacks its source."""
    draft, created = sql.with_name(f".{sql.name}.part"), []
    try:
        for path, text in ((draft, code), (properties, described)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                created.append(path)
                file.write(text)
        draft.rename(sql)
    except BaseException as error:
        for each in created:
            each.unlink()
        if isinstance(error, OSError):
            raise ConfigError(f"{path} cannot be written: {error.strerror}. Pass another --output.") from None
        raise


def _model_text(source: str, table: str, shape: Shape, *, key_confirmed: bool) -> str:
    # A history's key cannot change, so a guess must not start one.
    waits = shape.guessed and not key_confirmed
    config: dict[str, Any] = {**({"enabled": False} if waits else {}), "materialized": shape.materialization}
    if shape.key:
        config["unique_key"] = shape.key[0] if len(shape.key) == 1 else list(shape.key)
        config |= _free_history_columns({name.lower() for name in shape.columns})
    config |= shape.config
    settings = ",\n".join(f"    {key}={_jinja(value)}" for key, value in config.items())
    note = "-- " + re.sub(r"[{}\\]|[^\S ]", "?", shape.note) + "\n" if shape.note else ""
    note += "-- Check that the key names one thing for good, then remove the line that disables the model.\n" * waits
    return f"{note}{{{{ config(\n{settings}\n) }}}}\n\nselect * from {{{{ source('{source}', '{table}') }}}}\n"


def _properties_text(source: str, table: str, external: Mapping[str, Any], model: str, shape: Shape) -> str:
    tests: list[Any] = ["smartlake_valid_history"]
    if not shape.key:
        tests = [{"smartlake_row_count_change": {"config": {"severity": "warn"}}}]
    described: dict[str, Any] = {"name": model, "data_tests": tests}
    if shape.guessed:
        described["columns"] = [{"name": name, "quote": True, "data_tests": ["not_null"]} for name in shape.key]
    external = {**external, "options": shape.options} if shape.options else external
    declared = {"name": source, "tables": [{"name": table, "external": external}]}
    parts = ({"sources": [declared]}, {"models": [described]})
    return "\n".join(yaml.safe_dump(_unrendered(part), sort_keys=False, width=1 << 20) for part in parts)


def _free_history_columns(taken: set[str]) -> dict[str, str]:
    prefix = ""
    while taken & {prefix + name for name in _HISTORY_COLUMNS}:
        prefix += "history_"
    return {f"{name}_column": prefix + name for name in _HISTORY_COLUMNS if prefix}


def _jinja(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_jinja(key)}: {_jinja(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_jinja, value)) + "]"
    text = re.sub(
        r"\{(?=[{%#])|(?<=[#}%])\}|['\\]|[^\S ]|[\x00-\x1f]", lambda found: f"\\u{ord(found[0]):04x}", str(value)
    )
    # dbt's quick parser knows no escapes. A filter makes it leave the file to Jinja.
    return f"'{text}'" if text == value else f"'{text}' | string"


def _unrendered(value: Any) -> Any:
    """dbt renders the strings of a YAML file as Jinja."""
    if isinstance(value, Mapping):
        return {key: _unrendered(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unrendered(item) for item in value]
    return f"{{{{ {_jinja(value)} }}}}" if isinstance(value, str) and re.search(r"\{[{%#]|[#}%]\}", value) else value
