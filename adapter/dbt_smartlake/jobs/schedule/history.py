"""What has run: the rows of a SQLite file, and the logs and artifacts beside it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.jobs.schedule.database import HistoryDatabase
from dbt_smartlake.jobs.schedule.definitions import NotFound
from dbt_smartlake.jobs.schedule.records import JobRun, Status, Step
from dbt_smartlake.project.job_step import RUNNING, NodeState
from dbt_smartlake.project.profiles import ProjectOptions

#: The end of a log that is shown where the whole could be too much.
TAIL_BYTES = 200_000

_RESULTS = ("run_results.json", "sources.json")
_INTERNAL = {"partial_parse.msgpack", "graph.gpickle", "smartlake_run.json"}
_NODE = ", ".join(f"nodes.{each.name}" for each in fields(NodeState))
_TARGET = "coalesce(json_extract(plan, '$.target'), '')"
#: What a CI run has built is gone, and says nothing of its target.
_LASTING = "json_extract(plan, '$.ci') IS NOT 1"
_LOADS = f"nodes JOIN runs ON runs.id = nodes.run WHERE inserted IS NOT NULL AND {_LASTING}"


class Between(NamedTuple):
    first: float
    last: float


@dataclass(frozen=True)
class RecordedLoad:
    run: int
    #: Empty for the profile's default.
    target: str
    node: NodeState


class RunHistory:
    def __init__(self, folder: Path) -> None:
        self.folder, self.work_folder = folder, folder / "work"
        try:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                (folder / ".gitignore").write_text("*\n")
            (folder / "locks").mkdir(exist_ok=True)
            self.db = HistoryDatabase(folder / "history.db")
        except OSError as error:
            raise SmartlakeError(
                f"Cannot write to {folder}: {error.strerror}. Pick another with --state-dir."
            ) from None

    def run(self, number: int) -> JobRun:
        for row in self.db.execute("SELECT * FROM runs WHERE id = ?", number):
            return JobRun(**row)
        raise NotFound(f"There is no run {number}. `smartlake jobs runs` lists them.")

    def runs(self, order: str = "-id", limit: int = -1, offset: int = 0, **among: Sequence[object]) -> list[JobRun]:
        """`order` is a column, after a minus if descending. `among` gives a column's values, or `Between` two."""
        column, direction = order.removeprefix("-"), "DESC" if order.startswith("-") else "ASC"
        assert column in JobRun.__dataclass_fields__
        where, values = _where(among)
        statement = f"SELECT * FROM runs WHERE {where} ORDER BY {column} {direction}, id LIMIT ? OFFSET ?"
        return [JobRun(**row) for row in self.db.execute(statement, *values, limit, offset)]

    def count(self, **among: Sequence[object]) -> int:
        where, values = _where(among)
        return int(self.db.execute(f"SELECT count(*) AS n FROM runs WHERE {where}", *values)[0]["n"])

    def latest(self, job: str, statuses: Sequence[int] = tuple(Status)) -> JobRun | None:
        return next(iter(self.runs(limit=1, job=[job], status=statuses)), None)

    def last_good_runs(self) -> list[JobRun]:
        """Of each job on each target, the last to end first. Others may defer to them."""
        return self._last_runs(f"status = {Status.SUCCESS:d} GROUP BY job, {_TARGET}")

    def last_documented_runs(self) -> list[JobRun]:
        """For each target, the last in which `dbt docs generate` has succeeded."""
        wrote = f"SELECT run FROM steps WHERE status = {Status.SUCCESS:d} AND command LIKE 'dbt %docs %generate%'"
        return self._last_runs(f"status >= {Status.SUCCESS:d} AND id IN ({wrote}) GROUP BY {_TARGET}")

    def put_target(self, run: int, chosen: ProjectOptions) -> None:
        names = {"profiles_dir": str(chosen.profiles_dir), "profile": chosen.profile, "target": chosen.target}
        self.db.put("targets", run=run, vars=chosen.vars, **names)

    def targets(self, run: int) -> list[dict[str, Any]]:
        """Those that its dbt commands have worked on."""
        return self.db.execute("SELECT * FROM targets WHERE run = ? ORDER BY rowid", run)

    def update(self, number: int, **values: object) -> JobRun:
        columns = ", ".join(f"{name} = ?" for name in values)
        self.db.execute(f"UPDATE runs SET {columns} WHERE id = ?", *values.values(), number)
        return self.run(number)

    def steps(self, run: int) -> list[Step]:
        """Of all attempts, in the order that they ran."""
        rows = self.db.execute("SELECT * FROM steps WHERE run = ? ORDER BY attempt, number", run)
        return [Step(**row) for row in rows]

    def current_steps(self, run: JobRun) -> list[Step]:
        """Each planned step as its last attempt left it. Each attempt of a CI run begins anew."""
        tried = {step.number: step for step in self.steps(run.id) if not run.plan.ci or step.attempt == run.attempt}
        untried = Status.SKIPPED if run.status.ended else Status.QUEUED
        return [
            tried.get(number) or Step(run.id, run.attempt, number, planned.command, untried)
            for number, planned in run.plan.numbered.items()
        ]

    def put_node(self, run: int, attempt: int, step: int, node: NodeState) -> None:
        self.db.put("nodes", run=run, attempt=attempt, step=step, **asdict(node))

    def close_open(self, run: int, status: Status, now: float) -> None:
        """Ends the steps and nodes whose process never said how they ended."""
        change = "SET status = ?, finished_at = ? WHERE run = ? AND status = ?"
        self.db.execute(f"UPDATE steps {change}", status, now, run, Status.RUNNING)
        self.db.execute(f"UPDATE nodes {change}", "interrupted", now, run, RUNNING)

    def nodes(self, run: int, attempt: int) -> list[NodeState]:
        statement = f"SELECT {_NODE} FROM nodes WHERE run = ? AND attempt = ? ORDER BY started_at"
        return [NodeState(**row) for row in self.db.execute(statement, run, attempt)]

    def nodes_done(self, run: int, step: int) -> list[NodeState]:
        """Of all attempts, in the order that they ended."""
        done = "status IN ('success', 'pass', 'warn')"
        statement = f"SELECT {_NODE} FROM nodes WHERE run = ? AND step = ? AND {done} ORDER BY attempt, finished_at"
        return [NodeState(**row) for row in self.db.execute(statement, run, step)]

    def last_loads(self) -> list[RecordedLoad]:
        """One for each model and target."""
        return self._loads("GROUP BY unique_id, target ORDER BY nodes.name, target", "max(nodes.finished_at)")

    def loads(self, unique_id: str, target: str, limit: int) -> list[RecordedLoad]:
        """Newest first."""
        rest = f"AND unique_id = ? AND {_TARGET} = ? ORDER BY nodes.finished_at DESC LIMIT ?"
        return self._loads(rest, "NULL", unique_id, target, limit)

    def run_folder(self, run: int) -> Path:
        return self.folder / "runs" / str(run)

    def target_folder(self, run: int) -> Path:
        return self.run_folder(run) / "target"

    def step_folder(self, step: Step) -> Path:
        return self.run_folder(step.run) / f"attempt-{step.attempt}" / f"step-{step.number}"

    def log(self, step: Step) -> Path:
        return self.step_folder(step) / "output.log"

    def tail(self, step: Step) -> str:
        try:
            with self.log(step).open("rb") as log:
                start = max(0, log.seek(0, 2) - TAIL_BYTES)
                log.seek(start)
                text = log.read(TAIL_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return ""
        return "[earlier lines left out]\n" + text.split("\n", 1)[-1] if start else text

    @contextmanager
    def keeping_results(self, step: Step) -> Iterator[None]:
        """The steps share a target folder, so each keeps a copy of its own results."""
        before = {file: _written(file) for file in (self.target_folder(step.run) / name for name in _RESULTS)}
        yield
        for file, earlier in before.items():
            if _written(file) not in (None, earlier):
                shutil.copy(file, self.step_folder(step))

    def artifacts(self, run: JobRun, number: int | None = None) -> dict[str, Path]:
        """By name. Results are those of step `number`, or else of the last of the job's own steps that wrote any."""
        target = self.target_folder(run.id)
        found = {
            file.relative_to(target).as_posix(): file
            for file in target.rglob("*")
            if file.is_file() and not file.is_symlink() and file.name not in _INTERNAL
        }
        steps = sorted(self.current_steps(run), key=lambda step: not run.plan.numbered[step.number].optional)
        if number is not None:
            steps = [step for step in steps if step.number == number]
            found = {name: file for name, file in found.items() if name not in _RESULTS}
        for step in steps:
            found.update({name: file for name in _RESULTS if (file := self.step_folder(step) / name).exists()})
        return dict(sorted(found.items()))

    def prune(self, before: float) -> None:
        """Takes the files of runs that ended before then, unless they are the last of their kind. Their rows stay."""
        needed = ", ".join(str(run.id) for run in (*self.last_good_runs(), *self.last_documented_runs()))
        old = (
            "FROM runs WHERE NOT pruned AND status >= 10 AND finished_at < ? "
            f"AND id NOT IN (SELECT max(id) FROM runs GROUP BY job) AND id NOT IN ({needed})"
        )
        self.db.execute("DELETE FROM freshness WHERE checked_at < ?", before)  # The source may be gone.
        for row in self.db.execute(f"SELECT id {old}", before):
            with self.db.transaction():  # A retry must not begin in between.
                if self.db.execute(f"SELECT id {old} AND id = ?", before, row["id"]):
                    shutil.rmtree(self.run_folder(row["id"]), ignore_errors=True)
                    run = self.update(row["id"], pruned=True)
                    # A retry needs to know what is done, and the charts need the loads.
                    if run.status == Status.SUCCESS:
                        self.db.execute("DELETE FROM nodes WHERE run = ? AND inserted IS NULL", row["id"])

    def _last_runs(self, rest: str) -> list[JobRun]:
        last = f"SELECT id, max(finished_at) AS ended FROM runs WHERE NOT pruned AND {_LASTING} AND {rest}"
        return [self.run(row["id"]) for row in self.db.execute(f"{last} ORDER BY ended DESC")]

    def _loads(self, rest: str, pick: str, *values: object) -> list[RecordedLoad]:
        # SQLite takes a group's other columns from the row that max() picks.
        rows = self.db.execute(f"SELECT {pick}, run, {_TARGET} AS target, {_NODE} FROM {_LOADS} {rest}", *values)
        return [RecordedLoad(row["run"], row["target"], NodeState(*list(row.values())[3:])) for row in rows]


def _where(among: dict[str, Sequence[object]]) -> tuple[str, list[object]]:
    tests = [
        f"{name} BETWEEN ? AND ?" if isinstance(values, Between) else f"{name} IN ({', '.join('?' * len(values))})"
        for name, values in among.items()
    ]
    return " AND ".join(tests) or "1", [value for values in among.values() for value in values]


def _written(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None
