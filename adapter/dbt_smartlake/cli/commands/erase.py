"""`smartlake erase`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dbt_smartlake.cli.options import models_argument, yes_option
from dbt_smartlake.cli.table_commands import Output, TableCommand, confirm, on_tables, printable
from dbt_smartlake.errors import ConfigError

if TYPE_CHECKING:
    from dbt_smartlake.operations.erase.erasure import Erasure
    from dbt_smartlake.operations.erase.keys import Keys
    from dbt_smartlake.operations.repair import RepairTarget

_REASON = "smartlake erase has not finished. If it is not running, run the same command again"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True)


@click.command()
@models_argument
@click.option("--key", "given", metavar="COLUMN=VALUE", multiple=True, help="Erase the rows that have this value.")
@click.option("--keys-file", type=_FILE, help="A CSV of keys, whose header names their columns.")
@click.option("--encoding", default="UTF-8", show_default=True, help="That of the keys file.")
@click.option("--allow-again", is_flag=True, help="Let loads bring these keys again. Without keys, all of them.")
@yes_option
@on_tables
def erase(
    command: TableCommand, given: tuple[str, ...], keys_file: Path | None, encoding: str, allow_again: bool, yes: bool
) -> Output:
    """Remove keys from MODEL's table, its old versions and all that is kept of it, and keep them out of later loads.

    It shows what would go, and asks. If it is killed, the same command finishes the job.

    Example: `smartlake erase customers_history --key id=17`
    """
    from dbt_smartlake.operations.erase.erasure import Erasure
    from dbt_smartlake.operations.erase.keys import Keys

    if (given and keys_file) or not (given or keys_file or allow_again):
        raise click.UsageError("Name the keys with either --key or --keys-file.")
    keys = Keys.of_file(keys_file, encoding) if keys_file else Keys.of_options(given) if given else None
    tables = {
        node.name: _tables(command, node, each, keys) for node, each in zip(command.nodes, command.targets, strict=True)
    }
    if allow_again or keys is None:
        return _allow_again(command, [each for found in tables.values() for each, _ in found], keys, yes)
    plans = {name: [Erasure(each, keys, connection) for each, connection in found] for name, found in tables.items()}
    every = [plan for found in plans.values() for plan in found]
    shown = [printable(line) for plan in every for line in _described(plan)]
    ends = "Time travel and undo to before now end for these tables, and the messages of their failed loads go."
    confirm("\n".join([f"This erases {len(keys.rows)} keys for good:", *shown, ends]), yes)
    lines = []
    for target in command.targets:
        lines += _carry_out(command, target, plans[target.model])
    below = command.project.downstream_relations(command.nodes)
    erased = {plan.target.name.key for plan in every}
    outputs = [each for target in command.targets for each, _ in command.further_outputs(target)]
    below += [each.name.name for each in outputs if each.name.key not in erased]
    above = command.project.upstream(command.nodes)
    lines += [
        f"May still hold the data, {where}: {', '.join(names)}"
        for where, names in (("downstream", below), ("upstream", above))
        if names
    ]
    rows = {str(holder.table.name): holder.rows for plan in every for holder in plan.holders}
    return {"rows": rows, "downstream": below, "upstream": above}, lines


def _tables(
    command: TableCommand, node: Any, target: RepairTarget, keys: Keys | None
) -> list[tuple[RepairTarget, str | None]]:
    """Each with its connection. Of a transform's outputs, those that have the keys' columns."""
    from dbt_smartlake.config.materializations.files import TRANSFER, TRANSFORM
    from dbt_smartlake.delta.schema.types import find
    from dbt_smartlake.operations.outputs import with_tables

    if node.config.materialized in (TRANSFER, TRANSFORM):
        raise ConfigError(
            f"{node.name} moves files, and its table only lists them. Erase from the models that read them."
        )
    if target.name.namespace.lower() not in command.project.nodes.own_schemas and target.lake.profile.leaves_out(
        f"erases from {target.name}"
    ):
        raise ConfigError(f"read_only_sources spares the sink {target.name}. Erase from the target that writes it.")
    own = (target, node.config.get("connection"))
    others = [(each, model.config.get("connection")) for each, model in command.further_outputs(target)]
    found = [
        (each, connection)
        for each, connection in (own, *others)
        for _, table in with_tables([each])
        if all(find(table.schema, name) for name in (keys.columns if keys else ()))
    ]
    return found or [own]  # Its error says what is wrong.


def _described(plan: Erasure) -> Iterator[str]:
    for holder in plan.holders:
        whole = ", and so all of this copy, since it lacks the key's columns" * (
            holder.matches is None and holder.rows > 0
        )
        whole = ", which lose the hashes of their values" if holder.is_blanked else whole
        yield f"  {holder.table.name}: {holder.rows} rows{whole}"
    if unmatched := plan.unmatched_keys():
        yield f"  {unmatched} of the keys are not in {plan.target.name}. They are kept out of it all the same."
    if staying := plan.rows_of_the_same_keys():
        key = ", ".join(plan.holders[0].table.unique_key)
        yield f"  {staying} rows with the same {key} but other values stay. To erase those too, name the keys by {key}."


def _carry_out(command: TableCommand, target: RepairTarget, plans: list[Erasure]) -> list[str]:
    """While it is paused, no load writes a file that the erasure would take for an old one."""
    from dbt_smartlake.delta.table import properties

    reason, streams = target.table().properties.get(properties.PAUSED, _REASON), command.streams(target)
    streams.pause(reason)
    lines = [plan.apply() for plan in plans]
    if reason == _REASON:
        streams.resume()
    return lines


def _allow_again(command: TableCommand, targets: list[RepairTarget], keys: Keys | None, yes: bool) -> Output:
    from dbt_smartlake.operations.erase.erasure import allow_again

    if keys is None:
        confirm("This lets loads bring back every key that was erased from these tables.", yes)
    lines = []
    for target in targets:
        with command.streams(target).held():
            lines.append(allow_again(target, keys))
    return {"messages": lines}, lines
