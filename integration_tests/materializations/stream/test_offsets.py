"""A stream's config, and reading where it stands from its sink's history."""

import json
from datetime import datetime, timezone

import pytest

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.stream.offsets import (
    BatchCommitMetadata,
    SavedOffset,
    SourceOffset,
    read_sink_state,
)
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.worker.stream import METADATA_KEY

STREAM = TableName("shop", "live")


def batch(seq, after=None, stream=STREAM.key):
    return lambda version: (
        "WRITE",
        {},
        BatchCommitMetadata(
            stream=stream,
            seq=seq,
            run_id="r",
            after=version - 1 if after is None else after,
            position=SourceOffset(source="s", version=seq),
        ),
    )


def other(operation, **parameters):
    return lambda version: (operation, parameters, None)


def sink_state(*steps, first=1, saved=True):
    """The saved offset is of version 0."""
    history = []
    for version, step in enumerate(steps, first):
        operation, parameters, metadata = step(version)
        text = metadata and json.dumps({METADATA_KEY: metadata.model_dump()})
        history.append(Commit(version, datetime.now(timezone.utc), operation, parameters, {}, text))
    properties = {SavedOffset.key(STREAM): SavedOffset(version=0, time=0, seq=0, position=None).model_dump_json()}
    return read_sink_state(reversed(history), properties if saved else {}, STREAM)


def test_the_newest_batch_counts_whoever_has_written_since():
    found = sink_state(batch(1), batch(2), batch(9, stream="shop.other"), other("MERGE"))
    assert (found.position.version, found.seq, found.version) == (2, 2, 4)


def test_a_restore_takes_the_position_back_but_not_the_transaction_version():
    found = sink_state(batch(1), batch(2), batch(3), other("RESTORE", version=1))
    assert (found.position.version, found.seq) == (1, 3)
    undone_again = sink_state(batch(1), batch(2), other("RESTORE", version=1), other("RESTORE", version=2))
    assert undone_again.position.version == 2


def test_a_batch_that_landed_on_a_restore_unawares_loses_the_position():
    assert "restored" in sink_state(batch(1), batch(2), other("RESTORE", version=1), batch(3, after=2)).lost


def test_a_replaced_sink_is_told_from_a_new_one_and_from_a_short_log():
    assert sink_state(batch(1), other("CREATE OR REPLACE TABLE AS SELECT"), saved=False).replaced
    assert not sink_state(other("CREATE OR REPLACE TABLE AS SELECT"), saved=False).replaced
    assert sink_state(other("WRITE")).lost is None
    assert "no longer reaches back" in sink_state(other("WRITE"), first=50).lost


def test_a_streams_fingerprint_is_the_one_that_format_1_stored():
    keys = {"unique_key": "id", "sink": "shop.sink", "sequence_by": "v", "null_mode": "SKIP"}
    config = StreamConfig(**keys, trigger_interval="1 minute", allow_schema_evolution="additions")
    model = Model("live", STREAM, "stream", "select id, v from `shop`.`orders`", {})
    assert model.fingerprint(config, None) == "37169cd6a30c2297"


@pytest.mark.parametrize(("given", "seconds"), [(30, 30), ("30000 milliseconds", 30), ("1 minute", 60), ("1.5s", 1.5)])
def test_a_trigger_interval_is_seconds_or_a_duration(given, seconds):
    assert StreamConfig(trigger_interval=given).trigger_interval == seconds


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"trigger_interval": "soon"}, "trigger_interval: must be a number of seconds"),
        ({"sink": "a.b.c.d"}, "sink: must be table, schema.table or catalog.schema.table"),
        ({"udfs": {"f": "mask"}}, "must be jar#Class"),
        ({"null_mode": "drop"}, "'no_op' or 'skip'"),
        ({"parallelism": 0}, "parallelism"),
        ({"stream_options": {"failOnDataLoss": False}}, "exactly once"),
        ({"execution_mode": "change_feed"}, "does not apply to a stream"),
    ],
)
def test_bad_config_names_its_key(values, message):
    with pytest.raises(ConfigError, match=message):
        parse(StreamConfig, values, "config")
