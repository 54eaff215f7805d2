"""The `view` materialization, and what others need of views."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.materializations.builtin.node import BuiltinNode
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import TableName, literal, quote

#: Derby's LONG VARCHAR.
_LONGEST = 32_700


def statement(node: BuiltinNode, query: str) -> str:
    # Spark would drop the old view, and only then fail to store the new one.
    if len(query) > _LONGEST and node.lake.profile.has_own(node.name.catalog):
        raise ValidationFailed(
            f"The view's SQL has {len(query):,} characters, but a local lake's catalog holds {_LONGEST:,}.",
            "Make the model a table, or split it.",
        )
    columns = {}
    if node.persists_docs("columns") and node.model.get("columns"):
        described = {name.lower(): column.get("description") for name, column in node.model["columns"].items()}
        columns = {name: described.get(name.lower()) for name in node.schema_of(node.bound(query)).names}
    return _view_statement(node.name, query, node.comment, columns)


def make_way(node: BuiltinNode, query: str) -> None:
    """Just before the view's `statement` is run."""
    _make_way(node.lake.session, node.name, query)


def create_view(
    session: Session, name: TableName, query: str, comment: str | None = None, columns: Mapping[str, str | None] = {}
) -> None:
    _make_way(session, name, query)
    session.sql(_view_statement(name, query, comment, columns))


def _make_way(session: Session, name: TableName, query: str) -> None:
    """Unity Catalog cannot replace a view. So the old one goes, once it has accepted the new one under another name."""
    if not name.catalog:
        return
    trial = name.beside(f"{name.name}__dbt_tmp")
    try:
        session.sql(f"CREATE VIEW IF NOT EXISTS {trial.sql} AS\n{query}")
    except SparkError as error:
        if error.condition != "CATALOG_NOT_FOUND":
            raise
        raise ValidationFailed(
            f"The view {name} reads files, or a table of another catalog, which its Unity Catalog does not know.",
            "Make the model a table or ephemeral, or give it the database of what it reads.",
        ) from None
    session.sql(f"DROP VIEW {trial.sql}")
    drop_view(session, name)


def drop_view(session: Session, name: TableName) -> None:
    if not name.catalog or listing.entries(session, name.namespace).get(name.name.lower()) == "view":
        session.sql(f"DROP VIEW IF EXISTS {name.sql}")


def _view_statement(name: TableName, query: str, comment: str | None, columns: Mapping[str, str | None]) -> str:
    """`columns` holds all of the query's columns with their comments, or none of them."""
    lines = [f"CREATE {'OR REPLACE ' * (not name.catalog)}VIEW {name.sql}"]
    if columns:
        listed = (quote(column) + (f" COMMENT {literal(text)}" if text else "") for column, text in columns.items())
        lines.append(f"({', '.join(listed)})")
    if comment:
        lines.append(f"COMMENT {literal(comment)}")
    return "\n".join([*lines, "AS", query])


@contextmanager
def view_set_aside(session: Session, view: TableName) -> Iterator[None]:
    """Free a view's name for a table. The view comes back if the block fails."""
    aside = view.beside(f"{view.name}__dbt_backup")
    if view.catalog:  # Unity Catalog renames nothing.
        definition = session.arrow(f"SHOW CREATE TABLE {view.sql}").column(0)[0].as_py()
        back = [f"DROP TABLE IF EXISTS {view.sql}", definition]
        session.sql(f"DROP VIEW {view.sql}")
    else:
        back = [f"ALTER VIEW {aside.sql} RENAME TO {view.sql}"]
        drop_view(session, aside)
        session.sql(f"ALTER VIEW {view.sql} RENAME TO {aside.sql}")
    try:
        yield
    except BaseException:
        # Not through `session.sql`, which refuses statements once the run is cancelled.
        with spark_errors():
            for each in back:
                session.spark.sql(each)
        raise
    if not view.catalog:
        drop_view(session, aside)
