"""What a source of messages implies for the model that loads it, so that it needs no more config than its key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.stream import STREAM, StreamConfig
from dbt_smartlake.config.messages import DEBEZIUM, ENVELOPE
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sources.input import Input, pick_inputs

#: The materializations that follow an input by an execution mode.
KINDS = ("historize", "deduplicate", "copy", "transform")
_MODE = "new_messages"
_ORDERING = ("change_time", "sequence_by", "delete_when")
_ONLY_OF_A_STREAM = ("sink", "udfs", "ignore_delete", "ignore_update_before", "null_mode", "stream_options")
#: A stream may inherit them from a folder that also has copies.
_ONLY_OF_A_COPY = ("save_mode_options", "delete_data_after_read", "delete_unloaded_rows", "test_before_commit")


def with_implied_config(model: Model) -> Model:
    main = _main_messages(model)
    if model.action == STREAM and main and main.messages and main.messages.topic and main.messages.format == DEBEZIUM:
        model = _as_copy(model, main)
    config = {key: value for key, value in model.config.items() if value is not None}
    if main is None or main.messages is None or model.action not in KINDS:
        return model
    save_mode = str(config.get("save_mode", "append")).lower() if model.action == "copy" else ""
    if save_mode.startswith("overwrite"):
        return model
    mode = config.get("execution_mode", _MODE)
    if (mode.get("type") if isinstance(mode, Mapping) else mode) != _MODE:
        raise ConfigError(f"{model.name}: {main.name} has messages, which only {_MODE} follows. Remove execution_mode.")
    implied: dict[str, Any] = {"execution_mode": _MODE, "main_input": main.name}
    implied |= {"save_mode": save_mode} if save_mode else {}
    ordering = [key for key in _ORDERING if config.get(key)]
    is_followed = model.action != "transform" and save_mode != "append"
    if main.messages.format == DEBEZIUM:
        implied["allow_schema_evolution"] = "additions"
        if is_followed and ordering:
            raise ConfigError(
                f"{model.name}: the time, order and deletes of {main.name} come from Debezium's envelope. "
                f"Remove {ordering[0]}."
            )
    if model.action == "historize" and ordering and "change_time" not in ordering:
        raise ConfigError(
            f"{model.name}: {ordering[0]} on the messages of {main.name} needs change_time. To date them by their "
            "timestamps, give the source metadata_columns: true, and set change_time to kafka_timestamp."
        )
    if is_followed and not ordering:
        implied |= {"change_time": ENVELOPE} if model.action == "historize" else {}
        model = replace(model, inputs=tuple(replace(each, is_followed=each is main) for each in model.inputs))
    return replace(model, config=implied | config)


def _as_copy(stream: Model, main: Input) -> Model:
    """Truncates, snapshots and unsent values need the table's rows, which a stream's batch function does not read."""
    config = pick_config(StreamConfig, stream.config)
    for key in _ONLY_OF_A_STREAM:
        if getattr(config, key) != StreamConfig.model_fields[key].default:
            raise ConfigError(
                f"{stream.name}: {key} does not apply to Debezium's messages of {main.name}. Load them with a model "
                f"that has no {key}, and with the table property delta.enableChangeDataFeed. Then stream from that."
            )
    kept = {key: value for key, value in stream.config.items() if key not in _ONLY_OF_A_COPY}
    return replace(stream, action="copy", config=kept | {"save_mode": "merge" if config.unique_key else "append"})


def _main_messages(model: Model) -> Input | None:
    sources = [each for each in model.inputs if each.messages]
    if sources and (named := model.config.get("main_input")):
        return pick_inputs(model.inputs, [str(named)], "main_input")[0]
    if sources[1:] and model.action != STREAM:
        raise ConfigError(
            f"{model.name} reads the messages of {' and '.join(each.name for each in sources)}, and can follow only "
            "one source. Load each with a model of its own, and join those."
        )
    return sources[0] if sources else None
