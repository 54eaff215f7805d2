"""Looking for a value in every file of a schema."""

import pyarrow.parquet


def files_that_hold(lake_path, schema, text):
    """In their names, their bytes or, for Parquet, their rows."""

    def holds(path):
        if text in path.name or path.is_dir():
            return text in path.name
        content = path.read_bytes()
        is_parquet = content.endswith(b"PAR1")
        return text.encode() in content or (
            is_parquet and text in str(pyarrow.parquet.ParquetFile(path).read().to_pylist())
        )

    return sorted(
        filter(holds, (path for name in (schema, f"{schema}__smartlake") for path in (lake_path / name).rglob("*")))
    )
