"""Whether a query can be right on some of an input's rows alone, judged by Spark's own plan of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.spark._compat import explain
from dbt_smartlake.spark.session import Session, spark_errors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LINE = re.compile(r"((?:[: ]  )*[:+]- )?[!']?([A-Z]\w+)(.*)")
_ROW_WISE = re.compile(
    "Project|Filter|SubqueryAlias|View|Generate|Sort|ResolvedHint|Repartition.*|RebalancePartitions|Union|Join|"
    "LateralJoin|Expand|PipeOperator"
)
_NAMES = {"Aggregate": "an aggregate", "Window": "a window", "GlobalLimit": "a limit", "LocalLimit": "a limit"}
_TOTAL = re.compile(
    r"\b((try_)?(sum|avg)|count\w*|mean|min|min_by|median|mode|collect_\w+|array_agg|listagg|string_agg|std\w*|var_\w+|"
    r"variance|percentile\w*|approx_\w+|bool_\w+|any|every|some|bit_(and|or|xor)|corr|covar_\w+|regr_\w+|lag|lead|"
    r"ntile|cume_dist|percent_rank)\("
)
UNION = "a union with other rows"
_PYTHON = "Python (if that works row by row, set row_wise: true in the mode)"


class NotRowWise(Exception):
    """Names the part of the query that needs more than a row."""

    def __init__(self, part: str, opaque: bool = False) -> None:
        super().__init__(part)
        #: Whether it is the user's own code, which may be row-wise after all.
        self.opaque = opaque

    def refusal(self, rule: str) -> ConfigError:
        does = "does not read it by its ref() or source()" if self.opaque else f"puts it through {self}"
        return ConfigError(f"{rule}, and this model {does}. Move that step to a later model.")


@dataclass
class _Node:
    kind: str
    rest: str
    depth: int
    children: list[_Node] = field(default_factory=list)
    subqueries: list[_Node] = field(default_factory=list)
    reads: bool = False


def check_row_wise(rows: DataFrame, view: str) -> bool:
    """Anything may be done to other inputs, such as a lookup. `view` must pass through row by row.

    Gives whether the query only selects, and so has one row for each of `view`.
    """
    steps = _steps_that_read(rows, view)
    if not steps:
        raise NotRowWise(_PYTHON, opaque=True)
    for step in steps:
        _check(step)
    return all(step.kind in ("Project", "SubqueryAlias") for step in steps)


def total_across(session: Session, rows: DataFrame, view: str, columns: Sequence[str]) -> str | None:
    """Names a part of the query that sums up rows of `view` in groups that are not all split by `columns`.

    Picking the latest row of each group is no total, since the latest of a later load rightly replaces it.
    """
    with session.settings({"spark.sql.debug.maxToStringFields": "100000"}):
        steps = _steps_that_read(rows, view)
    for step in steps:
        if _is_total(step) and not (columns and set(columns) <= _grouped_by(step)):
            return _NAMES[step.kind]
    return None


def filters_multiplied_rows(rows: DataFrame, view: str) -> bool:
    """If so, the number of the query's rows does not show whether it leaves out some of `view`."""
    kinds = {step.kind for step in _steps_that_read(rows, view)}
    return "Filter" in kinds and not kinds.isdisjoint(("Generate", "Union", "Expand"))


def _is_total(node: _Node) -> bool:
    if node.kind not in ("Aggregate", "Window"):
        return False
    return bool(_TOTAL.search(node.rest)) or (bool(re.search(r"\bmax\(", node.rest)) and "max_by(" not in node.rest)


def _grouped_by(node: _Node) -> set[str]:
    """An aggregate lists its groups first, and a window after its functions. An empty list is left out."""
    lists = node.rest.lower().strip(" []").split("], [")
    groups = lists[:-1] if node.kind == "Aggregate" else lists[1:2]
    plain = (re.fullmatch(r"(.+)#\d+l?", each) for listed in groups[:1] for each in listed.split(", "))
    return {found[1] for found in plain if found}


def _steps_that_read(rows: DataFrame, view: str) -> list[_Node]:
    """The nodes of the analyzed plan that the rows of `view` pass through, the first step first."""
    with spark_errors():
        # Without the limit, Spark would go on to plan its scans, which lists the files of every input.
        plans = explain(rows.limit(0))
    nodes = _parse(plans.split("== Analyzed Logical Plan ==")[1].split("== Optimized Logical Plan ==")[0])
    definitions = {_number(node): node.children[0] for node in nodes if node.kind == "CTERelationDef"}
    steps = []

    def reads(node: _Node) -> bool:
        if node.kind == "CTERelationRef":
            node.reads = _number(node) in definitions and reads(definitions[_number(node)])
        elif node.kind == "WithCTE":
            node.reads = reads(node.children[-1])
        elif node.kind == "View" and view.lower() in node.rest.lower():
            node.reads = True
        elif [below for below in (*node.subqueries, *node.children) if reads(below)]:
            node.reads = True
            steps.append(node)
        return node.reads

    reads(next(node for node in nodes if node.kind == "LocalLimit" and node.depth == 1).children[0])
    return steps


def _check(node: _Node) -> None:
    if any(subquery.reads for subquery in node.subqueries):
        raise NotRowWise("a subquery")
    sides = [child.reads for child in node.children]
    if node.kind in ("MapInPandas", "MapInArrow"):
        raise NotRowWise(_PYTHON, opaque=True)
    if not _ROW_WISE.fullmatch(node.kind):
        raise NotRowWise(_NAMES.get(node.kind, node.kind.upper()))
    if node.kind == "Union" and not all(sides):
        raise NotRowWise(UNION)
    if node.kind == "Join":
        if all(sides):
            raise NotRowWise("a join with itself")
        if not re.match(r" (Inner|Cross|Left)" if sides[0] else r" (Inner|Cross|Right)", node.rest):
            raise NotRowWise("the optional side of an outer join, or the right side of a semi or anti join")


def _parse(text: str) -> list[_Node]:
    nodes: list[_Node] = []
    above: list[_Node] = []
    for line in text.splitlines():
        found = _LINE.fullmatch(line)
        # A line break in a string literal continues a node on a line without indentation.
        if found is None or (not found[1] and any(node.children for node in above)):
            continue
        node = _Node(found[2], found[3], len(found[1] or "") // 3)
        while above and above[-1].depth >= node.depth:
            above.pop()
        if above:
            (above[-1].children if node.depth == above[-1].depth + 1 else above[-1].subqueries).append(node)
        above.append(node)
        nodes.append(node)
    return nodes


def _number(node: _Node) -> str:
    return node.rest.split(",")[0].strip()
