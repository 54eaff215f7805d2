"""What the catalog holds. Listing opens no table, and a listing that fails is an error, never an empty one."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.spark.session import Session, ignoring, spark_errors
from dbt_smartlake.sql.quoting import SESSION_CATALOG, TableName, literal, quote, quote_namespace, unquote
from dbt_smartlake.storage import locations
from dbt_smartlake.storage.acl import make_private

if TYPE_CHECKING:
    from pyspark.sql.types import DataType, StructField

#: After a schema's name: the schema of its state tables.
STATE_SUFFIX = "__smartlake"


def state_name(owner: TableName, name: str) -> TableName:
    """A table in the schema of the owner's state tables."""
    return TableName(owner.schema + STATE_SUFFIX, name, owner.catalog)


def shared_root(profile: Profile, catalog: str | None) -> str | None:
    """Where a shared catalog's new schemas lie, if the profile says."""
    location = profile.catalog_named(catalog).root
    return location and locations.resolve(profile, location, None, profile.data_root).rstrip("/")


def schema_folder(profile: Profile, catalog: str | None, schema: str) -> str | None:
    """That of a new schema. None leaves it to the `remote` server."""
    if profile.has_own(catalog):
        return str(profile.lake / schema.lower())
    if root := shared_root(profile, catalog):
        return f"{root}/{schema.lower()}"
    if catalog or not profile.remote:
        name = catalog or SESSION_CATALOG
        raise ConfigError(
            f"The profile does not say where the tables of the catalog {name} go. Nothing was written.\n"
            f"Set catalogs.{name}.location to a folder or URI that all who use them can reach."
        )
    return None


def schemas(session: Session, catalog: str | None = None) -> list[str]:
    where = f" IN {quote(catalog)}" if catalog and _is_named(session, catalog) else ""
    # Spark back-quotes the names that need it.
    return [unquote(name) for name in session.arrow(f"SHOW SCHEMAS{where}").column(0).to_pylist()]


def _is_named(session: Session, catalog: str) -> bool:
    """False for the session's catalog. Spark would take a name that it does not know for that of a schema."""
    if catalog.lower() != SESSION_CATALOG and not session.setting(f"spark.sql.catalog.{catalog}"):
        raise ConfigError(
            f"There is no catalog named {catalog}. Add it under catalogs in profiles.yml, or correct the profile's "
            "catalog, or the database of the model or source that names it."
        )
    return catalog.lower() != SESSION_CATALOG


def create_schema(session: Session, profile: Profile, namespace: str) -> None:
    """In a local lake, the schema's tables land at <lake>/<schema>/<table>."""
    catalog, _, schema = namespace.rpartition(".")
    if schema.lower().endswith(STATE_SUFFIX) and profile.has_own(catalog):
        # State tables hold rows of tables whose readers may differ.
        make_private(profile.lake / schema.lower())
    # A user of a shared catalog may be allowed to use a schema, and not to make one.
    if not profile.has_own(catalog) and schema.lower() in map(str.lower, schemas(session, catalog)):
        return
    folder = schema_folder(profile, catalog, schema)
    location = f" LOCATION {literal(folder)}" if folder and not catalog else ""
    try:
        session.sql(f"CREATE SCHEMA IF NOT EXISTS {quote_namespace(namespace)}{location}")
    except SparkError:
        # IF NOT EXISTS does not cover another process creating it at the same moment.
        if schema.lower() not in schemas(session, catalog):
            raise


def entries(session: Session, namespace: str) -> dict[str, str]:
    """Whether each name is that of a "table" or of a "view"."""
    catalog = namespace.rpartition(".")[0]
    is_named = catalog and _is_named(session, catalog)
    names, views, where = [], [], quote_namespace(namespace)
    with ignoring("SCHEMA_NOT_FOUND"):
        names = [row["tableName"] for row in session.rows(f"SHOW TABLES IN {where}") if not row["isTemporary"]]
    if names or is_named:  # There, the tables do not include the views.
        with ignoring("SCHEMA_NOT_FOUND", "MISSING_CATALOG_ABILITY.VIEWS"):
            views = [row["viewName"] for row in session.rows(f"SHOW VIEWS IN {where}") if not row["isTemporary"]]
    return dict.fromkeys(names, "table") | dict.fromkeys(views, "view")


def query_fields(session: Session, query: str) -> list[StructField]:
    """The columns of a query, which is not run."""
    frame = session.sql(query)
    with spark_errors():
        return list(frame.schema.fields)


def type_text(data_type: DataType) -> str:
    """A type in full, as SQL can read it back and as people write it: without needless quotes and spaces."""
    from dbt_smartlake.delta.schema.types import ddl

    needless = r"`([A-Za-z_][A-Za-z0-9_]*)`(?!`)|(`(?:[^`]|``)*`)|(?<=[:,]) "
    return re.sub(needless, lambda found: found[1] or found[2] or "", ddl(data_type))
