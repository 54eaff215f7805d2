"""`smartlake plan`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import json_option, model_argument, project_options, workspace
from dbt_smartlake.cli.table_commands import printable, report
from dbt_smartlake.errors import ConfigError, NoData, SmartlakeError
from dbt_smartlake.project.profiles import ProjectOptions

_CELL_WIDTH = 40


@click.command()
@model_argument
@click.option("--rows", "-n", type=click.IntRange(min=0), default=5, help="Rows to show for each kind of change (5).")
@click.option("--full-refresh", is_flag=True, help="Plan the load that `dbt run --full-refresh` would make.")
@json_option
@project_options
def plan(options: ProjectOptions, selector: str, rows: int, full_refresh: bool, as_json: bool) -> None:
    """Show what the next load of a model would do, and write nothing.

    The model runs on its inputs as they are now, and its load is checked as in a real run. The command fails if that
    load would be refused. Hooks and the models upstream do not run.

    \b
    Example:
      smartlake plan customers_history --vars '{reference_timestamp: 2024-02-01}'
    """
    from dbt_smartlake.materializations import registry
    from dbt_smartlake.pipeline.runner import dry_run

    project = workspace(options)
    node = project.model(selector)
    if node.config.materialized not in registry.NAMES:
        raise ConfigError(
            f"{node.name} is materialized as {node.config.materialized}, which has no plan. "
            f"To see its rows, run `dbt show --select {node.name}`."
        )
    model = project.compiled(node)
    with project.lake() as lake:
        model = replace(model, tests=project.data_tests(node, lake))
        try:
            found = dry_run(registry.materialization(lake, model, project.next_run(node, full_refresh)))
            sample = found.sample(rows) if rows else []
        except NoData as reason:
            result = {"model": node.name, "code": "NO_DATA", "message": str(reason), "metrics": {}, "rows": []}
            report(as_json, result, [f"{node.name}: nothing to load: {reason}"])
            return
        except SmartlakeError as error:
            raise SmartlakeError(f"{node.name}: {error}") from None
    result = {"model": node.name, "code": "OK", "message": found.summary, "metrics": found.metrics, "rows": sample}
    more = ["That is the first of several loads that the run would make."] if found.more else []
    report(as_json, result, [f"{node.name}: {found.summary}", *_tables(sample), *more, "Nothing was written."])


def _tables(sample: Sequence[dict[str, Any]]) -> Iterator[str]:
    """The outputs of a transform differ in their columns."""
    for names, rows in itertools.groupby(sample, key=list):
        yield from ("", *grid([names, *([_cell(value) for value in row.values()] for row in rows)]).split("\n"))
    if sample:
        yield ""


def _cell(value: object) -> str:
    text = "NULL" if value is None else printable(str(value))
    return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."
