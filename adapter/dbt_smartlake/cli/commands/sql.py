"""`smartlake sql`."""

from __future__ import annotations

import math
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import json_option, project_options, workspace, yes_option
from dbt_smartlake.cli.table_commands import confirm, printable, report
from dbt_smartlake.config.job_variables import DATA_DIR
from dbt_smartlake.project.profiles import ProjectOptions

_FORMATS = (".csv", ".parquet", ".xlsx")
_PRINTED_ROWS = 100


# A query may begin with a comment, whose dashes are no option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query")
@click.option(
    "--limit", "-n", type=click.IntRange(min=0), help="At most this many rows: 100 on screen, all in a file. 0 is all."
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the rows to this .csv, .parquet or .xlsx file.",
)
@yes_option
@json_option
@project_options
def sql(options: ProjectOptions, query: str, limit: int | None, output: Path | None, yes: bool, as_json: bool) -> None:
    """Run Spark SQL against the lake, with ref(), source() and macros as in a model.

    Bare names are in the target's schema. With - as QUERY, it is read from stdin.
    """
    from dbt_smartlake.delta.catalog.own_schema import use_own_schema
    from dbt_smartlake.delta.table.properties import UNIQUE_KEY
    from dbt_smartlake.sources.binder import Binder
    from dbt_smartlake.spark import user_sql
    from dbt_smartlake.sql.primary_key import key_as_property
    from dbt_smartlake.sql.rewrite import without_terminator

    if output:
        output = Path(os.environ.get(DATA_DIR, ""), output).resolve()  # A job's checkout is thrown away.
        _check_output(output, yes)
    query, project, nodes = sys.stdin.read() if query == "-" else query, workspace(options), None
    if _has_jinja(query):  # Plain SQL needs no parse, and so works in a project that has errors.
        query, nodes = project.rendered(query)
    query = key_as_property(without_terminator(query), UNIQUE_KEY)
    if user_sql.does_nothing(query):
        raise click.UsageError("QUERY is empty.")
    if not user_sql.only_reads(query):
        if output:
            raise click.UsageError("--output takes a query, and this statement may change data.")
        confirm("This statement may change or delete data, past the checks that a load makes.", yes)
    with project.lake() as lake, lake.session.activity.shown("The statement", lake.log):
        use_own_schema(lake)
        if nodes:
            query = Binder(lake.session, lake.profile, nodes.external_source).bind(query)
        if output:
            from dbt_smartlake.cli.export.files import export

            frame = lake.session.sql(query)
            rows = export(frame.limit(limit) if limit else frame, output, lake.log)
            report(as_json, {"path": str(output), "rows": rows}, [f"Wrote {rows:,} rows to {output}."])
            return
        limit = _PRINTED_ROWS if limit is None else limit
        result = user_sql.run(lake.session, query, fetch=True, limit=limit + 1 if limit else None)
    _print(result, limit, as_json)


def _has_jinja(query: str) -> bool:
    """Braces that stand only in strings are the user's text."""
    from dbt_smartlake.sql.tokens import tokens

    for token in reversed(tokens(query) if "{" in query else []):
        if token.text[-1] in "'\"`" and not token.is_unclosed:
            query = query[: token.start] + query[token.end :]
    return bool(re.search(r"\{[{%#]", query))


def _check_output(path: Path, yes: bool) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise click.BadParameter(f"{path.name} must end in one of {', '.join(_FORMATS)}.", param_hint="--output")
    if not path.parent.is_dir():
        raise click.BadParameter(f"There is no folder {path.parent}. Make it first.", param_hint="--output")
    if path.exists():
        confirm(f"{path} exists, and would be replaced.", yes)


def _print(result: Any, limit: int, as_json: bool) -> None:
    if limit and result.num_rows > limit:
        click.echo(f"Only the first {limit} rows are shown. --limit 0 shows all.", err=True)
    names = result.column_names
    rows = list(zip(*(column.to_pylist()[: limit or None] for column in result.columns), strict=True))
    cells = [["NULL" if value is None else printable(str(value)) for value in row] for row in rows]
    lines = grid([names, *cells]).split("\n") if names else ["OK"]
    report(as_json, [dict(zip(names, map(_plain, row), strict=True)) for row in rows], lines)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no bytes."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value.hex() if isinstance(value, bytes) else value.isoformat() if isinstance(value, datetime) else value
