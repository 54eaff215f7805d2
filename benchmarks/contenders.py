"""The dbt projects that keep histories of the same rows: ours, and dbt-spark's snapshots."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml
from timing import Reading, time_dbt

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import lifecycle, settings
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.engine.jars import resolve
from dbt_smartlake.engine.jvm import options
from dbt_smartlake.spark.client import Client


class Contender:
    command: str
    #: The folder of its tables.
    schema: Path

    def __init__(self, root: Path, target: dict[str, object], files: Mapping[str, str]) -> None:
        self.root = root
        self.environment: dict[str, str] = {}
        profiles = {"bench": {"target": "dev", "outputs": {"dev": {"schema": "bench", "threads": 4, **target}}}}
        files = {"dbt_project.yml": "name: bench\nprofile: bench\n", "profiles.yml": yaml.safe_dump(profiles), **files}
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def dbt(self, *arguments: str, timed: bool = True) -> Reading:
        print(f"  {'timing' if timed else 'preparing'} {self.root.name}: dbt {' '.join(arguments)}", flush=True)
        before = self._size()
        reading = time_dbt(self.root, arguments, self.environment, self._engine_pid)
        reading.bytes_written = self._size() - before
        print(f"    {reading.seconds:.1f} s", flush=True)
        return reading

    def load(self, models: str = "history*", *, timed: bool = True) -> Reading:
        return self.dbt(self.command, "--select", models, timed=timed)

    def _engine_pid(self) -> int | None:
        return None

    def _size(self) -> int:
        return sum(path.stat().st_size for path in self.schema.parent.glob("bench*/**/*") if path.is_file())


class Smartlake(Contender):
    command = "run"

    def __init__(
        self, root: Path, queries: Mapping[str, str], sources: object = (), connections: object = None, **config: object
    ) -> None:
        opening = f"{{{{ config({ {'materialized': 'historize', 'unique_key': 'id', **config}!r}) }}}}\n"
        files = {f"models/{name}.sql": opening + query for name, query in queries.items()}
        if sources:
            files["models/sources.yml"] = yaml.safe_dump({"sources": [{"name": "bench", "tables": sources}]})
        target = {"keep_warm": 3600, "connections": connections or {}}
        super().__init__(root, {"type": "smartlake", **target}, files)
        self.schema = root / "lake" / "bench"
        self.profile = Profile.model_validate({"project_root": root, "schema": "bench", **target})

    def close(self) -> None:
        lifecycle.stop(self.profile)

    def sql(self, *statements: str) -> list[dict[str, Any]]:
        """The last one's rows."""
        with closing(Client(self.profile, lambda line: None)) as client, closing(client.session()) as session:
            for statement in statements[:-1]:
                session.sql(statement)
            return session.rows(statements[-1])

    def check_equal(self, ours: str, theirs: str, what: str) -> None:
        """Two queries, by their rows' number and the sum of their hashes."""
        hashed = "select count(*), sum(cast(xxhash64(to_json(struct(*))) as decimal(38))) from ({})"
        if self.sql(hashed.format(ours)) != self.sql(hashed.format(theirs)):
            raise SystemExit(f"The history in {self.root} differs from {what}.")

    def check_current(self, query: str, table: str = "history") -> None:
        current = f"select * except (valid_from, valid_to) from bench.{table} where valid_to is null"
        self.check_equal(current, query, "its source")

    def check_against(self, peer: Snapshot, table: str, columns: Sequence[str]) -> None:
        """Their clocks differ, so times are compared by the load that they belong to."""

        def versions(folder: Path, start: str, end: str) -> str:
            rows = f"delta.`{folder / table}`"
            times = f"select {start} as at from {rows} union select {end} from {rows} where {end} is not null"
            loads = f"(select at, row_number() over (order by at) as load from ({times}))"
            return (
                f"select /*+ broadcast(a, b) */ {', '.join(columns)}, a.load as since, b.load as until "
                f"from {rows} join {loads} a on a.at = {start} left join {loads} b on b.at = {end}"
            )

        ours = versions(self.schema, "valid_from", "valid_to")
        self.check_equal(ours, versions(peer.schema, "dbt_valid_from", "dbt_valid_to"), f"that in {peer.root}")

    def _engine_pid(self) -> int | None:
        engine = lifecycle.status(self.profile)
        return engine.jvm_pid if engine else None


class Snapshot(Contender):
    """Stock dbt-spark on its session method, with the same Spark, Delta and heap. `tuned` adds our settings."""

    command = "snapshot"

    def __init__(self, root: Path, queries: Mapping[str, str], ours: Smartlake, *, tuned: bool) -> None:
        config = "unique_key='id', strategy='check', check_cols='all', hard_deletes='invalidate', file_format='delta'"
        files = {
            f"snapshots/{name}.sql": f"{{% snapshot {name} %}}{{{{ config({config}) }}}}\n{query}\n{{% endsnapshot %}}"
            for name, query in queries.items()
        }
        class_path = resolve.class_path(ours.profile, find_java(), print)
        conf = {
            "spark.driver.memory": settings.default_heap(),
            "spark.driver.extraClassPath": os.pathsep.join(map(str, class_path)),
            "spark.sql.extensions": settings.DELTA_EXTENSION,
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        }
        if tuned:
            own = {**settings.engine_settings(ours.profile), **settings.SESSION_DEFAULTS}
            about_the_engine = ("spark.connect.", "spark.hadoop.javax.", "spark.sql.warehouse.", "spark.local.dir")
            own = {key: value for key, value in own.items() if not value.startswith("dbt_smartlake.")}  # Of our jar.
            conf |= {key: value for key, value in own.items() if not key.startswith(about_the_engine)}
            root.mkdir()
            flags = options.java_options(root, conf["spark.driver.memory"])
            conf["spark.driver.extraJavaOptions"] = " ".join(["-Duser.timezone=UTC", *flags])
        files["conf/spark-defaults.conf"] = "".join(f"{key} {value}\n" for key, value in conf.items())
        super().__init__(root, {"type": "spark", "method": "session", "host": "localhost"}, files)
        self.environment = {"SPARK_CONF_DIR": str(root / "conf"), "PYSPARK_PYTHON": sys.executable}
        self.schema = root / "spark-warehouse" / "bench.db"


class DuckSnapshot(Contender):
    """dbt-duckdb's snapshot, in a database file of its own."""

    command = "snapshot"

    def __init__(self, root: Path, models: Iterable[str], extract: Path) -> None:
        config = "unique_key='id', strategy='check', check_cols='all', hard_deletes='invalidate'"
        query = f"{{{{ config({config}) }}}}\nselect * from read_parquet('{extract}')"
        files = {f"snapshots/{name}.sql": f"{{% snapshot {name} %}}{query}{{% endsnapshot %}}" for name in models}
        self.schema = root / "data" / "bench"
        self.schema.mkdir(parents=True)
        self._file = self.schema / "history.duckdb"
        super().__init__(root, {"type": "duckdb", "path": str(self._file)}, files)

    def count_versions(self, table: str) -> tuple[int, int]:
        """All, and the closed ones."""
        import duckdb

        with duckdb.connect(self._file, read_only=True) as database:
            return database.sql(f"select count(*), count(dbt_valid_to) from bench.{table}").fetchall()[0]
