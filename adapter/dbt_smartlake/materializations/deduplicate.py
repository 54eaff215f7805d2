"""`deduplicate`: the last record of every key that was ever seen."""

from __future__ import annotations

from pydantic import Field
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.config.base import Names
from dbt_smartlake.config.materializations.keyed import KeyedConfig
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.merge.archived_rows import ArchivedRows
from dbt_smartlake.merge.comparison import CHANGED, IGNORED, NEW, STATE, UNCHANGED, UNMATCHED
from dbt_smartlake.merge.diff import TIME, KeyDiff
from dbt_smartlake.merge.duplicate_keys import check_keys_are_unique
from dbt_smartlake.merge.options import MergeOptions
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import ArchiveRule, LoadContext, LoadStrategy, WritePlan
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import literal, quote


class DeduplicateConfig(KeyedConfig):
    sequence_by: Names = []
    """The record with the highest value in these columns is the latest of its key. NULL is the lowest."""
    update_captured_column_only_when_changed: bool = False
    """The captured column then says when a record last changed, not when it was last seen, so fewer are rewritten."""
    captured_column: str = Field("captured_at", min_length=1)
    """This TIMESTAMP column is added after the model's, and holds the time of the load that last saw the record."""


class Deduplicate(LoadStrategy[DeduplicateConfig]):
    name = "deduplicate"
    config_class = DeduplicateConfig
    takes_deletes = False

    def __init__(self, config: DeduplicateConfig) -> None:
        super().__init__(config)
        self.latest_by = () if config.sequence_by else config.unique_key

    def meta_columns(self) -> dict[str, T.StructField]:
        return {"captured_column": T.StructField(self.config.captured_column, T.TimestampType())}

    def check_table(self, session: Session, table: TableSnapshot) -> None:
        if table.action != self.name:
            check_keys_are_unique(session, table, self.config.unique_key)

    def beside_archive(self, load: LoadContext, archive: ArchiveRule) -> LoadContext:
        keyed = KeyDiff(load, self.config.unique_key, self.config.sequence_by)
        return ArchivedRows(load, archive, self.config).for_merging(keyed, MergeOptions())

    def changes(self, load: LoadContext) -> WritePlan:
        config = self.config
        keyed = KeyDiff(load, config.unique_key, config.sequence_by)
        data = (name for name in load.schema.final.names if name.lower() not in load.coverage.extract_time_columns)
        same = keyed.same(keyed.changing(data, run_columns(config)))
        found = keyed.compare(
            f"CASE WHEN {UNMATCHED} THEN '{NEW}' WHEN {keyed.is_older} THEN '{IGNORED}' "
            f"WHEN {same} THEN '{UNCHANGED}' WHEN {self._seen_later(load)} THEN '{IGNORED}' ELSE '{CHANGED}' END",
            where=config.stored_filter,
        )
        if not keyed.sequence and (later := found.count[IGNORED]):
            raise ValidationFailed(
                f"This load is dated {load.time.isoformat()}, and would replace {later} record{'s' * (later > 1)} "
                "that a load with a later date may have brought.",
                "If its rows are the newer ones, give it a later reference_timestamp. To load older extracts, set "
                "sequence_by to say which record is the latest.",
            )
        written = (NEW, CHANGED) if config.update_captured_column_only_when_changed else (NEW, CHANGED, UNCHANGED)
        counts = found.counts(records_written=sum(found.count[state] for state in written))
        captured, values = config.captured_column, keyed.values("new._row")
        seen = f"IF(new._row.{STATE} = '{UNCHANGED}', greatest(existing.{quote(captured)}, new.{TIME}), new.{TIME})"
        merge = keyed.merge(found, dict.fromkeys(written, ("write",)))
        merge.when_matched_update(values | {captured: seen})
        merge.when_not_matched_insert(values | {captured: f"new.{TIME}"})
        return keyed.write_plan(found, counts, merge, keyed.values("new") | {captured: literal(load.time)})

    def _seen_later(self, load: LoadContext) -> str:
        """Without `sequence_by`, only the loads' dates tell which of two records is the last."""
        metadata = load.table.metadata if load.table else None
        if self.config.sequence_by or not (metadata and metadata.loaded_until and load.time < metadata.loaded_until):
            return "FALSE"
        if self.config.update_captured_column_only_when_changed:  # The table does not say when a record was last seen.
            return "TRUE"
        return f"existing.{quote(self.config.captured_column)} > {literal(load.time)}"

    def summary(self, counts: Counts) -> str:
        return f"{counts.rows_inserted} new, {counts.rows_updated} changed, {counts.rows_unchanged} unchanged"
