"""Whether a query can be right on some of an input's rows alone, judged by Spark's own plan of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dbt_smartlake.engine.session import spark_errors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LINE = re.compile(r"((?:[: ]  )*[:+]- )?[!']?([A-Z]\w+)(.*)")
_ROW_WISE = re.compile(
    "Project|Filter|SubqueryAlias|View|Generate|Sort|ResolvedHint|Repartition.*|RebalancePartitions|Union|Join|"
    "LateralJoin|Expand|PipeOperator"
)
_NAMES = {"Aggregate": "an aggregate", "Window": "a window", "GlobalLimit": "a limit", "LocalLimit": "a limit"}
_PYTHON = "Python (if that works row by row, set row_wise: true in the mode)"


class NotRowWise(Exception):
    """Names the part of the query that needs more than a row."""

    def __init__(self, part: str, opaque: bool = False) -> None:
        super().__init__(part)
        #: Whether it is the user's own code, which may be row-wise after all.
        self.opaque = opaque


@dataclass
class _Node:
    kind: str
    rest: str
    depth: int
    children: list[_Node] = field(default_factory=list)
    subqueries: list[_Node] = field(default_factory=list)


def check_row_wise(rows: DataFrame, view: str) -> None:
    """Anything may be done to other inputs, such as a lookup. `view` must pass through row by row."""
    with spark_errors():
        # Without the limit, Spark would go on to plan its scans, which lists the files of every input.
        plans: str = rows.limit(0)._explain_string(extended=True)  # type: ignore[operator]
    nodes = _parse(plans.split("== Analyzed Logical Plan ==")[1].split("== Optimized Logical Plan ==")[0])
    definitions = {_number(node): node.children[0] for node in nodes if node.kind == "CTERelationDef"}

    def reads(node: _Node) -> bool:
        if node.kind == "View" and view.lower() in node.rest.lower():
            return True
        if node.kind == "CTERelationRef":
            return _number(node) in definitions and reads(definitions[_number(node)])
        if node.kind == "WithCTE":
            return reads(node.children[-1])
        if any(map(reads, node.subqueries)):
            raise NotRowWise("a subquery")
        sides = [reads(child) for child in node.children]
        if any(sides):
            _check(node, sides)
        return any(sides)

    limit = next(node for node in nodes if node.kind == "LocalLimit" and node.depth == 1)
    if not reads(limit.children[0]):
        raise NotRowWise(_PYTHON, opaque=True)


def _check(node: _Node, sides: list[bool]) -> None:
    if node.kind in ("MapInPandas", "MapInArrow"):
        raise NotRowWise(_PYTHON, opaque=True)
    if not _ROW_WISE.fullmatch(node.kind):
        raise NotRowWise(_NAMES.get(node.kind, node.kind.upper()))
    if node.kind == "Union" and not all(sides):
        raise NotRowWise("a union with other rows")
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
