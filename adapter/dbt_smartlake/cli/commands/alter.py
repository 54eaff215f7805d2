"""`smartlake alter`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from dbt_smartlake.cli.options import model_argument, yes_option
from dbt_smartlake.cli.table_commands import Output, TableCommand, confirm, on_tables, printable
from dbt_smartlake.errors import ConfigError, SmartlakeError

if TYPE_CHECKING:
    from dbt_smartlake.operations.alter import AlterPlan

_REASON = "smartlake alter has not finished. If it is not running, run the same command again"


def _renames(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [each.partition("=")[::2] for each in given]
    if not all(old and new for old, new in pairs) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("write it as old=new, once for each column.")
    return dict(pairs)


@click.command()
@model_argument
@click.option("--rename", metavar="OLD=NEW", multiple=True, callback=_renames, help="Keep OLD's values in column NEW.")
@click.option("--apply", is_flag=True, help="Pause, back up, change the table, run the model, verify and resume.")
@click.option("--recreate", is_flag=True, help="Discard rows and progress, and load the whole input instead.")
@click.option("--no-load", is_flag=True, help="Do not run the model. With --recreate, the table is left empty.")
@click.option("--on-next-run", is_flag=True, help="Back up now, and leave the change to the next load.")
@click.option("--no-backup", is_flag=True, help="Make no backup first.")
@yes_option
@on_tables
def alter(
    command: TableCommand,
    rename: dict[str, str],
    apply: bool,
    recreate: bool,
    no_load: bool,
    on_next_run: bool,
    no_backup: bool,
    yes: bool,
) -> Output:
    """Show how MODEL differs from its table, and with --apply change the table to match.

    If it fails or is killed, the table is as before, or the same command finishes the job.

    Example: `smartlake alter orders --rename mail=email --apply`
    """
    from dbt_smartlake.delta.table import properties
    from dbt_smartlake.operations.stream_offsets import streams_of
    from dbt_smartlake.state.pending_alter import PendingAlter

    if no_load and on_next_run:
        raise click.UsageError("--no-load changes the table now, and --on-next-run later. Pass one of the two.")
    node, target = command.nodes[0], command.targets[0]
    target.table()
    plans = _plans(command, rename, recreate)
    own, earlier = plans[-1], next(filter(None, (PendingAlter.of(plan.table) for plan in plans)), None)
    if on_next_run and own.shape.is_sink:
        raise ConfigError(f"{target.name} is a sink, which its stream does not change by itself. Use --apply.")
    is_foreign = own.shape.is_sink and target.name.namespace.lower() not in command.project.nodes.own_schemas
    if apply and is_foreign and target.lake.profile.leaves_out(f"alters {target.name}"):
        raise ConfigError(f"read_only_sources spares the sink {target.name}. Alter it from the target that writes it.")
    if on_next_run and streams_of(own.table.properties) and not (recreate or own.differences.in_place):
        raise ConfigError(f"A stream writes {target.name}, and cannot write it anew by itself. Use --apply.")
    if recreate and no_backup and own.shape.strategy.deletes_input:
        raise ConfigError(f"{node.name} deletes its input, so its table is the only copy. Leave --no-backup out.")
    below = command.downstream([node])
    lines = [line for plan in plans[::-1] for line in _described(plan, no_load)]
    if differs := recreate or any(plan.differences for plan in plans):
        lines.append(f"Downstream: {', '.join(each.name for each in below) or 'none'}")
    if calls_off := earlier and earlier.recreate and not recreate:
        lines.append("A rebuild is pending. With --recreate it goes ahead; without, --apply calls it off.")
    changes = [_of(plan, plans, each) for plan in plans[::-1] for each in plan.changes()]
    losses = [_of(plan, plans, each) for plan in plans[::-1] for each in plan.losses]
    result = {"model": node.name, "changes": changes, "losses": losses, "applied": False, "backup": None}
    if (differs or earlier) and (apply or on_next_run):
        click.echo("\n".join(map(printable, lines)), err=True)
        if losses:
            confirm(f"This loses {'; '.join(losses)}." + " There will be no backup." * no_backup, yes)
        taken = _prepare(command, plans, not no_backup, on_next_run)
        if not on_next_run:
            _carry_out(command, plans, below, taken, loads=not no_load)
        result |= {"backup": taken, "applied": not on_next_run}
        lines = [f"The next load of {node.name} makes the change." if on_next_run else f"Altered {target.name}."]
    elif (differs or earlier) and not calls_off:
        lines.append("An earlier change is pending. --apply finishes it." if earlier else "To do it, add --apply.")
    elif apply and own.table.properties.get(properties.PAUSED) == _REASON:
        command.streams(target).resume()  # A try was killed before it changed anything, and the model was set back.
    elif apply:
        command.streams(target).release()  # A try may have been killed with only the streams left to start.
    return {**result, "downstream": [each.name for each in below]}, lines


def _plans(command: TableCommand, renames: Mapping[str, str], recreate: bool) -> list[AlterPlan]:
    """One for each of the model's tables, of which its own is the last."""
    from dbt_smartlake.delta.schema.types import find
    from dbt_smartlake.operations.alter import plan_alter
    from dbt_smartlake.operations.model_shapes import model_shapes
    from dbt_smartlake.state.pending_alter import PendingAlter

    shapes, plans = model_shapes(command.targets[0], command.project.compiled(command.nodes[0])), []
    for shape in shapes:
        table = shape.target.table()
        earlier = PendingAlter.of(table)
        # The model may have changed again since.
        agreed = {old: new for old, new in (earlier.renames if earlier else {}).items() if find(shape.columns, new)}
        # Of several outputs, a rename is for those that have the column.
        fitting = {
            old: new
            for old, new in renames.items()
            if not shapes[1:] or (find(shape.columns, new) and (find(table.schema, old) or find(table.schema, new)))
        }
        plans.append(plan_alter(shape, {**agreed, **fitting}, recreate))
    used = {new.lower() for plan in plans for new in plan.pending.renames.values()}
    for old, new in renames.items():
        if new.lower() not in used:
            raise ConfigError(f"--rename {old}={new}: no output has {old} in its table and {new} in the model.")
    return plans


def _of(plan: AlterPlan, plans: list[AlterPlan], text: str) -> str:
    return f"{plan.table.name.name}: {text}" if plans[1:] else text


def _described(plan: AlterPlan, no_load: bool) -> list[str]:
    name, found, recreate = plan.table.name, plan.differences, plan.pending.recreate
    if not (found or recreate):
        return [f"{name} matches its model."]
    anew = "made anew, empty" if no_load else "rebuilt from its input"
    how = anew if recreate else "changed in place" if found.in_place else "written anew"
    lines = [f"{name} ({plan.rows} rows) would be {how}:", *(f"  {each}" for each in plan.changes())]
    lines.append(f"Lost: {'; '.join(plan.losses) or 'nothing'}")
    if found.added and found.dropped and not recreate:
        lines.append(f"If a column was renamed, say so, as in --rename {found.dropped[0].name}={found.added[0].name}")
    return lines


def _prepare(command: TableCommand, plans: list[AlterPlan], back_up: bool, later: bool) -> str | None:
    """Pause, back up, and record the change in each table. Gives the backup's id."""
    from dbt_smartlake.delta.table import properties
    from dbt_smartlake.operations import alter_steps, backups
    from dbt_smartlake.operations.outputs import check_finished
    from dbt_smartlake.state.pending_alter import PendingAlter

    target, others = command.targets[0], [plan.shape.target for plan in plans[:-1]]
    earlier, reason = PendingAlter.of(plans[-1].table), plans[-1].table.properties.get(properties.PAUSED)
    if not later:
        target.lake.log(f"Pausing {target.model} ...")
        command.streams(target).pause(reason or _REASON)
    taken = earlier.backup if earlier and earlier.run_id else None
    try:
        if others and any(plan.differences and not plan.pending.recreate for plan in plans):
            check_finished(target, target.table(), [each.table() for each in others])
        taken = taken or (backups.backup(target, others=others) if back_up else None)
    except SmartlakeError:
        if reason is None:
            command.streams(target).resume()
        raise
    agreed = {"backup": taken, "run_id": "" if later else target.run.run_id}
    for plan in plans:
        alter_steps.record(plan.shape.target, plan.pending.model_copy(update=agreed))
    return taken


def _carry_out(command: TableCommand, plans: list[AlterPlan], below: list[Any], taken: str | None, loads: bool) -> None:
    from dbt_smartlake.config.materializations.stream import STREAM
    from dbt_smartlake.delta.table import properties
    from dbt_smartlake.operations import alter_steps as steps
    from dbt_smartlake.project.models import model_of

    node, target, own = command.nodes[0], command.targets[0], plans[-1]
    log, streams = target.lake.log, command.streams(target)
    empties = own.pending.recreate and (own.shape.is_sink or not loads)
    rebuilds = own.pending.recreate and not empties
    for plan in plans:
        log(f"Changing {plan.table.name} ...")
        if empties:
            steps.recreate_empty(plan)
        steps.change(plan.shape.target, plan.pending.model_copy(update={"backup": taken}))
        if plan is not own and not rebuilds:
            steps.forget(plan.shape.target)
    if own.table.properties.get(properties.PAUSED) not in (None, _REASON):
        if empties or own.shape.is_sink:
            steps.forget(target)
        log(f"{node.name} stays paused, as it was. Its next load after `smartlake resume` uses the new shape.")
        return
    streams.note_paused()  # A rebuild replaces the table's properties.
    views = [each for each in below if each.config.materialized == "view"]
    # No stream writes a paused table, and the model of one with a sink is a view that only its run makes anew.
    is_stream, nodes = model_of(command.project.nodes, node, "").action == STREAM, [*[node] * loads, *views]
    if not is_stream:
        way_back = f" `smartlake restore {node.name} --backup {taken}` puts it back." if taken else ""
        _run(command, nodes, f"{node.name} stays paused. Put this right and run the same command.{way_back}")
    is_done = not (rebuilds and is_stream)
    if is_done and not empties:
        is_done = min(steps.verify(plan.shape.target, plan.pending) for plan in plans)
    log(f"Resuming {node.name} ...")
    streams.resume(altered=is_done)
    if is_stream and (loads or not own.shape.is_sink):
        _run(command, nodes, f"{target.name} is resumed. Put this right and run {node.name} again.")


def _run(command: TableCommand, nodes: list[Any], remedy: str) -> None:
    if nodes:
        command.targets[0].lake.log(f"Running {', '.join(each.name for each in nodes)} ...")
        try:
            command.project.redeploy(nodes, command.targets[0].run)
        except SmartlakeError as error:
            raise SmartlakeError(f"{error}\n{remedy}") from None
