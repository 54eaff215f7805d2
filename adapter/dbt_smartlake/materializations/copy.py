"""`copy`: the model's rows overwrite the table's, are appended to them or are merged with them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, model_validator
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.checks.protection import refuse_replacement
from dbt_smartlake.config.base import Names
from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.config.partitions import Partition, shown
from dbt_smartlake.delta.schema.types import columns, find
from dbt_smartlake.delta.table.net_rows import gained, groups_with_losses, netted
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.merge.archived_rows import ArchivedRows
from dbt_smartlake.merge.diff import KeyDiff
from dbt_smartlake.merge.duplicate_keys import check_keys_are_unique
from dbt_smartlake.merge.options import MergeOptions, merge_changes
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import ArchiveRule, LoadContext, LoadStrategy, WritePlan
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.modes.base import WriteMode
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import all_of, quote, quote_all

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
_CHECKS_REPLACE_WHERE = "spark.databricks.delta.replaceWhere.constraintCheck.enabled"
#: In the commit metadata's `inputs`: a load has replaced the whole table, so it holds no collected partitions.
_WHOLE = "whole"
#: Beside a stored row: whether it lies in the partitions of the load.
_HIT = "_smartlake_hit"

SaveMode = Literal["overwrite", "overwrite_partitions", "append", "merge"]


class CopyConfig(TableConfig):
    save_mode: Annotated[SaveMode, BeforeValidator(lambda v: str(v).lower())] = "overwrite"
    """The model's rows replace the table or only their own partitions, are appended, or are merged by `unique_key`."""
    save_mode_options: MergeOptions | None = None
    """These conditions and column lists decide what `save_mode: merge` inserts, updates and deletes."""
    sequence_by: Names = []
    """In a merge, the row with the highest value in these columns is the latest of its key. NULL is the lowest."""
    delete_data_after_read: bool = False
    """What was read of the main input is deleted once the load has committed. `save_mode` must be set too."""

    delete_unloaded_rows: bool = False
    """Lets `delete_data_after_read` delete rows that the model leaves out or adds up."""

    @model_validator(mode="after")
    def _consistent(self) -> CopyConfig:
        if self.save_mode == "merge" and not self.unique_key:
            raise ValueError("save_mode: merge needs a unique_key.")
        if self.save_mode == "overwrite_partitions" and not self.partition_by:
            raise ValueError("save_mode: overwrite_partitions needs partition_by.")
        if self.delete_data_after_read and "save_mode" not in self.model_fields_set:
            raise ValueError(
                "with delete_data_after_read and the default save_mode, each delivery would replace the one before, "
                "whose files are gone. Set save_mode to append or merge, or to overwrite if only the last one counts."
            )
        if self.save_mode_options and self.save_mode != "merge":
            raise ValueError(
                f"save_mode_options apply to save_mode: merge, not to {self.save_mode}. Set it, or remove them."
            )
        return self


class Copy(LoadStrategy[CopyConfig]):
    name = "copy"
    config_class = CopyConfig

    def __init__(self, config: CopyConfig) -> None:
        super().__init__(config)
        modes = {"append": WriteMode.APPENDS, "merge": WriteMode.MERGES}
        self.write_mode = modes.get(config.save_mode, WriteMode.OVERWRITES)
        self.deletes_input, self.deletes_unloaded_rows = config.delete_data_after_read, config.delete_unloaded_rows
        self.protected = self.write_mode is not WriteMode.OVERWRITES or self.deletes_input
        self.latest_by = config.unique_key if self.merges and not config.sequence_by else ()
        self._options = config.save_mode_options or MergeOptions()

    def unstored_columns(self, incoming: T.StructType, stored: T.StructType | None) -> list[str]:
        return self._options.unstored(incoming, stored)

    def check_table(self, session: Session, table: TableSnapshot) -> None:
        before = table.metadata.save_mode if table.metadata else None
        if self.write_mode is WriteMode.OVERWRITES and table.protected and before in ("append", "merge"):
            raise refuse_replacement(table, f"save_mode: {self.config.save_mode}")
        if self.merges and (before != "merge" or not table.unique_key):
            check_keys_are_unique(session, table, self.config.unique_key)

    def beside_archive(self, load: LoadContext, archive: ArchiveRule) -> LoadContext:
        config, rows = self.config, ArchivedRows(load, archive, self.config)
        if self.merges:
            return rows.for_merging(KeyDiff(load, config.unique_key, config.sequence_by), self._options)
        if self.write_mode is WriteMode.APPENDS:
            return rows.for_appending()
        named = self._named(load)
        if named or self._keeps_other_partitions(load):
            return rows.for_replacing(named)
        return rows.for_replacing_all()

    def changes(self, load: LoadContext) -> WritePlan:
        config, session = self.config, load.session
        if self.merges:
            keyed = KeyDiff(load, config.unique_key, config.sequence_by)
            changes = merge_changes(load, keyed, self._options, run_columns(config))
            self.check_not_emptied(changes.counts, "delete all {} rows")
            return changes
        typed = f"SELECT {columns('new', load.schema.incoming, load.schema.written)} FROM {load.rows} new"
        rows = session.checkpoint(typed, "rows")
        return self._append(load, rows) if self.write_mode is WriteMode.APPENDS else self._overwrite(load, rows)

    def summary(self, counts: Counts) -> str:
        if self.merges:
            return super().summary(counts)
        if self.write_mode is WriteMode.APPENDS:
            return f"{counts.rows_inserted} appended" + f", {counts.rows_deleted} replaced" * bool(counts.rows_deleted)
        return f"{counts.rows_inserted} written, {counts.rows_deleted} replaced"

    def _append(self, load: LoadContext, rows: str) -> WritePlan:
        named = load.partitions() if self._is_confined(load) else None
        read = counts = _count(load, rows, named)
        new, replaced = _appended_again(load, rows, run_columns(self.config))
        inside = parts.within(replaced, load.schema.written.fields)
        if new != rows:
            counts = _count(load, new, None, _marked(load, inside))
        counts = replace(counts, rows_read=read.rows_read, rows_unchanged=read.rows_read - counts.rows_inserted)
        shown = {
            "appended": f"SELECT * FROM {new}",
            "replaced": f"SELECT * FROM ({_marked(load, inside)}) WHERE {_HIT}",
        }
        plan = WritePlan(counts, f"SELECT * FROM {new}", preview=load.preview(shown))
        if load.table is None:
            return plan
        plan = replace(plan, after=_replacing(inside, new))
        if replaced:  # The rows of new partitions go in with the same statement.
            statement = f"INSERT INTO {load.name.sql} REPLACE WHERE {inside} {plan.sql}"
            return replace(plan, sql=statement, settings={_OVERWRITE_MODE: "static", _CHECKS_REPLACE_WHERE: "false"})
        statement = f"INSERT INTO {load.name.sql} ({quote_all(load.schema.written.names)}) {plan.sql}"
        return replace(plan, sql=statement if counts.rows_inserted else None)

    def _is_confined(self, load: LoadContext) -> bool:
        """Where the run names the table's partitions, or some come again: an input not split alike comes whole."""
        mode, named = self.config.execution_mode, load.coverage.partitions
        if named and load.coverage.reread:
            return all(find(load.schema.incoming, name) for name in named[0])
        if not named or self.deletes_input or (mode and mode.type != "fail_if_no_partition_values"):
            return False
        return {name.lower() for name in named[0]} <= {name.lower() for name in self.config.partition_by}

    def _overwrite(self, load: LoadContext, rows: str) -> WritePlan:
        table, named = load.table, self._named(load)
        inside = parts.within(named, load.schema.written.fields) if named else "TRUE"
        keeps_others = bool(named) or self._keeps_other_partitions(load)
        was_whole = bool(table and table.metadata and table.metadata.inputs.get(_WHOLE))
        is_whole = bool(self.config.partition_by) and (was_whole if named else not keeps_others)
        # Only then does it matter which of the table's partitions the rows fall in.
        by_partition = bool(table and table.partition_by) and not named and (keeps_others or not was_whole)
        stored = _marked_by_partition(load, rows) if by_partition else _marked(load, inside)
        found = _count(load, rows, named, stored if table else None)
        counts = found if keeps_others else replace(found, rows_deleted=found.rows_before)
        self.check_not_emptied(counts, "delete all {} rows")
        if (dropped := counts.rows_deleted - found.rows_deleted) and counts.rows_read and not load.confirmed:
            raise ValidationFailed(
                f"Earlier loads replaced only some partitions of {load.name}. This one replaces the whole table, and "
                f"would drop {dropped} rows in partitions that the model does not return.",
                f"To keep them, set save_mode to overwrite_partitions. To drop them, {load.how_to_confirm}.",
            )
        progress = {_WHOLE: True} if is_whole else {}
        gone = f"SELECT * FROM ({stored}) WHERE {_HIT if keeps_others else 'TRUE'}"
        preview = load.preview({"written": f"SELECT * FROM {rows}", "replaced": gone})
        plan = WritePlan(counts, f"SELECT * FROM {rows}", progress=lambda: progress, preview=preview)
        if table is None:
            return plan
        replacing = f"INTO {table.name.sql} REPLACE WHERE {inside}"
        if not named:
            replacing = f"OVERWRITE {table.name.sql} ({quote_all(load.schema.written.names)})"
        statement = f"INSERT {replacing} {plan.sql}" if counts.rows_read or counts.rows_deleted else None
        mode = "dynamic" if keeps_others and not named else "static"
        after = _replacing(_in_partitions_of(load, rows) if mode == "dynamic" else inside, rows)
        return replace(plan, sql=statement, settings={_OVERWRITE_MODE: mode}, after=after)

    def _named(self, load: LoadContext) -> list[Partition] | None:
        """The partitions that an overwrite replaces, whichever its rows fall in."""
        reread = load.coverage.reread
        if reread and not load.coverage.partitions and self._collects_extracts(load):
            return load.as_stored(reread.partitions)
        return load.partitions()

    def _keeps_other_partitions(self, load: LoadContext) -> bool:
        asked = self.config.save_mode == "overwrite_partitions"
        return bool(self.config.partition_by) and (asked or load.coverage.delivery or self._collects_extracts(load))

    def _collects_extracts(self, load: LoadContext) -> bool:
        return any(name.lower() in load.coverage.extract_time_columns for name in self.config.partition_by)


def _count(load: LoadContext, rows: str, named: Sequence[Partition] | None, stored: str | None = None) -> Counts:
    """Of writing `rows` in place of the hits among the marked rows `stored`. Refuses rows outside `named`."""
    inside = parts.within(named, load.schema.written.fields) if named else "TRUE"
    totals = f"count_if({_HIT}) AS rows_deleted, count(*) AS rows_before FROM ({stored})" if stored else None
    found = load.session.rows(
        f"SELECT * FROM (SELECT count(*) AS n, count_if(NOT ({inside})) AS outside FROM {rows}) "
        f"CROSS JOIN (SELECT {totals or '0 AS rows_deleted'})"
    )[0]
    written, outside = found.pop("n"), found.pop("outside")
    if named and outside:
        example = load.session.rows(f"SELECT {quote_all(named[0])} FROM {rows} WHERE NOT ({inside}) LIMIT 1")
        raise ValidationFailed(
            f"{outside} rows lie outside the partitions of this load ({parts.listed(named)}), "
            f"such as {parts.listed(example)}.",
            "Filter the model to those partitions, or name the others too.",
        )
    return Counts(rows_read=written, rows_inserted=written, records_written=written, **found)


def _replacing(condition: str, rows: str) -> Callable[[str, Sequence[str]], str]:
    """For `WritePlan.after`, where the view `rows` takes the place of the stored rows that meet `condition`."""
    return lambda stored, names: (
        f"SELECT {quote_all(names)} FROM ({stored}) _smartlake_old WHERE ({condition}) IS NOT TRUE "
        f"UNION ALL SELECT {quote_all(names)} FROM {rows}"
    )


def _in_partitions_of(load: LoadContext, rows: str) -> str:
    assert load.table
    names, schema = load.table.partition_by, load.schema.written
    same = all_of(f"_smartlake_old.{quote(name)} <=> _smartlake_new.{quote(name)}" for name in names)
    new = f"(SELECT {columns('r', schema, schema, names)} FROM {rows} r) _smartlake_new"
    return f"EXISTS (SELECT 1 FROM {new} WHERE {same})"


def _marked(load: LoadContext, condition: str) -> str:
    return f"SELECT *, {condition} AS {_HIT} FROM ({load.stored_rows()}) old"


def _marked_by_partition(load: LoadContext, rows: str) -> str:
    assert load.table
    names = load.table.partition_by
    same = all_of(f"old.{quote(name)} <=> new.{quote(name)}" for name in names)
    present = f"SELECT DISTINCT TRUE AS {_HIT}, {quote_all(names)} FROM {rows}"
    return f"SELECT old.*, new.{_HIT} FROM ({load.stored_rows()}) old LEFT JOIN ({present}) new ON {same}"


def _appended_again(load: LoadContext, rows: str, of_the_run: Collection[str]) -> tuple[str, list[Partition]]:
    """A view of the `rows` that an append still has to write, and the partitions that they replace.

    A partition that has only gained rows gets those. One that has only lost some, as an input does that is cleaned
    up, stays as it is. Any other is replaced. Columns `of_the_run` are not compared.
    """
    reread, table, schema, session = load.coverage.reread, load.table, load.schema.written, load.session
    if reread is None or table is None:
        return rows, []
    names = list(reread.partitions[0]) if reread.partitions else []
    if not names or not all(find(table.schema, name) and find(load.schema.incoming, name) for name in names):
        raise ValidationFailed(
            f"{reread.label} has been appended before, and {table.name} has no column by which to find those rows.",
            "Deliver new rows in new partitions. Or rebuild the table, with the input's partition columns in it.",
        )
    again = load.as_stored(reread.partitions)
    inside = parts.within(again, schema.fields)
    new, old = (f"SELECT * FROM {each} given WHERE {inside}" for each in (rows, f"({load.stored_rows()})"))
    compared = [field for field in schema if field.name.lower() not in of_the_run]
    net = session.checkpoint(netted(new, old, compared), "net")
    which = " ".join(f"WHEN {parts.within([each], schema.fields)} THEN {at}" for at, each in enumerate(again))
    mixed = groups_with_losses(session, net, f"CASE {which} END")
    for found in () if load.confirmed else mixed:
        if found["gained"] and (partition := reread.partitions[found["part"]]) in reread.shrunk:
            raise ValidationFailed(
                f"{shown(partition)} has both lost and gained rows since it was appended, so it is not known whether "
                "the lost ones were withdrawn or only cleaned away.",
                "To replace it with what the input holds, name it in partition_values. To keep the table's rows and "
                f"go on without the change, {load.how_to_confirm}. If the input is trimmed every day, set the mode's "
                "changed_partitions or changed_extracts to ignore.",
            )
    replaced = [again[found["part"]] for found in mixed if reread.partitions[found["part"]] not in reread.shrunk]
    whole = f"NOT ({inside}) OR {parts.within(replaced, schema.fields)}"
    only_gained = f"NOT {parts.within([again[found['part']] for found in mixed], schema.fields)}"
    query = f"SELECT * FROM {rows} WHERE {whole} UNION ALL {gained(net, only_gained)}"
    return session.view(session.sql(query), "rows"), replaced
