"""The short commands on a live table. Each asks and prints, and leaves the work to `operations`."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from typing import Any

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import as_time, model_argument, models_argument, yes_option
from dbt_smartlake.cli.table_commands import Output, TableCommand, confirm, on_tables, printable
from dbt_smartlake.errors import ConfigError


@click.command()
@models_argument
@click.option("--reason", default="by an operator", show_default=True, help="Runs report this while the pause lasts.")
@on_tables
def pause(command: TableCommand, reason: str) -> Output:
    """Stop loading MODEL until `smartlake resume`. A load that is running finishes first, and streams stop.

    Example: `smartlake pause orders --reason "the source is being migrated"`
    """
    for target in command.targets:
        target.table()  # If one has no table, none is paused.
    paused = [{"model": each.model, "streams": command.streams(each).pause(reason)} for each in command.targets]
    return paused, [f"Paused {each['model']}: {reason}" for each in paused]


@click.command()
@models_argument
@on_tables
def resume(command: TableCommand) -> Output:
    """Let MODEL load again, and start the streams that `smartlake pause` stopped.

    Example: `smartlake resume orders`
    """
    streams = {each.model: command.streams(each).resume() for each in command.targets}
    result = [{"model": name, "was_paused": each is not None, "streams": each or []} for name, each in streams.items()]
    return result, [f"{name} was not paused." if each is None else f"Resumed {name}." for name, each in streams.items()]


@click.command()
@models_argument
@yes_option
@on_tables
def reload(command: TableCommand, yes: bool) -> Output:
    """Make MODEL's next load read its whole input, say after old rows were corrected at the source.

    Rows that were appended are then replaced, and not doubled. Example: `smartlake reload orders`
    """
    from dbt_smartlake.operations import pause as steps
    from dbt_smartlake.operations.outputs import with_tables

    others, replaced = {}, {}
    for target, node in zip(command.targets, command.nodes, strict=True):
        outputs = with_tables(each for each, _ in command.further_outputs(target))
        tables = [target.table(), *(table for _, table in outputs)]
        others[target.model] = [each for each, _ in outputs]
        replaced[target.model] = names = [table.name.name for table in tables if steps.reload_replaces(table)]
        if 0 < len(names) < len(tables) and re.search(r"\.\s*output\s*\(", node.raw_code):
            raise ConfigError(
                f"{node.name} reads its own outputs, and a reload would replace {names[0]} while others keep what "
                "they have seen. To load all of them anew, use `smartlake alter --recreate`."
            )
    if names := [name for each in replaced.values() for name in each]:
        confirm(f"The next load replaces {', '.join(names)}. Rows that the input no longer has will be lost.", yes)
    lines = []
    for target in command.targets:
        with command.streams(target).held():
            lines.append(f"{target.model}: {steps.reload(target, others[target.model])}")
    return [{"model": model, "replaces": bool(names)} for model, names in replaced.items()], lines


@click.command()
@models_argument
@click.option("--list", "only_list", is_flag=True, help="List the backups, and make none.")
@on_tables
def backup(command: TableCommand, only_list: bool) -> Output:
    """Copy MODEL's table with its properties and progress, so that `smartlake restore` can put it back.

    Example: `smartlake backup orders`
    """
    from dbt_smartlake.operations import backups

    def make(target: Any) -> str:
        return backups.backup(target, others=[each for each, _ in command.further_outputs(target)])

    made = [
        {"model": target.model, "backup": taken, "table": str(backups.backup_table(target, taken))}
        for target in command.targets
        for taken in (backups.backups(target) if only_list else [make(target)])
    ]
    rows = [("model", "backup", "table"), *(tuple(each.values()) for each in made)]
    return made, grid(rows).splitlines() if made else ["There are no backups."]


@click.command()
@model_argument
@click.option("--backup", "taken", metavar="ID", help="Restore this backup, and not the newest. See `backup --list`.")
@yes_option
@on_tables
def restore(command: TableCommand, taken: str | None, yes: bool) -> Output:
    """Put MODEL's rows and progress back from a backup, also if its table is gone.

    Example: `smartlake restore orders --backup 20240131_060000`
    """
    from dbt_smartlake.config.base import pick_config
    from dbt_smartlake.config.materializations.transform import OutputsConfig
    from dbt_smartlake.operations import backups
    from dbt_smartlake.pipeline.target_table import configured_location
    from dbt_smartlake.project.manifest import config_of

    target, config = command.targets[0], config_of(command.nodes[0])
    if command.nodes[0].config.materialized == "transform":
        outputs = pick_config(OutputsConfig, config)
        config |= outputs.outputs[outputs.main]
    taken = backups.chosen(target, taken)
    confirm(f"Whatever {target.name} has gained since the backup {taken} will be lost.", yes)

    def location(of: Any, keys: Any) -> str | None:
        return configured_location(of.lake, of.name, keys.get("location"), keys.get("connection"))

    others = [(each, location(each, model.config)) for each, model in command.further_outputs(target)]
    with command.streams(target).held():
        message = backups.restore(target, taken, location(target, config), others)
    return {"model": target.model, "backup": taken, "run_id": target.run.run_id}, [message]


@click.command()
@click.option("--run", "run_id", metavar="ID", required=True, help="Take back this run. `smartlake loads` shows ids.")
@click.option("--select", "-s", "selectors", multiple=True, help="Take it back only from these models' tables.")
@yes_option
@on_tables
def undo(command: TableCommand, run_id: str, yes: bool) -> Output:
    """Take back the rows and progress of every table that a run loaded, so that the next run reads that input again.

    Example: `smartlake undo --run nightly-2024-01-31`
    """
    from dbt_smartlake.operations.backups import keep_only_copy
    from dbt_smartlake.operations.undo import plan_model

    click.echo(f"Looking for the loads of run {run_id} ...", err=True)
    pairs = zip(command.targets, command.nodes, strict=True)
    found = (plan_model(target, node.config.get("outputs"), run_id) for target, node in pairs)
    plans = list({plan.target.name.key: plan for each in found for plan in each}.values())
    # An earlier try may have been killed between a table's commit and the start of its streams.
    to_do = {plan.target.name.key for plan in plans}
    others = [each for each in command.targets if each.name.key not in to_do]
    released = [f"Started the streams of {each.name} again." for each in others if command.streams(each).release()]
    if released and not plans:
        return {"run_id": run_id, "tables": [], "downstream": []}, released
    if not plans:
        raise ConfigError(
            f"No table holds a load of run {run_id}. It may be undone already, or older than the tables' logs. "
            "`smartlake loads MODEL` shows the ids."
        )
    models = {plan.target.model for plan in plans}
    below = [node.name for node in command.downstream([node for node in command.nodes if node.name in models])]
    downstream = [f"Downstream, to run again: {', '.join(below)}"] * bool(below)
    gone = ". Its input was deleted or archived, so its rows are backed up first"
    lines = [f"  {plan.target.name}: {plan.loads} load{'s' * (plan.loads > 1)}{gone * plan.consumed}" for plan in plans]
    confirm("\n".join([f"This takes run {run_id} back from:", *lines, *downstream]), yes)
    for plan in plans:  # The outputs of a transform need one backup, which each then finds made.
        if plan.consumed and plan.target in command.targets and (outputs := command.further_outputs(plan.target)):
            keep_only_copy(plan.target, plan.table, "undo", [each for each, _ in outputs])
    done = []
    for plan in plans:
        plan.target.lake.log(f"Putting {plan.target.name} back ...")
        with command.streams(plan.target).held():
            done.append(plan.apply() + " Put its input back before the next run." * plan.consumed)
    result = {"run_id": run_id, "tables": [str(plan.target.name) for plan in plans], "downstream": below}
    return result, [*released, *done, *downstream]


@click.command()
@model_argument
@click.option("--to", metavar="TIMESTAMP", required=True, callback=as_time, help="Loads dated up to this time stay.")
@yes_option
@on_tables
def rewind(command: TableCommand, to: datetime, yes: bool) -> Output:
    """Put the history MODEL and its progress back as they stood at a time, so that later input can be loaded again.

    Example: `smartlake rewind customers_history --to 2024-01-31`
    """
    from dbt_smartlake.materializations.historize.materialization import Historize
    from dbt_smartlake.materializations.registry import load_strategy
    from dbt_smartlake.operations.rewind import Rewind
    from dbt_smartlake.project.manifest import config_of

    node = command.nodes[0]
    if node.config.materialized != Historize.name:
        raise ConfigError(f"{node.name} is not a history. To take its loads back, use `smartlake undo`.")
    history = load_strategy(Historize.name, config_of(node))
    assert isinstance(history, Historize)
    plan = Rewind(command.targets[0], history, to)
    below = [each.name for each in command.downstream([node])]
    lines = [f"{node.name} has nothing after {to.isoformat()}."]
    if plan.loads or plan.removed or plan.reopened:
        consumed = bool(plan.table.metadata and "consumed" in plan.table.metadata.inputs)
        gone = " Its input was archived, so put that back before the next run." * consumed
        confirm(f"This takes back what {node.name} has had since {to.isoformat()}: {plan}.{gone}", yes)
        lines = [plan.apply() + gone, *[f"Downstream, to run again: {', '.join(below)}"] * bool(below)]
        if plan.forgets_progress and history.config.execution_mode:
            lines.append("No load up to then is on record, so its execution mode starts from the beginning.")
    counts = {"loads": plan.loads, "removed": plan.removed, "reopened": plan.reopened}
    return {"model": node.name, "to": to.isoformat(), **counts, "downstream": below}, lines


@click.command()
@model_argument
@click.option("--from", "start", metavar="TIMESTAMP", required=True, callback=as_time, help="Compare from this time.")
@click.option("--to", "end", metavar="TIMESTAMP", callback=as_time, help="Compare with this time, and not with now.")
@click.option("--limit", "-n", type=click.IntRange(min=0), default=50, help="Show this many keys (50), or all with 0.")
@on_tables
def diff(command: TableCommand, start: datetime, end: datetime | None, limit: int) -> Output:
    """Show the keys of the history MODEL that are new, changed or deleted between two times.

    Example: `smartlake diff customers_history --from 2024-01-01 --to 2024-02-01`
    """
    from dbt_smartlake.operations.diff import diff as compare

    end = end or datetime.now(timezone.utc)
    if start > end:
        raise click.UsageError("--from is after --to.")
    counts, keys = compare(command.targets[0], start, end, limit)
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    if (total := sum(counts.values())) > len(keys):
        summary += f" ({len(keys)} of {total} shown; --limit 0 shows all)"
    lines = grid([(each["change"], _pairs(each["key"]), _values(each)) for each in keys]).split("\n")
    return {**counts, "keys": keys}, [*lines * bool(keys), summary]


def _values(key: dict[str, Any]) -> str:
    if key["change"] != "changed":
        return _pairs(key["after" if key["change"] == "new" else "before"])
    return ", ".join(f"{name}: {_text(old)} -> {_text(key['after'][name])}" for name, old in key["before"].items())


def _pairs(values: dict[str, str | None]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in values.items())


def _text(value: str | None) -> str:
    return "NULL" if value is None else printable(value) or "''"
