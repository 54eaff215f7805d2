"""Binding: the rows that an input's name stands for while one statement or one model runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.schema.required_columns import check_schema_min
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sources.files.source import inline, open_files
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.jdbc.source import DatabaseInput
from dbt_smartlake.sources.messages.source import open_messages
from dbt_smartlake.sources.modes.base import InputCoverage
from dbt_smartlake.sources.snapshot import SourceSnapshot
from dbt_smartlake.sources.table import CatalogInput, open_table
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.sql.rewrite import replace_relations

#: Finds the input behind a relation's name, if there is one.
Inputs = Callable[[TableName], "Input | None"]


class Binder:
    def __init__(self, session: Session, profile: Profile, inputs: Inputs, *, can_quarantine: bool = False) -> None:
        self._can_quarantine = can_quarantine
        self._lake = Lake(session, profile, lambda line: None)
        self.session = session
        self._inputs = inputs
        self._opened: dict[str, SourceSnapshot] = {}
        self._narrowed: dict[str, SourceSnapshot] = {}
        self._views: dict[str, str | None] = {}
        #: What rows made from these inputs stand for. A load of them must be given it.
        self.coverage = InputCoverage()

    def open(self, source: Input) -> SourceSnapshot:
        """The whole input, as it was when it was first asked for."""
        key = source.relation.key
        if key not in self._opened:
            if source.database:
                self._opened[key] = DatabaseInput(self._lake, source, source.database)
            elif source.messages:
                opened = open_messages(self._lake, source, source.messages, can_quarantine=self._can_quarantine)
                self._opened[key] = opened
            elif source.external:
                self._opened[key] = open_files(self._lake, source, source.external, can_quarantine=self._can_quarantine)
            else:
                self._opened[key] = open_table(self._lake, source, self.open)
        return self._opened[key]

    def narrowed(self, inputs: Iterable[SourceSnapshot], coverage: InputCoverage) -> Binder:
        binder = copy.copy(self)
        binder._narrowed = {each.source.relation.key: each for each in inputs}
        binder._views, binder.coverage = {}, coverage
        return binder

    def with_input(self, given: SourceSnapshot) -> Binder:
        return self.narrowed([*self._narrowed.values(), given], self.coverage)

    def bound(self, source: Input) -> SourceSnapshot:
        """What the input's name stands for."""
        return self._narrowed.get(source.relation.key) or self.open(source)

    def is_narrowed(self, source: Input) -> bool:
        key = source.relation.key
        return self._narrowed.get(key, self._opened.get(key)) is not self._opened.get(key)

    def narrowed_views(self) -> list[tuple[Input, str]]:
        """The inputs that were read in part, each with its view."""
        narrowed = [each.source for key, each in self._narrowed.items() if each is not self._opened.get(key)]
        return [(source, view) for source in narrowed if (view := self._views.get(source.relation.key))]

    def bind(self, sql: str) -> str:
        """The statement, with a temporary view in place of each input that is more than a table's name."""
        return replace_relations(sql, self.view)

    def view(self, name: TableName) -> str | None:
        if name.key not in self._views:
            source = self._inputs(name)
            self._views[name.key] = self._bind(self.bound(source)) if source else None
        return self._views[name.key]

    def _bind(self, opened: SourceSnapshot) -> str | None:
        session, source = self._lake.session, opened.source
        frame = opened.frame()
        if source.expected.schema_min:
            with spark_errors():
                check_schema_min(session, frame.schema, source.expected.schema_min, f"The input {source.name}")
        return None if isinstance(opened, CatalogInput) else session.view(frame, source.relation.name)


def inline_sources(sql: str, lake: Lake, inputs: Inputs) -> str:
    """The query with its file sources written out, for a stored view."""

    def inlined(name: TableName) -> str | None:
        source = inputs(name)
        if source and source.database:
            raise ConfigError(
                f"A view cannot read the database source {source.name}, since it would have to store the login.\n"
                "Set materialized to ephemeral, or load the rows with table, copy or historize."
            )
        if source and source.messages:
            raise ConfigError(
                f"A view cannot read the messages of {source.name}, since each load decodes them anew.\n"
                "Set materialized to ephemeral, or load them with copy or historize."
            )
        return inline(lake, source, source.external) if source and source.external else None

    return replace_relations(sql, inlined)
