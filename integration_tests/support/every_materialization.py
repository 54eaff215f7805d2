"""A project with a model for each materialization, and the daily deliveries that it loads."""

import random
from datetime import timedelta

import yaml

from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS
from integration_tests.support.harness import Project
from integration_tests.support.loads import JAN

PEOPLE, ORDERS, EVENTS = (f"{{{{ source('crm', '{name}') }}}}" for name in ("people", "orders", "events"))
SQL = {
    "history": ("'historize', unique_key='id'", PEOPLE),
    "from_events": ("'historize', unique_key='id', change_time='at', execution_mode='new_files'", EVENTS),
    "latest": ("'deduplicate', unique_key='id'", PEOPLE),
    "overwritten": ("'copy', partition_by='v'", PEOPLE),
    "consumed": ("'copy', save_mode='append', delete_data_after_read=true", ORDERS),
    "merged": (
        "'copy', save_mode='merge', unique_key='id', tblproperties={'delta.enableChangeDataFeed': true}",
        PEOPLE,
    ),
    "mirror": ("'stream', unique_key='id'", "{{ ref('merged') }}"),
    "cut": ("'truncate', truncate_partitions={'kind': ['old']}", "{{ source('own', 'sales') }}"),
    "sent": (
        "'file_transfer', from_path='outbox', to_path='sent', delete_data_after_read=true, min_age_seconds=0",
        None,
    ),
}
PYTHON = {
    "mended": """
def model(dbt, session):
    dbt.config(materialized="file_transform", from_path="raw", to_path="mended", files_per_partition=1)
    return lambda source, target: target.write(source.read().upper())
""",
    "split": """
def model(dbt, session):
    dbt.config(materialized="transform", execution_mode="new_files",
               outputs={"low": {"save_mode": "append"}, "high": {"save_mode": "append"}})
    rows = dbt.source("crm", "events")
    return {"low": rows.where("id < 10"), "high": rows.where("id >= 10")}
""",
}
MODELS = [*SQL, *PYTHON]
#: The other columns of a file model hold the time and the run.
_COMPARED = dict.fromkeys(("sent", "mended"), "path, size, checksum")


class Shop(Project):
    def __init__(self, root, lake):
        super().__init__(root, lake)
        self.configure(spark_conf={MERGE_WRITES_VECTORS: "true"})  # As for tables of more than a few rows.
        names = ("people", "orders", "events")
        files = [{"name": name, "external": {"location": name, "file_format": "csv"}} for name in names]
        sources = [
            {"name": "crm", "tables": files},
            {"name": "own", "schema": self.schema, "tables": [{"name": "sales"}]},
        ]
        self.write("models/sources.yml", yaml.safe_dump({"sources": sources}))
        for name, (config, source) in SQL.items():
            self.model(
                name, f"{{{{ config(materialized={config}) }}}}" + (f" select * from {source}" if source else "")
            )
        for name, code in PYTHON.items():
            self.write(f"models/{name}.py", code)
        self.rows("create schema {schema} location " + repr(str(lake.path / self.schema)))
        self.rows("create table {schema}.sales (day int, kind string) partitioned by (kind)")

    def deliver(self, day):
        """Gives the day's time."""
        choose, time = random.Random(day), JAN + timedelta(days=day)
        people = [f"{key},{choose.choice('ab')}" for key in choose.sample(range(20), 15)]
        self.write("people/all.csv", "\n".join(["id,v", *people]))
        self.write(f"events/{day}.csv", "\n".join(["id,v,at", *(f"{row},{time.date()}" for row in people)]))
        for part in "abc":
            for folder in ("orders", "outbox", "raw"):
                self.write(f"{folder}/{day}{part}.csv", f"day,part\n{day},{part}\n")
        self.rows(f"insert into {{schema}}.sales values ({day}, 'old'), ({day}, 'new')")
        return time

    def contents(self):
        """Each table's rows, the names of the state tables, and the files that the models read and write."""
        found = {
            name: self.rows(f"select {_COMPARED.get(name, '*')} from {{schema}}.{name} order by all")
            for _, name, _ in self.rows("show tables in {schema}")
        }
        found["state tables"] = sorted(row[1] for row in self.rows("show tables in {schema}__smartlake"))
        for folder in ("orders", "outbox", "sent", "raw", "mended"):
            paths = (self.root / folder).rglob("*")
            found[f"{folder}/"] = {path.name: path.is_file() and path.read_bytes() for path in paths}
        for schema in (self.schema, f"{self.schema}__smartlake"):
            found[schema.removeprefix(self.schema)] = sorted(path.name for path in (self.lake.path / schema).iterdir())
        return found
