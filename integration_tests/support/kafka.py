"""A real Kafka broker, and Debezium in Kafka Connect, both from their Maven jars and on loopback."""

from __future__ import annotations

import json
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from integration_tests.support.daemons import Daemon, listens
from integration_tests.support.jobs import certificate
from integration_tests.support.maven import jars_of, java, properties
from integration_tests.support.postgres import Postgres, free_port

VERSION = "4.4.0"
BROKER = [f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36"]
CONNECT = [
    f"org.apache.kafka:connect-runtime:{VERSION}",
    "io.debezium:debezium-connector-postgres:3.7.1.Final",
    BROKER[1],
]
PASSWORD = "c0rrect-h0rse"
_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"


class Kafka:
    """It has one port for anyone, and one with TLS that asks for a password."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._ports = folder, {name: free_port() for name in ("OPEN", "LOGIN", "CONTROLLER")}
        self.address = f"127.0.0.1:{self._ports['OPEN']}"
        self.connection = {"kafka_brokers": self.address}
        listeners = [f"{name}://127.0.0.1:{port}" for name, port in self._ports.items()]
        folder.mkdir(parents=True, exist_ok=True)
        self._certificate = certificate(folder / "broker.pem")
        once = ("offsets.topic", "transaction.state.log")
        self._settings = properties(
            folder / "server.properties",
            {
                "process.roles": "broker,controller",
                "node.id": 1,
                "controller.quorum.voters": f"1@127.0.0.1:{self._ports['CONTROLLER']}",
                "listeners": ",".join(listeners),
                "advertised.listeners": ",".join(listeners[:2]),
                "listener.security.protocol.map": "OPEN:PLAINTEXT,LOGIN:SASL_SSL,CONTROLLER:PLAINTEXT",
                "controller.listener.names": "CONTROLLER",
                "inter.broker.listener.name": "OPEN",
                "sasl.enabled.mechanisms": "PLAIN",
                "listener.name.login.plain.sasl.jaas.config": f'{_LOGIN} user_lake="{PASSWORD}";',
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self._certificate,
                "log.dirs": folder / "data",
                "log.retention.ms": -1,
                "log.cleaner.dedupe.buffer.size": 4 << 20,
                "num.partitions": 3,
                "transaction.state.log.min.isr": 1,
                **{f"{topic}.{key}": 1 for topic in once for key in ("replication.factor", "num.partitions")},
            },
        )
        formatting = ["format", "--cluster-id", "smartlakeTestCluster0A", "--config", self._settings]
        subprocess.run(
            [*java(jars_of(BROKER), "kafka.tools.StorageTool"), *formatting], check=True, capture_output=True
        )
        self._client = {"bootstrap.servers": self.address, "log_level": 0}

    def with_login(self, password=PASSWORD, trusts=True):
        login = f'{_LOGIN} username="lake" password="{password}";'
        options = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.jaas.config": login}
        options |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": self._certificate} if trusts else {}
        return {"kafka_brokers": f"127.0.0.1:{self._ports['LOGIN']}", "options": options}

    def start(self) -> None:
        self._daemon = Daemon(self._folder / "broker", [*java(jars_of(BROKER), "kafka.Kafka"), self._settings])
        self._daemon.wait_until(lambda: listens(self._ports["OPEN"]))
        self.admin, self._producer = AdminClient(self._client), self.producer()
        self._daemon.wait_until(self._answers)

    def kill(self) -> None:
        self._daemon.kill()

    def producer(self, **settings):
        return Producer({**self._client, **{key.replace("_", "."): value for key, value in settings.items()}})

    def new_topic(self, partitions=2, name=None) -> str:
        name = name or f"topic.{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        self._daemon.wait_until(lambda: name in self.admin.list_topics(timeout=10).topics)
        self._producer = self.producer()
        return name

    def add_partition(self, topic, total) -> None:
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._daemon.wait_until(lambda: len(self.admin.list_topics(timeout=10).topics[topic].partitions) == total)
        self._producer = self.producer()

    def delete_topic(self, topic) -> None:
        self.admin.delete_topics([topic])[topic].result()
        self._daemon.wait_until(lambda: topic not in self.admin.list_topics(timeout=10).topics)

    def delete_before(self, topic, partition, offset) -> None:
        for done in self.admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            done.result()

    def send(self, topic, *messages, partition=0) -> None:
        """Each is a value, or a key and a value. Whatever is neither bytes nor None goes as JSON."""
        for message in messages:
            key, value = map(encoded, message if isinstance(message, tuple) else (None, message))
            self._producer.produce(topic, value, key, partition)
        assert self._producer.flush(60) == 0
        time.sleep(0.002)  # A later call's messages have a later time.

    def _answers(self) -> bool:
        with suppress(KafkaException):
            return bool(self.admin.list_topics(timeout=2).brokers)
        return False


def encoded(value):
    return value if isinstance(value, bytes | None) else json.dumps(value, separators=(",", ":")).encode()


class Debezium:
    """It follows the schema `public`, into topics whose names start with `shop.`."""

    def __init__(self, folder: Path, kafka: Kafka, postgres: Postgres, **settings: object) -> None:
        self._folder, self.offsets = folder, folder / "offsets"
        postgres.sql(f"create role debezium superuser login password '{PASSWORD}'")
        converter = "org.apache.kafka.connect.json.JsonConverter"
        self._worker = {
            "bootstrap.servers": kafka.address,
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": self.offsets,
            "key.converter": converter,
            "value.converter": converter,
            "value.converter.replace.null.with.default": "false",
        }
        self.settings = {
            "name": "shop",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "topic.prefix": "shop",
            "skipped.operations": "none",
            "poll.interval.ms": 100,
            **{f"database.{key}": value for key, value in postgres.login("debezium", PASSWORD).items()},
            **{key.replace("_", "."): value for key, value in settings.items()},
        }
        self._postgres = postgres

    def start(self) -> None:
        """Returns once the snapshot is read, and changes are followed."""
        files = [properties(self._folder / name, each) for name, each in (("w", self._worker), ("c", self.settings))]
        command = [*java(jars_of(CONNECT), "org.apache.kafka.connect.cli.ConnectStandalone"), *files]
        self._daemon = Daemon(self._folder / "connect", command)
        self._daemon.wait_until(lambda: self._postgres.sql("select 1 from pg_stat_replication where state='streaming'"))

    def kill(self) -> None:
        self._daemon.kill()
        while self._postgres.sql("select 1 from pg_replication_slots where active"):
            time.sleep(0.1)
