"""A table's state tables, which are Delta tables in the schema `<schema>__smartlake`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.inspect_location import FolderContents, look_into
from dbt_smartlake.delta.catalog.resolve import NOT_IN_CATALOG, check_no_namesake, default_location, register
from dbt_smartlake.delta.log.commit_metadata import FORMAT, check_format
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, describe, read_table
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, key_values, literal
from dbt_smartlake.storage.acl import make_private

#: The kind of one that has hashes of changes which were not loaded.
KEPT_OUT = "kept_out"


@dataclass(frozen=True)
class StateTable:
    lake: Lake
    owner: TableName
    kind: str
    columns: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> TableName:
        return listing.state_name(self.owner, f"{self.owner.name}__{self.kind}")

    def exists(self) -> bool:
        return self._detail() is not None

    def opened(self) -> TableSnapshot | None:
        """For one that most tables lack. In a local lake, finding that out costs no call to Spark."""
        return self.registered() if self._may_exist() else None

    def registered(self) -> TableSnapshot | None:
        """For one that should be there, wherever the catalog has it."""
        detail = self._detail()
        return read_table(self.lake, self.name, detail) if detail else None

    def lost_rows(self) -> ValidationFailed:
        return ValidationFailed(
            f"{self.name}, which records what has been loaded, has lost rows.",
            "Restore it from a backup, or rebuild the model with allow_full_refresh and --full-refresh.",
        )

    def ensure(self) -> TableName:
        """Only for a load that is about to commit, since a plan writes nothing."""
        if self.exists():
            return self.name
        check_no_namesake(self.lake, self.name)
        location = self._location()
        if folder := self.lake.local_path(location):
            # Its owner may not exist yet, and hands down its `acl` after the load.
            make_private(folder)
        wanted = {properties.FORMAT: FORMAT, properties.PROTECTED: True, properties.ACTION: self.kind, **self.settings}
        self.lake.session.sql(
            f"CREATE TABLE IF NOT EXISTS {self.name.sql} ({self.columns}) USING delta "
            f"LOCATION {literal(location)} TBLPROPERTIES ({key_values(wanted)})"
        )
        return self.name

    def _detail(self) -> Mapping[str, Any] | None:
        """One that only the catalog has lost is registered again."""
        lake = self.lake
        try:
            detail = describe(lake, self.name)
        except SparkError as error:
            if error.condition not in NOT_IN_CATALOG:
                raise
            location = self._may_exist() and self._location()
            if not location or look_into(lake.session, location) is not FolderContents.DELTA:
                return None
            register(lake, self.name, location)
            detail = describe(lake, self.name)
        check_format(detail["properties"].get(properties.FORMAT), f"Table {self.name}")
        return detail

    def _may_exist(self) -> bool:
        folder = state_folder(self.lake, self.owner)
        return folder is None or (folder / self.name.name.lower()).is_dir()

    def _location(self) -> str:
        listing.create_schema(self.lake.session, self.lake.profile, self.name.namespace)
        return default_location(self.lake, self.name)


def state_folder(lake: Lake, owner: TableName) -> Path | None:
    """That of its state tables, in a local lake's own catalog."""
    folder = lake.profile.lake / (owner.schema.lower() + listing.STATE_SUFFIX)
    return folder if lake.profile.has_own(owner.catalog) else None
