"""A source's `external` block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, Settings, did_you_mean
from dbt_smartlake.config.cell_range import cell_range

#: Ours and Spark's, which passes over any that it does not know. One with a dot is a setting of Hadoop's.
_OF_ANY_FORMAT = """
    basePath charset codec columnNameOfCorruptRecord compression dateFormat decimal enableDateTimeParsingFallback
    encoding ignoreCorruptFiles ignoreInvalidPartitionPaths ignoreMissingFiles lineSep locale mergeSchema mode
    modifiedAfter modifiedBefore multiLine nullValue pathGlobFilter recursiveFileLookup samplingRatio
    singleVariantColumn timestampFormat timestampNTZFormat timeZone
"""
_OPTIONS = {
    "csv": """
        charToEscapeQuoteEscaping columnPruning comment delimiter emptyValue enforceSchema escape escapeQuotes header
        ignoreLeadingWhiteSpace ignoreTrailingWhiteSpace inferSchema inputBufferSize maxCharsPerColumn maxColumns
        nanValue negativeInf positiveInf preferDate quote quoteAll sep skipRows totals unescapedQuoteHandling
    """,
    "json": """
        allowBackslashEscapingAnyCharacter allowComments allowNonNumericNumbers allowNumericLeadingZeros
        allowSingleQuotes allowUnquotedControlChars allowUnquotedFieldNames dropFieldIfAllNull ignoreNullFields
        inferSchema inferTimestamp prefersDecimal primitivesAsString useUnsafeRow
    """,
}
_OF_EXCEL = """
    dateFormat decimal header mergedCells mergeSchema modifiedAfter modifiedBefore nullValue pathGlobFilter range
    recursiveFileLookup sheet skipRows timestampFormat totals
"""
_EXCEL_CHOICES = {"totals": ("skip", "keep"), "mergedcells": ("repeat", "first")}


class Requirements(Config):
    """What readers check. A source declares it under `external`, and a model in its config."""

    schema_min: dict[str, str] = {}
    """Columns and types that must be there, such as `{id: bigint}`. Whatever reads it fails otherwise."""
    expected_partitions_condition: str | None = Field(default=None, min_length=1)
    """Which of the partitions that a run names must exist. By default all must."""


def _as_column(value: object) -> object:
    if isinstance(value, Mapping):  # dbt adds a description and meta, and spells a missing type as "".
        return {key: value[key] for key in ("name", "data_type") if value.get(key)}
    return {"name": value}


class PartitionColumn(Config):
    name: str
    """The column's name."""
    data_type: str | None = None
    """Its Spark type."""


class External(Config):
    location: str = Field(min_length=1)
    """Where the files are. A relative path is under the connection's `path_prefix`, or else the project."""
    file_format: Annotated[
        Literal["csv", "parquet", "json", "xlsx", "delta"], BeforeValidator(lambda name: str(name).lower())
    ]
    """`jsonl` works too, for JSON Lines only. CSV and JSON may be gzipped, with names that end in `.gz`.
    `xlsx` also takes the keys `sheet` and `range`, here or under `options`: see [Excel](excel.md)."""
    options: Settings = {}
    """How the files are written. Options win over what is detected, and an unknown one is an error."""
    on_bad_value: Literal["fail", "quarantine"] = "fail"
    """With `quarantine`, a load sets a row aside if a cell does not fit its declared type. Other readers still fail."""
    connection: str | None = None
    """A connection of the target."""
    partitions: list[Annotated[PartitionColumn, BeforeValidator(_as_column)]] = []
    """The columns that the `key=value` folders must have, by name or with a type. By default the folders tell."""

    @model_validator(mode="before")
    @classmethod
    def _json_lines_are_json(cls, values: object) -> object:
        if isinstance(values, Mapping) and str(values.get("file_format")).lower() == "jsonl":
            options = values.get("options") or {}
            options = {"multiline": "false", **options} if isinstance(options, Mapping) else options
            return {**values, "file_format": "json", "options": options}
        return values

    @model_validator(mode="before")
    @classmethod
    def _sheet_and_range_are_options(cls, values: object) -> object:
        if not isinstance(values, Mapping) or not isinstance(options := values.get("options") or {}, Mapping):
            return values
        given = {key: str(values[key]) for key in ("sheet", "range") if values.get(key) is not None}
        if given and str(values.get("file_format")).lower() != "xlsx":
            raise ValueError(f"{min(given)} is only for file_format xlsx. Remove it.")
        if twice := [key for key in options if given.get(str(key).lower(), str(options[key])) != str(options[key])]:
            raise ValueError(f"{twice[0]} has another value under options. Remove one of the two.")
        rest = {key: value for key, value in values.items() if key not in ("sheet", "range")}
        return {**rest, "options": {**options, **given}} if given else rest

    @model_validator(mode="after")
    def _excel_options_are_valid(self) -> External:
        for key, value in self.options.items() if self.file_format == "xlsx" else ():
            if key.lower() == "range":
                cell_range(value)
            elif value not in (choices := _EXCEL_CHOICES.get(key.lower(), (value,))):
                raise ValueError(f"options: {key} takes {' or '.join(choices)}.")
        return self

    @model_validator(mode="after")
    def _options_are_read(self) -> External:
        if self.on_bad_value == "quarantine" and self.file_format in ("parquet", "delta"):
            raise ValueError(f"on_bad_value does not apply to {self.file_format}, whose values have their types.")
        if self.file_format in (*_OPTIONS, "xlsx"):
            known = (_OF_EXCEL if self.file_format == "xlsx" else _OF_ANY_FORMAT + _OPTIONS[self.file_format]).split()
            for key in self.options:
                if key.lower() not in map(str.lower, known) and "." not in key:
                    hint = did_you_mean(key, known, cutoff=0.7) or " Remove it."
                    raise ValueError(f"options: {key} is not an option of {self.file_format}.{hint}")
        return self
