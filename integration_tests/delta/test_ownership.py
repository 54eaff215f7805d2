"""Which lake may write a table, decided from its properties and its path."""

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.table import properties
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


@pytest.fixture
def dev(tmp_path):
    """These decisions need no session."""
    return Lake(None, Profile(project_root=tmp_path, schema="shop", path="dev"), print)


@pytest.mark.parametrize(
    ("folder", "recorded", "known", "other"),
    [
        ("dev/shop/t", ".", False, None),
        ("outside/t", "{root}/dev", False, None),
        ("outside/t", None, True, None),
        ("outside/t", "{root}/prod", True, "the lake {root}/prod"),
        ("outside/t", "sc://spark:15002", True, "the lake sc://spark:15002"),
        ("prod/shop/t", ".", True, "the lake that holds its folder"),
        ("prod/shop/t", None, False, "the lake that holds its folder"),
    ],
)
def test_a_table_belongs_to_the_lake_that_it_names_or_lies_in(dev, tmp_path, folder, recorded, known, other):
    found = {properties.TARGET: recorded.format(root=tmp_path)} if recorded else {}
    expected = other and other.format(root=tmp_path)
    assert ownership.other_target(dev, TableName("s", "t"), str(tmp_path / folder), found, known=known) == expected


@pytest.mark.parametrize(("owner", "other"), [("shop.t", None), ("shop.orders", "shop.orders")])
def test_a_table_belongs_to_the_relation_that_it_names(dev, owner, other):
    assert ownership.other_owner(dev, TableName("Shop", "T"), "/data/t", {properties.OWNER: owner}) == other


def test_a_remote_target_is_recorded_without_its_token(dev):
    profile = dev.profile.model_copy(update={"remote": "sc://spark:15002/;token=secret"})
    assert ownership.target_at(Lake(None, profile, print), TableName("s", "t"), "/data/t") == "sc://spark:15002"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [("hdfs://a/t/", "hdfs:///t", True), ("s3a://a/t", "s3a://b/t", False), ("s3a://a/t", "hdfs://a/t", False)],
)
def test_a_location_may_leave_out_its_host(dev, one, other, same):
    assert ownership.same_place(dev, one, other) == same


def test_a_location_inside_another_table_is_refused(dev, tmp_path):
    (tmp_path / "orders" / "_delta_log").mkdir(parents=True)
    with pytest.raises(ValidationFailed, match="is inside the Delta table at"):
        ownership.check_not_nested(dev, str(tmp_path / "orders" / "day=1" / "inner"))
