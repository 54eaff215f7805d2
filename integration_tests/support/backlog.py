"""Many of Debezium's messages in a topic, and the history that they must leave."""

import random

from integration_tests.support.kafka import encoded
from integration_tests.support.messages import MessageLoads, at, change, field

#: Twice this many messages are enough for a load to sample them.
MANY = 11_000


class Backlog:
    def __init__(self, lake, kafka, has_schema=True, keys=500):
        self._topic, self._random = kafka.new_topic(), random.Random(3)
        self._producer = kafka.producer(queue_buffering_max_messages=1_000_000)
        self._has_schema, self._keys, self._second = has_schema, keys, 0
        source = {"connection": "bus", "topic": self._topic, "format": "debezium"}
        self.history = MessageLoads(lake, "historize", source, unique_key="id")
        self._open, self._closed, self.sent = {}, [], []

    def send(self, messages):
        for key, value in messages:
            self._producer.produce(self._topic, encoded(value), encoded({"id": key}), key % 2)
        assert self._producer.flush(60) == 0

    def changes(self, count, added=None):
        self.sent = []
        for _ in range(count):
            self._second += 1
            key, value = self._random.randrange(self._keys), f"v{self._second}"
            row = {"id": key, "v": value, **({"added": added} if added else {})}
            fields = [field(name, "int64" if name == "id" else "string") for name in row] if self._has_schema else None
            op = "c" if key not in self._open else self._random.choice("uuuuuuuuud")
            self.sent += [(key, change(op, row, self._second, fields=fields)), *[(key, None)] * (op == "d")]
            if op != "c":
                self._closed.append((*self._open.pop(key), at(self._second)))
            if op != "d":
                self._open[key] = key, value, at(self._second)
        self.send(self.sent)

    def load(self):
        """Gives how often the topic was read, a sample included."""
        with self.history.lake.session.recording(lambda statement: None) as statements:
            self.history.run()
        expected = [*self._closed, *((*version, None) for version in self._open.values())]
        assert self.history.rows("id, v, valid_from, valid_to") == sorted(expected)
        return sum("smartlake_debezium_parts" in statement for statement in statements)
