"""A source's Excel files. The client reads them, since Spark cannot, and sends their cells to Spark as text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote as url_quote

import pyarrow
from pyspark.sql import types as T

from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.sources.files.excel.reader import SheetLayout, sheet_reader, sheet_texts
from dbt_smartlake.sources.files.excel.table import read_table
from dbt_smartlake.sources.files.excel.workbook import check_size
from dbt_smartlake.sources.files.folder import bare_path
from dbt_smartlake.sources.files.samples import contents
from dbt_smartlake.sources.files.text.limits import about
from dbt_smartlake.sources.files.text.reader import URI, TextReader
from dbt_smartlake.sources.files.text_files import Readers, TextFiles
from dbt_smartlake.sources.snapshot import File

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class ExcelFiles(TextFiles):
    #: By location. None is an empty sheet.
    _sheets: dict[str, tuple[SheetLayout, pyarrow.Table] | None] = field(default_factory=dict)

    def query(self, files: Sequence[File], partitions: Sequence[T.StructField]) -> str | None:
        raise ConfigError(
            f"A view cannot read the Excel files at {self.folder.pattern}, since Spark cannot open them.\n"
            "Set materialized to ephemeral, or load the rows with table, copy or historize."
        )

    def blank(self, files: Sequence[File]) -> list[File]:
        self._read(files)
        return [file for file in files if self._sheets[file.location] is None]

    def _readers(self, files: Sequence[File], *, unseen: bool = False) -> Readers:
        self._read(files)
        groups: dict[SheetLayout, list[File]] = {}
        for file in files:
            if sheet := self._sheets[file.location]:
                groups.setdefault(sheet[0], []).append(file)
        return self._aligned(
            [(sheet_reader(layout, self.declared, self.is_lenient), own) for layout, own in groups.items()]
        )

    def _scan(self, reader: TextReader, files: Sequence[File]) -> DataFrame:
        tables = []
        for file in files:
            if sheet := self._sheets[file.location]:
                uri = file.location.removesuffix(bare_path(file)) + url_quote(bare_path(file))
                tables.append(sheet[1].append_column(URI, pyarrow.repeat(uri, len(sheet[1]))))
        table, session = pyarrow.concat_tables(tables), self.folder.lake.session
        schema = T.StructType([T.StructField(name, T.StringType()) for name in table.column_names])
        # For rows inside the plan, the optimizer works out all columns, and so refuses a lost one that is not read.
        sent = session.checkpoint(session.spark.createDataFrame(table if len(table) else [], schema), "sheets")
        metadata = f"named_struct('file_path', {URI}, 'file_block_start', 0) AS _metadata"
        return session.spark.table(sent).selectExpr(f"* EXCEPT ({URI})", metadata)

    def _read(self, files: Sequence[File]) -> None:
        unread = [file for file in files if file.location not in self._sheets]
        for file in unread:
            with about(bare_path(file)):
                check_size(file.size)
        for file, content in contents(self.folder, unread):
            with about(bare_path(file)):
                columns = read_table(content, self.folder.options)
            self._sheets[file.location] = sheet_texts(columns, self.declared, self.folder.options) if columns else None
        if gone := next((file for file in unread if file.location not in self._sheets), None):
            raise SmartlakeError(f"{bare_path(gone)} went away while it was being read. Run again.")
