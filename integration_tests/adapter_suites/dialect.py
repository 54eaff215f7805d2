"""The suites' fixtures are written for Postgres. This says the same to Spark."""

from __future__ import annotations

import re
from typing import Any

_ANYWHERE = {
    r"(?i)(::|\bas |data_type: )(text|varchar)\b(?!\()": r"\1string",
    r"(?i)\btimestamp with(out)? time zone\b": "timestamp",
    r'\bas "(\w+)"': r"as `\1`",
    r'"varchar"\)': '"string")',
    r"(?i)\bdouble precision\b": "double",
    r"\{\{ *target\.database *\}\}\.": "",
}
_IN_STATEMENTS = {
    r"(\{database\}|\bNone)\.": "",
    r'"(\w+|\{schema\})"': r"`\1`",
    r"(?i)\b(text\b|varchar\(\d+\))": "string",
    r"(?i)\bprimary key\b": "",
    r"(?i)\bmaterialized view\b": "view",
    r"(?i) default null$": "",
    # Delta adds no column with a default, so the rows get its value afterwards.
    r"(?i)^alter table (\S+) add column (\w+) (\w+) default (.+)$": r"alter table \1 add column \2 \3;"
    r"update \1 set \2 = \4",
    r"(?i)^(drop table .*) cascade$": r"\1",
}


def files(content: Any) -> Any:
    """A project's file, or a folder of them by name."""
    if isinstance(content, dict):
        return {name: each if name.endswith((".csv", ".py")) else files(each) for name, each in content.items()}
    return _replaced(content, _ANYWHERE) if isinstance(content, str) else content


def statements(script: str) -> list[str]:
    """What a test runs by itself. Spark takes one statement at a time."""
    parts = (part.strip() for part in re.sub(r"--.*", "", script).split(";"))
    return [each for part in parts if part for each in _replaced(part, _ANYWHERE | _IN_STATEMENTS).split(";")]


def _replaced(text: str, rules: dict[str, str]) -> str:
    for pattern, replacement in rules.items():
        text = re.sub(pattern, replacement, text)
    return text
