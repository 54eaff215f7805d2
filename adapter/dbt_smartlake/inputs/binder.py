"""Binding: the rows that an input's name stands for while one statement or one model runs."""

from __future__ import annotations

from collections.abc import Callable

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.session import Session
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.inputs import files
from dbt_smartlake.inputs.input import Input
from dbt_smartlake.inputs.rewriting import replace_relations
from dbt_smartlake.sql import TableName

#: Finds the input behind a relation's name, if there is one.
Inputs = Callable[[TableName], "Input | None"]


class Binder:
    def __init__(self, session: Session, profile: Profile, inputs: Inputs) -> None:
        self._session = session
        self._profile = profile
        self._inputs = inputs
        self._views: dict[str, str | None] = {}

    def bind(self, sql: str) -> str:
        """The statement, with a temporary view in place of each input that is more than a table's name."""
        return replace_relations(sql, self._view)

    def _view(self, name: TableName) -> str | None:
        if name.key not in self._views:
            source = self._inputs(name)
            self._views[name.key] = self._open(source) if source else None
        return self._views[name.key]

    def _open(self, source: Input) -> str | None:
        if source.external is None:
            return None
        try:
            return self._session.view(files.read(self._session, self._profile, source.external), source.relation.name)
        except SparkError as error:
            if error.condition in ("PATH_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST", "UNABLE_TO_INFER_SCHEMA"):
                raise ConfigError(
                    f"Source {source.name} has no {source.external.file_format} files at {source.external.location}. "
                    f"Put them there, or correct its external.location.\n{error}"
                ) from None
            raise


def inline_sources(sql: str, profile: Profile, inputs: Inputs) -> str:
    """The query with its file sources written out, for a stored view."""

    def inline(name: TableName) -> str | None:
        source = inputs(name)
        return files.inline(profile, source.external) if source and source.external else None

    return replace_relations(sql, inline)
