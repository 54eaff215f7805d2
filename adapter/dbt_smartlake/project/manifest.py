"""What the library asks of dbt's manifest: a node by its name or relation, and what it reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.base import did_you_mean, parse, pick_config
from dbt_smartlake.config.database import JdbcSource, is_database
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.config.materializations.transform import OutputsConfig, output_table
from dbt_smartlake.config.messages import MessageSource, is_messages
from dbt_smartlake.config.source import External, Requirements
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.deferral import deferred, is_deferred
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName

if TYPE_CHECKING:
    from dbt.contracts.graph.manifest import Manifest

#: They may have a `unique_key`, and yet are no load strategy that compares by it.
_NO_DIFF = ("table", "view", "incremental", "snapshot", "stream")


class Nodes:
    def __init__(self, manifest: Manifest, config: Any) -> None:
        """`config` is dbt's `RuntimeConfig`."""
        self.manifest, self.config = manifest, config

    @cached_property
    def streams(self) -> frozenset[str]:
        return frozenset(relation_of(node).key for node in self.models() if node.config.materialized == "stream")

    @cached_property
    def own_schemas(self) -> frozenset[str]:
        return frozenset(
            relation_of(node).namespace.lower() for node in self.manifest.nodes.values() if node.is_refable
        )

    def external_source(self, relation: TableName) -> Input | None:
        source = self.external_sources.get(relation.key)
        return _source_input(source, self._archives) if source else None

    def source_at(self, relation: TableName) -> Input | None:
        found = (each for each in self.manifest.sources.values() if relation_of(each).key == relation.key)
        return next((_source_input(each, self._archives) for each in found), None)

    def models(self) -> list[Any]:
        return [node for unique_id, node in self.manifest.nodes.items() if unique_id.startswith("model.")]

    def built_by(self, relation: TableName) -> Any | None:
        return next((node for node in self.models() if relation_of(node).key == relation.key), None)

    def built_anywhere_by(self, relation: TableName) -> Any | None:
        """As `built_by`, and also for a table of the target that this one defers to."""
        theirs = (node for node in self.models() if deferred(node) and relation_of(deferred(node)).key == relation.key)
        return self.built_by(relation) or next(theirs, None)

    def truncate_model(self, name: object) -> Any:
        known = [node for node in self.models() if node.config.materialized == "truncate"]
        found = [node for node in known if name in (node.name, node.unique_id)]
        if len(found) > 1:
            raise ConfigError(f"{name} names several models. Pass one of {', '.join(n.unique_id for n in found)}.")
        if not found:
            problem = f"{name} is not a truncate model." if name else "No model was named."
            hint = did_you_mean(str(name), [node.name for node in known])
            raise ConfigError(f"smartlake_truncate: {problem}{hint} Pass one as --args '{{model: its_name}}'.")
        return found[0]

    def output_of(self, model: TableName, name: str) -> TableName:
        node = self.built_anywhere_by(model)
        if node is None:
            return output_table(model, name)
        if node.config.materialized != "transform":
            raise ConfigError(f"{node.name} is not a transform model, so it has no output {name}. Read it with ref().")
        return pick_config(OutputsConfig, config_of(node)).table(model, name)

    def behind_fixture(self, cte: str) -> Any | None:
        """The model that a unit test's fixture stands in for."""
        name = cte.strip("`").removeprefix("__dbt__cte__")
        return next((node for node in self.models() if name in (node.name, node.alias)), None)

    def check_name_is_free(self, node: Any) -> None:
        source = self.external_sources.get(relation_of(node).key)
        if source:
            raise ConfigError(
                f"{node.name} and the source {source.source_name}.{source.name} are both named {relation_of(node)}. "
                "Rename the model, or give the source another schema."
            )

    @cached_property
    def external_sources(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for source in self.manifest.sources.values():
            if _external(source):
                twin = found.setdefault(relation_of(source).key, source)
                if _external(twin) != _external(source):
                    raise ConfigError(
                        f"The sources {twin.source_name}.{twin.name} and {source.source_name}.{source.name} are both "
                        f"named {relation_of(source)}, but read different data. Give one another schema or identifier."
                    )
        return found

    @cached_property
    def _archives(self) -> tuple[str, ...]:
        modes = (node.config.get("execution_mode") for node in self.models())
        return tuple(
            sorted({str(mode["archive"]) for mode in modes if isinstance(mode, Mapping) and mode.get("archive")})
        )

    def inputs(self, node: Any) -> list[Input]:
        return list({found.relation.key: found for found in self._inputs(node)}.values())

    def parents(self, node: Any) -> Iterator[Any]:
        """The nodes and sources that it reads, and those that it reaches through ephemeral models."""
        for unique_id in node.depends_on_nodes:
            if parent := self.manifest.nodes.get(unique_id) or self.manifest.sources.get(unique_id):
                yield parent
                if parent.is_ephemeral_model:
                    yield from self.parents(parent)

    def first_reads(self) -> Iterator[TableName]:
        """The tables of the selected models that compare by key and wait for no other node, and their inputs."""
        from dbt import selected_resources

        selected = set(selected_resources.SELECTED_RESOURCES)
        for unique_id in sorted(selected):
            node: Any = self.manifest.nodes.get(unique_id)
            if node is not None and _compares(node.config) and selected.isdisjoint(node.depends_on_nodes):
                yield from (relation_of(each) for each in (*self.parents(node), node) if not each.is_ephemeral_model)

    def _inputs(self, node: Any, of_deferred_view: bool = False) -> Iterator[Input]:
        for parent in self.parents(node):
            if parent.unique_id in self.manifest.sources:
                yield _source_input(parent, self._archives)
            elif not parent.is_ephemeral_model:
                # Which of a transform's tables a view reads is not known, so such a view is not seen through.
                is_view = parent.config.materialized == "view" and not self._reads_a_transform(parent)
                expected = pick_config(Requirements, config_of(parent), f"config of {parent.name}")
                theirs = deferred(parent) if of_deferred_view or is_deferred(parent, self.config) else None
                parents = tuple(self._inputs(parent, bool(theirs))) if is_view else ()
                yield Input(
                    parent.name, relation_of(theirs or parent), None, expected, parents, is_deferred=bool(theirs)
                )

    def _reads_a_transform(self, node: Any) -> bool:
        return any(each.is_refable and each.config.materialized == "transform" for each in self.parents(node))


def relation_of(node: Any) -> TableName:
    return TableName(node.schema, node.identifier, node.database)


def loaded_table(node: Any) -> TableName:
    """A stream may write another table than its own."""
    sink = node.config.get("sink") if node.config.materialized == "stream" else None
    return parse(StreamConfig, {"sink": sink}, "config").sink_of(relation_of(node))


def config_of(node: Any) -> dict[str, Any]:
    return dict(node.config.to_dict(omit_none=True))


def _external(source: Any) -> dict[str, Any]:
    values = {} if source.external is None else source.external.to_dict(omit_none=True)
    # With `using`, the block is for the dbt_external_tables package, which makes a catalog table of it.
    return {} if "using" in values else {key: values[key] for key in values if key not in Requirements.model_fields}


def _compares(config: Any) -> bool:
    return bool(config.get("unique_key")) and config.materialized not in _NO_DIFF and not config.get("skip_unchanged")


def _source_input(source: Any, archives: tuple[str, ...]) -> Input:
    name = f"{source.source_name}.{source.name}"
    values = _external(source)
    where = f"external of source {name}"
    # dbt takes a block without a location for false.
    given = {} if source.external is None else source.external.to_dict(omit_none=True)
    messages = parse(MessageSource, values, where) if is_messages(values) else None
    database = parse(JdbcSource, values, where) if is_database(values) and not messages else None
    external = parse(External, values, where) if values and not (database or messages) else None
    types = {key: column.data_type for key, column in source.columns.items() if column.data_type}
    expected = pick_config(Requirements, given, where)
    return Input(name, relation_of(source), external, expected, (), types, database, archives, messages)
