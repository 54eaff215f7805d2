"""Pausing and resuming a table together with the streams that write it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_smartlake.cli.operating import Operator

if TYPE_CHECKING:
    from dbt_smartlake.operations.repair import Subject


def pause_table(operator: Operator, subject: Subject, reason: str) -> list[str]:
    """Gives the streams that it stopped."""
    from dbt_smartlake.jobs import streams
    from dbt_smartlake.operations import pausing

    writing = _writing(operator, subject)
    pausing.pause(subject, operator.run, reason, writing)
    for model in writing:
        streams.stop(operator.options, model, operator.lake.say)
    return writing


def resume_table(operator: Operator, subject: Subject, *, altered: bool = False) -> list[str] | None:
    """Gives the streams that it started, or None if the table was not paused."""
    from dbt_smartlake.operations import pausing

    stopped = pausing.resume(subject, operator.run, altered=altered)
    for model in stopped or ():
        _start(operator, model)
    return stopped


@contextmanager
def streams_held(operator: Operator, subject: Subject) -> Iterator[None]:
    """The table's lock does not stop a running stream."""
    from dbt_smartlake.jobs import streams

    writing = _writing(operator, subject)
    for model in writing:
        streams.stop(operator.options, model, operator.lake.say)
    try:
        yield
    finally:
        for model in writing:
            _start(operator, model)


def _writing(operator: Operator, subject: Subject) -> list[str]:
    """This project's streams. Those of others see the pause themselves, and wait."""
    from dbt_smartlake.jobs import streams

    profile = operator.project.profile
    here = (subject.name.key, str(profile.project_root))
    return [each.model for each in streams.running(profile) if each.alive and (each.sink, each.project) == here]


def _start(operator: Operator, model: str) -> None:
    from dbt_smartlake.jobs import streams

    last = streams.find(operator.options, model, operator.lake.say)
    streams.start(
        replace(operator.options, vars=last.vars if last else operator.options.vars), model, operator.lake.say
    )
