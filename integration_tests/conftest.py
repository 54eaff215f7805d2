"""One engine serves all tests. Set SMARTLAKE_TEST_LAKE to a folder to keep its engine warm between test runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from dbt_common.tests import enable_test_caching

from integration_tests.support.harness import LocalLake, Project
from integration_tests.support.postgres import DRIVER

os.environ["DO_NOT_TRACK"] = "1"
# A test that misses its bucket's login must fail, and not look for AWS or for an instance's role.
os.environ.update({"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
# Test loads are tiny, and on few cores the optimizing compiler costs them more than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
# Every project then shares one parse of the built-in macros.
enable_test_caching()


@pytest.fixture(scope="session")
def lake(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LocalLake]:
    from dbt_smartlake.engine import lifecycle

    kept = os.environ.get("SMARTLAKE_TEST_LAKE")
    lake = LocalLake(Path(kept).resolve() if kept else tmp_path_factory.mktemp("lake"), maven_packages=[DRIVER])
    yield lake
    lake.close()
    if not kept:
        lifecycle.stop(lake.profile)


@pytest.fixture
def project(tmp_path: Path, lake: LocalLake) -> Project:
    return Project(tmp_path / "project", lake)


@pytest.fixture(autouse=True)
def _clean_session(request: pytest.FixtureRequest) -> Iterator[None]:
    """A temporary view that one test leaves would show among the next one's tables."""
    lake = request.getfixturevalue("lake") if "lake" in request.fixturenames else None
    yield
    if lake and "session" in vars(lake):
        lake.session.reset()
