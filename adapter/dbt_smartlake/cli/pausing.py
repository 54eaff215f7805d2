"""Pausing and resuming a table together with the streams that write it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.cli.operating import Operator

if TYPE_CHECKING:
    from dbt_smartlake.operations.repair import Subject
    from dbt_smartlake.tables.alteration import Alteration


def pause_table(operator: Operator, subject: Subject, reason: str, pending: Alteration | None = None) -> list[str]:
    """Gives the streams that it stopped."""
    from dbt_smartlake.operations import pausing

    pausing.pause(subject, operator.run, reason, [], pending)
    return []


def resume_table(operator: Operator, subject: Subject, *, altered: bool = False) -> list[str] | None:
    """Gives the streams that it started, or None if the table was not paused."""
    from dbt_smartlake.operations import pausing

    return pausing.resume(subject, operator.run, altered=altered)
