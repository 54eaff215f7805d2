"""Whether a model runs at all: `skip_unchanged` and `execution_condition`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dbt_smartlake.config.materializations.common import ActionConfig
from dbt_smartlake.config.modes import ChangeFeed
from dbt_smartlake.config.run import Run, partitions_array, run_struct
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, progress_of
from dbt_smartlake.errors import ConfigError, NoData, SparkError
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.snapshot import digest
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import enclosed, literal


@dataclass
class RunCondition:
    lake: Lake
    run: Run
    config: ActionConfig
    inputs: Sequence[Input]
    binder: Binder
    table: TableSnapshot | None
    fingerprint: str

    def __post_init__(self) -> None:
        config = self.config
        self._stored = self.table.metadata.inputs if self.table and self.table.metadata else {}
        self._named = digest(self.run.partition_values) if self.run.partition_values else None
        follows_feed = isinstance(config.execution_mode, ChangeFeed)
        self._watches = config.skip_unchanged or config.execution_condition or follows_feed

    @cached_property
    def stamps(self) -> dict[str, str | None]:
        return {each.name: self.binder.open(each).stamp() for each in self.inputs}

    def check(self) -> None:
        """Raises `NoData` if the model is not to run."""
        if self._watches:
            self.stamps  # noqa: B018 - taken before the inputs are read, so that a change meanwhile is seen next time
        condition = self.config.execution_condition
        if condition is not None and not self._holds(condition):
            raise NoData("execution_condition is false")
        same_part = self._stored.get("named") == self._named and not self._stored.get("backlog")
        if self.config.skip_unchanged and self.inputs and same_part and self.change() is None:
            raise NoData("nothing has changed")

    def progress(self, backlog: bool) -> dict[str, Any]:
        return {"data": self.stamps, "named": self._named, "backlog": backlog} if self._watches else {}

    def change(self, besides: Input | None = None) -> str | None:
        """What is no longer as it was at the last load, if anything."""
        table = self.table
        if table is None or table.metadata is None or table.metadata.fingerprint != self.fingerprint:
            return "the model or its table has changed"
        for source in self.inputs:
            if source != besides and self._changed(source):
                return f"{source.name} may have changed"
        if table.progress.touched:
            for commit in commits(self.lake, table.location):
                metadata = CommitMetadata.of(commit)
                if metadata and not metadata.carried_forward:
                    break
                if metadata is None and commit.changes_data:
                    return f"someone else has written to {table.name}"
        return None

    def _changed(self, source: Input) -> bool:
        stamp = self.stamps[source.name]
        return stamp is None or stamp != self._stored.get("data", {}).get(source.name)

    def _holds(self, condition: str) -> bool:
        described = ", ".join(f"{literal(each.name)}, {self._described(each)}" for each in self.inputs)
        context = f"SELECT {run_struct(self.run, self.config.feed)} AS run, named_struct({described}) AS inputs"
        try:
            return bool(self.lake.session.rows(f"SELECT 1 FROM ({context}) AS context WHERE {enclosed(condition)}"))
        except SparkError as error:
            names = ", ".join(f"inputs.`{each.name}`" for each in self.inputs)
            raise ConfigError(f"execution_condition must be a condition on run, {names}: {error}") from None

    def _described(self, source: Input) -> str:
        opened, skipped, partitions = self.binder.open(source), False, self.run.partition_values
        if isinstance(opened, DeltaInput) and properties.ACTION in opened.properties:
            metadata = progress_of(opened.properties, opened.commits()).metadata
            skipped = metadata is None or metadata.is_placeholder or metadata.run_id != self.run.run_id
            partitions = metadata.partitions if metadata and not skipped else []
        left_over = bool(self._stored.get("backlog")) and self._stored.get("main") == source.name
        return (
            f"named_struct('skipped', {literal(skipped)}, 'changed', {literal(left_over or self._changed(source))}, "
            f"'partition_values', {partitions_array(partitions)})"
        )
