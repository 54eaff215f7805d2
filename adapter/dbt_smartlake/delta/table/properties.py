"""The table properties that say what a table is and who loads it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import walk

FORMAT = "smartlake.format"
ACTION = "smartlake.action"
OWNER = "smartlake.owner"
#: The lake that loads a table which has a `location`.
TARGET = "smartlake.target"
PROTECTED = "smartlake.protected"
UNIQUE_KEY = "smartlake.unique_key"
HISTORY = "smartlake.history"
#: Why the table is paused, and the stream models that `resume` starts again.
PAUSED = "smartlake.paused"
PAUSED_STREAMS = "smartlake.paused_streams"
#: A change of shape that is agreed and not finished.
ALTER = "smartlake.alter"
#: The comments and constraints that a table which was written anew has yet to get back.
UNFINISHED = "smartlake.unfinished"
#: The properties that an erasure has changed while it cuts the log short, with the values to put back.
ERASING = "smartlake.erasing"
#: The table in whose name its erased keys are remembered. It goes with a table that is cloned or taken over.
ERASED = "smartlake.erased"
#: The relations that loaded this very table before its model was renamed. Its old backups have their names.
FORMER_OWNERS = "smartlake.former_owners"
#: The names that its columns had before `alter` renamed them, newest first, by their names now.
RENAMED = "smartlake.renamed"
#: Followed by a stream's name: its saved offset.
STREAM = "smartlake.stream."
#: In a backup: what it is a copy of.
BACKUP = "smartlake.backup"
SNAPSHOT = "smartlake.snapshot"
#: On an `incremental` table that --empty or --sample made. It is also the user metadata of what such runs add to it.
PLACEHOLDER = "smartlake.rehearsal"

DELETION_VECTORS = "delta.enableDeletionVectors"
CHANGE_FEED = "delta.enableChangeDataFeed"
COLUMN_MAPPING = "delta.columnMapping.mode"
TYPE_WIDENING = "delta.enableTypeWidening"


def needs_column_mapping(schema: T.StructType) -> bool:
    return any(re.search(r"[ ,;{}()\n\t=]", path[-1]) for path, _ in walk(schema) if path)


def around_creation(wanted: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Those that a table is created with, and those that it gets in the next commit.

    Delta refuses a commit that maps columns anew and writes rows while the change feed is on.
    """
    is_mapped = any(key.lower() == COLUMN_MAPPING.lower() and mode.lower() != "none" for key, mode in wanted.items())
    later = {key: value for key, value in wanted.items() if is_mapped and key.lower() == CHANGE_FEED.lower()}
    return {key: value for key, value in wanted.items() if key not in later}, later
