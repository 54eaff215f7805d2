"""Finding the few rows of a large load that have changed, without a shuffle.

The engine holds a digest of each of the table's current rows in its memory (`engine/jars/Digests.java`). The load's
rows are looked up there as they are read. The digests that it leaves are stamped with its id, so the next load takes them
only if this one has committed, and nothing else since. Otherwise it reads them from the table.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.engine import settings
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.merge import spark_conf
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sources.snapshot import digest
from dbt_smartlake.spark.java import call_java
from dbt_smartlake.sql.quoting import quote

_FLAGS_IN_A_LONG = 62


class Digests:
    """Its queries take rows with KEY and the table's data columns."""

    def __init__(self, load: LoadContext, key: Sequence[T.StructField], compared: Sequence[T.StructField]) -> None:
        self._load, self._session, self._handle = load, load.session, 0
        keys = [f"{KEY}.f{at}" for at in range(len(key))]
        values = _unambiguous([*keys, *(quote(field.name) for field in compared if field not in key)])
        hashed = f"xxhash64({_unambiguous(keys)})"
        self._key, self._row = f"{hashed}, 0L, 0L", f"{hashed}, xxhash64(1, {values}), xxhash64(2, {values})"
        self._columns = [(field.name, ddl(field.dataType)) for field in (*key, *compared)]
        self._is_flat = all(_is_hashed_exactly(field.dataType) for field in (*key, *compared))
        self._is_kept = False

    @contextmanager
    def of(self, stored: str, *, are_current: bool) -> Iterator[bool]:
        """Gives whether there are digests of the `stored` rows, which `are_current` or of some earlier time."""
        table, rows = self._load.table, self._expected_rows()
        if not (table and table.metadata and rows):
            yield False
            return
        stamp = self._stamp(table.metadata.load_id) if are_current and table.current_rows is not None else ""
        self._handle = int(self._call("open", table.id, stamp, str(rows)))
        try:
            if self._handle < 0:
                self._for_each(stored, "put", self._row)
            yield self._handle != 0
        finally:
            with suppress(SmartlakeError):  # After a cancel, the collector takes them.
                stamp = self._stamp(self._load.id) if self._is_kept and are_current else ""
                self._call("close", str(self._handle), table.id, stamp)

    def differing(self, new: str) -> str:
        """A checkpoint of the load's rows that are not the same as the table's."""
        query = f"SELECT * FROM ({new}) WHERE {self._asks('differs', self._row)}"
        return f"SELECT * FROM {self._session.checkpoint(query, 'differing')}"

    def unconfirmed(self, stored: str) -> str:
        """After `differing`: a query for the stored rows that the load has otherwise, or not at all."""
        return f"SELECT * FROM ({stored}) WHERE {self._asks('is_unconfirmed', self._key)}"

    def count_same(self) -> int | None:
        """None if a key repeats, or the digests have failed in another way."""
        count = int(self._call("count", str(self._handle)))
        return None if count < 0 else count

    def keep(self, closed: str | None) -> None:
        """For the next load. This one writes each of its differing rows, and closes the keys of `closed`."""
        if closed:
            self._for_each(closed, "remove", self._key)
        self._is_kept = True

    def _expected_rows(self) -> int | None:
        """None unless the table is large, and its last load had no repeats, as this one then likely has not."""
        profile, table = self._load.lake.profile, self._load.table
        if profile.remote or not (settings.is_single_machine(profile) and self._is_flat and table and table.metadata):
            return None
        last = table.metadata.counts
        rows, keys = (
            last.get("rows_after", last.get("rows_before", 0)),
            sum(last.get(f"rows_{n}", 0) for n in ("inserted", "updated", "unchanged")),
        )
        return rows if rows > spark_conf.SMALL_ROWS and last.get("rows_read") == keys else None

    def _stamp(self, load_id: str) -> str:
        return digest([load_id, self._columns])

    def _asks(self, method: str, arguments: str) -> str:
        return f"smartlake_digests_{method}({arguments})"

    def _for_each(self, rows: str, method: str, arguments: str) -> None:
        self._session.rows(f"SELECT count(*) AS n FROM ({rows}) WHERE {self._asks(method, arguments)}")

    def _call(self, method: str, *arguments: str) -> str:
        return call_java(self._session, f"Digests.{method}", *arguments, purpose="Comparing by digests")


def _unambiguous(values: Sequence[str]) -> str:
    """The arguments of a hash. Spark's passes over NULL, so flags come first that say which values are."""
    groups = (values[at : at + _FLAGS_IN_A_LONG] for at in range(0, len(values), _FLAGS_IN_A_LONG))
    flags = (" + ".join(f"IF({value} IS NULL, {1 << at}L, 0L)" for at, value in enumerate(group)) for group in groups)
    return ", ".join([*flags, *values])


def _is_hashed_exactly(kind: T.DataType) -> bool:
    """Spark hashes neither the NULLs inside a nested value nor its length."""
    return isinstance(kind, T.AtomicType) and not isinstance(kind, T.VariantType)
