"""The rows of a load's files that have a cell which does not fit its type, under `on_bad_value: quarantine`.

The model does not get them. To learn which keys they stand for, it is run again, on them alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.delta.schema.types import comparable_row, ddl, find
from dbt_smartlake.errors import SmartlakeError, ValidationFailed
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.bad_rows import as_quarantined, has_erased_columns, without_marks
from dbt_smartlake.sources.files.text.reader import MISFITS
from dbt_smartlake.sources.modes.base import EXTRACT
from dbt_smartlake.sources.snapshot import FilteredSource, SourceSnapshot
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import any_of, literal, quote, select_list
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys

_KEEP_NAMES = "Correct those cells. Or keep the source's names for the unique_key, so that the rows themselves tell."
_MAKE_IT_MAIN = "Correct those cells, or make this the main_output."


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
        self._inputs = [each for each in model.inputs if each.quarantines]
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
                if count := _count(session, view):
                    self._found.append(_Found(binder, source, view, source.bad_rows_schema(), count, time))

    def counts(self, load: LoadContext) -> Iterator[tuple[datetime, int]]:
        return ((each.time or load.time, each.count) for each in self._found)

    def set_aside(self, load: LoadContext, erased: ErasedKeys, *, deletes_input: bool) -> Iterator[str]:
        for each in self._found:
            is_safe = not erased.column_sets() or self._shows_erased_keys(each, load, erased)
            if deletes_input and not is_safe:
                raise ValidationFailed(
                    f"Some rows of {each.source.source.name} have bad values, and may be those of erased keys. So they "
                    "cannot be quarantined, and their files would be deleted.",
                    "Correct those cells.",
                )
            time = literal(each.time or load.time)
            yield as_quarantined(each.view, each.schema, time, erased, load.schema.final, keeps_values=is_safe)

    def keys(self, load: LoadContext, key: Sequence[T.StructField], more: Sequence[T.StructField]) -> list[str]:
        """Queries for the keys that the rows stand for, `more` of their columns, and EXTRACT where the load has it."""
        if self._keys is None:
            closes = not load.coverage.is_partial and (load.table or load.coverage.extracts)
            self._keys = [query for each in self._found if closes for query in self._keys_of(each, load, key, more)]
        return self._keys

    def check_closes_no_unknown_key(self, counts: Counts) -> None:
        if self._keyless:
            _check_closes_none(counts, self._keyless, _KEEP_NAMES, " The model gives no key for some of them.")

    def check_closes_no_key(self, counts: Counts) -> None:
        """For a further output of a transform, whose keys are not looked for."""
        if self._found:
            _check_closes_none(counts, self._found[0].source.source.name, _MAKE_IT_MAIN)

    def _keys_of(
        self, found: _Found, load: LoadContext, key: Sequence[T.StructField], more: Sequence[T.StructField]
    ) -> Iterator[str]:
        """The model may leave out a row whose cell is NULL. Then the row tells, if the model passes its key through."""
        session, time = load.session, {EXTRACT: literal(found.time)} if found.time else {}

        def query(rows: str, have: T.StructType, fields: Sequence[T.StructField]) -> str:
            values = {
                f.name: f"try_cast({quote(f.name) if find(have, f.name) else 'NULL'} AS {ddl(f.dataType)})"
                for f in fields
            }
            return f"SELECT {select_list(values | time)} FROM {rows}"

        incoming, rows = load.schema.incoming, self._model_rows(found)
        if rows:
            yield query(rows, incoming, [*key, *more])
            if _count(session, f"(SELECT DISTINCT {comparable_row(key)} FROM {rows})") >= found.count:
                return
        if all(find(found.schema, field.name) for field in key):
            loaded = query(f"{load.rows} WHERE {f'{EXTRACT} = {time[EXTRACT]}' if time else 'TRUE'}", incoming, key)
            if not _count(
                session, f"({loaded} EXCEPT {query(session.view(found.source.frame(), 'good'), found.schema, key)})"
            ):
                unread = any_of(f"map_contains_key({MISFITS}, {literal(field.name.lower())})" for field in key)
                yield f"{query(found.view, found.schema, [*key, *more])} WHERE NOT {unread}"
                return
        self._keyless = found.source.source.name

    def _model_rows(self, found: _Found) -> str | None:
        """A view of those that it makes of the bad rows, and not of its other inputs. None if it fails on them."""
        session = found.binder.session
        try:
            with spark_errors():
                given = without_marks(session.spark.table(found.view))
                rows, others = (
                    self._rows_of(found.binder.with_input(FilteredSource(found.source, each)))
                    for each in (given, given.limit(0))
                )
                on = f"{comparable_row(rows.schema, 'own')} = {comparable_row(rows.schema, 'other')}"
                views = f"{session.view(rows, 'rows')} own ANTI JOIN {session.view(others, 'rows')} other"
                return session.checkpoint(f"SELECT * FROM {views} ON {on}", "bad_keys")
        except SmartlakeError:  # It need not cope with NULL.
            session.check_not_cancelled()
            return None

    def _shows_erased_keys(self, found: _Found, load: LoadContext, erased: ErasedKeys) -> bool:
        """Whether no row is that of an erased key, but for those whose own columns say so."""

        def erased_among(view: str, have: T.StructType) -> int:
            return _count(load.session, f"({erased.marked(view, have, load.schema.final)}) WHERE {IS_ERASED}")

        rows, has_keys = self._model_rows(found), has_erased_columns(found.schema, erased)
        if rows is None or _count(load.session, rows) < found.count:
            return False
        return erased_among(rows, load.schema.incoming) <= (erased_among(found.view, found.schema) if has_keys else 0)


def _check_closes_none(counts: Counts, source: str, remedy: str, reason: str = "") -> None:
    if counts.rows_deleted:
        raise ValidationFailed(
            f"This load would close or delete {counts.rows_deleted} keys, which may be those of the rows of "
            f"{source} that have bad values.{reason}",
            remedy,
        )


def _count(session: Session, rows: str) -> int:
    return int(session.rows(f"SELECT count(*) AS n FROM {rows}")[0]["n"])
