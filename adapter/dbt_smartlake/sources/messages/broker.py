"""A Kafka cluster as Spark reaches it: how far its topics go, their messages, and errors that say what to do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.engine.jars.resolve import kafka_packages
from dbt_smartlake.engine.settings import heap_for_tasks
from dbt_smartlake.errors import ConfigError, SmartlakeError, SourceUnreachable, SparkError
from dbt_smartlake.sources.snapshot import digest
from dbt_smartlake.spark.java import call_java
from dbt_smartlake.spark.lake import Lake

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SETTINGS = "smartlake.kafka.secret"
#: One of the client's settings, as the server prints a request.
_IN_A_REQUEST = r'(?i:key: "(smartlake\.)?kafka\.[^"]*"\s+value: .*)'
_DEFAULTS = {
    # Kafka's own would wait a minute for a broker that is not there.
    "default.api.timeout.ms": "15000",
    "request.timeout.ms": "10000",
    # A consumer that has reached the end asks for more, and the next load must wait for that answer.
    "fetch.max.wait.ms": "20",
    "receive.buffer.bytes": "-1",
    "max.poll.records": "5000",
}
#: The connector's older reader, which is Spark's default, copies each message twice more.
_NEWER_READER = {"spark.sql.sources.useV1SourceList": ""}
#: Bisecting a topic's times stops this close to the number of messages that is asked for.
_NEAR = 1.25


@dataclass(frozen=True)
class Topic:
    name: str
    #: Another for a topic that was made anew.
    id: str
    #: By partition: the offset of its first message, and the one after its last committed message.
    earliest: list[int]
    ends: list[int]


class Broker:
    def __init__(self, lake: Lake, connection: str) -> None:
        self._lake, self.name, self._connection = lake, connection, lake.profile.connection(connection)
        if not self._connection.kafka_brokers:
            raise ConfigError(f"The connection {connection} has no kafka_brokers. Add them in profiles.yml.")
        brokers = ",".join(self._connection.kafka_brokers)
        self._settings = {**_DEFAULTS, **self._connection.options, "bootstrap.servers": brokers}

    def topic_names(self) -> list[str]:
        return sorted(self._ask("names"))

    def topic(self, name: str) -> Topic:
        found = self._ask("describe", name)
        earliest, ends = ([offset for offset, _ in found[place]] for place in ("earliest", "latest"))
        return Topic(name, found["id"], earliest, ends)

    def newest_time(self, topic: Topic) -> int | None:
        """Of its messages, in milliseconds."""
        newest = max(time for _, time in self._offsets(topic, "newest"))
        return None if newest < 0 else newest

    def ends_after(self, topic: Topic, starts: Sequence[int], messages: int) -> list[int]:
        """Where about that many end. All partitions end at one time, so that no key's later message comes first."""
        ends = topic.ends
        if sum(ends) - sum(starts) <= messages:
            return ends
        early = min((time for offset, time in self._offsets(topic, "0") if offset >= 0), default=0)
        late = (self.newest_time(topic) or 0) + 1
        while late - early > 1 and sum(ends) - sum(starts) > _NEAR * messages:
            time = (early + late) // 2
            cut = list(map(max, starts, self.starts_at(topic, time)))
            if sum(cut) - sum(starts) < messages:
                early = time
            else:
                late, ends = time, cut
        return ends

    def starts_at(self, topic: Topic, time: int) -> list[int]:
        """Of the messages from that time on, in milliseconds."""
        found = zip(self._offsets(topic, str(max(0, time))), topic.ends, strict=True)
        return [end if offset < 0 else min(offset, end) for (offset, _), end in found]

    def view(self, topic: Topic, starts: Sequence[int], ends: Sequence[int]) -> str:
        """Of the `messages`, for a load. The caller has its errors `explained`."""
        session = self._lake.session
        with session.settings(_NEWER_READER):
            return session.view(self.messages(topic, starts, ends), "topic")

    def messages(self, topic: Topic, starts: Sequence[int], ends: Sequence[int], **more: str) -> DataFrame:
        """The committed ones, in the columns of Spark's connector."""
        read = [at for at, start in enumerate(starts) if start < ends[at]] or [0]
        # Large answers save round trips. Spark keeps each partition's last ones, and only our own engine not for long.
        megabytes = max(1, min(8, 32 // len(topic.ends))) if heap_for_tasks(self._lake.profile) else 1
        options = {
            **self._reader_options(topic, {"max.partition.fetch.bytes": str(megabytes << 20)}),
            "assign": json.dumps({topic.name: read}),
            "startingOffsets": json.dumps({topic.name: {at: starts[at] for at in read}}),
            "endingOffsets": json.dumps({topic.name: {at: ends[at] for at in read}}),
        }
        return self._lake.session.spark.read.format("kafka").options(**options, **more).load()

    def header(self, topic: Topic, partition: int, offset: int, key: str) -> str | None:
        """Of one message."""
        starts = [offset * (at == partition) for at in range(len(topic.ends))]
        ends = [start + (at == partition) for at, start in enumerate(starts)]
        with self.explained():
            headers = self.messages(topic, starts, ends, includeHeaders="true").selectExpr("inline(headers)")
            found = [each.value for each in headers.collect() if each.key == key and each.value]
        return bytes(found[0]).decode(errors="replace") if found else None

    def arrivals(self, topic: Topic, starts: Sequence[int], at_once: int) -> DataFrame:
        """A stream that has a row for each message from there on."""
        options = {
            **self._reader_options(topic, {}),
            # It runs beside the reads of `messages`, which must not share its consumers.
            "kafka.group.id": self._settings.get("group.id", f"smartlake-arrivals-{topic.id}"),
            "subscribe": topic.name,
            "startingOffsets": json.dumps({topic.name: dict(enumerate(starts))}),
            "maxOffsetsPerTrigger": str(at_once),
            "failOnDataLoss": "false",
        }
        return self._lake.session.spark.readStream.format("kafka").options(**options).load().select("offset")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Around a statement that reads messages."""
        try:
            yield
        except SparkError as error:
            if error.condition == "OPERATION_CANCELED" or "kafka" not in error.detail.lower():
                raise
            if "Failed to find data source: kafka" in str(error):
                packages = ",".join(kafka_packages())
                raise ConfigError(
                    f"Spark has no Kafka connector. Start its server with --packages {packages}."
                ) from None
            raise self._failure(str(error)) from None

    def _reader_options(self, topic: Topic, tuning: Mapping[str, str]) -> dict[str, str]:
        self._lake.session.redact(_IN_A_REQUEST)
        # Spark refuses other settings under a group's name than those that it has seen.
        given = self._settings if "group.id" in self._settings else {**tuning, **self._settings}
        settings = {
            # No offset is stored under it. Spark keeps its consumers by this name, which by default is new each time.
            "group.id": f"smartlake-{digest([topic.id, given])}",
            **given,
            "isolation.level": "read_committed",
            "allow.auto.create.topics": "false",
        }
        return {"kafkaConsumer.pollTimeoutMs": "30000", **{f"kafka.{key}": value for key, value in settings.items()}}

    def _offsets(self, topic: Topic, place: str) -> list[list[int]]:
        return list(self._ask(str(len(topic.ends)), topic.name, place))

    def _ask(self, question: str, topic: str = "", argument: str = "") -> Any:
        session = self._lake.session
        session.redact(_IN_A_REQUEST)
        session.configure({_SETTINGS: json.dumps(self._settings, sort_keys=True)})
        answer = json.loads(call_java(session, "Topics.ask", question, topic, argument, purpose="Reading Kafka"))
        if "error" not in answer:
            return answer["value"]
        if answer["error"].startswith("UnknownTopic") and question == "describe":
            raise ConfigError(
                f"The connection {self.name} has no topic {topic}.{did_you_mean(topic, self.topic_names())} "
                "Correct external.topic. Debezium makes a table's topic with its first row."
            )
        raise self._failure(answer["error"])

    def _failure(self, said: str) -> SmartlakeError:
        for secret in sorted(self._connection.kafka_secrets, key=len, reverse=True):
            said = said.replace(secret, "*****")
        if re.search(r"SunCertPathBuilderException|CertPathValidatorException|CertificateException", said):
            return ConfigError(
                f"The connection {self.name} does not trust its brokers' certificate: {said}\nGive it their authority "
                "in the options ssl.truststore.location and ssl.truststore.type, and use the certificate's host names."
            )
        if re.search(r"(Authentication|Authorization|SSL\w*|Login|SaslMechanism)Exception|JAAS config", said):
            return ConfigError(
                f"The connection {self.name} could not log in, or may not read: {said}\n"
                "Check its options in profiles.yml, and that its user may describe and read the topic."
            )
        if re.search(r"(Timeout|Disconnect|NotLeader\w*|NotAvailable)Exception|No resolvable", said):
            return SourceUnreachable(
                f"The brokers of connection {self.name} cannot be reached: {said}\nCheck that they run, that Spark's "
                "machine can reach kafka_brokers, and that the options have the security.protocol that they expect."
            )
        return SmartlakeError(
            f"Reading from connection {self.name} failed: {said}\nRun it again, or check its options."
        )
