"""Reading `CREATE ETL [IF NOT EXISTS] name [WITH (…)] AS INSERT INTO sink (columns) SELECT …`."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from dbt_smartlake.config.base import did_you_mean, parse
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import SESSION_CATALOG, TableName
from dbt_smartlake.sql.tokens import tokens

_PROPERTIES = {
    "parallelism": "parallelism",
    "sink.ignore-update-before": "ignore_update_before",
    "sink.ignore-delete": "ignore_delete",
    "sink.null-mode": "null_mode",
    "stream.execution.checkpointing.interval": "trigger_interval",
    "stream.parallelism.default": "parallelism",
    "stream.table.exec.resource.default-parallelism": "parallelism",
}
#: Flink's names for settings that Spark has too, and the options of Delta's reader.
_STREAM_OPTIONS = {
    "table.local-time-zone": "spark.sql.session.timeZone",
    **{name.lower(): name for name in ("maxFilesPerTrigger", "maxBytesPerTrigger", "skipChangeCommits")},
    **{name.lower(): name for name in ("startingVersion", "startingTimestamp")},
}
#: Each change arrives exactly once, which meets both of Flink's modes.
_MODES = ("stream.execution.checkpointing.mode", "stream.execution.checkpointing.checkpointing-consistency-mode")
#: Stands for the target's catalog.
_LINDORM = "lindorm_table"


@dataclass(frozen=True)
class Etl:
    name: str
    if_not_exists: bool
    config: dict[str, Any]
    sink: TableName
    columns: list[str]
    source: TableName
    #: The SELECT as it was typed, before and after the source's name.
    select: tuple[str, str]
    #: Whether the SELECT's own names are the sink's.
    names_match: bool
    #: For each of the `columns`, the source's column that it copies unchanged, if there is one. None for a `*`.
    copied: list[str | None] | None


def read_statement(text: str, namespace: str, catalogs: Collection[str] = ()) -> Etl:
    """`namespace` completes a table's name. `catalogs` are those that the profile names."""
    return _Parser(text, namespace, catalogs).statement()


class _Parser:
    def __init__(self, text: str, namespace: str, catalogs: Collection[str]) -> None:
        self._text, self._tokens, self._at = text, tokens(text), 0
        self._own, self._catalogs = TableName.within(namespace, ""), {SESSION_CATALOG, *map(str.lower, catalogs)}

    def statement(self) -> Etl:
        self._expect("CREATE", "ETL")
        if_not_exists = self._peek().upper() == "IF" and self._peek(1).upper() == "NOT"
        if if_not_exists:
            self._expect("IF", "NOT", "EXISTS")
        name = self._etl_name()
        config = self._properties() if self._accept("WITH") else {}
        self._expect("AS", "INSERT", "INTO")
        sink = self._table()
        self._expect("(")
        columns = [self._column([])]
        while self._accept(","):
            columns.append(self._column(columns))
        self._expect(")")
        return Etl(name, if_not_exists, config, sink, columns, *self._select(columns))

    def _etl_name(self) -> str:
        start = self._position()
        if self._peek().startswith("`"):
            name = self._identifier("a name")
        else:
            name = re.match(r"[^\s;(]*", self._text[start:])[0]  # type: ignore[index]
            # A name may hold two hyphens, which start a comment anywhere else.
            self._tokens[self._at :] = tokens(self._text, start + len(name))
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,254}", name):
            raise self._error("a name has 1 to 255 letters, digits and . - _, and does not start with . or -", start)
        return name

    def _properties(self) -> dict[str, Any]:
        config: dict[str, Any] = {}
        seen: set[str] = set()
        self._expect("(")
        while not seen or self._accept(","):
            start = self._position()
            if not self._peek().startswith("`"):
                raise self._error("expected a property's name in backticks")
            key = self._identifier("a property")
            self._expect("=")
            value_at, value = self._position(), self._string()
            if key in seen:
                raise self._error(f"{key} is set twice", start)
            seen.add(key)
            prefix, _, rest = key.partition(".")
            if key in _MODES:
                if value.upper() not in ("EXACTLY_ONCE", "AT_LEAST_ONCE"):
                    raise self._error(f"{key} must be EXACTLY_ONCE or AT_LEAST_ONCE", value_at)
            elif _PROPERTIES.get(key) in config:
                raise self._error(f"{_PROPERTIES[key]} is set twice", start)
            elif key in _PROPERTIES:
                in_milliseconds = _PROPERTIES[key] == "trigger_interval" and value.isdecimal()
                config[_PROPERTIES[key]] = f"{value} milliseconds" if in_milliseconds else value
            elif prefix == "udf" and rest:
                config.setdefault("udfs", {})[rest] = value
            elif prefix == "stream" and (rest.startswith("spark.") or rest.lower() in _STREAM_OPTIONS):
                config.setdefault("stream_options", {})[_STREAM_OPTIONS.get(rest.lower(), rest)] = value
            elif prefix == "stream":
                known = [*(each for each in _PROPERTIES if each.startswith("stream.")), _MODES[0]]
                known += [f"stream.{name if '.' in name else spelt}" for name, spelt in _STREAM_OPTIONS.items()]
                takes = f"Remove it. Spark has {', '.join(known)} and stream.spark.*"
                raise self._error(
                    f"{key} would have no effect.{did_you_mean(key, known, cutoff=0.9) or f' {takes}'}", start
                )
            else:
                hint = did_you_mean(key, _PROPERTIES) or f" They are {', '.join(_PROPERTIES)}, udf.* and stream.*."
                raise self._error(f"{key} is not a property.{hint}".removesuffix("."), start)
            try:
                checked = parse(StreamConfig, config, key)
            except ConfigError as error:
                raise self._error(str(error).removesuffix("."), value_at) from None
            config |= {each: getattr(checked, each) for each in config if each != "trigger_interval"}
        self._expect(")")
        return config

    def _select(self, columns: list[str]) -> tuple[TableName, tuple[str, str], bool, list[str | None] | None]:
        """The last four fields of an `Etl`."""
        start = self._position()
        if self._peek().upper() != "SELECT":
            raise self._error("expected SELECT")
        ends = [token.start for token in self._tokens[self._at :] if token.text == ";"]
        if ends and self._tokens[-1].start != ends[0]:
            raise self._error("expected one statement only", ends[0])
        text = self._text[start : ends[0] if ends else None].rstrip()
        query = self._parsed(text, start)
        tables = list(query.find_all(exp.Table))
        if not isinstance(query, exp.Select) or len(tables) != 1 or not isinstance(tables[0].this, exp.Identifier):
            raise self._error("the SELECT must read one table", start)
        if query.find(exp.AggFunc, exp.Group, exp.Window, exp.Distinct, exp.Limit, exp.Order):
            raise self._error("the SELECT may only filter and map rows", start)
        if not query.is_star and len(query.selects) != len(columns):
            raise self._error(f"INSERT names {len(columns)} columns, but SELECT gives {len(query.selects)}", start)
        parts = tables[0].parts
        first, last = parts[0].meta["start"], parts[-1].meta["end"] + 1
        source = self._name([part.name for part in parts], start + first)
        names_match = [each.lower() for each in query.named_selects] == [each.lower() for each in columns]
        values = [each.unalias() for each in query.selects]
        own = ("", tables[0].alias_or_name.lower())  # Any other qualifier is a struct.
        copied = [each.name if isinstance(each, exp.Column) and each.table.lower() in own else None for each in values]
        if query.is_star:  # Beside other values, it leaves their places unknown.
            copied = [None] * len(columns)
        is_all = len(values) == 1 and query.is_star and not any(values[0].args.values())
        return source, (text[:first], text[last:]), names_match, None if is_all else copied

    def _parsed(self, text: str, start: int) -> Any:
        try:
            return sqlglot.parse_one(text, read="spark")
        except sqlglot.ParseError as error:
            first = error.errors[0]
            line = sum(len(each) for each in text.splitlines(keepends=True)[: first["line"] - 1])
            at = start + line + max(0, first["col"] - len(first["highlight"]))
            raise self._error(f"the SELECT is not valid at {first['highlight']!r}", at) from None
        except sqlglot.errors.SqlglotError:
            raise self._error("the SELECT has a quote or a comment that is not closed", start) from None

    def _table(self) -> TableName:
        start, parts = self._position(), [self._identifier("a table")]
        while self._accept("."):
            parts.append(self._identifier("a table"))
        return self._name(parts, start)

    def _name(self, parts: list[str], start: int) -> TableName:
        catalog = parts[0].lower() if parts[2:] else _LINDORM
        if len(parts) > 3 or catalog not in (_LINDORM, *self._catalogs):
            raise self._error(f"{parts[0]} is not a catalog. Leave it out, or write lindorm_table", start)
        if not all(re.fullmatch(r"\w+", part, re.ASCII) for part in parts):
            raise self._error("the names of schemas and tables have only letters, digits and _", start)
        schema = parts[-2] if parts[1:] else self._own.schema
        return TableName(schema, parts[-1], self._own.catalog if catalog == _LINDORM else catalog)

    def _column(self, before: list[str]) -> str:
        start, name = self._position(), self._identifier("a column")
        if name.lower() in map(str.lower, before):
            raise self._error(f"{name} is named twice", start)
        return name

    def _identifier(self, what: str) -> str:
        word = self._peek()
        if not re.fullmatch(r"\w+|`.+`", word, re.DOTALL):
            raise self._error(f"expected {what}")
        self._at += 1
        return word[1:-1].replace("``", "`") if word[0] == "`" else word

    def _string(self) -> str:
        start = self._position()
        found = re.compile(r"'((?:''|[^'])*)'").match(self._text, start)
        if found is None:
            raise self._error("expected a value in single quotes")
        self._tokens[self._at :] = tokens(self._text, found.end())
        return found[1].replace("''", "'")

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead].text if self._at + ahead < len(self._tokens) else ""

    def _position(self) -> int:
        return self._tokens[self._at].start if self._at < len(self._tokens) else len(self._text.rstrip())

    def _accept(self, word: str) -> bool:
        found = self._peek().upper() == word
        self._at += found
        return found

    def _expect(self, *words: str) -> None:
        for word in words:
            if not self._accept(word):
                raise self._error(f"expected {word}, found {self._peek() or 'the end'}")

    def _error(self, problem: str, position: int | None = None) -> ConfigError:
        before = self._text[: self._position() if position is None else position].split("\n")
        line = self._text.split("\n")[len(before) - 1].rstrip()
        ending = "" if problem.endswith("?") else "."
        return ConfigError(
            f"Line {len(before)}, column {len(before[-1]) + 1}: {problem}{ending}\n  {line}\n  {' ' * len(before[-1])}^"
        )
