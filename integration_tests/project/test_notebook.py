"""`dbt_smartlake.connect`."""

import subprocess
import sys

import pytest

import dbt_smartlake
from dbt_smartlake.errors import ConfigError

NOTEBOOK = """
import sys
import dbt_smartlake
from pyspark.sql import functions as F

first = dbt_smartlake.connect(sys.argv[1], "dev")
print(first.table("people").select(F.upper("name")).first()[0])
first.stop()
spark = dbt_smartlake.connect(sys.argv[1])
import cleaning
kept = spark.table("people").localCheckpoint()
print(kept.select(F.udf(cleaning.twice)("name")).toPandas().iloc[0, 0])
"""


def test_importing_the_package_loads_no_library():
    script = "import sys, dbt_smartlake; print(*{'dbt', 'pyspark', 'pydantic', 'pyarrow', 'click'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_an_unknown_target_is_named(project):
    with pytest.raises(ConfigError, match="does not have a target named 'prod'"):
        dbt_smartlake.connect(project.root, "prod", profiles_dir=project.root)


@pytest.mark.slow
def test_a_script_elsewhere_reads_the_lake_with_the_projects_modules_and_ends(project, tmp_path):
    project.model("people", "select 'ann' as name")
    project.write("python/cleaning.py", "def twice(text): return text * 2")
    project.dbt("run")
    command = [sys.executable, "-c", NOTEBOOK, project.root]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=180).split() == ["ANN", "annann"]
