"""The jars an engine needs beside Spark's own: Delta's, its connectors, `maven_packages` and `jars`."""

from __future__ import annotations

import glob
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.cache import cache_folder, digest
from dbt_smartlake.engine.installation import hadoop_version, spark_jars, spark_minor, spark_version
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.storage import locks

DELTA_VERSION = "4.4.1"
#: That of the client which Delta brings.
UNITY_VERSION = "0.6.0"
# Delta's other dependencies repeat Spark's own jars, some in older versions.
NOT_DELTA = r"(?!io\.delta$|io\.unitycatalog$).*"
PART_OF_SPARK = r"org\.apache\.spark|org\.scala-lang"
NOT_KAFKA = r"org\.apache\.hadoop|org\.scala-lang.*"
CHECKSUMS = "checksums.json"


def delta_package() -> str:
    return f"io.delta:delta-spark_{spark_minor()}_2.13:{DELTA_VERSION}"


def kafka_packages() -> list[str]:
    return [f"org.apache.spark:spark-{name}_2.13:{spark_version()}" for name in ("sql-kafka-0-10", "avro")]


def unity_package() -> str:
    return f"io.unitycatalog:unitycatalog-spark_{spark_minor()}_2.13:{UNITY_VERSION}"


def connectors(profile: Profile) -> list[tuple[list[str], str]]:
    """The packages that its connections and catalogs need, and that it does not bring, with the groups to leave out."""
    wanted = {}
    if any(each.kafka_brokers for each in profile.connections.values()):
        wanted["spark-sql-kafka"] = kafka_packages(), NOT_KAFKA
    if any(each.unity_catalog for each in profile.catalogs.values()):
        wanted["unitycatalog-spark"] = [unity_package()], NOT_DELTA
    named = [*profile.maven_packages, *(jar.name for jar in own_jars(profile))] if wanted else []
    return [each for sign, each in wanted.items() if not any(sign in name for name in named)]


def own_jars(profile: Profile) -> list[Path]:
    """Each entry of `jars` is a file, a folder or a pattern."""
    jars: list[Path] = []
    for entry in profile.jars:
        path = profile.in_data_root(entry)
        if path.is_dir():
            found = sorted(path.glob("*.jar"))
        elif path.is_file():
            found = [path]
        else:
            pattern = Path(glob.escape(str(profile.data_root)), Path(entry).expanduser())
            found = sorted(Path(match).resolve() for match in glob.glob(str(pattern)))
        if not found:
            raise ConfigError(f"The profile's jars names {entry}, but no jar is at {path}. Correct or remove it.")
        jars += found
    return jars


def class_path(profile: Profile, java: Path, log: Callable[[str], None]) -> list[Path]:
    """Downloads what the cache lacks."""
    jars = own_jars(profile)
    deltas = [package for package in profile.maven_packages if package.startswith("io.delta:delta-spark")]
    others = [_fitted(package) for package in profile.maven_packages if package not in deltas]
    _check_deltas_fit([*deltas, *(jar.name for jar in jars)])
    if not any("delta-spark" in jar.name for jar in jars):
        jars += _cached(deltas or [delta_package()], NOT_DELTA, profile, java, log)
    for packages, skip in ((others, PART_OF_SPARK), *connectors(profile)):
        asked_for = {package.split(":")[1] for package in packages}
        # These go before Spark's jars, so a dependency must not replace the version that Spark was built with.
        shadowing = spark_jars().keys() - asked_for
        downloaded = _cached(packages, skip, profile, java, log) if packages else []
        jars += [jar for jar in downloaded if jar.name.split("__")[1] not in shadowing]
    return jars


def _fitted(package: str) -> str:
    """Hadoop's connectors work only with the Hadoop that Spark ships, whichever version the profile names."""
    connector = re.match(r"org\.apache\.hadoop:hadoop-(aws|azure):", package)
    return f"{connector[0]}{hadoop_version()}" if connector else package


def _check_deltas_fit(names: Sequence[str]) -> None:
    for name in names:
        if (made_for := re.search(r"delta-spark_(\d\.\d+)_", name)) and made_for[1] != spark_minor():
            raise ConfigError(
                f"The profile names {name}, which is for Spark {made_for[1]}, but Spark {spark_minor()} is installed. "
                f'Name the jars of {delta_package()}, or run `pip install "pyspark[connect]=={made_for[1]}.*"`.'
            )


def _cached(packages: Sequence[str], skip: str, profile: Profile, java: Path, log: Callable[[str], None]) -> list[Path]:
    folder = cache_folder("jars") / f"{packages[0].split(':')[1]}-{digest([packages, skip])}"
    if not _is_intact(folder):
        from dbt_smartlake.engine.jars.ivy import download

        with locks.holding(Path(f"{folder}.lock")):
            if not _is_intact(folder):
                log(f"Downloading {', '.join(packages)} (once)")
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                download(java, packages, skip, profile.repositories, folder)
                (folder / CHECKSUMS).write_text(json.dumps({"format": 1, "sha256": _checksums(folder)}))
    return sorted(folder.glob("*.jar"))


def _is_intact(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / CHECKSUMS).read_text())["sha256"] == _checksums(folder))
    except (OSError, ValueError, KeyError):
        return False


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for jar in folder.glob("*.jar"):
        checksum = hashlib.sha256()
        with jar.open("rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
        checksums[jar.name] = checksum.hexdigest()
    return checksums
