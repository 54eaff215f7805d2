"""What the pages share: who is signed in, their forms, and the templates."""

from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import parse_qsl

import jinja2
from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from dbt_smartlake.jobs.display import duration, moment
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.tokens import Token
from dbt_smartlake.jobs.web.access import Access, is_cross_site, limited_body, require

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["moment"] = lambda seconds, zone="UTC": moment(seconds, "%Y-%m-%d %H:%M:%S %Z", zone)
_templates.filters.update(duration=duration, number=lambda count: f"{count or 0:,}")


def render(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    access: Access = request.app.state.access
    token, root = access.of_session(request), request.app.state.service.queue.paths.root
    form_key, project = (access.form_key(request), root.name) if token else ("", "")
    page = _templates.get_template(template).render(values, form_key=form_key, project=project, token=token)
    return HTMLResponse(page.encode(errors="backslashreplace"), code)


def form(request: Request, body: Annotated[bytes, Depends(limited_body)]) -> dict[str, str]:
    if is_cross_site(request):
        raise HTTPException(403, "This form was sent from another site, so nothing was done.")
    return dict(parse_qsl(body.decode(errors="replace")))


def signed_in(request: Request, body: Annotated[bytes, Depends(limited_body)]) -> Token:
    access: Access = request.app.state.access
    if (token := access.of_session(request)) is None:
        raise HTTPException(401)
    if request.method == "POST" and not access.is_form_key(request, form(request, body).get("key", "")):
        raise HTTPException(403, "This form is not from this session, so nothing was done. Load the page again.")
    return token


def _may_run(token: Annotated[Token, Depends(signed_in)]) -> Token:
    require(token, "run", "Starting or stopping a run")
    return token


def _queue(request: Request) -> Queue:
    return cast(Queue, request.app.state.service.queue)


Jobs = Annotated[Queue, Depends(_queue)]
Runner = Annotated[Token, Depends(_may_run)]
