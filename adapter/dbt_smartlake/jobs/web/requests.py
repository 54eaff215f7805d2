"""What the API's routes read from a request: the caller, the page, the filters and the body."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request, Response

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.config.run import instant
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.history import Between
from dbt_smartlake.jobs.web.access import limited_body, require
from dbt_smartlake.jobs.web.cloud import Shapes, envelope

PAGE_SIZE = 100
#: Every list takes these. A server has one account and one project, whatever their numbers.
_OF_EVERY_LIST = ("limit", "offset", "include_related", "account_id", "project_id", "environment_id")


class Page:
    def __init__(
        self, limit: Annotated[int, Query(ge=1)] = PAGE_SIZE, offset: Annotated[int, Query(ge=0, lt=2**31)] = 0
    ) -> None:
        self.limit, self.offset = min(limit, PAGE_SIZE), offset

    def of(self, data: Sequence[object], total: int, order: str, **filters: object) -> Response:
        extra = {
            "filters": {"limit": self.limit, "offset": self.offset, **filters},
            "order_by": order,
            "pagination": {"count": len(data), "total_count": total},
        }
        return envelope(data, extra=extra)


def caller(request: Request, account: int, include_related: Annotated[list[str] | None, Query()] = None) -> Shapes:
    if (token := request.app.state.access.of_header(request)) is None:
        message = "Invalid token. Send one of the server's tokens in the header `Authorization: Token ...`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    if request.method != "GET":
        require(token, "run", "Any change")
    # Clients write this list in several ways: a,b or ["a", "b"] or repeated.
    related = frozenset(re.findall(r"\w+", " ".join(include_related or [])))
    return Shapes(request.app.state.service.queue, account, str(request.base_url), related, token)


Caller = Annotated[Shapes, Depends(caller)]
Paging = Annotated[Page, Depends()]

Body = Annotated[bytes, Depends(limited_body)]


def only(*filters: str) -> list[Any]:
    """For a list. To ignore any other filter would answer with what the caller has asked to leave out."""

    def check(request: Request) -> None:
        for name in request.query_params:
            if name not in (*filters, *_OF_EVERY_LIST):
                hint = did_you_mean(name, filters) or f" This list takes {', '.join(filters)}."
                raise ConfigError(f"{name} is not supported.{hint}")

    return [Depends(check)]


def json_object(body: bytes) -> dict[str, Any]:
    try:
        given = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise ConfigError('The body must be a JSON object, such as {"cause": "Nightly load"}.')
    return given


def time_range(name: str, given: str) -> Between:
    try:
        first, last = (instant(each).timestamp() for each in json.loads(given))
    except (ValueError, TypeError):
        raise ConfigError(f'{name} must be two times, as in ["2024-01-31T06:00:00Z", "2024-02-01"].') from None
    return Between(first, last)


def ordered(order_by: str, columns: Sequence[str]) -> str:
    if order_by.removeprefix("-") not in columns:
        raise ConfigError(f"order_by must be one of {', '.join(columns)}, after a minus for descending.")
    return order_by.removeprefix("-")
