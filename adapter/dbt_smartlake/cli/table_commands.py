"""What the commands that work on a live table share."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from dbt_smartlake.cli.options import json_option, project_options, workspace
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.project.profiles import ProjectOptions

if TYPE_CHECKING:
    from dbt_smartlake.cli.held_streams import TableStreams
    from dbt_smartlake.operations.repair import RepairTarget
    from dbt_smartlake.pipeline.model import Model
    from dbt_smartlake.project.workspace import Workspace

#: What a command prints: an object for `--json`, and lines for people.
Output = tuple[object, Sequence[str]]


@dataclass(frozen=True)
class TableCommand:
    project: Workspace
    nodes: list[Any]
    #: The table of each of the nodes.
    targets: list[RepairTarget]
    streams: Callable[[RepairTarget], TableStreams]

    def further_outputs(self, target: RepairTarget) -> list[tuple[RepairTarget, Model]]:
        """Of a `transform`, each with its config."""
        from dbt_smartlake.operations.outputs import further_outputs
        from dbt_smartlake.project.models import model_of

        node = self.nodes[self.targets.index(target)]
        if node.config.materialized != "transform":
            return []
        return list(further_outputs(target, model_of(self.project.nodes, node, "")).values())

    def downstream(self, nodes: Sequence[Any]) -> list[Any]:
        below = self.project.models([f"{node.name}+" for node in nodes]) if nodes else []
        return [each for each in below if each.unique_id not in {node.unique_id for node in nodes}]


def on_tables(work: Callable[..., Output]) -> Callable[..., None]:
    """Adds the shared options. `work` is given a `TableCommand` for the models that the user named, or else for all."""

    @json_option
    @project_options
    @functools.wraps(work)
    def command(
        options: ProjectOptions,
        as_json: bool,
        selector: str | None = None,
        selectors: Sequence[str] = (),
        **values: Any,
    ) -> None:
        from dbt_smartlake.cli.held_streams import TableStreams
        from dbt_smartlake.operations.repair import RepairTarget, new_run
        from dbt_smartlake.project.manifest import loaded_table

        project, kind = workspace(options), work.__name__
        named = project.models(selectors) if selector is None else [project.model(selector)]
        nodes = _with_tables(named or project.nodes.models(), kind, bool(named))
        run = new_run(kind, project.target)
        with project.lake() as lake:
            targets = [RepairTarget(lake, loaded_table(node), node.name, run) for node in nodes]
            output = work(TableCommand(project, nodes, targets, functools.partial(TableStreams, options)), **values)
        report(as_json, *output)

    return command


def _with_tables(picked: Sequence[Any], kind: str, are_named: bool) -> list[Any]:
    """Those of the models whose tables the command `kind` works on."""
    from dbt_smartlake.materializations.registry import NAMES
    from dbt_smartlake.project.manifest import loaded_table, relation_of

    nodes = [node for node in picked if node.config.materialized in NAMES and node.config.materialized != "truncate"]
    # A model that an erasure passed over would be taken for erased.
    if are_named and kind == "erase":
        picked = [node for node in picked if node not in nodes]
    if are_named and picked and (kind == "erase" or not nodes):
        raise ConfigError(
            f"{picked[0].name} is a {picked[0].config.materialized} model, and {kind} works on the tables of "
            f"{', '.join(sorted(NAMES - {'truncate'}))}. Name one of those."
        )
    guests = [node for node in nodes if loaded_table(node).key != relation_of(node).key]
    if guests and kind == "reload":
        raise ConfigError(
            f"{guests[0].name} writes {loaded_table(guests[0])}, which is not its own table. To read its whole source "
            "again, set allow_full_refresh and run with --full-refresh."
        )
    return nodes


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise SmartlakeError(f"{question}\nNothing was changed. To go ahead, pass --yes.")
    click.confirm(f"{question}\nGo ahead?", abort=True, err=True)


def report(as_json: bool, result: object, lines: Sequence[str]) -> None:
    click.echo(json.dumps(result, indent=2, default=str) if as_json else "\n".join(map(printable, lines)))


def printable(line: str) -> str:
    """A line may quote the data, whose control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
