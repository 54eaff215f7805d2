"""Names of three parts, and the profile's catalogs. None of it needs Spark."""

import pytest

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.catalog.listing import schema_folder
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.etl.statement import read_statement
from dbt_smartlake.spark.encryption import check_logins_travel_safely
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.sql.rewrite import alias_shrunk_inputs, replace_relations

UNITY = {"unity_catalog": "https://unity.example.com"}


def profile(**keys):
    return parse(Profile, {"project_root": "/shop", "schema": "shop", **keys}, "target")


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        ("select t.a from `main`.`s`.`t`", "select t.a from one AS `t`"),
        ("select `main`.`s`.`t`.a from `MAIN`.`s`.`t` x", "select `t`.a from one x"),
        ("select `s`.`t`.`a` from `s`.`t`", "select `t`.`a` from two AS `t`"),
        ("select 1 from `spark_catalog`.`s`.`t`", "select 1 from two AS `t`"),
        ("select 1 from `other`.`s`.`t`, `s`.`t`.`u`", None),
        ("select 1 from `main`.`s`.`t` version as of 1", None),
    ],
)
def test_an_input_is_found_by_its_whole_name(given, bound):
    views = {"main.s.t": "one", "s.t": "two"}
    assert replace_relations(given, lambda name: views.get(name.key)) == (bound or given)


def test_a_shrunk_input_gets_its_name_back():
    shrunk = "select t.a from (select * from `main`.`s`.`t` where false limit 0)"
    assert alias_shrunk_inputs(shrunk) == f"{shrunk} AS `t`"


@pytest.mark.parametrize(("sink", "name"), [("u", "main.s.u"), ("r.u", "main.r.u"), ("spark_catalog.r.u", "r.u")])
def test_a_sink_takes_the_parts_that_it_lacks_from_its_model(sink, name):
    assert StreamConfig(sink=sink).sink_of(TableName("s", "t", "main")) == TableName.of_key(name)


def test_an_etl_names_tables_in_the_profiles_catalogs():
    etl = read_statement("create etl e as insert into t (a) select a from other.crm.u", "main.s", ["other"])
    assert (etl.sink.key, etl.source.key) == ("main.s.t", "other.crm.u")


@pytest.mark.parametrize(
    ("catalogs", "message"),
    [
        ({"hive": {"hive_metastore": "thrift://host:9083"}}, "by the name spark_catalog"),
        ({"spark_catalog": UNITY}, "no name for a Unity Catalog"),
        ({"main": {"unity_catalog": "host:8080"}}, "starts with https://"),
        ({"a.b": UNITY}, "letters, digits"),
    ],
)
def test_a_wrong_catalog_is_refused(catalogs, message):
    with pytest.raises(ConfigError, match=message):
        profile(catalogs=catalogs)


def test_only_a_catalog_with_a_location_is_written():
    target = profile(catalogs={"main": {**UNITY, "location": "s3a://lake/"}, "other": UNITY})
    assert schema_folder(target, "Main", "Shop") == "s3://lake/shop"  # Unity Catalog refuses s3a.
    with pytest.raises(ConfigError, match=r"Set catalogs\.other\.location"):
        schema_folder(target, "other", "shop")


def test_a_token_is_not_sent_unencrypted():
    target = profile(remote="sc://spark.example.com", catalogs={"main": {**UNITY, "token": "secret"}})
    with pytest.raises(ConfigError, match="login of catalog main"):
        check_logins_travel_safely(target)
