"""One database as Spark reaches it: names in its SQL, reads, and errors that say what to do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.connection import SECRET_KEY, login_of
from dbt_smartlake.config.job_variables import confines_code
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.sources.jdbc import mysql
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import enclosed, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_DRIVERS = {
    "postgresql": "org.postgresql:postgresql:42.7.4",
    "mysql": "com.mysql:mysql-connector-j:9.1.0",
    "mariadb": "org.mariadb.jdbc:mariadb-java-client:3.5.1",
    "sqlserver": "com.microsoft.sqlserver:mssql-jdbc:12.8.1.jre11",
    "oracle": "com.oracle.database.jdbc:ojdbc11:23.6.0.24.10",
}
_BACK_QUOTING = (*mysql.PRODUCTS, "databricks")
#: An option with a secret, as the server prints a request.
_SECRET_OPTION = rf'(?i:key: "{SECRET_KEY}"\s+value: .*)'
_REFUSED = re.compile(r"authentication|access denied for user|login failed|logon denied|pg_hba", re.IGNORECASE)
_UNREACHABLE = re.compile(r"java\.net\.\w+Exception|connection attempt|link failure|TCP/IP connection", re.IGNORECASE)
_WRAPPING = re.compile(r"\([\w.]+(Exception|Error)\) |\[[A-Z_.]+\] |\s+Position: \d+.*", re.DOTALL)


class JdbcServer:
    def __init__(self, lake: Lake, connection: str, options: Mapping[str, str] | None = None) -> None:
        self._lake, self.name = lake, connection
        self._login = login_of(lake.profile.connection(connection))
        if not self._login.url:
            raise ConfigError(f"The connection {connection} has no jdbc_url. Add it in profiles.yml.")
        self.product = self._login.product
        # Without a fetch size, PostgreSQL's driver holds a whole result in memory.
        defaults = {} if "fetchsize" in map(str.lower, options or ()) else {"fetchsize": "10000"}
        self._url, self._options = self._login.url, {**defaults, **(options or {})}
        if self.product in mysql.PRODUCTS:
            self._url, self._options = mysql.exact_reading(connection, self._url, self._options)
        self._options |= self._login.properties
        if self.product == "postgresql" and confines_code():  # A source's query may call a function that deletes.
            self._url += f"{'&' if '?' in self._url else '?'}readOnly=true&readOnlyMode=always"

    def quote(self, name: str) -> str:
        return quote(name) if self.product in _BACK_QUOTING else '"' + name.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        """As a literal."""
        escaped = value.replace("\\", "\\\\") if self.product in _BACK_QUOTING else value
        return "'" + escaped.replace("'", "''") + "'"

    def equals(self, column: str, value: object) -> str:
        """A condition that compares as Spark does, whatever the collation of a column in PostgreSQL or MySQL."""
        name = self.quote(column)
        if value is None:
            return f"{name} IS NULL"
        if isinstance(value, bool):
            return f"{name} = {value if self.product == 'postgresql' else int(value)}"
        if not isinstance(value, str):
            return f"{name} = {jdbc_literal(value)}"
        if self.product == "postgresql":
            return f"convert_to({name}::text, 'UTF8') = decode('{value.encode().hex()}', 'hex')"
        if self.product in mysql.PRODUCTS:
            return f"CAST(CONVERT({name} USING utf8mb4) AS BINARY) = X'{value.encode().hex()}'"
        return f"{name} = {self.text(value)}"

    def execute(self, statement: str, table: str) -> None:
        """Spark sends a statement of ours only before a read, here of `table`. A task's retry repeats it."""
        # With a fetch size, Spark would commit as it closes the connection, and only log a failure of that.
        sizes = {key: "0" for key in self._options if key.lower() == "fetchsize"}
        with self.explained("Check that the connection's user may change the table.", "Writing through"):
            nothing = subquery(f"SELECT 1 AS one FROM {table} WHERE 1 = 0")
            self.frame(nothing, sessionInitStatement=statement, **sizes).toArrow()

    def frame(self, relation: str, splits: Sequence[str] = (), **options: str) -> DataFrame:
        """`relation` is what may follow FROM. Each of the conditions in `splits` is read by a task of its own."""
        self._lake.session.redact(_SECRET_OPTION)
        reader, properties = self._lake.session.spark.read, {**self._options, **options}
        if splits:
            return reader.jdbc(self._url, relation, predicates=list(splits), properties=properties)
        return reader.jdbc(self._url, relation, properties=properties)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.explained():
            result = self.frame(subquery(query)).toArrow()
        return list(zip(*(column.to_pylist() for column in result.columns), strict=True))

    @contextmanager
    def explained(self, remedy: str = "Check it in profiles.yml.", doing: str = "Reading from") -> Iterator[None]:
        """`remedy` is for what the database itself refuses."""
        try:
            with spark_errors():
                yield
        except SparkError as error:
            if error.condition == "OPERATION_CANCELED":
                raise
            message = self._explanation(error, remedy, doing)
            raise SparkError(message, error.condition, self._login.scrubbed(error.detail)) from None

    def _explanation(self, error: SparkError, remedy: str, doing: str) -> str:
        causes = re.findall(r"^Caused by: [\w.$]*SQL\w*: (.+)", error.detail, re.MULTILINE)
        said = self._login.scrubbed(_WRAPPING.sub("", causes[-1] if causes else str(error)).strip())
        first = said.partition("\n")[0]
        if "No suitable driver" in said or f"ClassNotFoundException) {mysql.MARIADB_DRIVER}" in str(error):
            driver = _DRIVERS.get(self.product, "group:artifact:version")
            add = f"Add it to the target in profiles.yml, as in maven_packages: [{driver}]."
            add = f"Start the server with --packages {driver}." if self._lake.profile.remote else add
            return (
                f"Spark has no {self.product} driver that takes the jdbc_url of connection {self.name}.\n"
                f"{add} If it is there, check how jdbc_url is written."
            )
        if _REFUSED.search(first) and "does not exist" not in first:
            return f"The connection {self.name} could not log in: {first}\nCheck its user and password in profiles.yml."
        if _UNREACHABLE.search(error.detail):
            return (
                f"The database of connection {self.name} cannot be reached: {first}\n"
                "Check that it runs, and that Spark's machine can reach the host and port of jdbc_url in profiles.yml."
            )
        if first.startswith("FATAL"):
            remedy = "Check its jdbc_url and user in profiles.yml."
        if error.condition == "COLUMN_ALREADY_EXISTS":
            remedy = "Spark ignores letter case. Give the columns different names in the source's external.query."
        return f"{doing} connection {self.name} failed: {said}\n{remedy}"


def jdbc_literal(value: object) -> str:
    """A number, or a time as JDBC's escape, which each driver turns into its database's own spelling."""
    if isinstance(value, datetime):
        return f"{{ts '{value.replace(tzinfo=None).isoformat(' ')}'}}"
    return f"{{d '{value.isoformat()}'}}" if isinstance(value, date) else str(value)


def subquery(query: str) -> str:
    # Oracle takes no AS before a table's alias.
    return f"{enclosed(query)} smartlake_rows"
