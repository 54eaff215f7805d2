"""Python models under the materializations that dbt itself defines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbt.adapters.base.meta import available
from dbt.adapters.smartlake.loading import LoadingMixin
from dbt.adapters.smartlake.response import SmartlakeResponse
from dbt_common.exceptions import DbtRuntimeError

from dbt_smartlake.errors import NoData
from dbt_smartlake.project.python_nodes import check_materialized
from dbt_smartlake.project.runs import rehearsal

if TYPE_CHECKING:
    from dbt_smartlake.actions.model import Model


class PythonModelsMixin(LoadingMixin):
    @available.parse_none
    def smartlake_python_query(self, unique_id: str, code: str) -> dict[str, Any]:
        """Run the model. Gives a `query` for its rows, or else the `response` that says there are none."""
        from dbt_smartlake.actions.outcome import no_data

        nodes = self._nodes()
        with self.connections.exception_handler(code):
            check_materialized(nodes.manifest.nodes[unique_id], nodes.manifest, self.config)
            try:
                return {"query": self._python_query(nodes.model(unique_id, code))}
            except NoData as reason:
                outcome = no_data(str(reason))
        return {"query": None, "response": SmartlakeResponse(_message=outcome.message, code=outcome.code)}

    def _python_query(self, model: Model) -> str:
        from dbt_smartlake.actions.rows import model_rows
        from dbt_smartlake.inputs.binder import Binder
        from dbt_smartlake.inputs.frames import untyped_as_text

        lake = self._lake()
        rows = model_rows(lake, model, Binder(lake.session, lake.profile, model.input))
        if model.action == "table":
            rows = untyped_as_text(rows)
        # A model may get its rows from elsewhere than its inputs, which is all that --empty shrinks.
        limit = " LIMIT 0" if rehearsal() == "--empty" else ""
        return f"SELECT * FROM {lake.session.view(rows, model.name)}{limit}"

    def submit_python_job(self, parsed_model: dict[str, Any], compiled_code: str) -> Any:
        raise DbtRuntimeError(
            f"The materialization {parsed_model['config']['materialized']} submits Python to a cluster, which "
            "smartlake does not do. Use table, incremental or one of smartlake's actions."
        )
