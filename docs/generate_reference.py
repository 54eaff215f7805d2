"""Writes the config reference from the pydantic models, and the command reference from click.

A config key's description is the string on the line below its field. It is read from the source here, so that loading
a model pays nothing for it.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import json
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dbt_smartlake.cli.main import main
from dbt_smartlake.cli.options import job_path_options, project_options
from dbt_smartlake.config.base import Names
from dbt_smartlake.config.catalog import Catalog
from dbt_smartlake.config.connection import Connection
from dbt_smartlake.config.database import JdbcSource
from dbt_smartlake.config.job_environment import Environment
from dbt_smartlake.config.jobs import Job, JobsFile
from dbt_smartlake.config.materializations.builtin import (
    CloneConfig,
    IncrementalConfig,
    PlainTableConfig,
    SnapshotConfig,
)
from dbt_smartlake.config.materializations.common import ActionConfig, TableConfig
from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.config.modes import Mode
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.run import USER_VALUES, Run
from dbt_smartlake.config.sftp import SftpOptions
from dbt_smartlake.config.source import External, Requirements
from dbt_smartlake.config.transformers import Transformer
from dbt_smartlake.materializations.registry import config_classes

COMMAND = ".venv/bin/python docs/generate_reference.py"
REFERENCE = Path(__file__).parent / "reference"

_NOTICE = f"<!-- Generated from the code. To change it, edit the code and run: {COMMAND} -->"
#: Fields that the adapter fills in, or that are accepted from dbt Cloud's files and ignored.
_NOT_KEYS = {
    "Profile": {"project_root", "has_other_targets"},
    "Run": Run.model_fields.keys() - set(USER_VALUES),
    "Job": {"key", "placed_in"},
    "Environment": {"key"},
    "Schedule": {"date", "time"},
    "Triggers": {"github_webhook", "git_provider_webhook", "on_merge", "custom_branch_only"},
    "Condition": {"project_id"},
}
_SPELT = {("Job", "id"): "linked_id", ("Environment", "id"): "linked_id"}
#: The fields are required, but the adapter supplies a value.
_OPTIONAL = {*_SPELT, ("Job", "name"), ("Run", "run_id"), ("Run", "reference_timestamp")}
_WORDS = {str: "text", int: "whole number", float: "number", bool: "boolean", datetime: "time", dict: "mapping"}
_OWN_SECTIONS = {
    frozenset(get_args(Mode)): "[execution mode](#execution-modes)",
    frozenset(get_args(Transformer)): "[transformers](#transformers)",
    frozenset([Connection]): "[connections](#connections)",
    frozenset([Catalog]): "[catalogs](#catalogs)",
}
_SHARED = "[keys of every smartlake materialization](#keys-of-every-smartlake-materialization)"
_OF_TABLES = "[keys of every table load](#keys-of-every-table-load)"


class Undescribed(Exception):
    """Something that users can type has no description."""


def pages() -> dict[Path, Callable[[], str]]:
    return {REFERENCE / "config.md": config_page, REFERENCE / "commands.md": commands_page}


def config_page() -> str:
    return _page(
        "# Config reference",
        "This page lists every config key. The guides, to which each section links, have examples and reasons. Where "
        "the default is empty, the key is off or its description says what applies. A name with a dot, such as "
        "`acl.entries`, is a key inside another.",
        "## Profile",
        "These are the keys of a target with `type: smartlake` in `profiles.yml`. dbt's `threads` applies too, and "
        "each thread has its own Spark session. See [Profiles and targets](../guides/profiles.md).",
        _keys(Profile),
        "### Catalogs",
        "See [Shared catalogs](../guides/catalogs.md).",
        _keys(Catalog),
        "### Connections",
        _keys(Connection),
        "### SFTP options",
        "These are the `storage_options` of a connection to [an SFTP server](materializations/file_transfer.md#sftp).",
        _keys(SftpOptions),
        "## Sources",
        "These keys go under a source table's `external`.",
        "### File sources",
        "See [Reading files](../guides/file-sources.md).",
        _keys(External, Requirements),
        "### Database sources",
        "See [Reading databases](../guides/database-sources.md). `schema_min` applies as for files.",
        _keys(JdbcSource),
        "### Topics and Debezium's files",
        "See [Kafka and Debezium](kafka.md). `schema_min` applies as for files.",
        _keys(MessageSource),
        "## Keys of every smartlake materialization",
        "A materialization's page says which of them it refuses. See [Execution modes](../guides/execution-modes.md) "
        "and [Checks](../guides/checks.md).",
        _keys(ActionConfig),
        "## Keys of every table load",
        "See [Table loads](table-loads.md), [Storage](../guides/storage.md) and "
        "[Transformers](../guides/transformers.md).",
        _keys(TableConfig, without=ActionConfig),
        "## Materializations",
        *itertools.chain.from_iterable(itertools.starmap(_materialization, config_classes().items())),
        "## dbt's own materializations",
        "They take dbt's keys, and these. See [dbt's own features](dbt-features.md).",
        "### table and seed",
        _keys(PlainTableConfig),
        "### incremental",
        "[`incremental`](materializations/incremental.md) also takes the keys of `table`, when it creates its table.",
        _keys(IncrementalConfig),
        "### snapshot",
        "A snapshot also takes the keys of `table`.",
        _keys(SnapshotConfig),
        "### dbt clone",
        "`dbt clone` reads these keys of the model that it clones.",
        _keys(CloneConfig),
        "## Execution modes",
        "Write one as `execution_mode: {type: NAME, ...}`. See [Execution modes](../guides/execution-modes.md).",
        *_by_type(get_args(Mode)),
        "## Transformers",
        "Each entry of `transformers` is `{type: NAME, ...}`. See [Transformers](../guides/transformers.md).",
        *_by_type(get_args(Transformer)),
        "## Durations",
        "`trigger_interval`, `look_back`, and a truncation's `step` and `granularity` take a duration. Write a number "
        "and a unit, as in `30s` or `1.5 hours`, several of those, as in `2 days 6 hours`, or ISO 8601 with one unit, "
        "as in `PT15M`. The units are `ms`, `s`, `min` and `h`, or in words from `millisecond` to `year`.",
        "Months are whole, do not mix with other units, and are refused for `trigger_interval`. A bare number means "
        "seconds for `trigger_interval`, days for the step of a date column, and a plain number for `look_back`.",
        "## Run variables",
        "Each is a dbt var, or the environment variable `SMARTLAKE_<NAME>`. See "
        "[Run variables](table-loads.md#run-variables).",
        _keys(Run),
        "## jobs.yml",
        "See [Jobs](../guides/jobs.md).",
        _keys(JobsFile),
        "### An environment",
        _keys(Environment),
        "### A job",
        _keys(Job),
    )


def _materialization(name: str, config: type[BaseModel]) -> list[str]:
    base: type[BaseModel] = BaseModel
    shared = ""
    if issubclass(config, TableConfig):
        base, shared = TableConfig, f"the {_SHARED}, the {_OF_TABLES}, and "
    elif issubclass(config, ActionConfig):
        base, shared = ActionConfig, f"the {_SHARED}, and "
    keys = _keys(config, without=base)
    intro = f"[`{name}`](materializations/{name}.md) takes {shared}{'these' if keys else 'none of its own'}."
    return [f"### {name}", intro, keys]


def _by_type(configs: Iterable[type[BaseModel]]) -> Iterator[str]:
    for config in configs:
        yield "### " + " and ".join(get_args(config.model_fields["type"].annotation))
        yield _description(config, "type")
        yield _table(("key", "type", "default", "meaning"), _rows(config, skip={"type"}))


def _keys(*configs: type[BaseModel], without: type[BaseModel] = BaseModel) -> str:
    """A key of `without` is listed only where the class declares it anew."""
    rows: list[Sequence[str]] = []
    for config in configs:
        inherited = {name for name in config.model_fields if issubclass(without, _declarer(config, name))}
        rows += _rows(config, skip=inherited)
    return _table(("key", "type", "default", "meaning"), rows)


def _rows(config: type[BaseModel], prefix: str = "", skip: Collection[str] = ()) -> Iterator[Sequence[str]]:
    for name, field in config.model_fields.items():
        if name in skip or name in _NOT_KEYS.get(config.__name__, ()):
            continue
        key = prefix + _SPELT.get((config.__name__, name), field.alias or name)
        default = "" if (config.__name__, name) in _OPTIONAL else _default(field)
        yield f"`{key}`", _type(field.rebuild_annotation()), default, _description(config, name)
        nested = _models_in(field.annotation)
        if frozenset(nested) not in _OWN_SECTIONS:
            for each in nested:
                yield from _rows(each, f"{key}.")


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if get_origin(annotation) is None and inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) for model in _models_in(part)]


def _type(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return "text or list" if get_args(Names)[1] in parts[1:] else _type(parts[0])
    if section := _OWN_SECTIONS.get(frozenset(_models_in(annotation))):
        return {list: "list of ", dict: "mapping of "}.get(origin, "") + section
    if origin in (Union, types.UnionType):
        return " or ".join(_type(part) for part in parts if part is not type(None))
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in parts)
    if origin is list:
        return "list"
    return "mapping" if _models_in(annotation) else _WORDS.get(origin or annotation, "any")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _declarer(config: type[BaseModel], name: str) -> type:
    return next(each for each in config.__mro__ if name in inspect.get_annotations(each))


def _description(config: type[BaseModel], name: str) -> str:
    declarer = _declarer(config, name)
    if text := _docstrings(declarer).get(name):
        return text
    raise Undescribed(f"{declarer.__name__}.{name} in {declarer.__module__} needs a docstring on the line below it.")


@functools.cache
def _docstrings(config: type) -> dict[str, str]:
    definition = ast.parse(inspect.getsource(config)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(str(below.value.value).split())
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }


def commands_page() -> str:
    shared = {"project options": _options_of(project_options), "job options": _options_of(job_path_options)}
    commands = list(_commands(click.Context(main, info_name="smartlake")))
    links = [(f"[`{each.command_path}`](#{each.command_path.replace(' ', '-')})", _help(each)[0]) for each in commands]
    return _page(
        "# Command reference",
        "`smartlake` works with the lake of the dbt project in the current folder. Each command prints its part of "
        "this page with `--help`, and exits with a code other than 0 if it fails.",
        _table(("command", "what it does"), links),
        *(part for title, rows in shared.items() for part in (f"## {title.capitalize()}", _option_table(rows))),
        *(part for each in commands for part in _command(each, shared)),
    )


def _commands(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    if not isinstance(group, click.Group):
        yield context
        return
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command is not None
        if not command.hidden:
            yield from _commands(click.Context(command, info_name=name, parent=context))


def _command(context: click.Context, shared: dict[str, list[tuple[str, str]]]) -> Iterator[str]:
    path = context.command_path
    yield f"## {path}"
    yield f"```\n{path} {' '.join(context.command.collect_usage_pieces(context))}\n```"
    yield from _help(context)
    rows = _option_rows(context.command.params, path)
    taken = [title for title, options in shared.items() if set(options) <= set(rows)]
    yield _option_table([row for row in rows if not any(row in shared[title] for title in taken)])
    yield from (f"It takes the [{title}](#{title.replace(' ', '-')})." for title in taken)


def _help(context: click.Context) -> list[str]:
    if not context.command.help:
        raise Undescribed(f"`{context.command_path}` needs a docstring.")
    paragraphs = inspect.cleandoc(context.command.help).split("\n\n")
    # click keeps the lines of a paragraph that starts with a backspace.
    return [f"```{each[1:]}\n```" if each.startswith("\b") else " ".join(each.split()) for each in paragraphs]


def _options_of(decorator: Callable[[Any], Any]) -> list[tuple[str, str]]:
    return _option_rows(click.command()(decorator(lambda: None)).params, decorator.__name__)


def _option_rows(parameters: Iterable[click.Parameter], owner: str) -> list[tuple[str, str]]:
    rows = []
    for option in parameters:
        if not isinstance(option, click.Option) or option.hidden:
            continue
        if not option.help:
            raise Undescribed(f"{option.opts[0]} of `{owner}` needs a help text.")
        value = "" if option.is_flag else " " + (option.metavar or option.type.name.split()[0].upper())
        notes = [
            option.help,
            "It is required." * option.required,
            "It may be repeated." * option.multiple,
            f"The default is `{option.default}`." * bool(option.show_default),
            f"`{option.envvar}` sets it too." * bool(option.envvar),
        ]
        rows.append((f"`{', '.join([*option.opts, *option.secondary_opts])}{value}`", " ".join(filter(None, notes))))
    return rows


def _option_table(rows: Iterable[Sequence[str]]) -> str:
    return _table(("option", "meaning"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body]) if body else ""


def _page(*blocks: str) -> str:
    return "\n\n".join(filter(None, (_NOTICE, *blocks))) + "\n"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text(), encoding="utf-8")
