"""Which MERGEs run in one task."""

from types import SimpleNamespace

import pytest

from dbt_smartlake.merge.spark_conf import IN_ONE_TASK, merge_settings


@pytest.mark.parametrize(
    ("keys", "only_open", "vectors", "in_one_task"),
    [
        (100_000, True, "true", True),
        (100_000, False, "true", False),
        (100_000, True, "false", False),
        (1_000_000, True, "true", False),
    ],
)
def test_a_long_history_is_small_where_its_closed_versions_are_left_alone(keys, only_open, vectors, in_one_task):
    table = SimpleNamespace(bytes=1 << 30, properties={"delta.enableDeletionVectors": vectors})
    settings = merge_settings(SimpleNamespace(unless_configured=dict), table, keys, 5000, only_open=only_open)
    assert (settings == IN_ONE_TASK) is in_one_task
