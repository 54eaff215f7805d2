"""What a load reads and writes, named as OpenLineage names it. A name never holds a login, an option or a query."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dbt_smartlake.config.connection import login_of
from dbt_smartlake.config.database import name_parts
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.storage import locations

_SCHEMES = {"s3a": "s3", "s3n": "s3", "postgresql": "postgres", "mariadb": "mysql", "sqlserver": "mssql"}
#: Before their @ stands a container, and no login.
_CONTAINERS = ("abfs", "abfss", "wasb", "wasbs")
_PORTS = {"postgres": ":5432", "mysql": ":3306", "mssql": ":1433"}
_JDBC_ADDRESS = re.compile(r"jdbc:[\w:-]+//([\w.-]+|\[[\w:.]+\])(:\d+)?(?:/([\w$-]+))?(?=$|[/?;,:])")


class Dataset(NamedTuple):
    namespace: str
    name: str


def of_table(profile: Profile, table: TableName) -> Dataset:
    # Tokens come after a server's address.
    server = profile.remote and profile.remote.split(";")[0].rstrip("/")
    catalog = profile.catalog_named(table.catalog)
    shared = catalog.unity_catalog or catalog.hive_metastore
    return Dataset(shared or server or f"smartlake://{profile.lake}", table.key)


def of_location(location: str) -> Dataset:
    if path := locations.local_path(location):
        return Dataset("file", str(path))
    scheme, _, rest = location.partition(":")
    scheme, rest = _SCHEMES.get(scheme.lower(), scheme.lower()), rest.removeprefix("//")
    if scheme not in _CONTAINERS:
        rest = re.sub(r"^[^/:]*(:(?!\d+/).*)?@", "", rest)  # A password may hold a slash, unless it looks like a port.
    host, _, name = re.sub(r"\?\w+=.*", "", rest).rstrip("/").partition("/")
    return Dataset(f"{scheme}://{host}", name if scheme in ("s3", "gs", *_CONTAINERS) and name else f"/{name}")


def of_inputs(profile: Profile, inputs: Sequence[Input]) -> Iterator[Dataset]:
    for each in inputs:
        with suppress(ConfigError):  # The load itself says which connection is missing.
            yield _outside(profile, each) or of_table(profile, each.relation)


def of_folder(profile: Profile, config: Mapping[str, Any], side: str) -> Iterator[Dataset]:
    """Of a model that moves files. `side` is from or to."""
    path, connection = config.get(f"{side}_path"), config.get(f"{side}_connection")
    with suppress(ConfigError):
        if path or connection:
            yield _of_files(profile, str(path or ""), connection and str(connection))


def _outside(profile: Profile, source: Input) -> Dataset | None:
    """None for a table of the lake, and where the source's own name must do."""
    if source.database and source.database.table:
        login = login_of(profile.connection(source.database.connection))
        if address := _JDBC_ADDRESS.match(login.url):
            scheme, parts = _SCHEMES.get(login.product, login.product), name_parts(source.database.table)
            if scheme == "postgres" and len(parts) == 1:
                parts = ("public", *parts)
            # MySQL's schemas are its databases.
            database = None if len(parts) > (1 if scheme == "mysql" else 2) else address[3]
            host = address[1] + (address[2] or _PORTS.get(scheme, ""))
            return Dataset(f"{scheme}://{host}", ".".join(filter(None, (database, *parts))))
    if source.messages and source.messages.topic:
        brokers = profile.connection(source.messages.connection).kafka_brokers
        return Dataset(f"kafka://{brokers[0]}", source.messages.topic) if brokers else None
    files = source.external or source.messages
    return _of_files(profile, files.location, files.connection) if files and files.location else None


def _of_files(profile: Profile, location: str, connection: str | None) -> Dataset:
    return of_location(locations.resolve(profile, location, connection, profile.data_root))
