"""The steps of a truncation: open, check, count, make the node's view, delete, verify."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from dbt_smartlake.audit.record import OK, AuditRecord
from dbt_smartlake.config.materializations.truncate import TruncateConfig, truncate_config
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.errors import ConfigError, NoData, SmartlakeError
from dbt_smartlake.materializations.truncate.database import JdbcTable
from dbt_smartlake.materializations.truncate.delta import DeltaTable, loaded_as
from dbt_smartlake.materializations.truncate.folder import Folder
from dbt_smartlake.materializations.truncate.partition_predicate import selected
from dbt_smartlake.materializations.truncate.truncation import Truncation
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.materialization import Materialization
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.runner import RunResult, no_data
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.run_condition import RunCondition
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.sql.rewrite import relations, without_terminator
from dbt_smartlake.sql.tokens import words as sql_words
from dbt_smartlake.storage.locations import resolve

_SELECT = ["select", "*", "from"]


class Truncate(Materialization):
    target: Truncation
    _may_delete = False

    @cached_property
    def config(self) -> TruncateConfig:
        return truncate_config(self.model.config)

    def locked_table(self) -> TableName:
        with suppress(SmartlakeError):  # `plan` raises it again, and there it reaches the loads log.
            if (table := self._delta_table()) and (owner := loaded_as(self.lake, table)):
                return owner
        return self.model.relation

    def plan(self, record: AuditRecord) -> Truncation:
        lake, model, run, config = self.lake, self.model, self.run, self.config
        record.fingerprint = model.fingerprint(config, lake.profile)
        self.target = target = self._open(record)
        target.condition = self._condition()
        if run.empty_or_sample:
            raise NoData(f"{run.empty_or_sample} deletes nothing")
        if config.execution_condition:
            binder = Binder(lake.session, lake.profile, model.input)
            RunCondition(lake, run, config, model.inputs, binder, None, "").check()
        self._check_named_partitions()
        self._may_delete = not self._source.is_spared(lake.profile, run.own_schemas, f"truncates {target.label}")
        target.select()
        if not target.amount:
            raise NoData(f"nothing to delete in {target.label}")
        if not self._may_delete:
            lake.log(f"{model.name}: read_only_sources spared {target.amount} of {target.label}, at {target.location}.")
            raise NoData(f"read_only_sources spares {target.label}")
        return target

    def without_data(self) -> None:
        self.target.stage(self._may_delete)

    @cached_property
    def _source(self) -> Input:
        """The relation that the model names."""
        model, config = self.model, self.config
        if model.contract:
            raise ConfigError(
                "A truncate model has no columns of its own. Enforce the contract where they are written."
            )
        if config.execution_mode and config.execution_mode.type != "process_all":
            raise ConfigError("truncate reads no rows, so execution_mode cannot narrow it. Use truncate_partitions.")
        if config.relation:
            if sql_words(without_terminator(model.code)):
                raise ConfigError(
                    "A truncate model with an inline relation has no SQL. Nothing was deleted.\nRemove one of the two."
                )
            return Input(config.relation.location, model.relation, config.relation)
        source = named_input(model, shrunk=bool(self.run.empty_or_sample))
        if source.messages:
            raise ConfigError(
                f"truncate cannot delete the messages of {source.name}. Nothing was deleted.\n"
                "Set the topic's retention in Kafka, or name its files in a source of their own."
            )
        return source

    def _delta_table(self) -> TableName | None:
        """None for a folder of files, and for a database's table."""
        if self._source.database:
            return None
        external, profile = self._source.external, self.lake.profile
        if external is None:
            return self._source.relation
        location = resolve(profile, external.location, external.connection, profile.data_root)
        return TableName("delta", location) if external.file_format == "delta" else None

    def _open(self, record: AuditRecord) -> Truncation:
        source = self._source
        if table := self._delta_table():
            return DeltaTable(self, self.config, source.name if source.external else str(table), table, record)
        if source.database:
            return JdbcTable(self, self.config, source, source.database)
        assert source.external
        if source.external.file_format == "xlsx":
            raise ConfigError(
                f"truncate cannot empty the Excel files of {source.name}. Nothing was deleted.\n"
                "Have the model that loads them archive or delete them, with the execution mode new_files."
            )
        return Folder(self, self.config, source.name, source.external)

    def _condition(self) -> str:
        config, target = self.config, self.target
        if target.protected and not config.force:
            raise ConfigError(
                f"{target.label} is protected: its rows cannot be rebuilt. Nothing was deleted.\n"
                "To delete them all the same, set force: true."
            )
        target.check_values()
        known = all(find(target.partition_columns, name) for name in config.truncate_partitions)
        return selected(config, target.partition_columns) if known or target.shows_partitions else "FALSE"

    def _check_named_partitions(self) -> None:
        """A run that names partitions loads only those again, so whatever else went would stay gone."""
        if not self.run.partition_values or self.config.execution_mode:
            return
        limited = {name.lower() for name in self.config.truncate_partitions}
        for name in self.run.partition_values[0]:
            if not limited or (name.lower() not in limited and find(self.target.partition_columns, name)):
                raise ConfigError(
                    f"The run's partition_values names {name}, but this model deletes from {self.target.label} "
                    f"whatever {name} is. Nothing was deleted.\nName the partitions in truncate_partitions. If the "
                    "model is meant to delete regardless, set execution_mode: process_all."
                )


def named_input(model: Model, shrunk: bool) -> Input:
    """The one input of `select * from …`. With `shrunk`, dbt may have put a subquery around it."""
    words = sql_words(without_terminator(model.code))
    rest = words[3:]
    if shrunk and rest[:1] == ["("] and ")" in rest[-3:]:
        while rest[:4] == ["(", *_SELECT]:
            rest = rest[4:]
        rest = rest[: 5 if rest[3:4] == ["."] else 3]
    names = relations(model.code)
    if words[:3] != _SELECT or rest[1::2] not in (["."], [".", "."]) or len(names) != 1:
        raise ConfigError(
            "A truncate model is exactly `select * from` one ref or source, which is not ephemeral: anything more "
            "would be ignored. Nothing was deleted.\n"
            "Name what to delete in truncate_partitions, or give the model an inline relation and no SQL."
        )
    found = model.input(names[0])
    if found is None:
        raise ConfigError(
            f"{names[0]} is not a ref or source of this target. Nothing was deleted.\nName it with ref() or source()."
        )
    return found


def dry_run(lake: Lake, model: Model, run: Run) -> RunResult:
    """What `smartlake_truncate` says with `dry_run`."""
    try:
        plan = runner.dry_run(Truncate(lake, model, run))
    except NoData as reason:
        return no_data(str(reason))
    return RunResult(OK, plan.summary, plan.metrics)
