"""The environment variables by which a job tells its steps where they run."""

from __future__ import annotations

import os

#: With it, a process writes only to this schema and to those named after it, and changes none of its input.
CI_SCHEMA = "SMARTLAKE_CI_SCHEMA"
#: For a project in a checkout that is thrown away: the folder from which the paths of lakes and files start.
DATA_DIR = "SMARTLAKE_DATA_DIR"


def ci_schema() -> str | None:
    return os.environ.get(CI_SCHEMA) or None
