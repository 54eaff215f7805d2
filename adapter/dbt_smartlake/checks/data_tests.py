"""dbt's data tests, run before the commit on the rows that the table would have."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dbt_smartlake.checks.row_checks import shown_row
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import enclosed

_SHOWN_ROWS = 3


@dataclass(frozen=True)
class DataTest:
    name: str
    #: For its failing rows.
    query: str
    #: As in dbt. `error_if` is None for a test that only warns.
    fail_calc: str
    warn_if: str
    error_if: str | None
    limit: int | None


#: Gives a model's tests, on a view that stands in for its table.
DataTests = Callable[[str], Iterable[DataTest]]


def run_data_tests(lake: Lake, model: str, tests: Iterable[DataTest]) -> None:
    failed = []
    for test in tests:
        rows = enclosed(f"SELECT * FROM {enclosed(test.query)} LIMIT {test.limit or 'ALL'}")
        error = f"{test.fail_calc} {test.error_if}" if test.error_if else "FALSE"
        judged = f"{test.fail_calc} AS failures, {test.fail_calc} {test.warn_if} AS warns, {error} AS fails"
        try:
            found = lake.session.rows(f"SELECT {judged} FROM {rows} dbt_internal_test")[0]
        except SparkError as problem:
            problem.args = (f"The test {test.name} could not be run before the commit: {problem}",)
            raise
        if found["fails"]:
            failed.append(f"{test.name} has {found['failures']} failures, such as {_some(lake, rows)}")
        elif found["warns"]:
            lake.log(f"{model}: warning: the test {test.name} has {found['failures']} failures.")
    if failed:
        raise ValidationFailed(
            f"The table would fail {len(failed)} of its tests after this load: {'. '.join(failed)}.",
            "Correct the input or the model. To let such rows in, give the test severity: warn.",
        )


def _some(lake: Lake, rows: str) -> str:
    with spark_errors():
        frame = lake.session.sql(f"SELECT * FROM {rows} LIMIT {_SHOWN_ROWS}")
        # A test may return two columns of one name.
        frame = frame.toDF(*(name + "'" * frame.columns[:at].count(name) for at, name in enumerate(frame.columns)))
        return "; ".join(row[0] for row in frame.selectExpr(shown_row(frame.schema)).collect())
