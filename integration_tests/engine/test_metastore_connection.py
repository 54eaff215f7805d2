"""Spark Connect runs each statement on a new thread, for which Hive would open its catalog anew and never close it."""

from contextlib import closing

from dbt_smartlake.spark.client import Client

CONNECTION = "SELECT reflect('org.apache.hadoop.hive.metastore.HiveMetaStore$HMSHandler', 'getRawStore') AS store"


def test_all_statements_of_all_sessions_share_one_connection_to_the_catalog(lake):
    first = lake.session.rows(CONNECTION)[0]["store"]
    with closing(Client(lake.profile, print)) as client, closing(client.session()) as other:
        assert other.rows("SHOW SCHEMAS")
        assert other.rows(CONNECTION)[0]["store"] == first
    assert "ObjectStore@" in first
