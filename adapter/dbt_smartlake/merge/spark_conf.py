"""Settings that keep the cost of a MERGE close to the size of its change.

Delta joins the source to the table three times, and the join that writes is an outer one, which cannot broadcast the
source. Left alone, it shuffles and sorts every column of every row, however few of them change.
"""

from __future__ import annotations

from dbt_smartlake.delta.table.properties import DELETION_VECTORS
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS, REWRITTEN_BYTES

#: Up to this many rows, in the table and the change together, planning and scheduling cost more than the work.
SMALL_ROWS = 200_000
#: A history's closed versions are not among those rows, and may be many.
_SMALL_BYTES = 128 << 20
#: A Bloom filter is copied to every task, so it is not worth more keys than these.
_FILTERED_KEYS = 4_000_000
_BLOOM = "spark.sql.optimizer.runtime.bloomFilter"

IN_ONE_TASK = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.leafNodeDefaultParallelism": "1",
}


def merge_settings(
    lake: Lake, table: TableSnapshot, stored_rows: int, changed_keys: int, *, only_open: bool = False
) -> dict[str, str]:
    """With deletion vectors, a MERGE into `only_open` versions neither joins nor rewrites the closed ones."""
    spares_closed = only_open and table.properties.get(DELETION_VECTORS, "").lower() == "true"
    if stored_rows + changed_keys <= SMALL_ROWS and (spares_closed or table.bytes <= _SMALL_BYTES):
        settings = IN_ONE_TASK | ({MERGE_WRITES_VECTORS: "false"} if table.bytes <= REWRITTEN_BYTES else {})
    elif changed_keys <= min(_FILTERED_KEYS, stored_rows // 2):
        settings = _filtered(max(changed_keys, 1000))
    else:
        settings = {}
    return lake.unless_configured(settings)


def _filtered(keys: int) -> dict[str, str]:
    """Spark then drops the table's rows that no changed key can match as it reads them. See `KeyDiff.merge`."""
    return {
        f"{_BLOOM}.applicationSideScanSizeThreshold": "0",
        # Spark's estimate for checkpointed rows is that of the join that made them.
        f"{_BLOOM}.creationSideThreshold": str(2**63 - 1),
        f"{_BLOOM}.expectedNumItems": str(keys),
        f"{_BLOOM}.numBits": str(16 * keys),
        # In pieces of 128 MB, the last one of each scan leaves the other cores idle for long.
        "spark.sql.files.maxPartitionBytes": "64m",
        # One file for a small change, and not one for each core.
        "spark.sql.adaptive.coalescePartitions.parallelismFirst": "false",
    }
