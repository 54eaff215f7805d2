"""A step's text as the arguments of dbt or smartlake. No shell is involved."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import ConfigError

#: Those whose nodes do work that a retry need not repeat.
_RESUMABLE = {"build", "clone", "run", "seed", "snapshot", "test"}
_THREADED = {*_RESUMABLE, "compile", "docs", "parse", "retry", "run-operation", "show", "source"}
_DBT_COMMANDS = {*_THREADED, "clean", "debug", "deps", "init", "list", "ls"}
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}
_NEVER_END = (("dbt", "docs", "serve"), ("smartlake", "serve"))
_START_JOBS = (("smartlake", "jobs", "run"), ("smartlake", "jobs", "retry"))
#: The other commands of smartlake change tables or files past the guards of a CI run.
_FOR_CI = ("sql", "loads", "diff", "--version")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]

    @staticmethod
    def of(text: str) -> Command:
        try:
            words = tuple(shlex.split(text.encode().decode()))  # JSON can carry half a character.
        except ValueError as error:
            raise ConfigError(f"The step {text!r} cannot be read: {error}.") from None
        if words[:1] not in (("dbt",), ("smartlake",)) or "\0" in text:
            raise ConfigError(f"The step {text!r} is no dbt or smartlake command. It must start with one of the two.")
        if shell := _SHELL_WORDS.intersection(words):
            raise ConfigError(f"The step {text!r} has {min(shell)}, but no shell runs it. Make each command a step.")
        if any(words[: len(each)] == each for each in _NEVER_END):
            raise ConfigError(f"The step {text!r} would never end. Run it outside a job.")
        if words[:3] in _START_JOBS:
            raise ConfigError(f"The step {text!r} starts a job. Use job_completion_trigger_condition for that.")
        # Dagster quotes this option together with its value.
        return Command(tuple(re.sub(r"^(--indirect-selection) ", r"\1=", word) for word in words))

    def check_fits(self, job: Job) -> None:
        if self.words[0] == "dbt":
            return
        text = shlex.join(self.words)
        if job.is_ci and not set(self.words[1:2]) <= set(_FOR_CI):
            raise ConfigError(
                f"The step {text!r} is not for a CI job, which runs dbt and smartlake sql, loads and diff."
            )
        if job.checks_out and self.words[1:3] == ("stream", "start"):
            raise ConfigError(
                f"The step {text!r} would outlive the run's checkout. Start streams from a project on disk, or let "
                "`dbt build` load what is new."
            )

    @property
    def verb(self) -> str | None:
        """Which dbt command it is."""
        return next((word for word in self.words if word in _DBT_COMMANDS), None) if self.words[0] == "dbt" else None

    @property
    def resumable(self) -> bool:
        return self.verb in _RESUMABLE

    @property
    def runs_nodes(self) -> bool:
        return self.resumable or self.verb in ("retry", "source")

    def with_threads(self, threads: int | None) -> Command:
        """The step's own --threads wins."""
        if not threads or self.verb not in _THREADED or any(word.startswith("--threads") for word in self.words):
            return self
        return Command((*self.words, f"--threads={threads}"))
