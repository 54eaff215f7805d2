"""The words with which Spark's statements begin, by what they do."""

from __future__ import annotations

from collections.abc import Sequence

READS = {"select", "values", "table", "show", "describe", "desc", "explain"}
#: These begin a query, unless a write comes later.
LEAD_INS = {"with", "from", "("}
OF_ROWS = {"insert", "update", "delete", "merge"}
DEFINITIONS = {"create", "replace", "alter"}
UPKEEP = {"drop", "truncate", "comment", "optimize", "vacuum", "analyze", "restore", "reorg", "msck", "convert"}
OF_THE_SESSION = {"set", "reset", "use", "declare", "refresh", "cache", "uncache", "clear"}


def late_writes(words: Sequence[str]) -> list[int]:
    """Where writes begin after a lead-in. Spark reserves none of their words, so each alone may be a column's name."""
    return [
        at
        for at, (before, word, after) in enumerate(zip(words, words[1:], words[2:], strict=False), 1)
        if (word == "insert" and after in ("into", "overwrite")) or (before == ")" and word in OF_ROWS)
    ]
