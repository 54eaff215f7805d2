"""What a statement or a load gives back to dbt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dbt.adapters.contracts.connection import AdapterResponse

if TYPE_CHECKING:
    import agate
    import pyarrow


@dataclass
class SmartlakeResponse(AdapterResponse):
    metrics: dict[str, Any] | None = None


def response_of(result: pyarrow.Table | None) -> SmartlakeResponse:
    if result is not None and result.num_rows == 1 and result.column_names[:1] == ["num_affected_rows"]:
        count = result.column(0)[0].as_py()
        if count is not None and count >= 0:
            return SmartlakeResponse(_message=f"OK {count}", code="OK", rows_affected=count)
    return SmartlakeResponse(_message="OK", code="OK")


def agate_table(result: pyarrow.Table | None) -> agate.Table:
    """Arrow's timestamps carry their zone, so nothing here depends on the host's."""
    from dbt_common.clients.agate_helper import empty_table, table_from_data_flat

    if result is None:
        return empty_table()
    names: list[str] = []
    for name in result.column_names:
        unique, repeat = name, 1
        while unique in names:
            repeat += 1
            unique = f"{name}_{repeat}"
        names.append(unique)
    rows = zip(*(column.to_pylist() for column in result.columns), strict=True)
    return table_from_data_flat([dict(zip(names, row, strict=True)) for row in rows], names)
