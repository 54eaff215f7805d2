"""The server: its routes, its limits, and how its errors look."""

from __future__ import annotations

import signal
import socket
import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.jobs.schedule.definitions import NotFound
from dbt_smartlake.jobs.schedule.queue import QueueFull, WrongState
from dbt_smartlake.jobs.schedule.service import Service
from dbt_smartlake.jobs.web import api, api_account, api_jobs, data_pages, dbt_docs, pages
from dbt_smartlake.jobs.web.access import Access, limited_body
from dbt_smartlake.jobs.web.cloud import envelope
from dbt_smartlake.jobs.web.page_requests import render

_CODES = {NotFound: 404, WrongState: 409, QueueFull: 429, ConfigError: 400}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def serve(service: Service, host: str, port: int, cert: Path | None, key: Path | None, allow_http: bool) -> None:
    """Until Ctrl-C or SIGTERM. Nothing runs unless it can listen."""
    access = Access(service.queue.history)
    tokens = access.tokens.prepare()
    safety: dict[str, Any] = {"ssl_certfile": cert, "ssl_keyfile": key}
    app = create_app(service, access)
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5, ws="none", lifespan="off", **safety)
    try:
        config.load()
    except ssl.SSLError as error:
        raise ConfigError(f"--cert and --key are not a PEM certificate and its key: {error}") from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host, port, family)[0][4][0]
        if not (cert or allow_http or ip_address(address).is_loopback):
            raise ConfigError(
                f"Other machines can reach {host}, and the token would travel to it unencrypted. Pass --cert to serve "
                "HTTPS. If only a proxy that does TLS can reach the port, pass --allow-http."
            )
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Pick another --host or --port.") from None
    server, log = uvicorn.Server(config), service.queue.log
    # uvicorn raises a signal again once it has stopped, which would end the process before its runs.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with listener, service.running():
        address, port = listener.getsockname()[:2]
        name = f"[{address}]" if ":" in address else address
        log(f"Serving on {'https' if cert else 'http'}://{name}:{port}/ with {tokens}")
        server.run([listener])
        log("Stopping.")


def create_app(service: Service, access: Access) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(limited_body)])
    app.state.service, app.state.access = service, access
    for version in (2, 3):
        app.include_router(api_account.router, prefix=f"/api/v{version}/accounts")
    for router in (api.router, api_jobs.router, pages.open_router, pages.router, data_pages.router, dbt_docs.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (SmartlakeError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        # Airflow tests its connection, and lists the accounts, by sending the token to the first page.
        path = scope["path"].rstrip("/")
        if not path:
            path = "/api/v2/accounts" if await run_in_threadpool(access.of_header, Request(scope)) else "/"

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await app({**scope, "path": path}, receive, with_headers)

    return routed


def _explain(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        code, message = 400, " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
    else:
        code, message = next((code for kind, code in _CODES.items() if isinstance(error, kind)), 500), str(error)
    message = message.encode(errors="backslashreplace").decode()
    response: Response
    if request.url.path.startswith("/api/"):
        response = envelope(None, code, message)
    elif code == 401:
        back = f"{request.url.path}?{request.url.query}".removesuffix("?") if request.method == "GET" else "/"
        response = render(request, "login.html", code, wrong=False, back=back)
    else:
        response = render(request, "error.html", code, message=message)
    response.headers.update({**headers, **({"Retry-After": "30"} if code == 429 else {})})
    return response
