"""The meta columns of a history: ours, a dbt snapshot's, or Smart Data Lake Builder's."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import enclosed, literal, quote

_SDLB_OPEN_END = datetime(9999, 12, 31, tzinfo=timezone.utc)
#: No version was really closed this late.
FAR_OFF = datetime(2200, 1, 1, tzinfo=timezone.utc)
_SCD_ID, _UPDATED_AT = T.StructField("dbt_scd_id", T.StringType()), T.StructField("dbt_updated_at", T.TimestampType())

OTHER_COLUMNS = (_SCD_ID.name, _UPDATED_AT.name, "dl_hash")


@dataclass(frozen=True)
class Scd2Layout:
    shape: Scd2Columns
    #: The style's other columns, which come before the two of `shape`.
    others: tuple[T.StructField, ...] = ()

    @staticmethod
    def configured(config: HistorizeConfig) -> Scd2Layout:
        shape = Scd2Columns(valid_from=config.valid_from, valid_to=config.valid_to)
        if config.history_style == "sdlb":
            return Scd2Layout(shape.model_copy(update={"open_end": _SDLB_OPEN_END, "closing_gap_us": 1000}))
        return Scd2Layout(shape, (_SCD_ID, _UPDATED_AT) if config.history_style == "dbt" else ())

    @staticmethod
    def of(
        session: Session, config: HistorizeConfig, table: TableSnapshot | None, *, strict: bool = True
    ) -> Scd2Layout:
        """An existing table decides which of the style's columns it has, and how it marks an open version.

        Unless it is `strict`, it takes the usual one of several such marks.
        """
        layout = Scd2Layout.configured(config)
        open_end = layout.shape.open_end
        if config.dbt_valid_to_current:
            open_end = session.rows(f"SELECT CAST({enclosed(config.dbt_valid_to_current)} AS TIMESTAMP) AS t")[0]["t"]
        if table is None:
            return Scd2Layout(layout.shape.model_copy(update={"open_end": open_end}), layout.others)
        if config.history_style == "dbt" and find(table.schema, "dbt_is_deleted"):
            raise ValidationFailed(
                f"{table.name} records deletes as rows (dbt_is_deleted), which historize cannot continue.",
                "Delete those rows and drop that column first.",
            )
        if properties.HISTORY in table.properties:
            open_end = Scd2Columns.model_validate_json(table.properties[properties.HISTORY]).open_end
        elif (end := find(table.schema, config.valid_to)) and isinstance(end.dataType, T.TimestampType):
            declared = config.dbt_valid_to_current and open_end
            open_end = _open_end(session, table, quote(end.name), declared, strict) or open_end
        names = ["dl_hash"] if config.history_style == "sdlb" else [field.name for field in layout.others]
        others = (T.StructField(field.name, field.dataType) for name in names if (field := find(table.schema, name)))
        shape = Scd2Columns.model_validate({**layout.shape.model_dump(), "open_end": open_end})
        return Scd2Layout(shape, tuple(others))

    def columns(self) -> dict[str, T.StructField]:
        """By the config key that decides each."""
        return {
            **{f"history_style (for {field.name})": field for field in self.others},
            "valid_from_column": T.StructField(self.shape.valid_from, T.TimestampType()),
            "valid_to_column": T.StructField(self.shape.valid_to, T.TimestampType()),
        }

    def values(self, key: str, start: str, end: str = "NULL") -> dict[str, str]:
        """Of a version that holds from `start` until just before `end`, which is NULL while it is open."""
        known = {
            _SCD_ID.name: f"md5(concat(to_json({key}, map('ignoreNullFields', 'false')), unix_micros({start})))",
            _UPDATED_AT.name: start,
        }
        others = {f.name: f"CAST({known.get(f.name.lower(), 'NULL')} AS {ddl(f.dataType)})" for f in self.others}
        return {**others, self.shape.valid_from: start, **self.ending(end)}

    def ending(self, end: str) -> dict[str, str]:
        """Those of the `values` that change when a version's end does."""
        return {self.shape.valid_to: self.shape.closing(end)}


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
