"""What a session is busy with, for the lines that show a long node's progress."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dbt_smartlake.progress import heartbeat

if TYPE_CHECKING:
    from pyspark.sql.connect.shell.progress import StageInfo


class Activity:
    def __init__(self) -> None:
        #: Such as "writing", where the work has steps.
        self.step = ""
        #: What is behind it, where it makes several loads.
        self.done = ""
        self._tasks = ""
        self._is_shown = False

    @contextmanager
    def shown(self, subject: str, log: Callable[[str], None]) -> Iterator[None]:
        """Within another such block, the outer one's lines go on."""
        if self._is_shown:
            yield
            return
        self._is_shown, self.step, self.done = True, "", ""
        try:
            with heartbeat(log, lambda spent: self._line(subject, spent)):
                yield
        finally:
            self._is_shown = False

    def hear(
        self, stages: Iterable[StageInfo] | None, inflight_tasks: int, operation_id: str | None, done: bool
    ) -> None:
        """pyspark calls this every two seconds of a statement. Spark plans more tasks as a statement goes on."""
        stages = [] if done else list(stages or ())
        finished, planned = sum(each.num_completed_tasks for each in stages), sum(each.num_tasks for each in stages)
        megabytes = round(sum(each.num_bytes_read for each in stages) / 1e6)
        read = f", and has read {megabytes:,} MB" if megabytes else ""
        self._tasks = f"Spark has done {finished:,} of this statement's {planned:,} tasks{read}" if planned else ""

    def _line(self, subject: str, spent: str) -> str:
        sentences = (f"{subject}: still {self.step or 'running'} after {spent}", self.done, self._tasks)
        return " ".join(f"{each}." for each in sentences if each)
