"""Pausing and resuming a table together with the streams that write it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.cli.held_streams import hold, release, writing
from dbt_smartlake.cli.operating import Operator

if TYPE_CHECKING:
    from dbt_smartlake.operations.repair import Subject


def pause_table(operator: Operator, subject: Subject, reason: str) -> list[str]:
    """Gives the streams that it stopped."""
    from dbt_smartlake.jobs import streams
    from dbt_smartlake.operations import pausing

    running = writing(operator, subject)
    pausing.pause(subject, operator.run, reason, running)
    for model in running:
        streams.stop(operator.options, model, operator.lake.say)
    return running


def hold_paused_streams(operator: Operator, subject: Subject) -> None:
    """Before the table loses the property that lists them."""
    from dbt_smartlake.operations import pausing

    hold(operator, subject, pausing.paused_streams(subject.table()))


def resume_table(operator: Operator, subject: Subject, *, altered: bool = False) -> list[str] | None:
    """Gives the streams that the pause had stopped, or None if the table was not paused."""
    from dbt_smartlake.operations import pausing

    hold_paused_streams(operator, subject)
    stopped = pausing.resume(subject, operator.run, altered=altered)
    release(operator, subject)
    return stopped
