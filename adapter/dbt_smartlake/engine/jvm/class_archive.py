"""An archive that spares later engines the loading and verifying of some 20,000 classes.

An engine without one records what it loads. Once it has left, the archive is built from that record, so nobody waits
for it. The JVM checks an archive against itself and its jars, and runs without one that does not fit.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dbt_smartlake.engine.cache import cache_folder, digest, stamp
from dbt_smartlake.engine.installation import spark_jars
from dbt_smartlake.errors import EngineError
from dbt_smartlake.storage import locks

_ARCHIVES_KEPT = 3
_CLASS_LIST = "classes.txt"
#: An engine that never wrote a table has not met the classes that matter.
_SIGN_OF_A_LOAD = "org/apache/spark/sql/delta/files/DelayedCommitProtocol"


def archive_path(java: Path, jars: Sequence[Path]) -> Path | None:
    if os.environ.get("SMARTLAKE_CLASS_ARCHIVE", "").lower() in ("0", "false"):
        return None
    try:
        folder = cache_folder("classes")
    except EngineError:
        return None
    return folder / f"{digest([stamp(file) for file in (java, spark_jars()['spark-core_2.13'], *jars)])}.jsa"


def archive_option(archive: Path, scratch: Path) -> str:
    if not archive.exists():
        return f"-XX:DumpLoadedClassList={scratch / _CLASS_LIST}"
    with suppress(OSError):
        archive.touch()
    return f"-XX:SharedArchiveFile={archive}"


def build_archive(archive: Path, scratch: Path, java: str, class_path: str) -> None:
    """Best effort: without an archive an engine only starts more slowly."""
    with suppress(OSError, subprocess.SubprocessError), locks.holding(archive.with_name("build.lock"), wait=False):
        class_list = scratch / _CLASS_LIST
        listed = class_list.read_text()
        if archive.exists() or _SIGN_OF_A_LOAD not in listed:
            return
        class_list.write_text(listed[: listed.rindex("\n") + 1])  # A killed JVM leaves half a line.
        draft = archive.with_name("draft")
        options = [f"-XX:SharedClassListFile={class_list}", f"-XX:SharedArchiveFile={draft}", "-cp", class_path]
        subprocess.run(
            ["nice", java, "-Xshare:dump", "-Xmx1g", *options],
            cwd=scratch,
            capture_output=True,
            check=True,
            timeout=600,
        )
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(archive)
        for unused in sorted(archive.parent.glob("*.jsa"), key=os.path.getmtime)[:-_ARCHIVES_KEPT]:
            unused.unlink()
