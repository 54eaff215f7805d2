"""The dbt projects that keep a history of the same extracts: ours, and dbt-spark's snapshot."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import control, settings
from dbt_smartlake.engine.client import Client

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Reading:
    seconds: float
    bytes_written: int


class Contender:
    command: str
    table: Path

    def __init__(self, root: Path, target: dict[str, object], files: dict[str, str]) -> None:
        self.root = root
        self.environment = {**os.environ, "DO_NOT_TRACK": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
        profiles = {"bench": {"target": "dev", "outputs": {"dev": {"schema": "bench", **target}}}}
        files = {"dbt_project.yml": "name: bench\nprofile: bench\n", "profiles.yml": yaml.safe_dump(profiles), **files}
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def load(self) -> Reading:
        """Time one whole dbt command."""
        before, started = self._size(), time.perf_counter()
        done = subprocess.run(
            [BIN / "dbt", self.command],
            cwd=self.root,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        if done.returncode:
            raise SystemExit(f"dbt {self.command} failed in {self.root}:\n{done.stdout}{done.stderr[-2000:]}")
        return Reading(time.perf_counter() - started, self._size() - before)

    def _size(self) -> int:
        return sum(path.stat().st_size for path in self.table.rglob("*") if path.is_file())


class Smartlake(Contender):
    command = "run"

    def __init__(self, root: Path, extract: Path) -> None:
        model = f"{{{{ config(materialized='historize', unique_key='id') }}}}\nselect * from parquet.`{extract}`"
        super().__init__(root, {"type": "smartlake"}, {"models/history.sql": model})
        self.table = root / "lake" / "bench" / "history"
        self.profile = Profile.model_validate({"project_root": root, "schema": "bench"})

    def stop(self) -> None:
        control.stop(self.profile)

    def disagreements(self, peer: Snapshot, columns: list[str]) -> int:
        """Versions that only one of the two has. Their clocks differ, so times are compared by rank."""

        def versions(table: Path, start: str, end: str) -> str:
            rank = f"row_number() over (partition by id order by {start})"
            return f"(select {', '.join(columns)}, {rank}, {end} is null from delta.`{table}`)"

        ours, theirs = (
            versions(self.table, "valid_from", "valid_to"),
            versions(peer.table, "dbt_valid_from", "dbt_valid_to"),
        )
        client = Client(self.profile, lambda line: None)
        session = client.session()
        try:
            differing = f"({ours} except all {theirs}) union all ({theirs} except all {ours})"
            return int(session.rows(f"select count(*) as n from ({differing})")[0]["n"])
        finally:
            session.close()
            client.close()


class Snapshot(Contender):
    """Stock dbt-spark on its session method, with the same Spark, Delta and heap. `tuned` adds our settings."""

    command = "snapshot"

    def __init__(self, root: Path, extract: Path, ours: Smartlake, jars: list[Path], *, tuned: bool) -> None:
        snapshot = (
            "{% snapshot history %}{{ config(unique_key='id', strategy='check', check_cols='all', "
            "hard_deletes='invalidate', file_format='delta') }}\n"
            f"select * from parquet.`{extract}`\n{{% endsnapshot %}}"
        )
        conf = {
            "spark.driver.memory": settings.default_heap(),
            "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
            "spark.sql.extensions": settings.DELTA_EXTENSION,
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        }
        if tuned:
            own = {**settings.engine_settings(ours.profile), **settings.SESSION_DEFAULTS}
            about_the_engine = ("spark.connect.", "spark.hadoop.javax.", "spark.sql.warehouse.", "spark.local.dir")
            conf |= {key: value for key, value in own.items() if not key.startswith(about_the_engine)}
            conf["spark.driver.extraJavaOptions"] = "-Duser.timezone=UTC -XX:+UseParallelGC"
        files = {
            "snapshots/history.sql": snapshot,
            "conf/spark-defaults.conf": "".join(f"{key} {value}\n" for key, value in conf.items()),
        }
        super().__init__(root, {"type": "spark", "method": "session", "host": "localhost"}, files)
        self.environment |= {"SPARK_CONF_DIR": str(root / "conf"), "PYSPARK_PYTHON": sys.executable}
        self.table = root / "spark-warehouse" / "bench.db" / "history"
