"""The code of the guide to other engines, on a history that has deletion vectors."""

import re

import duckdb
import polars
import pytest
from deltalake import DeltaTable

from integration_tests.support.loads import FEB, JAN, Loads
from integration_tests.support.manual import DOCS, text_of

pytestmark = pytest.mark.slow

PAGE = text_of(DOCS / "guides" / "other-engines.md")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
READERS = {
    "datafusion": lambda folder: DeltaTable(folder).to_pandas(engine="datafusion"),
    "Polars": lambda folder: polars.read_delta(str(folder)),
    "pyarrow": lambda folder: DeltaTable(folder).to_pyarrow_table(),
}


def history_with(lake, before, after, vectors=False):
    chosen = {} if vectors else {"delta.enableDeletionVectors": False}
    history = Loads(lake, "historize", unique_key="id", allow_schema_evolution=True, tblproperties=chosen)
    history.use_deletion_vectors()
    history.load(JAN, [(1, "a"), (2, "x"), (3, "y")], before)
    history.load(FEB, [(1, "b"), (2, "x")], after)
    assert any(path.suffix == ".bin" for path in history.data_files()) == vectors
    return history.folder


@pytest.fixture(scope="module")
def folder(lake):
    return history_with(lake, "id int, v string", "id int, v string", vectors=True)


@pytest.mark.parametrize("code", EXAMPLES, ids=["pandas", "polars", "duckdb", "duckdb from arrow"])
def test_an_example_gives_the_current_rows(folder, code, tmp_path, monkeypatch):
    if (
        "LOAD delta" in code
        and not duckdb.sql("from duckdb_extensions() where extension_name = 'delta' and installed").fetchall()
    ):
        pytest.skip("DuckDB's extension delta is not installed")
    (tmp_path / "lake" / "shop").mkdir(parents=True)
    (tmp_path / "lake" / "shop" / "customers_history").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    assert sorted(zip(names["current"]["id"], names["current"]["v"], strict=True)) == [(1, "b"), (2, "x")]


def test_each_reader_reads_what_the_page_says_it_does(lake, folder):
    mapped = history_with(lake, "id int, `v w` string", "id int, `v w` string")
    widened = history_with(lake, "id int, v string", "id bigint, v string")

    def reads(reader, table):
        try:
            found = reader(table)
        except Exception:
            return "no"
        return "yes" if len(found) == 4 else "wrongly"

    for name, reader in READERS.items():
        [row] = re.findall(rf"^\|[^|]*{name}[^|]*\| (.*) \|$", PAGE, re.MULTILINE)
        assert [reads(reader, table) for table in (folder, mapped, widened)] == row.split(" | "), name
