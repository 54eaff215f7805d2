"""Follows docs/tutorial.md: saves its files, runs its commands, and compares what they print with the page.

Only the lake's folder and the schema differ from the page.
"""

import shlex
from dataclasses import dataclass

import pytest

from integration_tests.support.harness import Project
from integration_tests.support.manual import DOCS, assert_shows, blocks

BLOCKS = blocks(DOCS / "tutorial.md")
COMMANDS = [text for _, language, text in BLOCKS if language == "console"]


@dataclass
class Ran:
    succeeded: bool
    printed: str


def run(project, command):
    program, *arguments = shlex.split(command.removeprefix("$ "))
    if program == "dbt":
        invocation = project.dbt(*arguments, ok=None)
        return Ran(invocation.success, invocation.output)
    assert program == "smartlake"
    return Ran(True, project.smartlake(*arguments).output)


@pytest.fixture(scope="module")
def project(tmp_path_factory, lake):
    return Project(tmp_path_factory.mktemp("tutorial"), lake)


@pytest.fixture(scope="module")
def ran(project):
    results = []
    for path, language, text in BLOCKS:
        if language == "console":
            results.append(run(project, text.splitlines()[0]))
        elif path == "profiles.yml":
            assert "path: lake\n" in text and "schema: shop\n" in text
            shared = f"path: {project.lake.path}\n      maven_packages: {project.lake.profile.maven_packages}\n"
            on_the_shared_lake = text.replace("path: lake\n", shared)
            project.write(path, on_the_shared_lake.replace("schema: shop\n", f"schema: {project.schema}\n"))
        elif path:
            project.write(path, text)
    return results


@pytest.mark.parametrize("step", range(len(COMMANDS)), ids=[" ".join(text.split()[1:3]) for text in COMMANDS])
def test_a_command_prints_what_the_page_shows(project, ran, step):
    assert_shows(ran[step].printed.replace(project.schema, "shop"), COMMANDS[step].splitlines()[1:])


def test_only_the_command_that_the_page_shows_failing_fails(ran):
    assert [each.succeeded for each in ran] == ["ERROR" not in text for text in COMMANDS]


def test_the_history_ends_with_the_corrected_extract(project, ran):
    ada = project.rows("select city from {schema}.customers_history where id = 1 order by valid_from")
    assert ada == [("Bern",), ("Basel",), ("Geneva",)]
