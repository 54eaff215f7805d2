"""PostgreSQL, Debezium, Kafka and a started history, all real, with each of them killed on the way."""

import json
import os
import random
import signal
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from dbt_smartlake.engine import lifecycle
from dbt_smartlake.jobs.streams import control
from dbt_smartlake.project.profiles import ProjectOptions, load_profile
from integration_tests.support.kafka import Debezium
from integration_tests.support.messages import MessageLoads
from integration_tests.support.postgres import Postgres
from integration_tests.support.streams import eventually, stopped_afterwards

pytestmark = pytest.mark.slow

TABLE = """
create table customers (
  id int primary key, step int, price numeric(10, 2), ratio numeric, born date, seen timestamp(3), paid timestamptz,
  opens time, tags int[], bio text
);
alter table customers alter bio set storage external, alter tags set storage external;
"""
#: Each column as both systems spell it.
IN_POSTGRES = (
    "id, step, price::text, ratio::numeric(20, 4)::text, born::text, to_char(seen, 'YYYY-MM-DD HH24:MI:SS.MS'), "
    "(extract(epoch from paid) * 1e6)::bigint, to_char(opens, 'HH24:MI:SS.US'), "
    "md5(array_to_string(tags, ',')), md5(bio)"
)
IN_SPARK = (
    "id, step, string(price), string(cast(ratio as decimal(20, 4))), string(born), "
    "date_format(seen, 'yyyy-MM-dd HH:mm:ss.SSS'), unix_micros(paid), opens, md5(array_join(tags, ',')), md5(bio)"
)


class Shop:
    """Makes transactions, and knows which versions they must leave."""

    def __init__(self, postgres):
        self._postgres, self._random, self._step, self._next_key = postgres, random.Random(1), 0, 0
        #: By key: the step of each of its versions. Every change of a row gives it a new one.
        self.steps, self.keys = {}, set()

    def transactions(self, count):
        script = []
        for _ in range(count):
            changed, keys = {}, set(self.keys)
            statements = [self._statement(keys, changed) for _ in range(self._random.randint(1, 4))]
            commits = self._random.random() < 0.9
            script += ["begin", *statements, "commit" if commits else "rollback"]
            if commits:
                self.keys = keys
                for key in keys & changed.keys():
                    self.steps.setdefault(key, []).append(changed[key])
        self._postgres.sql(";\n".join(script))

    def truncate(self):
        self._postgres.sql("truncate customers")
        self.keys = set()

    def _statement(self, keys, changed):
        self._step += 1
        step, kind = self._step, self._random.random() if len(keys) > 5 else 0
        key = self._random.choice(sorted(keys)) if keys else None
        if kind < 0.35:  # Some keys have been there before.
            key = self._random.choice([each for each in range(self._next_key + 1) if each not in keys])
            self._next_key += 1
            keys.add(key)
            changed[key] = step
            return (
                f"insert into customers values ({key}, {step}, {step - 50}.25, {step} / 8.0, "
                f"date '1969-12-01' + {step}, now(), now(), localtime, "
                f"array(select generate_series({step}, {step + 900})), repeat('{step} ', 2000))"
            )
        if kind < 0.8:
            changed[key] = step
            return f"update customers set step = {step}, price = price - 1 where id = {key}"
        keys.remove(key)
        if kind < 0.9:
            return f"delete from customers where id = {key}"
        keys.add(10_000 + step)
        changed[10_000 + step] = step
        return f"update customers set id = {10_000 + step}, step = {step} where id = {key}"


def test_a_started_history_ends_with_every_change_once(shop, kafka, tmp_path):
    with closing(Postgres()) as postgres, ExitStack() as afterwards:
        postgres.start("-c wal_level=logical")
        postgres.sql(TABLE)
        database, debezium = Shop(postgres), Debezium(tmp_path / "debezium", kafka, postgres)
        database.transactions(10)
        database.steps = {key: database.steps[key][-1:] for key in database.keys}
        debezium.start()
        afterwards.callback(debezium.kill)

        external = {"connection": "bus", "topic": "shop.public.customers", "format": "debezium"}
        source = {"name": "shop", "tables": [{"name": "customers", "external": external}]}
        shop.write("models/sources.yml", json.dumps({"sources": [source]}))
        config = "{{ config(materialized='historize', unique_key='id') }}"
        shop.model("history", config + " select * from {{ source('shop', 'customers') }}")
        options = ProjectOptions(shop.root, shop.root)
        afterwards.enter_context(stopped_afterwards(options))
        profile = load_profile(options)

        def catches_up():
            def is_level():
                (status,) = control.running(profile)
                assert status.alive, status.last_error
                listed = f"select json_build_array({IN_POSTGRES}) from customers order by id"
                there = [tuple(json.loads(line)) for line in postgres.sql(listed).splitlines()]
                here = f"select {IN_SPARK} from {{schema}}.history where valid_to is null order by id"
                return status.batch_id and status.lag == 0 and status.state == "running" and shop.rows(here) == there

            eventually(is_level, 300, pause=2)

        eventually(lambda: "shop.public.customers" in kafka.admin.list_topics(timeout=10).topics)
        shop.smartlake("stream", "start", "history")
        database.transactions(40)
        catches_up()

        database.transactions(20)
        os.kill(control.running(profile)[0].pid, signal.SIGKILL)
        database.transactions(10)
        shop.dbt("run")
        shop.smartlake("stream", "start", "history")

        database.transactions(20)
        kafka.kill()
        database.transactions(20)
        kafka.start()
        database.truncate()
        database.transactions(20)
        catches_up()

        database.transactions(20)
        debezium.kill()  # It sends again what it has sent since it last stored its offset.
        postgres.sql("alter table customers add vip boolean")
        database.transactions(20)
        debezium.start()
        shop.lake.close()
        os.kill(lifecycle.status(profile).jvm_pid, signal.SIGKILL)
        database.transactions(20)
        eventually(lambda: control.running(profile)[0].state == "waiting")
        catches_up()
        found = shop.rows("select id, array_agg(step) from {schema}.history group by id")
        assert {key: sorted(steps) for key, steps in found} == database.steps
        assert shop.rows("select count(vip) from {schema}.history") == [(0,)]

        # A connector that has lost its slot never tells of the changes meanwhile. A second snapshot makes up for them.
        debezium.kill()
        postgres.sql("select pg_drop_replication_slot('debezium')")
        debezium.offsets.unlink(missing_ok=True)
        database.transactions(20)
        debezium.start()
        catches_up()
        assert "lag" in shop.smartlake("stream", "status", "history").output
        shop.write("models/tests.yml", "models: [{name: history, data_tests: [smartlake_valid_history]}]")
        shop.dbt("test")


def test_a_blocking_snapshot_closes_keys_only_after_messages_were_lost(bus, kafka, tmp_path):
    with closing(Postgres()) as postgres, ExitStack() as afterwards:
        postgres.start("-c wal_level=logical")
        postgres.sql(
            "create table plans (id int primary key, v text); insert into plans select generate_series(1, 4), 'a';"
            "create table signals (id text primary key default gen_random_uuid(), type text, data text)"
        )
        topic = kafka.new_topic(1, "shop.public.plans")
        debezium = Debezium(tmp_path / "debezium", kafka, postgres, signal_data_collection="public.signals")
        debezium.start()
        afterwards.callback(debezium.kill)
        history = MessageLoads(
            bus, "historize", {"connection": "bus", "topic": topic, "format": "debezium"}, unique_key="id"
        )

        def sent(count):
            asked = {TopicPartition(topic, 0): OffsetSpec.latest()}
            eventually(lambda: [each.result().offset for each in kafka.admin.list_offsets(asked).values()] == [count])

        def snapshot(condition):
            rows = {"data-collection": "public.plans", "filter": f"select * from plans where {condition}"}
            data = {"type": "blocking", "data-collections": ["public.plans"], "additional-conditions": [rows]}
            postgres.sql(f"insert into signals (type, data) values ('execute-snapshot', '{json.dumps(data)}')")

        def open_keys(load=history.run):
            load()
            return [key for key, valid_to in history.rows("id, valid_to") if valid_to is None]

        sent(4)
        assert open_keys() == [1, 2, 3, 4]
        snapshot("id < 3")  # The connector has read no commit from the log yet.
        sent(6)
        assert open_keys() == [1, 2, 3, 4]

        postgres.sql("delete from plans where id = 4")
        sent(8)
        kafka.delete_before(topic, 0, 8)
        assert open_keys(history.confirmed) == [1, 2, 3, 4]
        snapshot("true")
        sent(11)
        assert open_keys() == [1, 2, 3]
        snapshot("id > 1")
        sent(13)
        assert open_keys() == [1, 2, 3]
