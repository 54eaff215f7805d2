"""A dbt project and its lake, for commands that work on models without running dbt."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_smartlake.audit.buffer import AuditBuffer
from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.config.run import Run, describe_run
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.lineage import sender
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.project.invoke import invoke
from dbt_smartlake.project.manifest import Nodes
from dbt_smartlake.project.profiles import ProjectOptions, dbt_flags, load_target
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors

if TYPE_CHECKING:
    from dbt_smartlake.checks.data_tests import DataTest, DataTests


class Workspace:
    """The project is parsed, and Spark is reached, only when something asks for it."""

    def __init__(self, options: ProjectOptions, log: Callable[[str], None]) -> None:
        self._options, self._log = options, log
        self.target, self.profile = load_target(options)
        self.audit_buffer = AuditBuffer()

    @cached_property
    def nodes(self) -> Nodes:
        # The last run's manifest.json and run_results.json stay as they are, for `dbt retry` and `--state`.
        self._dbt(["parse", "--no-write-json"])
        return _parsed_last()

    def rendered(self, query: str) -> tuple[str, Nodes]:
        """The query with its Jinja worked out as a model's is, and the nodes that it may name."""
        results = self._dbt(["compile", "--no-write-json", "--no-populate-cache", f"--inline={query}"])
        inline = next(each.node for each in results if each.node.resource_type == "sql_operation")
        return inline.compiled_code, _parsed_last()

    def models(self, selectors: Sequence[str]) -> list[Any]:
        """The models that names or dbt's selectors pick, parents first. Each of them must pick some."""
        picked = {unique_id for selector in selectors for unique_id in self._picked(selector)}
        order = sorted(picked, key=lambda unique_id: (len(self._graph.select_parents({unique_id})), unique_id))
        return [self.nodes.manifest.nodes[unique_id] for unique_id in order]

    def model(self, selector: str) -> Any:
        found = self.models([selector])
        if len(found) > 1:
            names = ", ".join(node.search_name for node in found)
            raise ConfigError(f"{selector} picks {len(found)} models ({names}). Name one of them.")
        return found[0]

    def upstream(self, nodes: Sequence[Any]) -> list[str]:
        """The names of the sources, seeds and models that these are built from, however indirectly."""
        manifest = self.nodes.manifest
        above = self._graph.select_parents({node.unique_id for node in nodes}) - {node.unique_id for node in nodes}
        found = (manifest.sources.get(unique_id) or manifest.nodes.get(unique_id) for unique_id in above)
        return sorted(each.search_name for each in found if each and not each.is_ephemeral_model)

    def downstream_relations(self, nodes: Sequence[Any]) -> list[str]:
        """The names of the models and snapshots that are built from these, and of the tests that store failures."""
        below = self._graph.select_children({node.unique_id for node in nodes}) - {node.unique_id for node in nodes}
        found = filter(None, map(self.nodes.manifest.nodes.get, below))
        return sorted(each.name for each in found if each.is_relational and not each.is_ephemeral_model)

    def compiled(self, node: Any) -> Model:
        """The model as a run would get it now."""
        from dbt_smartlake.project.models import model_of

        return model_of(self.nodes, node, self._compiled([node])[0].compiled_code)

    def data_tests(self, node: Any, lake: Lake) -> DataTests:
        """For a plan. They are compiled against the table as it is."""
        from dbt_smartlake.project.model_tests import data_tests, standing_in, tests_of
        from dbt_smartlake.sources.binder import Binder

        def on(view: str) -> list[DataTest]:
            binder, tests = (
                Binder(lake.session, lake.profile, self.nodes.external_source),
                tests_of(self.nodes, node, self._log),
            )
            compiled = self._compiled(tests) if tests else []
            lake.session.activate()
            return data_tests(node, compiled, lambda sql: binder.bind(standing_in(sql, node, view)), self._log)

        return on

    def _compiled(self, nodes: Sequence[Any]) -> list[Any]:
        results = self._dbt(["compile", "--no-write-json", "--select", *map(_selector_of, nodes)])
        found = {each.node.unique_id: each.node for each in results}
        return [found[node.unique_id] for node in nodes]

    def next_run(self, node: Any, full_refresh: bool) -> Run:
        """The run that `dbt run` would make now."""
        config = self.nodes.config
        defaults = {
            "run_id": uuid.uuid4().hex,
            "reference_timestamp": datetime.now(timezone.utc),
            "target": self.target,
            "own_schemas": self.nodes.own_schemas,
            # As in dbt, the model's own setting wins over the flag.
            "full_refresh": full_refresh if node.config.full_refresh is None else node.config.full_refresh,
        }
        return describe_run(defaults, config.cli_vars, config.vars.to_dict())

    def redeploy(self, nodes: Sequence[Any], run: Run) -> None:
        for result in self._dbt(["run", "--select", *map(_selector_of, nodes)], {"SMARTLAKE_RUN_ID": run.run_id}):
            self._log(f"  {result.node.name}: {result.message}")

    @contextmanager
    def lake(self) -> Iterator[Lake]:
        """Attempts that are recorded in the block reach the loads log when it ends, however it ends."""
        with closing(Client(self.profile, self._log)) as client:
            lake = Lake(client.session(), self.profile, self._log, self.audit_buffer.record)
            try:
                yield lake
            except KeyboardInterrupt:
                with suppress(SmartlakeError), spark_errors():
                    lake.session.spark.interruptAll()
                raise
            finally:
                for warning in self.audit_buffer.flush(lake):
                    self._log(warning)
                lake.session.close()
                sender.flush(self.profile.project_root, self._log)

    def _dbt(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> Any:
        return invoke(self.profile.project_root, [*arguments, *dbt_flags(self._options)], self._log, env)

    @cached_property
    def _graph(self) -> Any:
        from dbt.compilation import Linker
        from dbt.graph.graph import Graph

        linker = Linker()
        linker.link_graph(self.nodes.manifest)
        return Graph(linker.graph)

    def _picked(self, selector: str) -> set[str]:
        models = self.nodes.models()
        # To dbt, a name also picks the folder of that name.
        picked = {node.unique_id for node in models if node.name == selector}
        picked = picked or self._selected(selector) & {node.unique_id for node in models}
        if not picked:
            hint = did_you_mean(selector, [node.name for node in models])
            raise ConfigError(f"No enabled model of this project matches {selector!r}.{hint} `dbt ls` lists them.")
        return picked

    def _selected(self, selector: str) -> set[str]:
        from dbt.graph.cli import parse_difference
        from dbt.graph.selector import NodeSelector
        from dbt_common.events.contextvars import task_contextvars
        from dbt_common.exceptions import DbtBaseException

        if not selector.strip():
            return set()
        try:
            with task_contextvars(project_root=str(self.profile.project_root)):
                spec = parse_difference([selector], None)
                return set(NodeSelector(self._graph, self.nodes.manifest).get_selected(spec, warn_on_no_nodes=False))
        except DbtBaseException as error:
            raise ConfigError(f"{selector!r} is not a valid selector: {getattr(error, 'msg', error)}") from None


def _parsed_last() -> Nodes:
    from dbt.adapters.factory import get_adapter_by_type

    adapter: Any = get_adapter_by_type("smartlake")
    return Nodes(adapter.get_macro_resolver(), adapter.config)


def _selector_of(node: Any) -> str:
    """A name alone also picks the folder of that name."""
    return f"fqn:{'.'.join(node.fqn)},file:{Path(node.original_file_path).name}"
