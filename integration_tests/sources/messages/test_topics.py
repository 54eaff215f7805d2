"""Loads from a real broker."""

import io
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from dbt_smartlake.config.connection import Connection
from dbt_smartlake.project.profiles import ProjectOptions
from integration_tests.support.kafka import PASSWORD, encoded
from integration_tests.support.messages import UNSENT, MessageLoads, at, change, field, keyed
from integration_tests.support.postgres import free_port
from integration_tests.support.streams import Stream, eventually, stopped_afterwards

FIELDS = [field("id", "int32"), field("v", "string")]


def event(op, key, value, second, **more):
    return keyed(change(op, {"id": key, "v": value}, second, fields=FIELDS, **more))


def loads_of(bus, topic, action="copy", kind="json", source=None, **config):
    return MessageLoads(bus, action, {"connection": "bus", "topic": topic, "format": kind, **(source or {})}, **config)


def declare(project, topic, kind, **table):
    external = {"connection": "bus", "topic": topic, "format": kind}
    source = {"name": "shop", "tables": [{"name": "customers", "external": external, **table}]}
    project.write("models/sources.yml", json.dumps({"sources": [source]}))


def test_a_topic_of_debeziums_becomes_a_history(shop, kafka):
    topic = kafka.new_topic()
    declare(shop, topic, "debezium")
    config = "{{ config(materialized='historize', unique_key='id') }}"
    shop.model("history", config + " select * from {{ source('shop', 'customers') }}")
    kafka.send(topic, event("c", 1, "a", 1), event("u", 1, "b", 2))
    kafka.send(topic, event("c", 2, "x", 3), partition=1)
    assert shop.dbt("run").results["history"].message == "2 new, 0 changed, 0 deleted"
    assert "has no new messages" in shop.dbt("run").results["history"].message

    kafka.send(topic, event("u", 1, "b", 2), event("u", 1, "c", 4))
    kafka.send(topic, event("d", 2, None, 5), ({"id": 2}, None), partition=1)
    assert shop.dbt("run").results["history"].message == "0 new, 1 changed, 1 deleted"
    assert shop.rows("select * from {schema}.history order by all") == [
        *((1, "a", at(1), at(2)), (1, "b", at(2), at(4)), (1, "c", at(4), None)),
        (2, "x", at(3), at(5)),
    ]
    assert kafka.admin.list_consumer_groups().result().valid == []


@pytest.mark.slow
def test_undo_and_restore_take_the_offsets_back_and_the_other_commands_know_a_topic(shop, kafka):
    topic = kafka.new_topic(name=f"{shop.schema}.public.customers")
    kafka.send(topic, event("c", 1, "a", 1))
    made = shop.smartlake("generate", "--connection", "bus", "--schema", f"{shop.schema}.public", "--name", "shop")
    assert "shop_customers  historize  id" in made.output
    rows = "select v from {schema}.shop_customers order by valid_from"
    shop.dbt("build")
    kafka.send(topic, event("u", 1, "b", 2))
    shop.dbt("run", vars={"run_id": shop.schema})
    shop.smartlake("undo", "--run", shop.schema, "--yes")
    assert shop.rows(rows) == [("a",)]
    shop.dbt("run")
    assert shop.rows(rows) == [("a",), ("b",)]
    shop.rows("restore table {schema}.shop_customers to version as of 0")
    shop.dbt("run")
    assert shop.rows(rows) == [("a",), ("b",)]

    described = shop.root / "models" / "shop" / "shop_customers.yml"
    fresh = "- name: shop\n  config: {freshness: {error_after: {count: 1, period: hour}}}\n"
    described.write_text(described.read_text().replace("- name: shop\n", fresh))
    assert shop.dbt("source", "freshness").results["customers"].status == "pass"
    shown = shop.dbt("show", "--inline", "select v, _change_type from {{ source('shop', 'customers') }}")
    assert [tuple(row) for row in shown.returned[0].agate_table] == [("a", "insert"), ("b", "update")]
    shop.dbt("run", "--empty")
    kafka.send(topic, event("u", 1, "c", 3))
    assert "1 changed" in shop.smartlake("plan", "shop_customers").output
    model = described.with_suffix(".sql")
    model.write_text(model.read_text().replace("select *", "select *, upper(v) as loud"))
    shop.smartlake("alter", "shop_customers", "--yes")
    shop.dbt("docs", "generate")
    assert shop.rows(rows) == [("a",), ("b",)]
    shop.dbt("run")
    assert shop.rows(rows.replace("select v", "select v, loud")) == [("a", None), ("b", None), ("c", "C")]


@pytest.mark.slow
def test_only_committed_messages_are_read_and_a_new_partition_is_too(bus, kafka):
    topic = kafka.new_topic(1)
    copy, producer = loads_of(bus, topic), kafka.producer(transactional_id=topic)
    producer.init_transactions()
    for number, end in ((1, producer.commit_transaction), (2, producer.abort_transaction), (3, None)):
        producer.begin_transaction()
        producer.produce(topic, encoded({"id": number}))
        producer.flush()
        end and end()
    copy.run()
    assert copy.rows() == [(1,)]
    producer.commit_transaction()
    kafka.add_partition(topic, 6)
    kafka.send(topic, {"id": 4}, partition=1)
    copy.run()
    assert copy.rows() == [(1,), (3,), (4,)]


@pytest.mark.slow
def test_lost_offsets_and_a_topic_made_anew_say_how_to_go_on(bus, kafka):
    topic = kafka.new_topic(1)
    copy = loads_of(bus, topic)
    kafka.send(topic, {"id": 1})
    copy.run()
    kafka.send(topic, {"id": 2}, {"id": 3}, {"id": 4})
    kafka.delete_before(topic, 0, 3)
    with copy.refused(r"offsets 1 to 2 of partition 0 .* were deleted .*\n.*confirm_repair"):
        copy.run()
    copy.confirmed()
    kafka.delete_topic(topic)
    kafka.new_topic(1, topic)
    kafka.send(topic, *({"id": number} for number in range(5, 10)))
    with copy.refused(r"was made anew.*\n.*confirm_repair"):
        copy.run()
    copy.confirmed()
    assert copy.rows() == [(1,), *((number,) for number in range(4, 10))]


@pytest.mark.slow
def test_a_message_that_cannot_be_decoded_is_named_or_quarantined(bus, kafka):
    topic = kafka.new_topic()
    copy = loads_of(bus, topic, types={"id": "int"})
    kafka.send(topic, {"ID": 1}, b'{"id": 2', {"id": 2.5}, b"\xff", None, partition=1)
    with copy.refused("Partition 1, offset 1 of .* is not a JSON object"):
        copy.run()
    copy.read_as(on_bad_value="quarantine")
    assert copy.run().metrics["rows_quarantined"] == 3
    assert copy.rows() == [(1,)]
    assert bus.rows(f"select smartlake_file, id, undecoded_message from {copy.name}__quarantine order by 1") == [
        ("Partition 1, offset 1", None, '{"id": 2'),
        ("Partition 1, offset 2", "2.5", None),
        ("Partition 1, offset 3", None, "FF"),
    ]


@pytest.mark.slow
def test_the_last_message_of_a_key_is_its_latest_however_the_loads_cut_the_topic(bus, kafka):
    topic = kafka.new_topic()
    for number in range(6):
        kafka.send(topic, {"id": 1, "n": number}, {"id": 2, "n": -number}, partition=int(number < 3))
    cut = {"type": "new_messages", "max_messages": 7}
    latest = loads_of(bus, topic, "deduplicate", unique_key="id", execution_mode=cut)
    assert latest.run().message.startswith("2 loads")
    assert latest.rows("id, n") == [(1, 5), (2, -5)]
    history = loads_of(bus, topic, "historize", unique_key="id")
    history.run()
    assert [n for n, _, _ in history.versions(1, "n")] == list(range(6))
    raw = loads_of(bus, topic, kind="raw", query="select string(value) as v, kafka_offset from {0}")
    raw.run()
    assert ('{"id":2,"n":-5}', 5) in raw.rows()


@pytest.mark.slow
def test_a_merge_follows_debeziums_deletes_and_a_deduplication_keeps_the_last_record(bus, kafka):
    topic = kafka.new_topic(1)
    merged = loads_of(bus, topic, kind="debezium", save_mode="merge", unique_key="id")
    kept = loads_of(bus, topic, "deduplicate", "debezium", unique_key="id")
    kafka.send(topic, *(event("c", key, "a", key) for key in (1, 2, 3, 4)))
    merged.run(), kept.run()
    again = [event("d", 2, None, 6), ({"id": 2}, None), event("c", 2, "back", 7)]
    # Of the delete of 3, compaction has left only the tombstone.
    kafka.send(topic, ({"id": 3}, None), event("d", 1, None, 5), *again, *again)
    merged.run(), kept.run()
    assert merged.rows() == [(2, "back"), (4, "a")]
    assert kept.rows("id, v") == [(1, "a"), (2, "back"), (3, "a"), (4, "a")]
    kafka.send(topic, keyed(change("t", None, 8, fields=FIELDS)), event("c", 5, "new", 9))
    merged.run()
    assert merged.rows() == [(5, "new")]
    wrong = loads_of(bus, topic, "historize", "debezium", unique_key="v")
    with wrong.refused(r"have the key \(id\)"):
        wrong.run()


@pytest.mark.slow
def test_a_deduplication_takes_no_large_value_from_before_a_change_that_its_filter_left_out(bus, kafka):
    topic = kafka.new_topic(1)
    kept = loads_of(bus, topic, "deduplicate", "debezium", query="select * from {0} where n < 9", unique_key="id")
    for second, (value, n) in enumerate([("old", 1), ("new", 9)], 1):
        kafka.send(topic, keyed(change("u", {"id": 1, "v": value, "n": n}, second)))
        kept.run()
    kafka.send(topic, keyed(change("u", {"id": 1, "v": UNSENT, "n": 2}, 3)))
    with kept.refused("leaves out the value of v"):
        kept.run()


@pytest.mark.slow
def test_a_merge_keeps_the_rows_that_overtook_a_truncate_by_another_partition(bus, kafka):
    topic = kafka.new_topic()
    merged = loads_of(bus, topic, kind="debezium", save_mode="merge", unique_key="id")
    kafka.send(topic, event("c", 1, "before", 1), event("c", 2, "after", 9), partition=1)
    merged.run()
    kafka.send(topic, keyed(change("t", None, 8, fields=FIELDS)))
    merged.run()
    assert merged.rows() == [(2, "after")]


@pytest.mark.slow
def test_a_started_stream_and_a_python_model_follow_a_topic(shop, kafka):
    declare(shop, topic := kafka.new_topic(), "json")
    shop.model("live", "{{ config(materialized='stream') }} select * from {{ source('shop', 'customers') }}")
    shop.write(
        "models/doubled.py",
        "def model(dbt, session):\n"
        "    dbt.config(materialized='deduplicate', unique_key='id')\n"
        "    rows = dbt.source('shop', 'customers')\n"
        "    return rows.withColumn('n', rows.n * 2)\n",
    )
    kafka.send(topic, {"id": 1, "n": 1})
    with stopped_afterwards(ProjectOptions(shop.root, shop.root)):
        shop.smartlake("stream", "start", "live")
        kafka.send(topic, {"id": 1, "n": 2})
        shop.dbt("run", "--select", "doubled")
        eventually(lambda: shop.rows("select n from {schema}.live order by n") == [(1,), (2,)], pause=1)
    assert shop.rows("select id, n from {schema}.doubled") == [(1, 4)]


@pytest.mark.slow
def test_a_stream_upserts_a_topic_and_goes_on_from_its_offsets(bus, kafka):
    topic = kafka.new_topic()
    source = loads_of(bus, topic).source
    stream = Stream(bus, source=source, unique_key="id", allow_schema_evolution="additions")
    kafka.send(topic, {"id": 1, "v": "a"}, {"id": 1, "v": "b"})
    stream.run()
    kafka.send(topic, {"id": 2, "v": "x", "w": True}, partition=1)
    assert stream.run().metrics["rows_read"] == 1
    assert stream.rows() == [(1, "b", None), (2, "x", True)]
    assert stream.run().code == "NO_DATA"


@pytest.mark.slow
def test_a_stream_follows_debeziums_changes_and_a_second_one_takes_them_to_a_sink(shop, kafka):
    declare(shop, topic := kafka.new_topic(1), "debezium")
    shop.write("dbt_project.yml", "name: shop\nprofile: shop\nmodels: {+save_mode: overwrite}\n")
    config = "{{ config(materialized='stream', unique_key='id', %s) }} "
    query = "select * from {{ source('shop', 'customers') }} where v != 'left out'"
    shop.model("live", config % "sink='shared'" + query)
    kafka.send(topic, *(event("c", key, "a", key) for key in (1, 2, 3)))
    assert "sink does not apply to Debezium's messages" in shop.dbt("run", ok=False).output

    shop.model("live", config % "tblproperties={'delta.enableChangeDataFeed': true}" + query)
    shop.model("passed_on", config % "sink='shared'" + "select * from {{ ref('live') }}")
    shop.rows("create table {schema}.shared (id int, v string)")
    shop.dbt("run")
    with stopped_afterwards(ProjectOptions(shop.root, shop.root)):
        shop.smartlake("stream", "start", "live")
        kafka.send(topic, event("u", 1, UNSENT, 4), event("u", 2, "left out", 5), event("d", 3, None, 6))
        eventually(lambda: shop.rows("select * from {schema}.live") == [(1, "a")], pause=1)
    shop.dbt("run")
    assert shop.rows("select * from {schema}.shared") == [(1, "a")]

    shop.model("live", config % "" + query.replace("*", "*, upper(v) as loud"))
    shop.smartlake("alter", "live", "--yes")
    kafka.send(topic, event("c", 4, "d", 7))
    shop.dbt("run", "--select", "live")
    assert shop.rows("select * from {schema}.live where id = 4") == [(4, "d", "D")]


def record(*fields):
    return {"type": "record", "name": "row", "fields": [{"name": name, "type": kind} for name, kind in fields]}


def avro(schema, row, number=None):
    data = io.BytesIO()
    data.write(b"" if number is None else b"\0" + number.to_bytes(4, "big"))
    fastavro.schemaless_writer(data, schema, row)
    return data.getvalue()


@pytest.mark.slow
def test_avro_is_read_by_a_file_or_by_the_schema_that_each_message_names(bus, kafka, tmp_path):
    schemas = {7: record(("id", "int")), 300: record(("v", ["null", "string"]), ("id", "long"))}

    class Registry(BaseHTTPRequestHandler):
        """The one call of a schema registry's API that a reader makes."""

        def do_GET(self):
            schema = schemas.get(int(self.path.removeprefix("/schemas/ids/")))
            self.send_response(401 if self.headers["Authorization"] != "Basic bWU6cEBzcw==" else 200 if schema else 404)
            self.end_headers()
            self.wfile.write(encoded({"schema": json.dumps(schema)} if schema else {"error_code": 40403}))

    topic, server = kafka.new_topic(1), HTTPServer(("127.0.0.1", free_port()), Registry)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    copy = loads_of(bus, topic, kind="avro", source={"on_bad_value": "quarantine"})
    connection = Connection(**kafka.connection, schema_registry=f"http://me:p%40ss@127.0.0.1:{server.server_port}")
    copy.lake = replace(copy.lake, profile=bus.profile.model_copy(update={"connections": {"bus": connection}}))
    newer = avro(schemas[300], {"id": 2**40, "v": "b"}, 300)
    kafka.send(topic, avro(schemas[7], {"id": 1}, 7), newer, newer[:-2], avro(schemas[7], {"id": 3}, 8), b"{}")
    assert copy.run().metrics["rows_quarantined"] == 3
    server.shutdown()
    assert copy.rows() == [(1, None), (2**40, "b")]

    topic, file = kafka.new_topic(1), tmp_path / "row.avsc"
    file.write_text(json.dumps(schemas[7]))
    kafka.send(topic, avro(schemas[7], {"id": 5}))
    copy = loads_of(bus, topic, kind="avro", source={"schema_file": str(file)})
    copy.run()
    assert copy.rows() == [(5,)]


@pytest.mark.slow
def test_a_login_over_tls_works_and_no_error_or_log_shows_it(bus, kafka):
    topic = kafka.new_topic(1)
    kafka.send(topic, {"id": 1})
    copy = loads_of(bus, topic, source={"connection": "login"})
    copy.run()
    assert copy.rows() == [(1,)]
    copy.read_as(connection="wrong")
    with copy.refused("could not log in") as caught:
        copy.run()
    copy.read_as(connection="wary")
    with copy.refused("certificate.*\n.*ssl.truststore.location"):
        copy.run()
    copy.read_as(connection="bus", topic=topic[:-1])
    with copy.refused(f"has no topic .* Did you mean {topic}"):
        copy.run()
    written = [path.read_bytes() for path in [*copy.folder.rglob("*.json"), *bus.profile.state_dir.rglob("*.log")]]
    assert not any(
        secret.encode() in text for secret in (PASSWORD, "wr0ng") for text in [*written, str(caught.value).encode()]
    )
