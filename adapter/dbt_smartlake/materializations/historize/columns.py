"""The meta columns of a history: ours, a dbt snapshot's, or Smart Data Lake Builder's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.historize import DBT_IS_DELETED, HistorizeConfig
from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns, deletion_flag, surrogate_key
from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import enclosed, literal, quote, unquote

_SDLB_OPEN_END = datetime(9999, 12, 31, tzinfo=timezone.utc)
#: No version was really closed this late.
FAR_OFF = datetime(2200, 1, 1, tzinfo=timezone.utc)
_SCD_ID, _UPDATED_AT = T.StructField("dbt_scd_id", T.StringType()), T.StructField("dbt_updated_at", T.TimestampType())

OTHER_COLUMNS = (_SCD_ID.name, _UPDATED_AT.name, "dl_hash")
_SOONEST_OPEN_END = datetime(2090, 1, 1, tzinfo=timezone.utc)
#: The parts of a shape that all of a table's rows must follow, each with its config key.
_FILLED = {
    "open_end": "valid_to_current",
    "surrogate_key": "surrogate_key_column",
    "is_current": "is_current_column",
    "is_deleted": "hard_deletes",
    "overwritten": "overwrite_columns",
    "updated": "update_columns",
    "skips_nulls": "null_mode",
}


@dataclass(frozen=True)
class Scd2Layout:
    #: As the config wants it.
    shape: Scd2Columns
    #: The style's other columns, which come before those of `shape`.
    others: tuple[T.StructField, ...] = ()
    #: As the table has it, if there is one.
    stored: Scd2Columns | None = None

    @staticmethod
    def configured(config: HistorizeConfig) -> Scd2Layout:
        shape = Scd2Columns(
            valid_from=config.valid_from,
            valid_to=config.valid_to,
            surrogate_key=config.surrogate_key_column,
            is_current=config.is_current_column,
            is_deleted=config.is_deleted,
            overwritten=_normalized(config.overwrite_columns),
            updated=_normalized(config.update_columns if config.change_time else ()),
            skips_nulls=config.null_mode == "skip",
        )
        if config.history_style == "sdlb":
            return Scd2Layout(shape.model_copy(update={"open_end": _SDLB_OPEN_END, "closing_gap_us": 1000}))
        return Scd2Layout(shape, (_SCD_ID, _UPDATED_AT) if config.history_style == "dbt" else ())

    @staticmethod
    def of(
        session: Session, config: HistorizeConfig, table: TableSnapshot | None, *, strict: bool = True
    ) -> Scd2Layout:
        """An existing table decides which of the style's columns it has, and by default how it marks an open version.

        Unless it is `strict`, it takes the usual one of several such marks.
        """
        layout, declared = Scd2Layout.configured(config), _declared_open_end(session, config)
        shape = _with(layout.shape, open_end=declared or layout.shape.open_end)
        if table is None:
            return Scd2Layout(shape, layout.others)
        if config.history_style == "dbt" and find(table.schema, DBT_IS_DELETED) and not table.history:
            _check_continues_deletions(table, config)
        stored = table.history or _adopted(session, table, shape, declared, strict)
        names = ["dl_hash"] if config.history_style == "sdlb" else [field.name for field in layout.others]
        others = (T.StructField(field.name, field.dataType) for name in names if (field := find(table.schema, name)))
        if not config.valid_to_current:
            open_end = stored.open_end or (None if table.history else shape.open_end)
            shape, stored = _with(shape, open_end=open_end), _with(stored, open_end=open_end)
        return Scd2Layout(shape, tuple(others), stored)

    def unfilled(self) -> list[str]:
        """The config keys that the table's rows do not follow."""
        wanted, stored = self.shape, self.stored or self.shape
        return [
            key
            for name, key in _FILLED.items()
            if str(getattr(wanted, name)).lower() != str(getattr(stored, name)).lower()
        ]

    def check_filled(self, table: TableSnapshot) -> None:
        if keys := self.unfilled():
            raise ValidationFailed(
                f"{table.name} was loaded with another {' and '.join(keys)} than the model has now.",
                "Bring its rows in line with `smartlake alter MODEL --apply`, or set the config back.",
            )

    def columns(self) -> dict[str, T.StructField]:
        """By the config key that decides each."""
        shape = self.shape
        own = {
            "surrogate_key_column": (shape.surrogate_key, T.StringType()),
            "valid_from_column": (shape.valid_from, T.TimestampType()),
            "valid_to_column": (shape.valid_to, T.TimestampType()),
            "is_current_column": (shape.is_current, T.BooleanType()),
            "is_deleted_column": (shape.is_deleted, self._flag_type),
        }
        return {
            **{f"history_style (for {field.name})": field for field in self.others},
            **{key: T.StructField(name, kind) for key, (name, kind) in own.items() if name},
        }

    def values(self, key: str, start: str, end: str = "NULL", is_deleted: str = "FALSE") -> dict[str, str]:
        """Of a version that holds from `start` until just before `end`, which is NULL while it is open."""
        shape = self.shape
        known = {
            _SCD_ID.name: f"md5(concat(to_json({key}, map('ignoreNullFields', 'false')), unix_micros({start})))",
            _UPDATED_AT.name: start,
        }
        values = {f.name: f"CAST({known.get(f.name.lower(), 'NULL')} AS {ddl(f.dataType)})" for f in self.others}
        if shape.surrogate_key:
            values[shape.surrogate_key] = surrogate_key(key, start)
        values |= {shape.valid_from: start, **self.ending(end)}
        if shape.is_deleted:
            values[shape.is_deleted] = deletion_flag(is_deleted, self._flag_type)
        return values

    @property
    def _flag_type(self) -> T.DataType:
        return T.StringType() if (self.shape.is_deleted or "").lower() == DBT_IS_DELETED else T.BooleanType()

    def ending(self, end: str) -> dict[str, str]:
        """Those of the `values` that change when a version's end does."""
        flag = {self.shape.is_current: f"({end} IS NULL)"} if self.shape.is_current else {}
        return {self.shape.valid_to: self.shape.closing(end), **flag}


def _normalized(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({unquote(name).lower() for name in names}))


def _with(shape: Scd2Columns, **changes: object) -> Scd2Columns:
    return Scd2Columns.model_validate({**shape.model_dump(), **changes})


def _declared_open_end(session: Session, config: HistorizeConfig) -> datetime | None:
    if not (given := config.valid_to_current or config.dbt_valid_to_current):
        return None
    try:
        time = instant(given)
    except ValueError:
        time = session.rows(f"SELECT CAST({enclosed(given)} AS TIMESTAMP) AS t")[0]["t"]
    if config.valid_to_current and (time is None or time < _SOONEST_OPEN_END):
        raise ConfigError(f"valid_to_current is {time}, which a real version could end at. Use 9999-12-31.")
    return time


def _check_continues_deletions(table: TableSnapshot, config: HistorizeConfig) -> None:
    if (config.is_deleted or "").lower() != DBT_IS_DELETED:
        raise ValidationFailed(
            f"{table.name} records deletes as rows, in {DBT_IS_DELETED}.",
            "Set hard_deletes: new_record, and no is_deleted_column.",
        )


def _adopted(
    session: Session, table: TableSnapshot, wanted: Scd2Columns, declared: datetime | None, strict: bool
) -> Scd2Columns:
    """What another tool's table has of the `wanted` shape."""
    end, open_end = find(table.schema, wanted.valid_to), None
    if end and isinstance(end.dataType, T.TimestampType):
        open_end = _open_end(session, table, quote(end.name), declared, strict)
    names = {key: getattr(wanted, key) for key in ("surrogate_key", "is_current", "is_deleted")}
    there = {key: name if name and find(table.schema, name) else None for key, name in names.items()}
    return _with(wanted, open_end=open_end, overwritten=(), updated=(), skips_nulls=False, **there)


def _open_end(session: Session, table: TableSnapshot, end: str, declared: object, strict: bool) -> datetime | None:
    late = f"{end} >= {literal(FAR_OFF)}" + (f" OR {end} = {literal(declared)}" if declared else "")
    query = f"SELECT {end} AS t FROM {table.name.sql} WHERE {late} GROUP BY 1 ORDER BY count(*) DESC, 1 DESC LIMIT 2"
    found = [row["t"] for row in session.rows(query)]
    if len(found) > 1 and strict:
        raise ValidationFailed(
            f"{table.name} marks open versions in two ways: {found[0].isoformat()} and {found[1].isoformat()}.",
            "`smartlake repair MODEL` makes them one.",
        )
    return found[0] if found else None
