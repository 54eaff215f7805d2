"""Streams without dbt around them, for stories that need many runs, and projects that have a stream's source."""

from __future__ import annotations

import time
import uuid
from contextlib import contextmanager
from datetime import datetime, timezone

from dbt_smartlake.config.run import Run
from dbt_smartlake.jobs.streams import control
from dbt_smartlake.materializations.registry import materialization
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.project.profiles import ProjectOptions, load_profile
from dbt_smartlake.spark.lake import Lake
from integration_tests.support.loads import Loads, table_source

FEED = "tblproperties (delta.enableChangeDataFeed = true)"
ORDERS = "{{ source('shop', 'orders') }}"


class Stream(Loads):
    """One stream model. In its query and in statements, {source} stands for its source."""

    def __init__(self, lake, query="select * from {source}", source=f"(id int, v string) {FEED}", **config):
        super().__init__(lake, "stream", **config)
        self.query, self.records = query, []
        #: The other streams of its project.
        self.beside = []
        self.source = table_source(lake, source) if isinstance(source, str) else source
        self.lake = Lake(lake.session, lake.profile, self.said.append, self.records.append)

    def run(self, run=None, **config):
        return runner.run(self.materialization(run, **config))

    def materialization(self, run=None, **config):
        code = self.query.replace("{source}", self.source.relation.sql)
        config, streams = {**self.config, **config}, frozenset(each.name.key for each in [self, *self.beside])
        model = Model(self.name.name, self.name, "stream", code, config, (self.source,), streams=streams)
        values = {"run_id": uuid.uuid4().hex, "reference_timestamp": datetime.now(timezone.utc), **(run or {})}
        return materialization(self.lake, model, Run(**values))

    def refusal(self, run=None, **config):
        """The message of a run that fails and commits nothing."""
        with self.refused(None) as caught:
            self.run(run, **config)
        return str(caught.value)

    def change(self, *statements):
        for statement in statements:
            self.sql(statement.replace("{source}", self.source.relation.sql))

    def expected(self):
        return self.sql(f"select * from ({self.query}) order by all".replace("{source}", self.source.relation.sql))

    @property
    def checkpoints(self):
        return self.folder / "_smartlake_checkpoints"


def sink_of(lake, columns="id int, v string"):
    sink = Loads(lake, "copy")
    sink.sql(f"create table {{this}} ({columns})")
    return sink


def with_orders(project):
    project.write(
        "models/sources.yml", f"sources: [{{name: shop, schema: {project.schema}, tables: [{{name: orders}}]}}]"
    )
    project.rows(f"create schema {{schema}} location '{project.lake.path / project.schema}'")
    project.rows(f"create table {{schema}}.orders (id int, v string) {FEED}")
    project.rows("insert into {schema}.orders values (1, 'a'), (2, 'b')")
    return ProjectOptions(project.root, project.root)


@contextmanager
def stopped_afterwards(options):
    try:
        yield
    finally:
        for each in control.running(load_profile(options)):
            if each.project == str(options.project_dir):
                control.stop(options, each.model, print)


def eventually(condition, seconds=180, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return found
