"""What the macros ask of the adapter. Each call is handed on to the library."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.contracts.relation import RelationType
from dbt.adapters.smartlake.connections import SmartlakeResponse, logger
from dbt.adapters.smartlake.context import for_macros, warn
from dbt.adapters.smartlake.protection import ProtectionMixin
from dbt.adapters.smartlake.relation import table_name
from dbt_common.exceptions import CompilationError

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.errors import ConfigError, SmartlakeError, ValidationFailed
from dbt_smartlake.project.manifest import relation_of
from dbt_smartlake.project.runs import command
from dbt_smartlake.sql.quoting import setting_text

if TYPE_CHECKING:
    from dbt_smartlake.checks.data_tests import DataTest


class MacroCallsMixin(ProtectionMixin):
    @for_macros
    def smartlake_run(
        self, unique_id: str, code: str, full_refresh: bool, dry: bool = False
    ) -> tuple[SmartlakeResponse, str]:
        """Gives dbt's response, and the statements that were run. Only a truncate model can be run `dry`."""
        from dbt_smartlake.materializations.registry import materialization
        from dbt_smartlake.materializations.stream.status_files import is_started
        from dbt_smartlake.pipeline import runner

        lake, model = self._lake(), self.smartlake_model(unique_id, code)
        model = replace(model, tests=lambda view: self._data_tests(unique_id, view))
        run = self._current_run()
        dates_each_load = not run.names_time and is_started(lake.profile, model.relation.key)
        run = run.model_copy(update={"full_refresh": full_refresh, "dates_each_load": dates_each_load})
        with lake.session.recording(lambda statement: logger.debug("{}", statement)) as statements:
            try:
                if dry:
                    from dbt_smartlake.materializations.truncate.materialization import dry_run

                    result = dry_run(lake, model, run)
                else:
                    result = runner.run(materialization(lake, model, run))
            except (ConfigError, ValidationFailed) as error:
                raise SmartlakeError(f"{model.name}: {error}") from None
        written = int(result.metrics.get("records_written", 0))
        response = SmartlakeResponse(result.message, result.code, written, metrics=result.metrics)
        return response, "".join(f"{statement};\n\n" for statement in statements)

    def _data_tests(self, unique_id: str, view: str) -> list[DataTest]:
        """Whatever their macros ask about the model's table, the `view` answers."""
        from dbt.compilation import Compiler

        from dbt_smartlake.project.model_tests import data_tests, standing_in, tests_of

        nodes, compiler, log = self._nodes(), Compiler(self.config), self._lake().log
        model = nodes.manifest.nodes[unique_id]
        self._stand_in.bind = lambda sql: standing_in(sql, model, view)
        try:
            tests = map(copy.deepcopy, tests_of(nodes, model, log))
            compiled = (compiler.compile_node(each, nodes.manifest, write=False) for each in tests)
            return data_tests(model, compiled, self._bind_sources, log)
        finally:
            del self._stand_in.bind

    @for_macros
    def smartlake_truncate(self, model: object, dry_run: object) -> None:
        """Truncate on demand, as the model says."""
        from dbt.compilation import Compiler

        # These commands evaluate a hook's or a model's macros without meaning to run it.
        if command() in ("compile", "generate", "show"):
            return
        if setting_text(dry_run).lower() not in ("true", "false"):
            raise ConfigError(f"smartlake_truncate: dry_run must be true or false, not {dry_run!r}.")
        dry, node, lake = setting_text(dry_run).lower() == "true", self._nodes().truncate_model(model), self._lake()
        code = Compiler(self.config).compile_node(node, self._nodes().manifest, write=False).compiled_code
        if not dry:
            self._guard(relation_of(node), "this truncate", look_in_folder=False)
            listing.create_schema(lake.session, lake.profile, relation_of(node).namespace)
        response, _ = self.smartlake_run(node.unique_id, code or "", False, dry)
        lake.log(f"{node.name}: {response}")

    @for_macros
    def smartlake_existing(self, relation: BaseRelation) -> BaseRelation | None:
        """As `get_relation`, and also a table that has come into the catalog since dbt listed it."""
        found = self.get_relation(relation.database or "", relation.schema or "", relation.identifier or "")
        if found is None and self.get_columns_in_relation(relation):
            found = relation.incorporate(type=RelationType("table"))
            self.cache_added(found)
        return found

    @for_macros
    def smartlake_builtin(self, step: str, relation: BaseRelation, model: Mapping[str, Any], *arguments: Any) -> Any:
        from dbt_smartlake.materializations.builtin.node import BuiltinNode, CompilationFailed

        def execute(statement: str) -> object:
            return self.connections.execute(statement)[0]

        node = BuiltinNode(self._lake(), table_name(relation), model, self._current_run(), self._bind_sources, execute)
        given = [table_name(each) if isinstance(each, BaseRelation) else each for each in arguments]
        try:
            return node.step(step, *given)
        except CompilationFailed as error:
            raise CompilationError(str(error)) from None

    @for_macros
    def smartlake_model(self, unique_id: str, code: str) -> Any:
        from dbt_smartlake.project.models import model_of

        return model_of(self._nodes(), self._nodes().manifest.nodes[unique_id], code)

    @for_macros
    def smartlake_seed_path(self, model: Mapping[str, Any]) -> Path:
        # `root_path` is where the seed was parsed, which is elsewhere once the project has been copied.
        root = self.connections.profile.project_root
        if model["package_name"] != self.config.project_name:
            root = root / self.config.packages_install_path / model["package_name"]
        path: Path = root / model["original_file_path"]
        return path if path.exists() else Path(model["root_path"], model["original_file_path"])

    @for_macros
    def smartlake_history(self, query: str, relation: object, *arguments: object) -> Any:
        """`query` names a method of `HistoryQueries`."""
        from dbt_smartlake.project.history_macros import HistoryQueries

        return getattr(HistoryQueries(self._lake(), self._nodes(), str(relation)), query)(*arguments)

    @for_macros
    def smartlake_package(self, query: str, *arguments: object) -> Any:
        """`query` names a method of `PackageQueries`."""
        from dbt_smartlake.project.package_queries import PackageQueries

        return getattr(PackageQueries(self), query)(*arguments)

    @for_macros
    def smartlake_query(self, query: str, relation: object, *arguments: object) -> Any:
        """`query` names a method of `RelationQueries`."""
        from dbt_smartlake.project.data_tests import RelationQueries

        lake, nodes, audit_buffer = self._lake(), self._nodes(), self._audit_buffer()
        queries = RelationQueries(lake, nodes, audit_buffer, self._bind_sources, self._current_run, warn, str(relation))
        return getattr(queries, query)(*arguments)

    @for_macros
    def smartlake_output_name(self, relation: BaseRelation, name: str) -> str:
        return self._nodes().output_of(table_name(relation), name).name
