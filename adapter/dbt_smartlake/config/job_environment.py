"""An environment of jobs.yml: where its jobs get their code, and which target they run on."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from dbt_smartlake.config.base import Config, matching

#: Narrower than Git's own rule. No such name can be taken for an option, a refspec or a revision's suffix.
Branch = Annotated[
    str,
    matching(
        r"(?![-/.])(?!.*(\.\.|//|/\.|\.lock(/|$)|[/.]$))[\w./+=#@,%&()!'-]{1,250}",
        "must be the name of a branch, such as main or feature/new-report.",
    ),
]
Commit = Annotated[
    str, matching(r"[0-9a-fA-F]{40}", "must be a commit's full hash, of 40 digits."), AfterValidator(str.lower)
]
_INSIDE = matching(r"(?!/)(?!(.*/)?\.\.(/|$))[^\0]*", "must be a folder inside the repository, such as dbt.")


class Environment(Config):
    key: str
    id: int = Field(ge=1, lt=2**63)
    """The environment's number in the API. By default it is derived from its key."""
    git_url: str | None = Field(default=None, pattern=r"^[^\x00-\x1f-][^\x00-\x1f]*$", repr=False)
    """The repository that each run checks out. Without it, the jobs run the project beside `jobs.yml`."""
    branch: Annotated[Branch, BeforeValidator(str)] | None = None
    """The branch whose newest commit runs. By default it is the repository's own default."""
    project_subdirectory: Annotated[str, _INSIDE] = ""
    """The repository's folder that holds `dbt_project.yml`, if that is not its top."""
    target: str | None = None
    """The profile's target, for the jobs that have no `target_name`."""
