"""The one place where names and values become Spark SQL."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def unquote(name: str) -> str:
    """One without back-quotes stays as it is."""
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def quote_path(parts: Iterable[str]) -> str:
    return ".".join(map(quote, parts))


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"CAST('{value!r}' AS DOUBLE)"
    if isinstance(value, Decimal):
        return f"{value:f}BD"
    if isinstance(value, datetime):
        return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat(sep=' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    # Spark replaces ${name} even inside a string, so the dollar sign goes as an escape.
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'").replace("${", "\\u0024{") + "'"


def key_values(pairs: Mapping[str, object]) -> str:
    """The inside of TBLPROPERTIES (…), OPTIONS (…) or WITH (…)."""
    return ", ".join(f"{literal(key)} = {literal(setting_text(value))}" for key, value in pairs.items())


def select_list(values: Mapping[str, str]) -> str:
    return ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())


def time_as_text(time: datetime) -> str:
    """A bound for ISO dates and times that are kept as text. 2024-01-31 would sort before 2024-01-31 00:00:00."""
    return literal(str(time.replace(tzinfo=None)).removesuffix(" 00:00:00"))


def setting_text(value: object) -> str:
    """A YAML value as Spark spells it in a setting or an option."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def enclosed(code: str) -> str:
    """A user's expression or query in brackets, on lines of its own so that a trailing comment ends there."""
    return f"(\n{code}\n)"


def all_of(conditions: Iterable[str]) -> str:
    return _balanced(list(conditions), "AND") or "TRUE"


def any_of(conditions: Iterable[str]) -> str:
    return _balanced(list(conditions), "OR") or "FALSE"


def _balanced(conditions: list[str], operator: str) -> str:
    # A flat chain of a thousand conditions overflows the stack of Spark's analyzer.
    if len(conditions) < 2:
        return "".join(f"({condition})" for condition in conditions)
    middle = len(conditions) // 2
    return f"({_balanced(conditions[:middle], operator)} {operator} {_balanced(conditions[middle:], operator)})"


#: Spark's name for the catalog that a name of two parts is in: the lake's own, or a Hive metastore.
SESSION_CATALOG = "spark_catalog"


def namespace_of(catalog: str | None, schema: str) -> str:
    """A schema's whole name. No catalog allows a dot in either part."""
    return f"{catalog}.{schema}" if _named(catalog) else schema


def quote_namespace(namespace: str) -> str:
    return quote_path(namespace.split("."))


def _named(catalog: str | None) -> str | None:
    return None if not catalog or catalog.lower() == SESSION_CATALOG else catalog


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str
    #: None for the SESSION_CATALOG, however that is spelled.
    catalog: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "catalog", _named(self.catalog))

    @classmethod
    def within(cls, namespace: str, name: str) -> TableName:
        catalog, _, schema = namespace.rpartition(".")
        return cls(schema, name, catalog)

    @classmethod
    def of_key(cls, key: str) -> TableName:
        return cls.within(*key.rpartition(".")[::2])

    def beside(self, name: str) -> TableName:
        """Another table of its schema."""
        return TableName(self.schema, name, self.catalog)

    @property
    def namespace(self) -> str:
        return namespace_of(self.catalog, self.schema)

    @property
    def sql(self) -> str:
        return quote_path([*filter(None, [self.catalog]), self.schema, self.name])

    @property
    def key(self) -> str:
        """The name as the catalog compares it."""
        return str(self).lower()

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}"
