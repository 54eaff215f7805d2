"""Locates the include project: beside this file in a wheel, at the repository's root in a checkout."""

from pathlib import Path

_here = Path(__file__).parent
PACKAGE_PATH = str(_here if (_here / "dbt_project.yml").exists() else _here.parents[2])
