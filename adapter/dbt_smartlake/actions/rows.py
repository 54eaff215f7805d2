"""The pipeline's "model" step: running its SQL or its Python on the bound inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.actions.model import Model
from dbt_smartlake.engine import statements
from dbt_smartlake.inputs.binder import Binder
from dbt_smartlake.inputs.python_model import PythonModel
from dbt_smartlake.inputs.rewriting import without_terminator
from dbt_smartlake.tables.lake import Lake

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def model_rows(lake: Lake, model: Model, binder: Binder) -> DataFrame:
    if model.language == "python":
        python = PythonModel(lake, model.name, model.path, model.code, model.config)
        return python.frame(python.call(binder))
    return statements.planned(lake.session, binder.bind(without_terminator(model.code)))
