"""The server's work: queueing what is due, running what waits, restarting killed streams, and pruning old logs."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import quote

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.jobs.schedule.commands import Command
from dbt_smartlake.jobs.schedule.definitions import JobPaths
from dbt_smartlake.jobs.schedule.process import run_command
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import JobRun, Status
from dbt_smartlake.jobs.schedule.runner import clear_leftovers, execute
from dbt_smartlake.jobs.streams.control import running
from dbt_smartlake.materializations.stream.status_files import DIED, StreamStatus
from dbt_smartlake.project.profiles import ProjectOptions, load_profile
from dbt_smartlake.storage import locks

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


class Service:
    def __init__(self, paths: JobPaths, max_runs: int, log: Callable[[str], None]) -> None:
        self._paths, self._max_runs = paths, max_runs
        self._workers: list[threading.Thread] = []
        self._stamp = self._files_stamp()
        self.queue = Queue(paths, paths.definitions(), log)
        self.keeper = StreamKeeper(self.queue)
        #: Why the jobs are still those of an earlier jobs.yml.
        self.problem: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """As the block ends, so do the runs at work. Those that wait are kept for the next server."""
        lock = locks.acquire_within(self._paths.state_dir / "locks" / "server", 0)
        if lock is None:
            raise SmartlakeError(f"Another server is running for {self._paths.state_dir}. Stop it first.")
        for note in self.queue.definitions.notes:
            self.queue.log(note)
        tasks = [(self._schedule, 1), (self._dispatch, 0.25), (self.keeper.restart_dead, 5), (self.queue.prune, 3600)]
        tasks.append((lambda: clear_leftovers(self.queue), 10))
        timers = ThreadPoolExecutor(len(tasks))
        for task, seconds in tasks:
            timers.submit(self._repeat, task, seconds)
        try:
            yield
        finally:
            self.queue.stopping.set()
            timers.shutdown()
            for worker in self._workers:
                worker.join()
            os.close(lock)

    def _repeat(self, task: Callable[[], None], seconds: float) -> None:
        """No fault ends the timer, and one that lasts, such as a full disk, is told once."""
        told = ""
        while not self.queue.stopping.is_set():
            try:
                task()
                told = ""
            except Exception as error:
                problem = str(error) if isinstance(error, SmartlakeError | OSError) else traceback.format_exc()
                if problem != told:
                    with suppress(OSError):  # The log may be on the disk that is full.
                        self.queue.log(told := problem)
            self.queue.stopping.wait(seconds)

    def _schedule(self) -> None:
        self._reload()
        self.queue.add_due(time.time())

    def _dispatch(self) -> None:
        queue = self.queue
        queue.recover()
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        first: dict[str, JobRun] = {}
        if len(self._workers) < self._max_runs:
            for run in queue.history.runs("queued_at", status=[Status.QUEUED]):
                first.setdefault(run.job, run)
        for run in first.values():
            if run.owner or queue.stopping.is_set() or len(self._workers) >= self._max_runs:
                continue
            if (lock := queue.claim(run)) is not None:
                self._workers.append(threading.Thread(target=execute, args=(queue, run.id, lock)))
                self._workers[-1].start()

    def _reload(self) -> None:
        stamp = self._files_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            with self.queue.reloading:
                self.queue.definitions, self.problem = self._paths.definitions(), None
            lines = [f"Read {self._paths.jobs_file.name} again.", *self.queue.definitions.notes]
        except ConfigError as error:
            self.problem = f"{error} The jobs stay as they were."
            lines = [self.problem]
        for line in lines:
            self.queue.log(line)

    def _files_stamp(self) -> list[tuple[int, int]]:
        found = [file.stat() for file in (self._paths.jobs_file, self._paths.vars_file) if file and file.exists()]
        return [(each.st_mtime_ns, each.st_size) for each in found]


class StreamKeeper:
    """It starts this project's killed streams again, in the lakes of the default target and of the jobs' targets."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._paths, self._should_stop = queue, queue.paths, queue.stopping.is_set
        self._profiles: dict[str | None, Profile] = {}
        self._unreadable: set[str | None] = set()
        #: By target and relation: when it was last started again, and the pause that follows.
        self._restarts: dict[tuple[str, str], tuple[float, float]] = {}
        self._starting: dict[tuple[str, str], threading.Thread] = {}

    def streams(self) -> list[StreamStatus]:
        """It reads a few small files, and never waits for Spark."""
        statuses = [each for profile in list(self._profiles.values()) for each in running(profile)]
        found = {(each.target, each.relation): each for each in statuses}
        return [each for _, each in sorted(found.items()) if each.project == str(self._paths.root)]

    def restart_dead(self) -> None:
        self._read_profiles()
        self._starting = {key: thread for key, thread in self._starting.items() if thread.is_alive()}
        for stream in self.streams():
            key = (stream.target, stream.relation)
            last, pause = self._restarts.get(key, (-float("inf"), 0))
            waited = time.monotonic() - last
            if stream.state == DIED and waited >= pause and key not in self._starting and not self._should_stop():
                # One that is slow to start must not hold up the others.
                self._starting[key] = threading.Thread(target=self._restart, args=(stream,), daemon=False)
                self._starting[key].start()
                pause = _FIRST_PAUSE if waited > 2 * _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                self._restarts[key] = (time.monotonic(), pause)

    def _restart(self, stream: StreamStatus) -> None:
        # In a process of its own, since dbt changes the folder and the environment of the one that it runs in.
        options = [f"--target={stream.target}", *([f"--vars={stream.vars}"] if stream.vars else [])]
        command = Command(("smartlake", "stream", "start", *options, "--", stream.model))
        log = self._paths.state_dir / "restarts" / quote(f"{stream.target}.{stream.relation}.log", safe="")
        log.unlink(missing_ok=True)
        self._queue.log(f"The stream {stream.model} has died. Starting it again.")
        if run_command(command, self._paths.environment(), log, self._should_stop) and not self._should_stop():
            self._queue.log(f"The stream {stream.model} did not start.\n{log.read_text(errors='replace').strip()}")

    def _read_profiles(self) -> None:
        paths = self._paths
        if not (paths.root / "dbt_project.yml").exists():  # All jobs run from Git, and those start no streams.
            return
        targets = {paths.target, *(paths.target or job.target for job in self._queue.definitions.jobs.values())}
        for target in targets - self._profiles.keys():
            chosen = os.environ.get("DBT_PROFILE"), target or os.environ.get("DBT_TARGET")
            try:
                self._profiles[target] = load_profile(ProjectOptions(paths.root, paths.profiles_folder, *chosen))
            except SmartlakeError as error:
                if target not in self._unreadable:
                    self._unreadable.add(target)
                    self._queue.log(f"The streams of the target {target or 'default'} are not looked after: {error}")
