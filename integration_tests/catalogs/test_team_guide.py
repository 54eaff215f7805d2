"""Follows docs/guides/team.md in one shell, with the package installed far from this checkout.

Only the addresses differ from the page, and the engine is shared between the two folders.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import lifecycle
from integration_tests.support.catalogs import UnityCatalog, connector
from integration_tests.support.manual import DOCS, ROOT, assert_shows, blocks
from integration_tests.support.postgres import free_port

pytestmark = pytest.mark.slow

GIT = {f"GIT_{who}_{what}": "test@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def installed(source, folder):
    """The `bin` of a fresh environment."""
    package = f"git+{ROOT.as_uri()}".replace("///", "//localhost/")  # Older pips refuse a URL without a host.
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
        package = next(folder.glob("*.whl")).as_uri()
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    install = [folder / "venv/bin/pip", "install", "--quiet", "--no-compile", f"dbt-smartlake[serve] @ {package}"]
    subprocess.run(install, check=True, env={**os.environ, "PYTHONPATH": ""})
    return folder / "venv/bin"


def script(profile_keys):
    """What each `console` block prints goes into a file of its number."""
    lines, port = ["set -e"], str(free_port())
    for number, (path, language, text) in enumerate(blocks(DOCS / "guides/team.md")):
        if path:
            text += "".join(f"      {key}: {value}\n" for key, value in profile_keys.items()) * ("profiles" in path)
            lines.append(f"mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(text)} > {path}")
        elif language == "console":
            commands = "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))
            lines.append(f"{{\n{commands.replace('8585', port)}\n}} > {number}.out 2>&1")
    return "\n".join(lines)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_team_gets_from_an_empty_catalog_to_a_nightly_and_a_ci_job(source, tmp_path):
    keys, home = {**connector(), "path": str(tmp_path / "lake")}, tmp_path / "team"
    home.mkdir()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | GIT
    environment |= {"PATH": f"{installed(source, tmp_path)}:{os.environ['PATH']}", "SMARTLAKE_CLASS_ARCHIVE": "0"}
    unity = UnityCatalog(tmp_path / "unity")
    environment |= {"UNITY": unity.url, "TABLES": str(unity.root), "no_proxy": "localhost,127.0.0.1"}
    shell = subprocess.Popen(["bash", "-c", script(keys)], cwd=home, env=environment, start_new_session=True)
    try:
        status = shell.wait(1800)
        printed = {int(file.stem): file.read_text() for file in home.glob("*.out")}
        assert status == 0, printed[max(printed)]
        for number, (_, language, text) in enumerate(blocks(DOCS / "guides/team.md")):
            if language == "console":
                assert_shows(printed[number], [line for line in text.splitlines() if not line.startswith("$ ")])
        schemas = [each["name"] for each in unity.ask("schemas?catalog_name=main")["schemas"]]
        assert sorted(schemas) == sorted(each.name for each in unity.root.iterdir()) == ["shop", "shop__smartlake"]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        lifecycle.stop(Profile(project_root=tmp_path, schema="shop"))
        unity.kill()
