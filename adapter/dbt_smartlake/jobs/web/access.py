"""Who is asking: a caller with a token, or a browser that was given one once."""

from __future__ import annotations

import hashlib
import hmac
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import JobRun
from dbt_smartlake.jobs.schedule.tokens import Token, Tokens

MAX_BODY_BYTES = 64 * 1024


class Access:
    def __init__(self, history: RunHistory) -> None:
        self.tokens = Tokens(history)
        #: Browsers share cookies among a host's ports, so it is named by its server, and does not hold the token.
        self.cookie = f"smartlake_{hashlib.sha256(bytes(history.folder)).hexdigest()[:8]}"

    def of_header(self, request: Request) -> Token | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return self.tokens.find(given) if scheme.lower() in ("token", "bearer") else None

    def of_session(self, request: Request) -> Token | None:
        return self.tokens.of_session(self.session(request))

    def session(self, request: Request) -> str:
        return request.cookies.get(self.cookie, "")

    def form_key(self, request: Request) -> str:
        """A page of another site can send the session's cookie, but cannot know this."""
        return hmac.new(self.session(request).encode(errors="replace"), b"form", "sha256").hexdigest()

    def is_form_key(self, request: Request, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.form_key(request).encode())


def require(token: Token, scope: str, what: str) -> None:
    if not token.allows(scope):
        raise HTTPException(
            403,
            f"{what} takes a token with the scope {scope}, and {token.name} has {token.scope}. Nothing was done. "
            "`smartlake tokens create` makes one.",
        )


def retried(queue: Queue, number: int, token: Token) -> JobRun:
    plan = queue.history.run(number).plan
    if plan.is_custom or plan.overrides_steps:
        require(token, "admin", "Retrying a run whose steps, target or code were chosen for it")
    return queue.retry(number, token.name)


async def limited_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request's body may have up to {MAX_BODY_BYTES} bytes.")
    return body


def is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True
