"""How far a stream has got. The sink's commits say so, and Spark's checkpoint is only used where it agrees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict

from dbt_smartlake.delta.log.commit_metadata import FORMAT, check_format, undone
from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.worker.stream import OFFSET_PREFIX, batch_metadata_in, rewrites_history

#: How often commit metadata and saved offset are renewed. A search for either ends there, before log cleanup does.
RENEWAL = timedelta(days=1)


class _Stored(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class SourceOffset(_Stored):
    #: A Delta table's id, or for files and topics the source's name.
    source: str
    #: The source's last version that the sink has whole, and whether it has a part of what follows.
    version: int | None = None
    split: bool = False
    #: `ProcessedItems` of the files that it has.
    files: dict[str, Any] = {}
    #: A topic's name, id and offsets, and the columns that its messages have had.
    topic: dict[str, Any] = {}
    #: The checkpoint's folder, what its query was started with, and its last batch with Spark's offset after it.
    checkpoint: str = ""
    reading: str = ""
    start: int | None = None
    batch: int = -1
    offset: dict[str, Any] = {}


class BatchCommitMetadata(_Stored):
    """In the commit of each batch. It is no `CommitMetadata`, so the sink's loads take it for another writer's."""

    format: int = FORMAT
    stream: str
    #: Its transaction version. It runs on through new checkpoints and rebuilds.
    seq: int
    load_id: str = ""
    #: The sink's version that the batch was judged against.
    after: int = -1
    run_id: str
    attempt: int = 1
    target: str = ""
    fingerprint: str = ""
    started: float = 0
    rows_read: int = 0
    #: Those that the commit's own do not tell.
    metrics: dict[str, int] = {}
    position: SourceOffset

    @staticmethod
    def of(commit: Commit, stream: TableName) -> BatchCommitMetadata | None:
        found = batch_metadata_in(commit.user_metadata, stream.key)
        if found is None:
            return None
        check_format(found.get("format"), f"The stream's metadata in commit {commit.version}")
        return BatchCommitMetadata.model_validate(found)


class SavedOffset(_Stored):
    """A property of the sink: the stream's position as of one of its versions.

    It tells a stream that has not begun from one whose commits log cleanup has taken, and ends the search for them.
    """

    format: int = FORMAT
    version: int
    time: float
    seq: int
    position: SourceOffset | None
    #: Whether a row stays for as long as the stream's source has its key, whatever other streams delete.
    keeps_rows: bool = False
    #: Of the model's code and config. It outlasts a change of name.
    fingerprint: str = ""

    @staticmethod
    def key(stream: TableName) -> str:
        return f"{OFFSET_PREFIX}{stream.key}"

    def as_property(self, stream: TableName) -> dict[str, str]:
        return {self.key(stream): self.model_dump_json()}


@dataclass(frozen=True)
class SinkState:
    #: The sink's newest version.
    version: int
    seq: int
    saved_offset: SavedOffset | None
    #: None at the beginning.
    position: SourceOffset | None = None
    #: Why the position is not known, if it is not.
    lost: str | None = None
    #: Whether the sink was replaced since the stream last wrote it.
    replaced: bool = False
    #: Of the model that wrote the newest batch since the saved offset.
    fingerprint: str = ""


def read_sink_state(history: Iterator[Commit], properties: Mapping[str, str], stream: TableName) -> SinkState:
    stored = properties.get(SavedOffset.key(stream))
    saved_offset = SavedOffset.model_validate_json(stored) if stored else None
    if saved_offset:
        check_format(saved_offset.format, f"The property {SavedOffset.key(stream)}")
    floor, seq = (saved_offset.version, saved_offset.seq) if saved_offset else (-1, 0)
    newest = oldest = -1
    restore: Commit | None = None
    replaced = False
    for commit in history:
        newest, oldest = max(newest, commit.version), commit.version
        if commit.version <= floor:
            break
        metadata = BatchCommitMetadata.of(commit, stream)
        seq = max(seq, metadata.seq if metadata else 0)
        if restore and undone(commit, restore):
            continue
        if metadata and replaced:
            return SinkState(newest, seq, None, replaced=True)
        if metadata:
            lost = _crossed(commit, metadata, history)
            position = None if lost else metadata.position
            return SinkState(newest, seq, saved_offset, position, lost, fingerprint=metadata.fingerprint)
        if commit.operation == "RESTORE":
            restore = commit
        elif rewrites_history(commit.operation):
            replaced = True
    if replaced and saved_offset:
        return SinkState(newest, seq, None, replaced=True)
    if saved_offset and oldest > floor + 1:
        lost = f"the sink's log no longer reaches back to version {floor + 1}"
        return SinkState(newest, seq, saved_offset, lost=lost)
    return SinkState(newest, seq, saved_offset, saved_offset.position if saved_offset else None)


def _crossed(commit: Commit, metadata: BatchCommitMetadata, older: Iterable[Commit]) -> str | None:
    """An append conflicts with nothing, so it can land on top of a RESTORE that it never saw."""
    for other in older if commit.version > metadata.after + 1 else ():
        if other.version <= metadata.after:
            break
        if rewrites_history(other.operation):
            return f"the sink was restored or replaced in version {other.version}, while a batch was being written"
    return None
