"""One target of profiles.yml."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from dbt_smartlake.config.base import Config, Names, Settings, did_you_mean, matching
from dbt_smartlake.config.catalog import Catalog
from dbt_smartlake.config.connection import Connection
from dbt_smartlake.config.job_variables import DATA_DIR, ci_schema
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import SESSION_CATALOG, namespace_of

_COORDINATES = matching(
    r"[\w.-]+:[\w.-]+:[\w.+-]+", "must be a list of group:artifact:version, such as [org.postgresql:postgresql:42.7.4]."
)
_NAME = matching(r"[\w-]+", "must be a catalog's name, of letters, digits, _ and -.")
_URLS = matching(r"https?://.+|file:/.*", "each must be a URL that starts with https://, http:// or file:/.")


class Profile(Config):
    #: The dbt project's folder, which relative paths start from. It is not a key of profiles.yml.
    project_root: Path
    #: Whether the profile has other targets, which may share this one's sources. It is not a key either.
    has_other_targets: bool = False
    schema_name: str = Field(alias="schema")
    """The schema that dbt builds in."""
    catalog: Annotated[str, _NAME] | None = None
    """The catalog of all models and sources that set no `database`. By default it is the lake's own."""
    catalogs: dict[Annotated[str, _NAME], Catalog] = Field({}, repr=False)
    """Unity Catalogs and a Hive metastore, by the name that is the first of a table's three."""
    path: str = "lake"
    """The local lake's folder, relative to the project. Tables are at `<path>/<schema>/<table>`."""
    keep_warm: float = Field(900, ge=0)
    """Idle seconds before the engine leaves. With 0 it leaves when its last client does."""
    memory: str | None = None
    """The engine's heap, such as `4g` or `1500m`. By default a quarter of the machine's, from 1 to 8 GB."""
    master: str | None = None
    """A Spark master URL, by default `local[*]`. A cluster's executors must see the lake at the same path."""
    remote: str | None = Field(None, repr=False)
    """The URL of a Spark Connect server. No local engine starts, and Java is not needed."""
    spark_conf: Settings = Field({}, repr=False)
    """Spark settings. Yours win over the defaults."""
    maven_packages: Annotated[Names, _COORDINATES] = []
    """Libraries for the engine, each as `group:artifact:version`. Their dependencies are fetched too."""
    jars: Names = []
    """Local jars for the engine: files, folders or patterns, relative to the project."""
    repositories: Annotated[Names, _URLS] = Field([], repr=False)
    """Maven repositories to try first. A URL may hold `user:password@`."""
    python_paths: Names = ["python"]
    """The folders of the project's own Python modules."""
    portable_tables: bool = False
    """Keep new tables readable by engines without deletion vectors, column mapping and type widening."""
    read_only_sources: bool | None = None
    """Change nothing that is not this target's own. Where a profile has several targets, each must say."""
    own_paths: Names = Field([], repr=False)
    """Folders outside the project to which file models may send files under `read_only_sources`."""
    erase_secret: str | None = Field(None, min_length=16, repr=False)
    """The key of the hash by which erased keys are remembered. Without it, a local lake makes one and keeps it."""
    connections: dict[str, Connection] = Field({}, repr=False)
    """File systems, databases and Kafka clusters, by the name that models and sources call them."""

    @model_validator(mode="before")
    @classmethod
    def _confined_in_ci(cls, keys: Any) -> Any:
        return {**keys, "schema": own, "read_only_sources": True} if (own := ci_schema()) else keys

    @field_validator("path")
    @classmethod
    def _is_a_folder(cls, path: str) -> str:
        if not path.strip() or re.match(r"\w+:/", path):
            raise ValueError("must be a local folder, such as lake. To store a table elsewhere, set its location.")
        return path

    @field_validator("memory", mode="before")
    @classmethod
    def _is_a_heap_size(cls, memory: object) -> str | None:
        if memory is None:
            return None
        size = re.fullmatch(r"(\d+) ?([mgt])b?", str(memory).lower())
        if not size or int(size[1]) < (512 if size[2] == "m" else 1):
            raise ValueError("must be a whole number with a unit, such as 4g or 1500m, and at least 512m.")
        return size[1] + size[2]

    @field_validator("remote")
    @classmethod
    def _is_a_connect_url(cls, remote: str | None) -> str | None:
        if remote and not re.fullmatch(r"sc://(\[[\w:.]+\]|[\w.-]+)(:\d+)?(/(;[^;=]+=[^;]*)*)?", remote):
            raise ValueError("must be a Spark Connect URL, such as sc://host:15002 or sc://host:443/;token=abc.")
        return remote or None

    @field_validator("spark_conf")
    @classmethod
    def _keeps_the_engine_private(cls, settings: dict[str, str]) -> dict[str, str]:
        for key in ("spark.connect.grpc.binding.address", "spark.connect.authenticate.token"):
            if key in settings:
                raise ValueError(f"{key} cannot be set. To share a server, start one yourself and name it in remote.")
        return settings

    @field_validator("catalogs")
    @classmethod
    def _are_named_as_spark_needs(cls, catalogs: dict[str, Catalog]) -> dict[str, Catalog]:
        for name, each in catalogs.items():
            if each.hive_metastore and name != SESSION_CATALOG:
                raise ValueError(f"Spark has one Hive metastore, by the name {SESSION_CATALOG}. Rename {name} so.")
            if each.unity_catalog and name == SESSION_CATALOG:
                raise ValueError(f"{name} is no name for a Unity Catalog. Give it the one that it has on its server.")
        return catalogs

    def catalog_named(self, name: str | None) -> Catalog:
        """An empty one where the profile says nothing of it."""
        wanted = (name or SESSION_CATALOG).lower()
        return next((each for key, each in self.catalogs.items() if key.lower() == wanted), Catalog())

    def has_own(self, catalog: str | None) -> bool:
        """Whether that is the local lake's catalog, which nobody else writes, and whose schemas are its folders."""
        return not (self.remote or catalog or self.catalog_named(None).hive_metastore)

    def connection(self, name: str | None) -> Connection:
        """An empty one where none is named."""
        if name is None:
            return Connection()
        if name not in self.connections:
            raise ConfigError(
                f"This target has no connection named {name}.{did_you_mean(name, self.connections)} "
                "Add it under connections in profiles.yml."
            )
        return self.connections[name]

    @property
    def has_s3_scheme(self) -> bool:
        """Whether Spark knows `s3://` beside `s3a://`. Otherwise that is for dbt alone."""
        return any((each.root or "").startswith("s3://") for each in self.catalogs.values())

    def spark_bucket(self, location: str) -> str | None:
        """The location's bucket on S3, if Spark can use it."""
        found = re.match(r"(s3a?)://([^/]+)", location)
        return found[2] if found and (found[1] == "s3a" or self.has_s3_scheme) else None

    def leaves_out(self, change: str) -> bool:
        """Whether to leave out a change to something that is not this target's own. Ask before anything is written.

        `change` completes "This model …", as in "deletes the files of crm.orders".
        """
        if self.read_only_sources is None and self.has_other_targets:
            raise ConfigError(
                f"This model {change}, which another target of the profile may depend on. Nothing was changed.\n"
                "In profiles.yml, set read_only_sources: false on the target that is to do that, such as production, "
                "and read_only_sources: true on the others."
            )
        return bool(self.read_only_sources)

    def in_project(self, path: str) -> Path:
        return (self.project_root / os.path.expanduser(path)).resolve()

    @property
    def data_root(self) -> Path:
        """Where the paths of the lake, its files and the profile's own files start. A job's checkout holds none."""
        return Path(os.environ.get(DATA_DIR) or self.project_root)

    def in_data_root(self, path: str) -> Path:
        return (self.data_root / os.path.expanduser(path)).resolve()

    @property
    def namespace(self) -> str:
        """The whole name of its schema."""
        return namespace_of(self.catalog, self.schema_name)

    @property
    def lake(self) -> Path:
        """The local lake's folder. It means nothing under `remote`."""
        return self.in_data_root(self.path)

    @property
    def state_dir(self) -> Path:
        return self.lake / ".smartlake"
