"""The rows of a load's files that have a cell which does not fit its type, under `on_bad_value: quarantine`.

The model does not get them. To learn which keys they stand for, it is run once more, on them alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.errors import SmartlakeError, ValidationFailed
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.bad_rows import as_quarantined, without_marks
from dbt_smartlake.sources.files.text.reader import MISFITS
from dbt_smartlake.sources.modes.base import EXTRACT
from dbt_smartlake.sources.snapshot import FilteredSource, SourceSnapshot
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import literal, quote, select_list
from dbt_smartlake.state.erased_keys import ErasedKeys


@dataclass(frozen=True)
class _Found:
    binder: Binder
    source: SourceSnapshot
    #: A checkpoint of the rows, and the source's own columns among its columns.
    view: str
    schema: T.StructType
    count: int
    #: Of their extract, where the load has several.
    time: datetime | None


class BadValues:
    def __init__(self, model: Model, rows_of: Callable[[Binder], DataFrame]) -> None:
        self._inputs = [each for each in model.inputs if each.external and each.external.on_bad_value == "quarantine"]
        self.is_on, self._rows_of = bool(self._inputs), rows_of
        self._found: list[_Found] = []
        self._keys: list[str] | None = None
        #: The source of some rows whose keys are not known.
        self._keyless: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for each in self._found for name in each.schema.names]

    def look_in(self, binder: Binder, time: datetime | None = None) -> None:
        session = binder.session
        for source in map(binder.bound, self._inputs):
            if (rows := source.bad_rows()) is not None:
                view = session.checkpoint(rows, "bad_rows")
                if count := session.rows(f"SELECT count(*) AS n FROM {view}")[0]["n"]:
                    self._found.append(_Found(binder, source, view, source.schema(), count, time))

    def counts(self, load: LoadContext) -> Iterator[tuple[datetime, int]]:
        return ((each.time or load.time, each.count) for each in self._found)

    def set_aside(self, load: LoadContext, erased: ErasedKeys) -> Iterator[str]:
        for each in self._found:
            yield as_quarantined(each.view, each.schema, literal(each.time or load.time), erased, load.schema.final)

    def keys(self, load: LoadContext, key: T.StructType) -> list[str]:
        """Queries for the keys that the rows stand for, with EXTRACT where the load has it."""
        if self._keys is None:
            closes = not load.coverage.is_partial and (load.table or load.coverage.extracts)
            self._keys = [query for each in self._found if closes for query in self._keys_of(each, load, key)]
        return self._keys

    def check_closes_no_unknown_key(self, counts: Counts) -> None:
        if self._keyless and counts.rows_deleted:
            raise ValidationFailed(
                f"This load would close or delete {counts.rows_deleted} keys, which may be those of the rows of "
                f"{self._keyless} that have bad values. The model gives no key for some of them.",
                "Correct those cells. Or keep the source's names for the unique_key, so that the rows themselves tell.",
            )

    def check_closes_no_key(self, counts: Counts) -> None:
        """For a further output of a transform, whose keys are not looked for."""
        if self._found and counts.rows_deleted:
            raise ValidationFailed(
                f"This load would close or delete {counts.rows_deleted} keys, which may be those of the rows of "
                f"{self._found[0].source.source.name} that have bad values.",
                "Correct those cells, or make this the main_output.",
            )

    def _keys_of(self, found: _Found, load: LoadContext, key: T.StructType) -> Iterator[str]:
        """The model may leave out a row whose cell is NULL, so a column with the key's name counts too."""
        session, time = load.session, {EXTRACT: literal(found.time)} if found.time else {}

        def query(rows: str) -> str:
            values = {field.name: f"try_cast({quote(field.name)} AS {ddl(field.dataType)})" for field in key}
            return f"SELECT {select_list(values | time)} FROM {rows}"

        if has_key := all(find(found.schema, name) for name in key.names):
            unread = " OR ".join(f"map_contains_key({MISFITS}, {literal(name.lower())})" for name in key.names)
            yield f"{query(found.view)} WHERE NOT ({unread})"
        try:
            with spark_errors():
                given = FilteredSource(found.source, without_marks(session.spark.table(found.view)))
                rows = session.checkpoint(self._rows_of(found.binder.with_input(given)), "bad_keys")
            is_whole = session.rows(f"SELECT count(*) AS n FROM {rows}")[0]["n"] >= found.count
            yield query(rows)
        except SmartlakeError:  # It need not cope with NULL.
            session.check_not_cancelled()
            is_whole = False
        if not (has_key or is_whole):
            self._keyless = found.source.source.name
