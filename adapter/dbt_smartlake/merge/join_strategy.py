"""Two ways to join a load's rows, as `new`, to the table's, as `existing`, that notice a key which repeats."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dbt_smartlake.errors import SparkError
from dbt_smartlake.merge import spark_conf
from dbt_smartlake.merge.duplicate_keys import COPIES, KEY
from dbt_smartlake.pipeline.strategy import LoadContext

#: Of KEY. Spark sorts and filters by a number far faster than by a struct.
HASH = "_smartlake_hash"
# Rows are joined by HASH alone, so the keys' equality is spelled in a way that Spark does not join on.
_SAME_KEY = f"new.{HASH} = existing.{HASH} AND new.{KEY} <= existing.{KEY} AND new.{KEY} >= existing.{KEY}"
_NUMBER = "_smartlake_number"
#: Of one task's hash table, which cannot spill to disk.
_BYTES_PER_TASK = 32 << 20


@dataclass(frozen=True)
class JoinStrategy:
    joined: str
    #: A value that is above 1 for a sign of repeats.
    copies: str
    hint: str = ""


def by_sorting(new: str, existing: str, on: str, *, full: bool) -> JoinStrategy:
    """Each row gets its key's number of copies. Keys that share a hash count as repeats, to be told apart later."""
    counted = f"SELECT count(*) OVER (PARTITION BY {HASH}) AS {COPIES}, * FROM ({hashed(new)})"
    join = "FULL" if full else "LEFT"
    joined = f"({counted}) new\n  {join} JOIN ({hashed(existing)}) existing\n  ON {_SAME_KEY} AND {on}"
    return JoinStrategy(joined, f"coalesce(new.{COPIES}, 1)")


def by_hashing(new: str, existing: str, tasks: int) -> JoinStrategy:
    """A full join without sorting. It shows whether one of the table's keys repeats in the load, but not which.

    The table's rows are numbered before the join and again after it. One that matches twice cannot get its own number
    both times, in whatever order Spark gives the rows. For the keys that the table lacks, see `recounted`.
    """
    new, existing = (f"SELECT /*+ REPARTITION({tasks}, {HASH}) */ * FROM ({hashed(side)})" for side in (new, existing))
    numbered = f"SELECT monotonically_increasing_id() AS {_NUMBER}, * FROM ({existing})"
    return JoinStrategy(
        f"({new}) new\n  FULL JOIN ({numbered}) existing\n  ON {_SAME_KEY}",
        f"IF(existing.{_NUMBER} != monotonically_increasing_id(), 2, 1)",
        "/*+ SHUFFLE_HASH(new) */ ",
    )


def recounted(differences: str) -> str:
    """Notices repeats among the rows kept of `by_hashing`. Its shuffle also gathers them, and so their files."""
    copies = f"greatest({COPIES}, count(*) OVER (PARTITION BY {HASH}))"
    return f"SELECT {copies} AS {COPIES}, * EXCEPT ({COPIES}) FROM ({differences})"


def tasks_for_hashing(load: LoadContext) -> int | None:
    """None unless the last load read many rows and no repeats, as this one then likely does."""
    table = load.table
    last = table.metadata.counts if table and table.metadata else {}
    rows, keys = last.get("rows_read", 0), sum(last.get(f"rows_{n}", 0) for n in ("inserted", "updated", "unchanged"))
    if table is None or rows <= spark_conf.SMALL_ROWS or rows != keys:
        return None
    size = rows * (64 + 16 * len(load.schema.final)) + table.bytes
    return max(size // _BYTES_PER_TASK + 1, load.session.shuffle_partitions() or 1)


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Ends the block quietly where a hash table does not fit, as when the input is far larger than the last."""
    try:
        yield
    except SparkError as error:
        if not re.search("SparkOutOfMemoryError|build (a )?(hash map|HashedRelation)", f"{error} {error.detail}"):
            raise


def hashed(rows: str, name: str = HASH) -> str:
    """A query for the rows, with the hash of their KEY as the first column."""
    return f"SELECT xxhash64({KEY}) AS {name}, * FROM ({rows})"
