"""The `smartlake` command. A subcommand's module is imported only when it is needed."""

from __future__ import annotations

import importlib
from typing import Any

import click

from dbt_smartlake.errors import SmartlakeError

#: Each module holds a click command of the same name as its key.
COMMANDS = {
    "demo": "dbt_smartlake.cli.demo",
    "engine": "dbt_smartlake.cli.engine",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(COMMANDS[cmd_name]), cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SmartlakeError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dbt-smartlake")
def main() -> None:
    """Work with the Delta lake of a dbt-smartlake project."""
