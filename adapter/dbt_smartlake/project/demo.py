"""The demo project's files. The user's own files and edits are never overwritten."""

from __future__ import annotations

import shutil
from pathlib import Path

from dbt_smartlake.errors import SmartlakeError

NAME = "smartlake_demo"
LANDING = "landing/customers.csv"
_FILES = Path(__file__).with_name("demo_files")


def write_project(folder: Path) -> None:
    """Write whatever the demo in `folder` lacks."""
    if folder.exists() and not (folder.is_dir() and (_is_demo(folder) or not any(folder.iterdir()))):
        raise SmartlakeError(
            f"{folder} holds something other than the demo, and was left as it is. "
            "Name a new or empty folder: smartlake demo DIR"
        )
    try:
        for source in sorted(path for path in _FILES.rglob("*") if path.is_file() and path.suffix != ".pyc"):
            target = folder / source.relative_to(_FILES)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
    except OSError as error:
        raise SmartlakeError(f"Cannot write the demo to {folder}: {error.strerror}. Name another folder.") from None


def extracts_to_deliver(folder: Path) -> list[Path]:
    """In date order, from where an earlier demo stopped. None once the user has edited the landing file."""
    extracts = [folder / "extracts" / path.name for path in sorted((_FILES / "extracts").iterdir())]
    if not (folder / LANDING).exists():
        return extracts
    contents = [extract.read_bytes() for extract in extracts]
    landed = (folder / LANDING).read_bytes()
    if landed not in contents:
        return []
    return extracts[contents.index(landed) :] if (folder / "lake").exists() else extracts


def deliver(folder: Path, extract: Path) -> None:
    (folder / LANDING).parent.mkdir(exist_ok=True)
    shutil.copyfile(extract, folder / LANDING)


def _is_demo(folder: Path) -> bool:
    project = folder / "dbt_project.yml"
    return project.is_file() and f"name: {NAME}".encode() in project.read_bytes().splitlines()
