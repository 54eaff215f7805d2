"""Commit metadata: a table's progress, stored in the same commit as its rows. Only `Progress` makes it."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.run import Instant, Run
from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.errors import SmartlakeError, ValidationFailed

FORMAT = 1
MAX_PARTITIONS = 100


class CommitMetadata(BaseModel):
    # A later release may add fields; carrying them along keeps its progress whole.
    model_config = ConfigDict(extra="allow", frozen=True, validate_by_name=True, serialize_by_alias=True)

    format: int = FORMAT
    seq: int
    #: Empty where no load of ours is known, and it only carries `seq`.
    load_id: str = ""
    #: The load whose rows and progress this one started from.
    previous: str | None = None
    #: The command that made this commit, where it is a repair, and for `undo` the version that it went back to.
    repair: str | None = None
    back_to: int | None = None
    run_id: str = ""
    attempt: int = 1
    target: str = ""
    reference_timestamp: Instant | None = None
    #: The latest reference timestamp of any load so far.
    loaded_until: Instant | None = None
    fingerprint: str = ""
    feed: str | None = None
    #: How far the inputs have been read.
    inputs: dict[str, Any] = {}
    #: What is kept of the table beside its rows. Unlike `inputs`, it passes from load to load, and outlasts a reload.
    state: dict[str, Any] = {}
    #: The first of the partitions that the load was confined to.
    partitions: list[Partition] = []
    #: Names a load that must not be made twice.
    idempotency_key: str | None = Field(default=None, validation_alias="once", serialization_alias="once")
    save_mode: str | None = None
    counts: dict[str, int] = {}
    #: The table was made by `--empty` or `--sample`, and the next load replaces it.
    is_placeholder: bool = Field(default=False, validation_alias="rehearsal", serialization_alias="rehearsal")
    #: This commit is no load; it repeats the newest load's metadata.
    carried_forward: bool = Field(default=False, validation_alias="restated", serialization_alias="restated")

    @staticmethod
    def of(commit: Commit) -> CommitMetadata | None:
        if not (values := commit.note("format", "seq", "load_id")):
            return None
        check_format(values["format"], f"The metadata of commit {commit.version}")
        return CommitMetadata.model_validate(values)


def check_format(found: object, what: str) -> None:
    if str(found) != str(FORMAT):
        raise SmartlakeError(
            f"{what} has format {found}, and this release of dbt-smartlake reads format {FORMAT}. "
            "Nothing was written.\nUpgrade dbt-smartlake."
        )


@dataclass(frozen=True)
class Progress:
    #: The table's newest version; -1 before its first commit.
    version: int = -1
    #: The highest seq in the table's history. The next load commits under the one above.
    seq: int = 0
    #: The metadata that describes the table's present rows.
    metadata: CommitMetadata | None = None
    #: Whether someone else has, or may have, committed since that load.
    touched: bool = False
    #: When the metadata was last written. None where that was just now, or where there is none.
    stated: datetime | None = None
    #: The table may have had metadata, but log cleanup has taken the commits that would say so.
    expired: bool = False

    def carried_forward(self) -> CommitMetadata:
        """For a commit that is no load, and takes no place in the sequence."""
        metadata = self.metadata or CommitMetadata(seq=self.seq)
        return metadata.model_copy(update={"seq": self.seq, "carried_forward": True})

    def next_carried_forward(self, **changes: Any) -> CommitMetadata:
        """For a commit that is no load, but makes every load that has opened the table by now start again."""
        return self.carried_forward().model_copy(update={"seq": self.seq + 1, **changes})

    def next_load(self, previous: CommitMetadata | None, run: Run | None, **fields: Any) -> CommitMetadata:
        """For a load that builds on `previous`, or on nothing. An archive's loads belong to no run."""
        values = run.model_dump(include={"run_id", "attempt", "target", "reference_timestamp"}) if run else {}
        values |= {
            "seq": self.seq + 1,
            "load_id": uuid.uuid4().hex,
            "previous": previous and previous.load_id,
            "state": previous.state if previous else {},
            **fields,
        }
        times = (values.get("reference_timestamp"), previous and previous.loaded_until)
        values["loaded_until"] = max(filter(None, times), default=None)
        values["partitions"] = values.get("partitions", [])[:MAX_PARTITIONS]
        return CommitMetadata(**((previous and previous.model_extra) or {}), **values)

    def next_change(self, state: CommitMetadata | None, run: Run, /, **changes: Any) -> CommitMetadata:
        """For a repair or a truncation, which leaves the table with the progress of `state`."""
        own = {"seq": self.seq + 1, "run_id": run.run_id, "attempt": run.attempt}
        if state is None:  # Progress that is unknown must stay so, and not become "nothing loaded yet".
            return CommitMetadata.model_validate(own | changes)
        fresh = {"load_id": uuid.uuid4().hex, "previous": state.load_id, "repair": None, "back_to": None}
        return state.model_copy(update={**own, **fresh, "counts": {}, "carried_forward": False, **changes})


def read_progress(history: Iterable[Commit]) -> Progress:
    version, oldest, seq, stated = -1, 0, None, None
    counting: CommitMetadata | None = None
    settled = touched = False
    restore: Commit | None = None
    for commit in history:
        version, oldest = max(version, commit.version), commit.version
        metadata = CommitMetadata.of(commit)
        if metadata:
            seq = max(seq or 0, metadata.seq)
        touched = touched or (metadata is None and not settled)
        if not settled and not (restore and undone(commit, restore)):
            if metadata:
                # ALTER takes no txnVersion, so what it carries forward may be stale: the highest seq counts.
                if counting is None or metadata.seq > counting.seq:
                    counting, stated = metadata, commit.time
                settled = not metadata.carried_forward
            elif commit.operation == "RESTORE":
                restore, settled = commit, counting is not None
            else:
                settled = "REPLACE" in commit.operation or commit.operation == "CLONE"
        if settled and metadata and not metadata.carried_forward:
            break
    # Delta remembers transaction versions after log cleanup took their commits. None can exceed version + 1.
    seq = version + 1 if seq is None else seq
    cut_short = oldest > 0 and not settled
    if counting and counting.load_id:
        return Progress(version, seq, counting, touched or cut_short, stated)
    return Progress(version, seq, None, touched, expired=cut_short)


def undone(commit: Commit, restore: Commit) -> bool:
    first, last = restore.restored[0], restore.restored[-1]
    metadata = CommitMetadata.of(commit)
    # Only a commit that moves progress makes it matter which of the versions it was.
    if first < commit.version <= last and commit.user_metadata and not (metadata and metadata.carried_forward):
        raise ValidationFailed(
            f"Version {restore.version} of the table restored it to a time, and its log cannot tell whether that meant "
            f"version {' or '.join(map(str, restore.restored))}, which differ in what has been loaded.",
            "Restore it again by its version: RESTORE TABLE ... TO VERSION AS OF.",
        )
    return commit.version > last
