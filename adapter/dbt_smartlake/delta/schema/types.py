"""Spark types as SQL: spelling them, converting between them and comparing their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pyspark.sql import types as T

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import literal, quote, select_list, unquote


def ddl(kind: T.DataType) -> str:
    """The whole type. `simpleString` leaves field names unquoted."""
    if isinstance(kind, T.StructType):
        return "struct<" + ", ".join(f"{quote(field.name)}: {ddl(field.dataType)}" for field in kind) + ">"
    if isinstance(kind, T.ArrayType):
        return f"array<{ddl(kind.elementType)}>"
    if isinstance(kind, T.MapType):
        return f"map<{ddl(kind.keyType)}, {ddl(kind.valueType)}>"
    return kind.simpleString()


def shown(kind: T.DataType) -> str:
    """The type in a message."""
    return ddl(kind).replace("`", "")


def storable(kind: T.DataType) -> T.DataType:
    """The type as a table keeps it: nullable throughout, and text without a length or a collation."""
    if isinstance(kind, T.StructType):
        return storable_schema(kind)
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(storable(kind.elementType))
    if isinstance(kind, T.MapType):
        return T.MapType(storable(kind.keyType), storable(kind.valueType))
    return T.StringType() if isinstance(kind, T.StringType | T.CharType | T.VarcharType) else kind


def storable_schema(schema: T.StructType) -> T.StructType:
    return T.StructType([T.StructField(field.name, storable(field.dataType)) for field in schema])


def walk(kind: T.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], T.DataType]]:
    """The type and every type inside it, each with its path as ALTER TABLE spells it."""
    yield path, kind
    if isinstance(kind, T.StructType):
        for field in kind:
            yield from walk(field.dataType, (*path, field.name))
    elif isinstance(kind, T.ArrayType):
        yield from walk(kind.elementType, (*path, "element"))
    elif isinstance(kind, T.MapType):
        yield from walk(kind.keyType, (*path, "key"))
        yield from walk(kind.valueType, (*path, "value"))


def find(schema: T.StructType, name: str) -> T.StructField | None:
    if name in schema.names:  # This search is far quicker, which tells in a table of a thousand columns.
        return schema.fields[schema.names.index(name)]
    return next((field for field in schema if field.name.lower() == name.lower()), None)


def renamed(schema: T.StructType, renames: Mapping[str, str]) -> T.StructType:
    new = {old.lower(): name for old, name in renames.items()}
    return T.StructType([T.StructField(new.get(f.name.lower(), f.name), f.dataType, True, f.metadata) for f in schema])


def resolve(schema: T.StructType, names: Sequence[str], key: str) -> list[str]:
    """The schema's own spelling of the columns that config `key` names."""
    resolved = []
    for name in names:
        field = find(schema, name) or find(schema, unquote(name))
        if field is None:
            hint = f"{did_you_mean(name, schema.names)} The columns are: {', '.join(schema.names)}."
            raise ConfigError(f"{key} names {name}, which is not a column.{hint}")
        resolved.append(field.name)
    return list(dict.fromkeys(resolved))


def convert(value: str, have: T.DataType, want: T.DataType, depth: int = 0) -> str:
    """`value` as type `want`. Struct fields go by name, and a missing one is NULL."""
    if isinstance(want, T.NullType) and not isinstance(have, T.NullType):  # Spark casts nothing to void.
        return "NULL"
    item = f"_item{depth}"
    if ddl(storable(have)) != ddl(storable(want)):
        if isinstance(have, T.StructType) and isinstance(want, T.StructType):
            fields = (f"{literal(field.name)}, {column(value, have, field, depth)}" for field in want)
            return f"IF({value} IS NULL, NULL, named_struct({', '.join(fields)}))"
        if isinstance(have, T.ArrayType) and isinstance(want, T.ArrayType):
            return f"transform({value}, {item} -> {convert(item, have.elementType, want.elementType, depth + 1)})"
        if isinstance(have, T.MapType) and isinstance(want, T.MapType):
            key = convert(f"{item}.key", have.keyType, want.keyType, depth + 1)
            entry = convert(f"{item}.value", have.valueType, want.valueType, depth + 1)
            return f"map_from_entries(transform(map_entries({value}), {item} -> struct({key}, {entry})))"
    # Also where the types agree: a cast sheds a varchar's length, which the table would otherwise inherit.
    return f"CAST({value} AS {ddl(storable(want))})"


def column(row: str, have: T.StructType, want: T.StructField, depth: int = 0) -> str:
    """Field `want` of `row`, which is a table's alias or a struct."""
    field = find(have, want.name)
    if field is None:
        return f"CAST(NULL AS {ddl(storable(want.dataType))})"
    return convert(f"{row}.{quote(field.name)}", field.dataType, want.dataType, depth)


def stored_column(row: str, have: T.StructType, want: T.StructField, partition_by: Collection[str]) -> str:
    """As `column`, for a value that is to equal a stored one. Delta stores empty text in a partition column as NULL."""
    is_split_by = want.name.lower() in (name.strip("`").lower() for name in partition_by)
    value = column(row, have, want)
    return f"nullif({value}, '')" if is_split_by and want.dataType == T.StringType() else value


def columns(row: str, have: T.StructType, want: T.StructType, partition_by: Collection[str] = ()) -> str:
    """A select list that gives `row` the schema `want`. Rows that are to equal stored ones need `partition_by`."""
    return select_list({field.name: stored_column(row, have, field, partition_by) for field in want})


def comparable(value: str, kind: T.DataType, depth: int = 0) -> str:
    """A stand-in for `value` that Spark can compare, sort and group, which maps and variants are not."""
    if not any(isinstance(inner, T.MapType | T.VariantType) for _, inner in walk(kind)):
        return value
    item = f"_each{depth}"
    if isinstance(kind, T.StructType):
        fields = (comparable(f"{value}.{quote(field.name)}", field.dataType, depth) for field in kind)
        return f"IF({value} IS NULL, NULL, {row_of(list(fields))})"
    if isinstance(kind, T.ArrayType):
        return f"transform({value}, {item} -> {comparable(item, kind.elementType, depth + 1)})"
    if isinstance(kind, T.MapType):
        key = comparable(f"{item}.key", kind.keyType, depth + 1)
        entry = comparable(f"{item}.value", kind.valueType, depth + 1)
        return f"sort_array(transform(map_entries({value}), {item} -> {row_of([key, entry])}))"
    return row_of([f"to_json({value})", f"schema_of_variant({value})"])


def comparable_row(fields: Iterable[T.StructField], row: str = "") -> str:
    """A stand-in for these columns together, of the table `row` or unqualified."""
    prefix = f"{row}." if row else ""
    return row_of([comparable(prefix + quote(field.name), field.dataType) for field in fields] or ["0"])


def as_text(value: str, kind: T.DataType) -> str:
    """For people to read."""
    if isinstance(kind, T.StructType | T.ArrayType | T.MapType):
        return f"to_json({value})"
    return f"hex({value})" if isinstance(kind, T.BinaryType) else f"CAST({value} AS STRING)"


def ordered(value: str, kind: T.DataType) -> str:
    """A stand-in that sorts as users expect. A CSV's numbers are text, and 10 must still come after 9."""
    if isinstance(kind, T.StringType):
        return row_of([f"try_cast({value} AS DECIMAL(38, 9))", value])
    return comparable(value, kind)


def in_sequence(row: str, sequence: Iterable[T.StructField]) -> str:
    """A value that is greater for the later of two rows. NULL is the earliest."""
    return row_of([ordered(f"{row}.{quote(field.name)}", field.dataType) for field in sequence] or ["0"])


def row_of(values: Sequence[str]) -> str:
    """The values as one struct with fields f0, f1, …. Two of them are equal also where they hold NULLs."""
    return "named_struct(" + ", ".join(f"'f{at}', {value}" for at, value in enumerate(values)) + ")"


def row_hash(fields: Sequence[T.StructField]) -> str:
    """SQL for a hash that stays the same when columns are reordered, widened, or added and NULL.

    `xxhash64` skips NULLs, so each value goes in behind its column's name.
    """
    values = []
    for field in sorted(fields, key=lambda field: field.name.lower()):
        value = quote(field.name)
        values.append(f"IF({value} IS NULL, NULL, {literal(field.name.lower())})")
        values.append(f"CAST({comparable(value, field.dataType)} AS STRING)")
    return f"xxhash64({', '.join(values)})"
