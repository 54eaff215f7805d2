"""Keeping a CI run's statements inside its own schemas. What is not known to stay inside them is refused."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.sql import verbs
from dbt_smartlake.sql.quoting import unquote
from dbt_smartlake.sql.tokens import tokens

_SCHEMAS = {"schema", "database", "namespace"}
#: What may stand between a statement's first word and the name of what it changes.
_BEFORE_THE_NAME = {
    *_SCHEMAS,
    *("or", "replace", "external", "table", "view", "function", "if", "not", "exists", "into", "overwrite"),
    *("from", "with", "evolution", "on", "to", "delta", "repair"),
}
#: Options with which a table in one schema stands for rows that lie anywhere.
_ELSEWHERE = re.compile(r"""["'`]?(option\.)?(path|paths|location|url)["'`]?""")
#: A truncate model's view reads a source's folder through such a table, which may be defined and never written.
_OVER_A_FOLDER = re.compile(r"__smartlake\.[^.]+__folder$")
#: Functions that call a method of Java's, and the classes for which queries commonly do.
_INTO_JAVA = {"reflect", "try_reflect", "java_method"}
_HARMLESS = re.compile(r"""["']java\.(time\.\w+|util\.uuid|lang\.(math|integer|long)|net\.url(de|en)coder)["']""")


def is_inside(schema: str, ci_schema: str) -> bool:
    """Whether it is the CI run's schema, or one that is named after it."""
    return f"{schema.lower()}_".startswith(f"{ci_schema.lower()}_")


def own_folder(location: str, ci_schema: str) -> str | None:
    """The folder of one of the run's schemas that holds the location, if any does."""
    steps = location.split("/")
    found = (at for at, step in enumerate(steps) if is_inside(step.removesuffix(".db"), ci_schema))
    at = next(found, None)
    return None if at is None or ".." in steps else "/".join(steps[: at + 1])


def check_confined(statement: str, ci_schema: str) -> None:
    found = tokens(statement)
    words = [token.text.lower() for token in found if token.text != ";"]
    unreadable = ["what cannot be told from its text"] if found and found[-1].is_unclosed else []
    for outside in (*_outside(words, ci_schema), *unreadable):
        raise SmartlakeError(
            f"A CI run changes only its own schemas, and this statement would change {outside}. It was not run.\n"
            "Name the table by {{ this }} or {{ target.schema }}, or leave the statement out of CI runs with "
            "{% if not env_var('SMARTLAKE_CI_SCHEMA', '') %}. In Python, use dbt.this and os.environ."
        )


def code_of_its_own(statement: str) -> str | None:
    """What in the statement would have Spark run a program or Java, if anything would."""
    words = [token.text.lower() for token in tokens(statement)]
    for word, after, then, last in zip(words, words[1:], [*words[2:], ""], [*words[3:], "", ""], strict=False):
        if unquote(word) in _INTO_JAVA and after == "(" and not (_HARMLESS.fullmatch(then) and last == ","):
            return f"The function {word}"
        if word == "using" and (after[0] in "'\"" or (after == "jar" and then.startswith(("'", '"')))):
            return "A function from a jar" if after == "jar" else "A TRANSFORM's command"
    return None


def _outside(words: Sequence[str], ci_schema: str) -> Iterator[str]:
    if not words or words[0] in verbs.READS | verbs.OF_THE_SESSION or _is_temporary(words):
        return
    if words[0] in verbs.LEAD_INS:
        starts = verbs.late_writes(words)
    elif words[0] in verbs.OF_ROWS | verbs.DEFINITIONS | verbs.UPKEEP:
        starts = [0]
    else:
        yield f"whatever {words[0].upper()} leads to"
        return
    if words[0] == "alter":
        starts += [at + 1 for at, pair in enumerate(pairwise(words)) if pair == ("rename", "to")]
    for start in starts:
        name, is_schema = _name_after(words, start)
        over_a_folder = bool(_OVER_A_FOLDER.search(".".join(name)))
        if not _is_own(name, is_schema, ci_schema) or (over_a_folder and words[start] not in ("create", "drop")):
            yield ".".join(name)
        elif words[start] in verbs.DEFINITIONS and not (over_a_folder and "select" not in words):
            yield from _foreign_storage(words, ci_schema)


def _is_temporary(words: Sequence[str]) -> bool:
    # dbt drops its temporary views by their bare names.
    if re.fullmatch(r"drop (view|table) (if exists )?(\w+__dbt_tmp\w*|`[^`/]+__dbt_tmp\w*`)", " ".join(words[:6])):
        return True
    return bool(re.match(r"(create (or replace )?(global )?|drop )temp(orary)? ", " ".join(words[:6])))


def _name_after(words: Sequence[str], start: int) -> tuple[list[str], bool]:
    """The parts of the name that follows a verb, and whether it is a schema's."""
    at = start + 1
    while at + 1 < len(words) and words[at] in _BEFORE_THE_NAME and words[at + 1] != ".":
        at += 1
    is_schema = words[start] != "merge" and not _SCHEMAS.isdisjoint(words[start:at])
    parts = list(words[at : at + 1])
    while at + 2 < len(words) and words[at + 1] == ".":
        at += 2
        parts.append(words[at])
    return [unquote(part) for part in parts], is_schema


def _is_own(name: Sequence[str], is_schema: bool, ci_schema: str) -> bool:
    if name and "/" in name[-1]:
        return own_folder(name[-1], ci_schema) is not None
    # A table's bare name means whatever the session's current schema makes of it.
    schema = name[-1:] if is_schema else name[-2:-1]
    return bool(schema) and is_inside(schema[0], ci_schema)


def _foreign_storage(words: Sequence[str], ci_schema: str) -> Iterator[str]:
    in_options = False
    for before, word in pairwise(words):
        if before == "location" and word[-1] in "'\"" and own_folder(word[:-1], ci_schema) is None:
            yield f"the folder {word}"
        if in_options and before in ("(", ",") and _ELSEWHERE.fullmatch(word):
            yield f"what its option {word} names"
        opens = word == "(" and before in ("options", "serdeproperties", "tblproperties")
        in_options = opens or (in_options and word != ")")
