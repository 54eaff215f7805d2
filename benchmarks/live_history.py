"""Times a history of Debezium's messages on a real broker: catching up, and the delay of a started one."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from threading import Thread

import psutil
from contenders import Smartlake
from customer_changes import HEADERS, KEYS, changes

sys.path.insert(0, str(Path(__file__).parents[1]))
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.jobs.streams import control
from dbt_smartlake.project.profiles import ProjectOptions
from integration_tests.support.kafka import Kafka

PARTITIONS, TICK = 2, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=3_000_000, help="the messages to catch up with")
    parser.add_argument("--from-disk", action="store_true", help="the broker does not have them in its page cache")
    parser.add_argument("--rate", type=int, default=1000, help="messages a second while the history is started")
    parser.add_argument("--minutes", type=float, default=30, help="for how long, or 0 to only catch up")
    arguments = parser.parse_args()
    os.environ.update(DO_NOT_TRACK="1", SPARK_LOCAL_IP="127.0.0.1")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as afterwards:
        kafka = Kafka(Path(folder, "kafka"))
        kafka.start()
        afterwards.callback(kafka.kill)
        sender = Sender(kafka)
        source = {"name": "customers", "external": {"connection": "bus", "topic": sender.topic, "format": "debezium"}}
        query = {"history": "select * from {{ source('bench', 'customers') }}"}
        ours = Smartlake(Path(folder, "live"), query, [source], connections={"bus": kafka.connection})
        afterwards.enter_context(closing(ours))
        for messages in (KEYS, KEYS, arguments.backlog):
            sender.send(messages)
            _settle(Path(folder, "kafka"), in_cache=not arguments.from_disk)
            seconds = ours.load().seconds
        print(f"Catching up: {arguments.backlog / seconds:,.0f} messages a second, as one dbt command.")
        if arguments.minutes:
            options = ProjectOptions(ours.root, ours.root)
            control.start(options, "history", print)
            afterwards.callback(control.stop, options, "history", print)
            follow(ours, sender, arguments.rate, arguments.minutes)
        if (versions := ours.sql("select count(*) as n from bench.history")[0]["n"]) != sender.sent:
            raise SystemExit(f"{sender.sent} changes have made {versions} versions.")


class Sender:
    def __init__(self, kafka: Kafka) -> None:
        self.topic, self.sent = kafka.new_topic(PARTITIONS), 0
        self._producer, self._changes = kafka.producer(), changes()

    def send(self, messages: int) -> None:
        for customer, key, value in islice(self._changes, messages):
            self._producer.produce(self.topic, value, key, customer % PARTITIONS, headers=HEADERS)
            self.sent += 1
            if self.sent % 10_000 == 0:
                self._producer.flush()
        self._producer.flush()


def follow(ours: Smartlake, sender: Sender, rate: int, minutes: float) -> None:
    """A message's delay ends with the first commit whose offsets are past it."""
    began, sent = time.time(), []
    for tick in range(round(minutes * 60 / TICK)):
        time.sleep(max(0, began + tick * TICK - time.time()))
        sender.send(round(rate * TICK))
        sent.append((time.time(), sender.sent))
        if tick % round(300 / TICK) == 0:
            Thread(target=_print_footprint, args=(ours, f"minute {tick * TICK / 60:.0f}")).start()
    while (commits := _commits(ours))[-1][1] < sender.sent:
        if not (status := control.running(ours.profile)[0]).alive:
            raise SystemExit(f"The history has {status.state}: {status.last_error}")
        time.sleep(1)
    delays = [next(at for at, loaded in commits if loaded >= number) - when for when, number in sent]
    _print_footprint(ours, "at the end")
    step = round(300 / TICK)
    parts = ", ".join(f"{statistics.median(delays[at : at + step]):.1f}" for at in range(0, len(delays), step))
    print(f"Delay at {rate:,} messages a second: median {statistics.median(delays):.1f} s (by five minutes: {parts}).")
    print(f"The longest was {max(delays):.1f} s. There are {len(commits)} commits.")


def _settle(broker: Path, *, in_cache: bool) -> None:
    """The broker works on the cores that are timed. Left alone, its work would depend on the system's cache."""
    os.sync()
    # A system may soon drop pages that were read only once.
    for segment in sorted(broker.glob("data/*/*.log")) * 2:
        with segment.open("rb") as file:
            if in_cache:
                while file.read(1 << 20):
                    pass
            else:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _commits(ours: Smartlake) -> list[tuple[float, int]]:
    """The time of each, and how many messages the table then has."""
    found = []
    for file in sorted(ours.schema.glob("history/_delta_log/[0-9]*[0-9].json")):
        with file.open() as lines:
            metadata = json.loads(json.loads(next(lines))["commitInfo"]["userMetadata"])
        found.append((file.stat().st_mtime, sum(metadata["inputs"]["position"]["offsets"])))
    return found


def _print_footprint(ours: Smartlake, when: str) -> None:
    """The heap is measured after a full collection, which holds the loads up for a moment."""
    engine, runner = lifecycle.status(ours.profile), control.running(ours.profile)[0]
    assert engine and runner.pid
    command = [find_java().resolve().with_name("jcmd"), str(engine.jvm_pid), "GC.class_histogram"]
    heap = int(re.findall(r"Total +\d+ +(\d+)", subprocess.check_output(command, text=True))[0]) >> 20
    spark, python = (psutil.Process(pid).memory_info().rss >> 20 for pid in (engine.jvm_pid, runner.pid))
    tables = (ours.schema / "history", *ours.schema.parent.glob("*/history__events*"))
    files = [json.loads(max(table.glob("_delta_log/[0-9]*.crc")).read_text())["numFiles"] for table in tables]
    stored = [path.stat().st_size for table in tables for path in table.rglob("[!._]*") if path.is_file()]
    print(
        f"  {when}: Spark {spark:,} MB with a heap of {heap:,} MB, runner {python} MB, {files[0]} files of versions "
        f"and {files[1]} of events, on disk {len(stored):,} files and {sum(stored) >> 20:,} MB",
        flush=True,
    )


if __name__ == "__main__":
    main()
