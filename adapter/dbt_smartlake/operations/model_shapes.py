"""The columns that a model, as it is written now, has for each table that it writes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.config.materializations.transform import OutputsConfig
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.registry import config_classes, load_strategy
from dbt_smartlake.materializations.stream.udfs import register_udfs
from dbt_smartlake.materializations.transform.output import output_frames, output_model
from dbt_smartlake.operations.outputs import further_outputs, with_tables
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.model_rows import model_rows, transform
from dbt_smartlake.pipeline.strategy import LoadStrategy
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.messages.source import MessageInput
from dbt_smartlake.spark.session import spark_errors

_ALTERABLE = [kind for kind, config in config_classes().items() if issubclass(config, TableConfig | OutputsConfig)]


@dataclass(frozen=True)
class ModelShape:
    target: RepairTarget
    strategy: LoadStrategy[Any]
    columns: T.StructType
    #: Whether the table is a stream's `sink`, which has columns and writers of its own.
    is_sink: bool = False


def model_shapes(target: RepairTarget, model: Model) -> list[ModelShape]:
    """The model's own table comes last. An output that has no table yet is left out."""
    if model.action not in _ALTERABLE:
        raise ConfigError(f"alter works on {', '.join(_ALTERABLE)}. Rebuild a {model.action} with `smartlake reload`.")
    lake = target.lake
    binder = _inputs(target, model)
    if model.action != "transform":
        register_udfs(lake, getattr(load_strategy(model.action, model.config).config, "udfs", {}))
        return [_shape(target, model, model_rows(lake, model, binder), target.name.key != model.relation.key)]
    config = pick_config(OutputsConfig, model.config)
    outputs = {**further_outputs(target, model), config.main: (target, output_model(model, config, config.main))}
    stored = {name: each for name, each in outputs.items() if with_tables(each[:1])}
    # As in a rebuild: an output in its old shape might not fit the new code.
    frames = output_frames(lake, model, config, binder, lambda name: None)
    return [_shape(*output, frames[name]) for name, output in stored.items()]


def _inputs(target: RepairTarget, model: Model) -> Binder:
    """A topic may no longer have the messages that brought some of its columns, so the table's progress tells them."""
    binder = Binder(target.lake.session, target.lake.profile, model.input)
    metadata = target.table().metadata if any(each.messages for each in model.inputs) else None
    for source in model.inputs:
        if (
            metadata
            and source.name == metadata.inputs.get("main")
            and isinstance(opened := binder.open(source), MessageInput)
        ):
            return binder.with_input(opened.next_after(metadata.inputs["position"]))
    return binder


def _shape(target: RepairTarget, model: Model, rows: DataFrame, is_sink: bool = False) -> ModelShape:
    strategy = load_strategy(model.action, model.config)
    with spark_errors():
        columns = transform(target.lake, rows, strategy.config, target.run, strategy.config.feed).schema
    return ModelShape(target, strategy, columns, is_sink)
