"""A table's side state: Delta tables in the schema `<schema>__smartlake`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dbt_smartlake.errors import SparkError
from dbt_smartlake.sql import TableName, key_values, literal
from dbt_smartlake.tables import catalog, properties
from dbt_smartlake.tables.folder import Contents, look_into
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.marker import FORMAT, check_format
from dbt_smartlake.tables.opening import NOT_IN_CATALOG, default_location, register
from dbt_smartlake.tables.table import describe


@dataclass(frozen=True)
class SideTable:
    lake: Lake
    owner: TableName
    kind: str
    columns: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> TableName:
        return TableName(f"{self.owner.schema}__smartlake", f"{self.owner.name}__{self.kind}")

    def ensure(self) -> TableName:
        try:
            check_format(describe(self.lake, self.name)["properties"].get(properties.FORMAT), f"Table {self.name}")
        except SparkError as error:
            if error.condition not in NOT_IN_CATALOG:
                raise
            self._create()
        return self.name

    def _create(self) -> None:
        session = self.lake.session
        catalog.create_schema(session, self.lake.profile, self.name.schema)
        location = default_location(self.lake, self.name)
        if look_into(session, location) is Contents.DELTA:
            register(self.lake, self.name, location)
            return
        wanted = {properties.FORMAT: FORMAT, properties.PROTECTED: True, properties.ACTION: self.kind, **self.settings}
        session.sql(
            f"CREATE TABLE IF NOT EXISTS {self.name.sql} ({self.columns}) USING delta "
            f"LOCATION {literal(location)} TBLPROPERTIES ({key_values(wanted)})"
        )
