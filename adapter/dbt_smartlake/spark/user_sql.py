"""Running SQL that a user wrote, and telling from its words what it does."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dbt_smartlake.spark._compat import to_arrow
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql import verbs
from dbt_smartlake.sql.tokens import tokens, words

if TYPE_CHECKING:
    import pyarrow
    from pyspark.sql import DataFrame

_OPAQUE_TYPES = {"variant", "yearmonthinterval", "interval"}
_READS = verbs.READS | verbs.LEAD_INS


def planned(session: Session, query: str) -> DataFrame:
    """As `session.sql`, but the one round trip that checks a query also brings its schema."""
    if not is_query(query):  # Only `sql` runs a command exactly once.
        return session.sql(query)
    frame = session.lazy_sql(query)
    with spark_errors():
        frame.schema  # noqa: B018
    return frame


def run(session: Session, statement: str, fetch: bool, limit: int | None = None) -> pyarrow.Table | None:
    """The statement's result, or None where it has none worth another round trip."""
    frame = session.sql(statement)
    # Spark has run a command by now, but only planned a query, which a hook may run for its errors.
    if not fetch and _first_words(statement)[0] not in _READS | verbs.OF_ROWS:
        return None
    with spark_errors():
        return to_arrow(readable(frame.limit(limit) if limit and limit > 0 else frame))


def does_nothing(statement: str) -> bool:
    """Comments alone, or the transaction control that dbt puts around hooks."""
    return _first_words(statement) in ([], ["begin"], ["commit"])


def alters_session(statement: str) -> bool:
    """Whether it may leave a setting, a current schema, a variable or a temporary object behind."""
    first, *rest = _first_words(statement)
    if first == "create":
        return "temp" in rest or "temporary" in rest
    return first not in _READS | verbs.OF_ROWS | verbs.DEFINITIONS | verbs.UPKEEP


def only_reads(statement: str) -> bool:
    found = tokens(statement)
    lowered = [token.text.lower() for token in found]
    if lowered[:1] in (["with"], ["from"]):
        return not found[-1].is_unclosed and not verbs.late_writes(lowered)
    return not lowered or lowered[0] in _READS


def is_query(statement: str) -> bool:
    """Whether it can stand inside another statement, which SHOW and DESCRIBE cannot."""
    if re.match(r"\s*select\b", statement, re.IGNORECASE):
        return True
    return words(statement)[:1] in (["select"], ["with"], ["("]) and only_reads(statement)


def _first_words(statement: str) -> list[str]:
    return [word for word in words(statement) if word != ";"][:5]


def readable(frame: DataFrame) -> DataFrame:
    """As text, the columns that Arrow cannot carry or carries only as bytes."""
    opaque = [field.dataType.typeName() in _OPAQUE_TYPES for field in frame.schema.fields]
    if not any(opaque):
        return frame
    numbered = frame.toDF(*(f"c{index}" for index in range(len(opaque))))
    casts = (f"string(c{index})" if as_text else f"c{index}" for index, as_text in enumerate(opaque))
    return numbered.selectExpr(*casts).toDF(*frame.columns)
