"""Running a server from its Maven jars."""

import os
from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.engine.jars import resolve


def jars_of(packages, without="(?!)"):
    """With what they depend on, but for the groups that match `without`."""
    return resolve._cached(packages, without, Profile(project_root=Path(), schema="any"), find_java(), print)


def java(jars, main, *options):
    usual = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [find_java(), *usual, *options, "-cp", os.pathsep.join(map(str, jars)), main]


def properties(file, values):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
    return file
