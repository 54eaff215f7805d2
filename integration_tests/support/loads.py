"""Loads through the pipeline without dbt around it, for stories that need many of them."""

from __future__ import annotations

import uuid
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone

import pytest

from dbt_smartlake.config.run import Run
from dbt_smartlake.config.source import External
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.table.snapshot import describe, read_table
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.materializations.registry import materialization
from dbt_smartlake.operations.repair import RepairTarget, new_run
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.message_models import with_implied_config
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sources.input import Input
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, literal
from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS

JAN, FEB, MAR, APR, MAY, JUN = (datetime(2024, month, 1, tzinfo=timezone.utc) for month in range(1, 7))


def values(rows, columns="id int, v string"):
    """A query for `rows`. Types that hold a comma need a query of their own."""
    pairs = [column.strip().rsplit(" ", 1) for column in columns.split(",")]
    listed = ", ".join(f"({', '.join(map(literal, row))})" for row in rows or [[None] * len(pairs)])
    typed = ", ".join(f"cast(col{at} as {kind}) as {name}" for at, (name, kind) in enumerate(pairs, 1))
    return f"select {typed} from values {listed}" + ("" if rows else " where false")


def counts(outcome):
    """New, changed and deleted."""
    return tuple(outcome.metrics[f"rows_{what}"] for what in ("inserted", "updated", "deleted"))


def file_source(folder, file_format="csv", **external):
    """A source over a folder of files."""
    found = External(location=str(folder), file_format=file_format, **external)
    return Input(f"crm.{folder.name}", TableName("crm", folder.name), found)


def table_source(lake, definition, schema="loads"):
    """A source over a new table. `definition` is what follows its name in CREATE TABLE."""
    name = TableName(schema, f"s_{uuid.uuid4().hex[:10]}")
    listing.create_schema(lake.session, lake.profile, schema)
    lake.session.sql(f"create table {name.sql} {definition}")
    return Input(name.name, name)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Loads:
    """One model and its table."""

    def __init__(self, lake, action, schema="loads", **config):
        self.said = []
        self.harness = lake
        self.lake = Lake(lake.session, lake.profile, self.said.append)
        self.name = TableName(schema, f"t_{uuid.uuid4().hex[:10]}")
        self.folder = lake.path / schema / self.name.name
        self.action = action
        self.config = config
        listing.create_schema(lake.session, lake.profile, schema)
        if schema == "loads":  # Tests share it, and one that plays a `remote` target would make it in another folder.
            listing.create_schema(lake.session, lake.profile, schema + listing.STATE_SUFFIX)

    def load(self, time, rows, columns="id int, v string", *, run=None, inputs=(), producer=None, dry=False, **config):
        """`rows` may be a query, in which {0}, {1}, … stand for the `inputs`.

        A `producer` makes the rows from the bound inputs instead. A `dry` load gives its plan and sample rows.
        """
        code = rows if isinstance(rows, str) else values(rows, columns)
        for at, source in enumerate(inputs):
            code = code.replace(f"{{{at}}}", source.relation.sql)
        model = Model(self.name.name, self.name, self.action, code, {**self.config, **config}, tuple(inputs))
        try:
            run = Run(**{"run_id": uuid.uuid4().hex, "reference_timestamp": time, **(run or {})})
            load = materialization(self.lake, with_implied_config(model), run)
            if producer:
                load.rows = lambda binder: load.transformed(producer(binder))
            if dry:
                plan = runner.dry_run(load)
                return plan, plan.sample(5)
            return runner.run(load)
        finally:
            self.lake.session.reset()

    def use_deletion_vectors(self):
        """As a table of more than a few rows does."""
        profile = self.lake.profile.model_copy(update={"spark_conf": {MERGE_WRITES_VECTORS: "true"}})
        self.lake = replace(self.lake, profile=profile)

    @contextmanager
    def refused(self, message):
        """The block fails with `message` and commits nothing."""
        before = self.commit_files()
        with pytest.raises(SmartlakeError, match=message) as caught:
            yield caught
        assert self.commit_files() == before

    @property
    def target(self):
        return RepairTarget(self.lake, self.name, self.name.name, new_run("repair"))

    def commit_files(self):
        return sorted(path.name for path in self.folder.glob("_delta_log/*.json"))

    def data_files(self):
        return {path for path in self.folder.rglob("*") if path.suffix in (".parquet", ".bin")}

    def commits(self):
        return list(commits(self.lake, self.table().location))

    def table(self):
        return read_table(self.lake, self.name, describe(self.lake, self.name))

    def sql(self, statement):
        return self.harness.rows(statement.replace("{this}", self.name.sql))

    def rows(self, columns="*"):
        return self.sql(f"select {columns} from {{this}} order by all")

    def versions(self, key, columns="v"):
        return self.sql(f"select {columns}, valid_from, valid_to from {{this}} where id = {key} order by valid_from")
