"""The file is whole or it is not there, and its rows pass through this process a batch at a time."""

from __future__ import annotations

import itertools
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import pyarrow
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.cli.export.columns import flat
from dbt_smartlake.cli.export.sheet import write_sheet
from dbt_smartlake.errors import SmartlakeError, ValidationFailed
from dbt_smartlake.spark._compat import arrow_batches
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.spark.user_sql import readable

Log = Callable[[str], None]


def export(frame: DataFrame, path: Path, log: Log) -> int:
    """In the format that the path's suffix names. Gives the number of rows."""
    draft = path.with_name(f".smartlake-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch()
        if path.exists():
            shutil.copymode(path, draft)
        with spark_errors():
            if path.suffix.lower() == ".xlsx":
                rows = write_sheet(frame, draft)
            else:
                rows = _write_csv(frame, draft, log) if path.suffix.lower() == ".csv" else _write_parquet(frame, draft)
        draft.replace(path)
    except OSError as error:
        raise SmartlakeError(
            f"Cannot write {path}: {error.strerror or error}. Name a file in a folder that you can write to."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()
    return rows


def _write_parquet(frame: DataFrame, path: Path) -> int:
    names = [name.lower() for name in frame.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValidationFailed(f"The query returns two columns named {twice[0]}.", "Rename one with AS.")
    batches, rows = arrow_batches(readable(frame)), 0
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_table(batch)
            rows += batch.num_rows
    return rows


def _write_csv(frame: DataFrame, path: Path, log: Log) -> int:
    """Arrow puts all text in quotes and no NULL, which keeps empty text apart from it."""
    texts = [at for at, field in enumerate(frame.schema) if isinstance(field.dataType, T.StringType)]
    rows, formulas = 0, False
    with path.open("wb") as file:
        for batch in arrow_batches(flat(frame, _arrow_spells)):
            if batch.num_columns == 1 and batch.column(0).null_count:
                raise ValidationFailed(
                    "A NULL in a CSV file's only column would be an empty line, which most readers pass over.",
                    "Select another column too, leave those rows out, or write .parquet.",
                )
            options = pyarrow.csv.WriteOptions(include_header=not file.tell())
            pyarrow.csv.write_csv(batch.rename_columns(frame.columns), file, options)
            rows += batch.num_rows
            formulas = formulas or any(_holds_a_formula(batch.column(at)) for at in texts)
    if formulas:
        log("Some text begins with =, +, - or @, which a spreadsheet would run as a formula. For one, write .xlsx.")
    return rows


def _arrow_spells(kind: T.DataType) -> bool:
    if isinstance(kind, T.DecimalType):
        return kind.scale <= 6  # Beyond that, Arrow writes 0E-7.
    return isinstance(kind, T.NumericType | T.BooleanType | T.DateType | T.TimestampType | T.TimestampNTZType)


def _holds_a_formula(column: pyarrow.ChunkedArray) -> bool:
    return bool(pyarrow.compute.any(pyarrow.compute.match_substring_regex(column, r"^\s*[-=+@]")).as_py())
