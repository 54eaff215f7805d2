"""A model's rows for many extracts at once. Each extract gives the rows that it would give alone.

Planning a model costs far more than running it on a small extract. So a SQL model is planned once, as a lateral
subquery on each extract's time, which Spark turns into one pass over all of them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config import transformers as kinds
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import columns, resolve
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.pipeline import validate
from dbt_smartlake.pipeline.bad_values import BadValues
from dbt_smartlake.pipeline.model_rows import model_rows, steps
from dbt_smartlake.pipeline.reading.read_plan import ReadPlan
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.modes.base import EXTRACT, Extracts
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.spark.user_sql import planned
from dbt_smartlake.sql.quoting import enclosed, literal
from dbt_smartlake.sql.rewrite import replace_relations, without_terminator

_EACH = "_smartlake_each"


@contextmanager
def about_extract(time: datetime) -> Iterator[None]:
    try:
        yield
    except (ConfigError, ValidationFailed, SparkError) as error:
        error.args = (f"The extract of {time.isoformat()}: {error}",)
        raise


class ManyExtracts:
    def __init__(
        self,
        target: TargetTable,
        reading: ReadPlan,
        transformed: Callable[[DataFrame], DataFrame],
        bad_values: BadValues,
    ) -> None:
        self._bad_values = bad_values
        self._target, self._reading, self._transformed = target, reading, transformed
        self._session = target.lake.session

    def rows(self, runs: Sequence[Extracts]) -> DataFrame:
        """With the column EXTRACT. They are checkpointed."""
        views: dict[datetime, str] = {}
        for run in runs:
            views |= self._at_once(run) or self._one_by_one(run)
        with spark_errors():
            schemas = {time: self._session.spark.table(view).drop(EXTRACT).schema for time, view in views.items()}
        whole = self._whole_schema(schemas)
        each = (f"SELECT {columns('r', schemas[time], whole)}, {EXTRACT} FROM {view} r" for time, view in views.items())
        return self._session.sql(" UNION ALL ".join(each))

    def _at_once(self, run: Extracts) -> dict[datetime, str]:
        """Empty where the model cannot be run so."""
        model, session = self._target.model, self._session
        if not (run.together and model.language == "sql" and self._passes_columns_on()) or self._bad_values.is_on:
            return {}
        main = run.together()
        binder = self._reading.bind_extracts(main, [each for held in run.partitions.values() for each in held])
        if any(binder.is_narrowed(each) for each in model.inputs if each != main.source):
            return {}
        one = (
            f"(SELECT * EXCEPT ({EXTRACT}) FROM {binder.view(main.source.relation)} WHERE {EXTRACT} = {_EACH}.{_EACH})"
        )
        code = without_terminator(model.code)
        code = replace_relations(code, lambda name: one if name.key == main.source.relation.key else binder.view(name))
        times = ", ".join(f"({literal(time)})" for time in run.each)
        query = (
            f"SELECT model.*, {_EACH}.{_EACH} AS {EXTRACT} FROM (VALUES {times}) {_EACH}({_EACH}), "
            f"LATERAL {enclosed(code)} model"
        )
        try:
            return {min(run.each): session.checkpoint(self._transformed(planned(session, query)), "extracts")}
        except SparkError:  # Spark does not take every query so. If the input is at fault, that shows again.
            session.check_not_cancelled()
            return {}

    def _passes_columns_on(self) -> bool:
        """Whether the transformers work row by row, keep EXTRACT, and take no note of it."""
        own = [step for _, step in steps(self._target.config)]
        return not any(isinstance(step, kinds.Sql | kinds.Python) or "*" in step.model_dump_json() for step in own)

    def _one_by_one(self, run: Extracts) -> dict[datetime, str]:
        target, views = self._target, {}
        for time, main in run.each.items():
            with about_extract(time), spark_errors():
                binder = self._reading.bind_extracts(main, run.partitions[time])
                rows = self._transformed(model_rows(target.lake, target.model, binder))
                self._bad_values.look_in(binder, time)
                dated = rows.selectExpr("*", f"{literal(time)} AS {EXTRACT}")
                views[time] = self._session.checkpoint(dated, "extract")
        return views

    def _whole_schema(self, schemas: Mapping[datetime, T.StructType]) -> T.StructType:
        """All of their columns. Each extract must be one that the table could take after those before it."""
        target, config = self._target, self._target.config
        changing = [next(same) for _, same in itertools.groupby(schemas.items(), key=lambda each: each[1])]
        whole = changing[0][1]
        for at, (time, schema) in enumerate(changing if changing[1:] else ()):
            with about_extract(time):
                resolve(schema, config.unique_key, "unique_key")
                validate.checked_plan(target, schema)
                plan = plan_schema(whole, schema, config) if at else plan_schema(None, schema)
                if plan.dropped and not target.is_late:
                    raise ValidationFailed("It drops columns.", "Load the extracts one by one.")
                whole = plan.written
        return whole
