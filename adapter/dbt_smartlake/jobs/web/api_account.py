"""The API's account, project and environments. Clients look them up before a job."""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from dbt_smartlake.jobs.web.cloud import envelope
from dbt_smartlake.jobs.web.requests import Caller, Page, Paging, caller, only

#: Clients ask version 2 or 3 for these.
router = APIRouter()
_BY_NAME = only("name__icontains")


@router.get("")
def list_accounts(request: Request, page: Paging) -> Response:
    return page.of([caller(request, 1).of_account()], 1, "id")


@router.get("/{account}")
def get_account(shapes: Caller) -> Response:
    return envelope(shapes.of_account())


@router.get("/{account}/projects", dependencies=[Depends(caller), *_BY_NAME])
def list_projects(shapes: Caller, page: Paging, name__icontains: str = "") -> Response:
    return _named([shapes.project()], page, name__icontains)


@router.get("/{account}/projects/{project}")
def get_project(shapes: Caller, project: int) -> Response:
    return envelope(shapes.project(project))


@router.get("/{account}/environments", dependencies=[Depends(caller), *_BY_NAME])
@router.get("/{account}/projects/{project}/environments", dependencies=[Depends(caller), *_BY_NAME])
def list_environments(shapes: Caller, page: Paging, name__icontains: str = "") -> Response:
    return _named(shapes.environments(), page, name__icontains)


@router.get("/{account}/environments/{environment}")
@router.get("/{account}/projects/{project}/environments/{environment}")
def get_environment(shapes: Caller, environment: int) -> Response:
    return envelope(shapes.environment(environment))


def _named(every: list[dict[str, Any]], page: Page, part: str) -> Response:
    found = [one for one in every if part.lower() in one["name"].lower()]
    return page.of(found[page.offset :][: page.limit], len(found), "id")
