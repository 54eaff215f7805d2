"""The environment variables by which a job tells its steps where they run."""

from __future__ import annotations

import os

from dbt_smartlake.errors import SmartlakeError

#: With it, a process writes only to this schema and to those named after it, and changes none of its input.
CI_SCHEMA = "SMARTLAKE_CI_SCHEMA"
#: For a project in a checkout that is thrown away: the folder from which the paths of lakes and files start.
DATA_DIR = "SMARTLAKE_DATA_DIR"
#: For a CI job with `trusted_code`.
TRUSTED_CODE = "SMARTLAKE_TRUSTED_CODE"
HOW_TO_TRUST = "If the job's commits may do whatever the server's user can, set trusted_code: true on it in jobs.yml."
WHY_DENIED = (
    "In a CI run, Python may write only temporary files, and reach no server but Spark. If that is the cause, leave "
    f"the step out where os.environ has {CI_SCHEMA}. {HOW_TO_TRUST}"
)


def ci_schema() -> str | None:
    return os.environ.get(CI_SCHEMA) or None


def confines_code() -> bool:
    """Whether code that acts on its own, and not through the session, is kept from production too."""
    return bool(ci_schema()) and not os.environ.get(TRUSTED_CODE)


def unconfinable(what: str) -> SmartlakeError:
    return SmartlakeError(f"{what} could reach production's files, so a CI run does not use it.\n{HOW_TO_TRUST}")
