"""One output of a `transform` model, as a model of its own and as a load of that model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.base import parse
from dbt_smartlake.config.keys.inheritance import joined
from dbt_smartlake.config.materializations.common import ActionConfig
from dbt_smartlake.config.materializations.transform import OutputsConfig, output_table
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.delta.table.writer import CommitConflict, conflicts_raised
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.materializations.registry import load_strategy, strategy_names
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.table_load import TableLoad
from dbt_smartlake.python.model import EarlierOutput, PythonModel
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.modes.base import WriteMode
from dbt_smartlake.spark.lake import Lake

_KEEP_THE_ROWS = ("OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "CHANGE COLUMN", "REORG")
#: The load id of a main table that was only made to turn away another run.
_NO_LOAD = "none"
#: They say what the model reads, so they are the model's, and the main output acts on them.
_INPUT_KEYS = {*ActionConfig.model_fields, "delete_data_after_read", "delete_unloaded_rows"}
_INPUT_KEYS -= {"feed", "metrics_fail_condition"}


def output_model(model: Model, outputs: OutputsConfig, name: str) -> Model:
    own = dict(outputs.outputs[name])
    action, is_main = own.pop("action", "copy"), name == outputs.main
    own |= joined(model.config, own)
    left_out = {*OutputsConfig.model_fields, *(() if is_main else (*_INPUT_KEYS, "location"))}
    config = {**{key: value for key, value in model.config.items() if key not in left_out}, **own}
    with about(name):
        if action not in strategy_names():
            raise ConfigError(f"action must be one of {', '.join(strategy_names())}.")
        if misplaced := sorted(_INPUT_KEYS & own.keys()):
            raise ConfigError(f"{misplaced[0]} concerns the model's inputs. Set it on the model.")
        keys = load_strategy(action, config).config_class
        # No folder's keys reach into `outputs`, so here every unknown key is a mistake.
        parse(keys, {**{k: v for k, v in config.items() if k in keys.model_fields and v is not None}, **own}, "config")
        mode = model.config.get("execution_mode")
        dated = (mode.get("type") if isinstance(mode, Mapping) else mode) == "dated_extracts"
        if dated and not is_main and action != "copy":
            raise ConfigError(f"Under dated_extracts, only the main output can {action}. Make it the main_output.")
    if is_main:
        # Its fingerprint decides whether the model runs, so it must cover the other outputs too.
        listed = json.dumps(outputs.outputs, sort_keys=True, default=str)
        return replace(model, action=action, config=config, code=f"{model.code}\n# {listed}")
    relation = output_table(model.relation, name)
    return Model(f"{model.name}__{name}", relation, action, model.code, config, language=model.language)


def output_frames(
    lake: Lake, model: Model, outputs: OutputsConfig, binder: Binder, earlier: EarlierOutput
) -> dict[str, DataFrame]:
    """Calls the model. `earlier` answers its `dbt.output`."""

    def known_earlier(name: str) -> DataFrame | None:
        outputs.table(model.relation, name)
        return earlier(name)

    python = PythonModel(lake, model.name, model.path, model.code, model.config)
    returned: Any = python.call(binder.bind, known_earlier)
    if not isinstance(returned, Mapping) or returned.keys() != outputs.outputs.keys():
        found = ", ".join(map(str, returned)) if isinstance(returned, Mapping) else f"a {type(returned).__name__}"
        raise ValidationFailed(
            f"The model returned {found or 'nothing'}.",
            f"Return a dict with a frame for each of its outputs: {', '.join(outputs.outputs)}.",
        )
    return {name: python.frame(returned[name], f"The output {name}") for name in outputs.outputs}


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, ValidationFailed) as error:
        error.args = (f"output {name}: {error}",)
        raise


class Output(TableLoad):
    # The other outputs could not take a late extract back into their past.
    takes_any_order = False

    def __init__(self, lake: Lake, model: Model, run: Run, record: AuditRecord | None = None) -> None:
        """Opens the table."""
        super().__init__(lake, model, run, load_strategy)
        self._was_read = False
        #: The idempotency key of a load that this table has, and that the main output never followed.
        self.unfinished: str | None = None
        self.open(record or self.new_record())

    def open(self, record: AuditRecord) -> None:
        super().open(record)
        progress = self.target.writer.progress
        self.metadata, self.seq = progress.metadata, progress.seq
        #: Empty before the first load.
        self.load_id = self.metadata.load_id if self.metadata and self.metadata.load_id != _NO_LOAD else ""
        key = self.metadata and self.metadata.idempotency_key
        #: The main output's load that its own last one followed.
        self._built_on = key.partition(":")[0] if key else None

    def model_schema(self) -> T.StructType:
        return T.StructType()

    def is_ahead_of(self, main: Output) -> bool:
        return self._built_on == main.load_id

    def is_behind(self, main: Output) -> bool:
        """Whether it was left out of the main output's last load."""
        own, last = self.metadata, main.metadata
        if not self.target.continued:
            return True
        if own is None or last is None or self.is_ahead_of(main) or own.run_id == last.run_id:
            return False
        # Only loads say what they built on. Repairs and truncates do not.
        if any(each.repair or not (each.fingerprint and each.counts) for each in (own, last)):
            return False
        # A history commits nothing for a load that changes no row at a time which it has reached.
        reached = own.loaded_until and last.reference_timestamp and own.loaded_until >= last.reference_timestamp
        if reached and self.model.action == "historize":
            return False
        return self._built_on != last.previous if last.previous else bool(own.previous and self._built_on)

    def turn_away_others(self) -> int:
        """Make every load conflict that has opened the table by now. Gives the table's new seq."""
        writer = self.target.writer
        if table := self.target.existing:
            writer.commit_empty(writer.progress.next_carried_forward(), table)
        else:  # Only its CREATE can stop a rival first load. The next load replaces this placeholder.
            place = {key: self.model.config[key] for key in ("location", "connection") if key in self.model.config}
            target = Output(self.lake, replace(self.model, action="copy", config=place), self.run).target
            metadata = writer.progress.next_load(
                None, None, load_id=_NO_LOAD, run_id=self.run.run_id, is_placeholder=True
            )
            plan = target.plan_schema(T.StructType().add("placeholder", T.IntegerType()))
            writer.commit(metadata, target.create_statement("SELECT 0 AS placeholder WHERE FALSE", plan), {})
        return writer.progress.seq

    def taken_over(self) -> ValidationFailed:
        return ValidationFailed(
            f"Another run of {self.model.name} has taken over, and replaces what this one began.",
            "Let it finish. If it fails, run the model again.",
        )

    def earlier(self, main: Output) -> DataFrame | None:
        """The rows as the last run that finished left them."""
        self._was_read, table = True, self.target.continued
        if self.unfinished and main.target.continued is None:  # That run was a rebuild too.
            return None
        version = self._version_before() if self.unfinished else self.target.writer.progress.version
        if table is None or version is None:
            return None
        return self.lake.session.sql(f"SELECT * FROM {table.name.sql} VERSION AS OF {version}")

    def take_back_unfinished(self, main: Output) -> None:
        """Its input comes again, within a batch that has changed since. That must not count twice."""
        if not self.unfinished or not (self._was_read or self.strategy.write_mode is WriteMode.APPENDS):
            return
        name, version, seq = self.model.relation, self._version_before(refuse_foreign=True), self.seq
        self.lake.log(f"{name}: replacing the load of a run that did not finish.")
        if version is None:
            self.strategy.config = self.strategy.config.model_copy(update={"allow_full_refresh": True})
            self.run = self.run.model_copy(update={"full_refresh": True})
        else:
            # Delta takes no transaction id for a RESTORE.
            if reopen(self.lake, main.model.relation).progress.seq != main.seq:
                raise main.taken_over()
            with conflicts_raised():
                self.lake.session.sql(f"RESTORE TABLE {name.sql} TO VERSION AS OF {version}")
        self.open(self.audit)
        if self.seq != seq:
            raise CommitConflict(f"another run has loaded {name} meanwhile")

    def _version_before(self, *, refuse_foreign: bool = False) -> int | None:
        """The version before the unfinished load. None if that load made the table."""
        table = self.target.continued
        assert table and table.metadata
        for commit in commits(self.lake, table.location):
            metadata = CommitMetadata.of(commit)
            if metadata and metadata.load_id == table.metadata.load_id and not metadata.carried_forward:
                return commit.version - 1 if commit.version else None
            if refuse_foreign and metadata is None and not commit.operation.startswith(_KEEP_THE_ROWS):
                break
        raise ValidationFailed(
            f"{table.name} holds a load of run {table.metadata.run_id}, which did not finish. It cannot be taken back, "
            "since the table has been changed by others or its log has been cleaned.",
            "RESTORE the table to its version before that run, or rebuild the model with allow_full_refresh: true "
            "and --full-refresh.",
        )
