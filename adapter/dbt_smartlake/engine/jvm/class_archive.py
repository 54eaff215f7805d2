"""An archive that spares later engines the loading and verifying of some 20,000 classes.

An engine without one records what it loads. Once it has left, the archive is built from that record, so nobody waits
for it. The JVM checks an archive against itself and its jars, and runs without one that does not fit.

From Java 25 on, the archive also holds the classes linked, as Java's ahead-of-time cache does.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbt_smartlake.engine.cache import cache_folder, digest, stamp
from dbt_smartlake.engine.installation import spark_jars
from dbt_smartlake.errors import EngineError
from dbt_smartlake.storage import locks

LINKS_AHEAD_SINCE = 25
_ARCHIVES_KEPT = 3
_CLASS_LIST = "classes.txt"
#: An engine that never wrote a table has not met the classes that matter.
_SIGN_OF_A_LOAD = "org/apache/spark/sql/delta/files/DelayedCommitProtocol"
#: Linked classes fit only a JVM that opens the same modules.
_MODULE_OPTIONS = ("--add-", "--enable-native-access")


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


def build_options(jvm: Any, java_version: int) -> list[str]:
    """What the archive must have in common with the running JVM, of which `jvm` is py4j's view."""
    options = ["-cp", jvm.System.getProperty("java.class.path")]
    if java_version >= LINKS_AHEAD_SINCE:
        own = jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments()
        listed = jvm.String.join("\n", own).splitlines()
        options += ["-XX:+AOTClassLinking", *(each for each in listed if each.startswith(_MODULE_OPTIONS))]
    return options


def build_archive(archive: Path, scratch: Path, java: str, options: Sequence[str]) -> None:
    """Best effort: without an archive an engine only starts more slowly."""
    with suppress(OSError, subprocess.SubprocessError), locks.holding(archive.with_name("build.lock"), wait=False):
        class_list = scratch / _CLASS_LIST
        listed = class_list.read_text()
        if archive.exists() or _SIGN_OF_A_LOAD not in listed:
            return
        class_list.write_text(listed[: listed.rindex("\n") + 1])  # A killed JVM leaves half a line.
        draft = archive.with_name("draft")
        files = [f"-XX:SharedClassListFile={class_list}", f"-XX:SharedArchiveFile={draft}"]
        subprocess.run(
            ["nice", java, "-Xshare:dump", "-Xmx1g", *files, *options],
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
