"""Refuses a config key that the materialization would ignore, where that gives other rows than the key asks for.

A folder's `+keys` reach models of every kind. So an inherited key passes as meant for a neighbour, unless it hides
data, or no materialization could use it.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.keys.synonyms import MEANINGS, Meaning
from dbt_smartlake.config.materializations.builtin import IncrementalConfig, PlainTableConfig, SnapshotConfig
from dbt_smartlake.config.materializations.files import TRANSFER, TRANSFORM
from dbt_smartlake.config.materializations.stream import STREAM, StreamConfig
from dbt_smartlake.config.materializations.transform import OutputsConfig
from dbt_smartlake.config.materializations.truncate import TruncateConfig
from dbt_smartlake.config.source import Requirements
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.registry import config_classes, strategy_names


def _squeezed(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


_REBUILT = ("table", "view", "seed", "ephemeral")
_MICROBATCH = {"batch_size", "begin", "lookback"}
#: dbt's keys of a snapshot that no other materialization has.
_SNAPSHOT_ONLY = {"strategy", "updated_at", "invalidate_hard_deletes", "snapshot_meta_column_names"}
_SNAPSHOT = {"unique_key", "check_cols", "hard_deletes", "dbt_valid_to_current", *_SNAPSHOT_ONLY}
_KEYS: dict[str, set[str]] = {
    **{kind: set(config.model_fields) for kind, config in config_classes().items()},
    STREAM: set(StreamConfig.model_fields) - {"max_shrink_pct", "test_before_commit"},
    "truncate": set(TruncateConfig.model_fields) - {"skip_unchanged"},
    "table": set(PlainTableConfig.model_fields),
    "seed": set(PlainTableConfig.model_fields),
    "incremental": {*PlainTableConfig.model_fields, *IncrementalConfig.model_fields, *_MICROBATCH},
    "snapshot": {*PlainTableConfig.model_fields, *SnapshotConfig.model_fields, *_SNAPSHOT},
    "view": set(),
    "ephemeral": set(),
}
_OURS = set().union(*_KEYS.values()) - _SNAPSHOT_ONLY
_OTHERS = [name for each in MEANINGS for name in each.others]
_SPELLINGS = {_squeezed(name): name for name in (*_OURS, *_SNAPSHOT_ONLY, *_OTHERS)}
#: Keys of dbt that look like a misspelling of ours.
_DBT_KEYS = {"full_refresh", "column_types"}
#: They only tune, label or permit, or the model's readers act on them.
_HARMLESS = {
    *Requirements.model_fields,
    *(PlainTableConfig.model_fields.keys() - {"location_root"}),
    *("feed", "write_options", "retention_hours", "parallelism", "files_per_partition", "trigger_interval"),
    *("allow_full_refresh", "allow_empty_input", "allow_repeated_keys", "delete_unloaded_rows"),
}
#: Off is what a materialization without them does anyway.
_SWITCHES = {
    key for each in config_classes().values() for key, field in each.model_fields.items() if field.default is False
}
#: Keys that keep data from readers, each with the value that sets it aside.
_HIDE_COLUMNS = {"column_blacklist": "[]", "column_whitelist": "[]", "acl": "{}"}
_HIDE = {**_HIDE_COLUMNS, "transformers": "[]", "additional_columns": "{}"}
#: Words that a team may well use under `meta` for notes of its own.
_COMMON_WORDS = {"unique_key", "location", "connection", "strategy", "updated_at", "outputs", "relation", "sink"}


def check_keys(kind: str, config: Mapping[str, Any], own: Collection[str], code: str = "") -> None:
    """`own` are the keys that the model sets itself. A materialization of the project's may use any key."""
    if kind not in _KEYS:
        return
    if kind == "incremental" and config.get("predicates"):  # dbt's macros take it, so it cannot be left to pass.
        raise _refusal("incremental does not use predicates.", "Use incremental_predicates in its place.")
    given = {key: value for key, value in config.items() if _is_set(key, value) and not _reads(code, key)}
    if kind == "transform":
        used, needs = _of_outputs(config, code)
    else:
        needs = _unmet_needs(kind, config)
        used = _KEYS[kind] - needs.keys()
    for key in given:
        if key in used or key in _HARMLESS:
            continue
        if key in needs and key in own:
            raise _refusal(f"{key} has no effect without {needs[key]}.", "Set that, or remove the key.")
        if key not in needs:
            _check_unused(kind, key, given, used, is_own=key in own)
    for key in config.get("meta") or {}:
        if key in used - _HARMLESS - _COMMON_WORDS - given.keys() and not _reads(code, key):
            raise _refusal(f"{key} is under meta, where it has no effect.", "Move it up into the config, or rename it.")
    unknown = [key for key in own if key in given and _squeezed(key) not in _SPELLINGS and key not in _HARMLESS]
    _check_near_misses(unknown, (used | _HIDE.keys()) - _HARMLESS)
    if kind in config_classes():  # Ours answer for a folder's keys too, and for those that are set empty.
        _check_near_misses(config.keys() - _OURS - _DBT_KEYS, {*used, *needs, *config_classes()[kind].model_fields})


def _unmet_needs(kind: str, config: Mapping[str, Any]) -> dict[str, str]:
    """Keys of the materialization that do nothing beside the model's other keys, with what each needs."""
    if kind == "copy" and str(config.get("save_mode")).lower() != "merge":
        return dict.fromkeys(("unique_key", "sequence_by", "on_duplicate_key"), "save_mode: merge")
    if kind == "historize" and config.get("hard_deletes") != "new_record":
        return {"is_deleted_column": "hard_deletes: new_record"}
    if kind == "stream" and not config.get("unique_key"):
        return dict.fromkeys(("sequence_by", "on_duplicate_key"), "a unique_key")
    if kind != "incremental":
        return {}
    strategy = config.get("incremental_strategy") or "append"
    strategies = {
        **dict.fromkeys(("merge_update_columns", "merge_exclude_columns"), ("merge",)),
        "incremental_predicates": ("merge", "delete+insert"),
        **dict.fromkeys(_MICROBATCH, ("microbatch",)),
        # The other strategies replace rows too, and dbt's models for several adapters give them a key.
        **({"unique_key": ("merge", "delete+insert")} if config.get("incremental_strategy") == "append" else {}),
    }
    return {key: f"incremental_strategy: {' or '.join(fit)}" for key, fit in strategies.items() if strategy not in fit}


def _of_outputs(config: Mapping[str, Any], code: str) -> tuple[set[str], dict[str, str]]:
    """Checks each output's own keys. Those on the model must be of use to one of the outputs."""
    used = set(_KEYS["transform"])
    needs: dict[str, str] = {}
    for name, keys in pick_config(OutputsConfig, config).outputs.items():
        strategy = keys.get("action", "copy")
        if strategy not in strategy_names():
            raise ConfigError(f"output {name}: action must be one of {', '.join(strategy_names())}.")
        whole = {**{key: config[key] for key in _KEYS[strategy] & config.keys()}, **keys}
        try:
            check_keys(strategy, whole, keys, code)
        except ConfigError as error:
            raise ConfigError(f"output {name}: {error}") from None
        unmet = _unmet_needs(strategy, whole)
        used |= _KEYS[strategy] - unmet.keys()
        needs |= unmet
    return used, needs


def _check_unused(kind: str, key: str, given: Mapping[str, Any], used: set[str], *, is_own: bool) -> None:
    name = _SPELLINGS.get(_squeezed(key))
    if name is None:
        return
    if name in used:
        raise _misspelt(key, name)
    meanings = [each for each in MEANINGS if name in (*each.ours, *each.others)]
    instead = next((ours for each in meanings for ours in each.ours if ours in used or ours == "materialized"), None)
    if is_own and name == "merge_mode_enable" and "merge_predicate" in used:
        narrow = "Remove it. To narrow what is read of the table, set filter_clause or merge_predicate."
        raise _refusal(f"{kind} always merges, so it does not use {key}.", narrow)
    if is_own:
        agrees = name not in _OURS and instead is not None and given.get(instead) == given[key]
        if agrees or (kind in _REBUILT and _is_idle_in_a_rebuild(name, meanings)):
            return
        raise _refusal(f"{kind} does not use {key}.", _remedy(name, instead, meanings))
    if name in _hiding(kind):
        raise _refusal(
            f"{kind} does not use {key}, which it inherits from dbt_project.yml, so it would show what that hides.",
            f"Make the model a table action such as copy, or set {key}: {_HIDE[name]} on it to accept that.",
        )
    if name not in _OURS and instead in used and instead not in given and kind not in _REBUILT:
        raise _refusal(
            f"{kind} does not use {key}, which it inherits from dbt_project.yml.", _remedy(name, instead, meanings)
        )


def _is_idle_in_a_rebuild(name: str, meanings: list[Meaning]) -> bool:
    """dbt's models often are a table in one target and incremental in another."""
    return name in {*IncrementalConfig.model_fields, *_MICROBATCH} or any(each.needs_earlier_rows for each in meanings)


def _hiding(kind: str) -> Collection[str]:
    """A truncate stores nothing. Files that are moved whole are raw input, which comes before any transformer."""
    if kind == "truncate":
        return ()
    return _HIDE_COLUMNS if kind in (TRANSFER, TRANSFORM) else _HIDE


def _remedy(name: str, instead: str | None, meanings: list[Meaning]) -> str:
    if instead:
        return f"Use {instead} in its place, or remove it. Keys of your own belong under meta."
    ours = name if name in _OURS or not meanings else meanings[0].ours[0]
    # A stream and a truncate share the config of the table loads, but refuse parts of it.
    partly = ("stream", "truncate") if ours in _KEYS["copy"] else ()
    users = ", ".join(kind for kind, keys in _KEYS.items() if ours in keys and kind not in partly)
    return f"Remove it, or use a materialization that takes {ours}: {users}. Keys of your own belong under meta."


def _check_near_misses(keys: Iterable[str], known: Iterable[str]) -> None:
    candidates = {_squeezed(each): each for each in known}
    for key in sorted(keys):
        if close := difflib.get_close_matches(_squeezed(key), candidates, n=1, cutoff=0.85):
            raise _misspelt(key, candidates[close[0]])


def _misspelt(key: str, meant: str) -> ConfigError:
    return ConfigError(f"{key} is not a config key. Did you mean {meant}? Keys of your own belong under meta.")


def _refusal(problem: str, remedy: str) -> ConfigError:
    return ConfigError(f"{problem} Nothing was written.\n{remedy}")


def _is_set(key: str, value: object) -> bool:
    return value not in (None, "", [], {}) and not (value is False and key in _SWITCHES)


def _reads(code: str, key: str) -> bool:
    """Whether the model's own code asks for the key."""
    return bool(re.search(rf"""config\.(meta_)?(get|require)\(\s*['"]{re.escape(key)}['"]""", code))
