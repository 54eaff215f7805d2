"""Replacing relations in a statement's text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import datetime

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import TableName, literal, quote, unquote
from dbt_smartlake.sql.tokens import Token, tokens

_BEFORE_A_TABLE = {"from", "join", "using", ","}
_TIME_TRAVEL = re.compile(r"(for )?(version|timestamp|system_version|system_time) as of\b")
_NOT_AN_ALIAS = re.compile(
    "anti|cluster|cross|distribute|except|full|group|having|inner|insert|intersect|join|lateral|left|limit|minus|"
    "natural|offset|on|order|pivot|right|select|semi|sort|union|unpivot|using|where|window"
)
_CLOCKS = {
    **dict.fromkeys(("current_timestamp", "now"), "{}"),
    **dict.fromkeys(("current_date", "curdate"), "CAST({} AS DATE)"),
    "localtimestamp": "CAST({} AS TIMESTAMP_NTZ)",
    "unix_timestamp": "unix_timestamp({})",
}


def without_terminator(sql: str) -> str:
    """A query without the semicolon that editors add, so that it can stand inside another."""
    found = tokens(sql) if ";" in sql else []
    return sql[: found[-1].start] if found and found[-1].text == ";" else sql


def relations(sql: str) -> list[TableName]:
    """Every back-quoted table that the statement names, in order."""
    found: list[TableName] = []
    replace_relations(sql, found.append)
    return found


def replace_relations(sql: str, replacement: Callable[[TableName], str | None]) -> str:
    """Put `replacement(name)` in place of each back-quoted name of two or three parts, outside strings and comments.

    Where the table had no alias it gets its own name as one, so that `customers.id` still resolves.
    """
    found = tokens(sql) if sql.count("`") >= 4 else []
    # Should Spark read that part after all, a name in it would stand for other rows than it is meant to.
    if found and found[-1].is_unclosed and "`.`" in found[-1].text:
        raise ConfigError(
            f"A quote or a comment is never closed in the SQL, from here on: {found[-1].text[:60]}\n"
            "Close it. Comments nest, so a /* within one needs a */ of its own, with a space after it."
        )
    words = [token.text.lower() for token in found] + [""] * 8
    pieces, copied = [], 0
    for at in range(len(found) - 2):
        if not (_is_quoted(words[at]) and words[at + 1] == "." and _is_quoted(words[at + 2])) or words[at - 1] == ".":
            continue
        name, final = _table_name(found, words, at)
        if _TIME_TRAVEL.match(" ".join(words[final + 1 : final + 5])):
            continue
        text = replacement(name)
        if text is None and name.catalog and not _is_table_reference(words, at):  # Or a column of `schema`.`table`.
            name, final = TableName(name.catalog, name.schema), at + 2
            text = replacement(name)
        if text is None:
            continue
        end = found[final].end
        if words[final + 1] == ".":
            text = quote(name.name)
        elif _is_table_reference(words, at):
            last = _end_of_table_reference(words, final)
            if not _is_alias(words[last + 1]):
                text += f"{sql[end : found[last].end]} AS {quote(name.name)}"
                end = found[last].end
        pieces += [sql[copied : found[at].start], text]
        copied = end
    return "".join(pieces) + sql[copied:]


def _table_name(found: Sequence[Token], words: list[str], at: int) -> tuple[TableName, int]:
    """The one that starts there, and where its last part is."""
    final = _final_part(words, at)
    *catalog, schema, name = (unquote(token.text) for token in found[at : final + 1 : 2])
    return TableName(schema, name, *catalog), final


def _final_part(words: list[str], at: int) -> int:
    return at + 4 if words[at + 3] == "." and _is_quoted(words[at + 4]) else at + 2


def alias_shrunk_inputs(sql: str) -> str:
    """`--empty` and `--sample` wrap each input in a nameless subquery. Give it the table's name back."""
    found = tokens(sql)
    words = [token.text.lower() for token in found] + [""] * 8
    aliases = {}
    for at in range(len(found)):
        table = at
        while words[table : table + 4] == ["(", "select", "*", "from"]:
            table += 4
        final = _final_part(words, table)
        if table > at and words[at - 1] in _BEFORE_A_TABLE and (words[table + 1], words[final + 1]) == (".", "where"):
            last = _closing_bracket(words, at)
            if last is not None and _is_quoted(words[final]) and not _is_alias(words[last + 1]):
                aliases[found[last].end] = found[final].text
    for end in sorted(aliases, reverse=True):
        sql = f"{sql[:end]} AS {aliases[end]}{sql[end:]}"
    return sql


def _closing_bracket(words: list[str], opening: int) -> int | None:
    depth = 0
    for at in range(opening, len(words)):
        depth += {"(": 1, ")": -1}.get(words[at], 0)
        if depth == 0:
            return at
    return None


def _is_quoted(word: str) -> bool:
    return len(word) > 1 and word[0] == "`"


def _is_table_reference(words: list[str], at: int) -> bool:
    while words[at - 1] == "(":
        at -= 1
    return words[at - 1] in _BEFORE_A_TABLE


def _end_of_table_reference(words: list[str], last: int) -> int:
    """A sampling clause stands between a table and its alias."""
    while words[last + 1] in ("tablesample", "repeatable") and words[last + 2] == "(":
        last = _closing_bracket(words, last + 2) or last + 2
    return last


def _is_alias(word: str) -> bool:
    return _is_quoted(word) or (bool(re.fullmatch(r"\w+", word)) and not _NOT_AN_ALIAS.fullmatch(word))


def at_one_time(sql: str, now: datetime) -> str:
    """With a literal for each reading of the clock, so that it means the same in every statement."""
    if not re.search("|".join(_CLOCKS), sql, re.IGNORECASE):
        return sql
    found = tokens(sql)
    for at, token in reversed(list(enumerate(found))):
        name, after = token.text.lower(), [each.text for each in found[at + 1 : at + 3]]
        is_bare = name.startswith("current_") and after[:1] != ["("]
        if name in _CLOCKS and (after == ["(", ")"] or is_bare) and not (at and found[at - 1].text == "."):
            end = token.end if is_bare else found[at + 2].end
            sql = f"{sql[: token.start]}{_CLOCKS[name].format(literal(now))}{sql[end:]}"
    return sql
