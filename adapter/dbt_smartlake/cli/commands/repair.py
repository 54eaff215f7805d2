"""`smartlake repair`."""

from __future__ import annotations

from dataclasses import asdict

import click

from dbt_smartlake.cli.options import model_argument
from dbt_smartlake.cli.table_commands import Output, TableCommand, on_tables, printable
from dbt_smartlake.errors import ConfigError


@click.command()
@model_argument
@click.option("--apply", is_flag=True, help="Back the table up, and mend the faults in one commit.")
@click.option("--prefer", metavar="EXPRESSION", help="Of versions that start at one instant, keep the highest by this.")
@on_tables
def repair(command: TableCommand, apply: bool, prefer: str | None) -> Output:
    """Show the faults of the history MODEL, such as overlaps and duplicates, and with --apply mend them.

    It also works on another tool's history that MODEL has yet to adopt.

    Example: `smartlake repair customers_history --apply --prefer updated_at`
    """
    from dbt_smartlake.materializations.historize.materialization import Historize
    from dbt_smartlake.materializations.registry import load_strategy
    from dbt_smartlake.operations.history_faults import RULES, HistoryRepair
    from dbt_smartlake.project.manifest import config_of

    node, target = command.nodes[0], command.targets[0]
    if node.config.materialized != Historize.name:
        raise ConfigError(f"{node.name} is not a history. Name a historize model.")
    history = load_strategy(Historize.name, config_of(node))
    assert isinstance(history, Historize)
    plan = HistoryRepair(target, history, prefer)
    lines = []
    for fault in plan.faults:
        lines += [f"{fault.name}: {fault.count}. {RULES[fault.name]}", *(f"  {each}" for each in fault.examples)]
    if undecided := plan.undecided.count:
        lines.append(f"{undecided} versions start at the same instant as another that differs:")
        lines += [f"  {each}" for each in plan.undecided.examples]
    result = {"model": node.name, "faults": [*map(asdict, plan.faults)], "undecided": undecided, "applied": False}
    if not plan.faults:
        return result, [f"{target.name} has no faults."]
    if not apply:
        prefers = " Say which of those stays with --prefer EXPRESSION, whose highest value wins." * bool(undecided)
        return result, [*lines, f"To mend them, add --apply.{prefers}"]
    click.echo("\n".join(map(printable, lines)), err=True)
    below = [each.name for each in command.downstream([node])]
    return {**result, "applied": True}, [plan.apply(), *[f"Downstream, to run again: {', '.join(below)}"] * bool(below)]
