"""`save_mode: merge`, and the `save_mode_options` that say what it does with each of the model's rows."""

from __future__ import annotations

from collections.abc import Collection

from pydantic import Field
from pyspark.sql import types as T

from dbt_smartlake.config.base import Config, Names
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import ddl, find, resolve
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.merge.comparison import CHANGED, DELETED, IGNORED, NEW, STATE, UNCHANGED, UNMATCHED
from dbt_smartlake.merge.diff import KeyDiff
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.sql.quoting import enclosed
from dbt_smartlake.sql.tokens import words


class MergeOptions(Config):
    delete_condition: str | None = Field(default=None, min_length=1)
    """A matched row is deleted where this holds. Unless it names `existing`, an unmatched one is not inserted."""
    update_condition: str | None = Field(default=None, min_length=1)
    """A matched row is updated only if this holds. The model's row is `new`, and the table's is `existing`."""
    update_columns: Names | None = None
    """Only these columns are updated. By default, all that the model returns are."""
    insert_condition: str | None = Field(default=None, min_length=1)
    """An unmatched row is inserted only if this condition on `new` holds."""
    insert_columns_to_ignore: Names = []
    """These columns are NULL in inserted rows. They are not added to the table unless `update_columns` names them."""
    additional_merge_predicate: str | None = Field(default=None, min_length=1)
    """Rows match only if this holds too. A load that would then insert a key a second time is refused."""

    def unstored(self, incoming: T.StructType, stored: T.StructType | None) -> list[str]:
        """Columns that only steer the merge, such as the kind of a change."""
        updated = resolve(incoming, self.update_columns or [], "update_columns")
        ignored = resolve(incoming, self.insert_columns_to_ignore, "insert_columns_to_ignore")
        return [name for name in ignored if name not in updated and not (stored and find(stored, name))]

    def updated(self, schema: SchemaPlan, keyed: KeyDiff) -> list[str]:
        """A column that the model no longer has keeps its values."""
        given = schema.incoming.names if self.update_columns is None else self.update_columns
        fields = (find(schema.final, name) for name in resolve(schema.incoming, given, "update_columns"))
        return [field.name for field in fields if field and field not in keyed.key]

    def decision(self, schema: SchemaPlan, keyed: KeyDiff, of_the_run: Collection[str]) -> str:
        """The state of the model's row `new` beside the stored row `existing`."""
        updated = self.updated(schema, keyed)
        # A merge that is told to update only the run's columns is there to stamp the rows that it sees.
        compared = keyed.changing(updated, of_the_run) or (updated if self.update_columns else [])
        delete = f"{enclosed(self.delete_condition or 'FALSE')} IS TRUE"
        update = f"{enclosed(self.update_condition or 'TRUE')} IS TRUE"
        insert = f"{enclosed(self.insert_condition or 'TRUE')} IS TRUE"
        # A delete that finds no row must not become one.
        if self.delete_condition and {"existing", "`existing`"}.isdisjoint(words(self.delete_condition)):
            insert += f" AND NOT ({delete})"
        return (
            f"CASE WHEN {UNMATCHED} THEN IF({insert}, '{NEW}', '{IGNORED}') WHEN {keyed.is_older} THEN '{IGNORED}' "
            f"WHEN {delete} THEN '{DELETED}' WHEN {keyed.same(compared)} THEN '{UNCHANGED}' "
            f"WHEN {update} THEN '{CHANGED}' ELSE '{IGNORED}' END"
        )


def merge_changes(load: LoadContext, keyed: KeyDiff, options: MergeOptions, of_the_run: Collection[str]) -> WritePlan:
    schema, late = load.schema, load.coverage.late
    # A delete leaves no trace of its key.
    if options.delete_condition and late and late.has_later and late.partitions and late.order and load.table:
        raise ValidationFailed(
            f"{late.label} comes after later partitions, and would bring back the keys that those have deleted.",
            "Name it and all later ones in partition_values, with sequence_by to order each key's rows.",
        )
    ignored = {name.lower() for name in resolve(schema.incoming, options.insert_columns_to_ignore, "")}
    if ignored & {field.name.lower() for field in keyed.key}:
        raise ConfigError("insert_columns_to_ignore names a column of unique_key. Remove it there.")
    predicate = enclosed(options.additional_merge_predicate or "TRUE")
    # Under a change feed, a key that the source has lost is deleted.
    gone = "TRUE" if load.coverage.propagates_deletes else None
    if gone and options.additional_merge_predicate:
        raise ConfigError("change_feed picks the rows to merge itself. Remove additional_merge_predicate.")
    found = keyed.compare(options.decision(schema, keyed, of_the_run), on=predicate, gone=gone, count_all=True)
    if options.additional_merge_predicate and (key := keyed.stored_key(found)):
        raise ValidationFailed(
            f"{key} is in the table, but its row fails additional_merge_predicate, so it would be inserted "
            "a second time.",
            "Widen the predicate. To leave such rows as they are, move it to update_condition.",
        )
    values = keyed.values("new")
    inserted = {
        name: f"CAST(NULL AS {ddl(schema.written[name].dataType)})" if name.lower() in ignored else value
        for name, value in values.items()
    }
    merge = keyed.merge(found, dict.fromkeys((NEW, CHANGED, DELETED), ("write",)), on=predicate, packed=False)
    if found.count[DELETED]:
        merge.when_matched_delete(f"new.{STATE} = '{DELETED}'")
    if found.count[CHANGED]:
        merge.when_matched_update({name: values[name] for name in options.updated(schema, keyed)})
    if found.count[NEW]:
        merge.when_not_matched_insert(inserted, f"new.{STATE} = '{NEW}'")
    counts = found.counts(records_written=found.count[NEW] + found.count[CHANGED])
    return keyed.write_plan(found, counts, merge, inserted)
