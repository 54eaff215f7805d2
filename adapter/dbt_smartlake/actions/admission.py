"""What a model's rows must meet before an action sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyspark.sql import types as T

from dbt_smartlake.actions.base import Action
from dbt_smartlake.actions.model import Model
from dbt_smartlake.actions.target import Target
from dbt_smartlake.checks.contract import check_contract
from dbt_smartlake.engine.session import Session, spark_errors
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs.batch import Effect, Scope
from dbt_smartlake.tables.declared import check_schema_min
from dbt_smartlake.tables.evolution import SchemaPlan
from dbt_smartlake.tables.plain import constrained

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def check_scope(action: Action[Any], scope: Scope) -> None:
    if scope.additions and action.effect is Effect.OVERWRITES:
        raise LoadRefused(
            "The input holds only what is new, and overwriting would lose the rest.",
            "Set save_mode to append or merge.",
        )


def checked_plan(session: Session, model: Model, action: Action[Any], target: Target, rows: DataFrame) -> SchemaPlan:
    """How the rows' columns go into the table, if they meet `schema_min` and the contract."""
    with spark_errors():
        incoming = rows.schema
    unstored = action.unstored_columns(incoming, target.continued.schema if target.continued else None)
    stored = T.StructType([field for field in incoming if field.name not in unstored])
    technical = T.StructType(list(action.technical_columns().values()))
    plan = target.plan_schema(stored)
    plan.incoming = incoming
    if action.config.schema_min:
        check_schema_min(session, T.StructType([*stored, *technical]), action.config.schema_min, "The model")
    if model.contract:
        check_contract(session, stored, model.contract.types, technical)
    return plan


def constrained_view(session: Session, model: Model, rows: DataFrame) -> str:
    """A view of the rows that fails, as it is read, on one that breaks a constraint of the contract."""
    view = session.view(rows, "model")
    if model.contract and model.contract.constraints:
        return session.view(session.sql(constrained(f"SELECT * FROM {view}", model.contract.constraints)), "model")
    return view
