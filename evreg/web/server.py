"""Serve the viewer on loopback, to whoever has its address and nobody else."""

import gc
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import uvicorn
from pydantic import ConfigDict, ValidationError, validate_call
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from evreg.errors import EvregError, UsageError
from evreg.render.escape import without_controls
from evreg.render.html import page_address
from evreg.systems.secrets import Redactor
from evreg.vcs.git import without_credentials
from evreg.web import labelling
from evreg.web import viewer as pages
from evreg.web.pages import Page
from evreg.web.viewer import Viewer

HOST = "127.0.0.1"
PAGES: dict[str, Callable[..., Page | str]] = {
    "": pages.overview,
    "runs": pages.runs,
    "run": pages.run,
    "compare": pages.compare,
    "history": pages.history,
    "changes": pages.changes,
    "case": pages.case,
    "experiments": pages.experiments,
    "queues": labelling.queues,
    "label": labelling.label,
}
# All that the viewer can change. None of them touches a record or approves anything.
EDITS: dict[str, Callable[..., str]] = {
    "save-label": labelling.save_label,
    "add-failed-case": labelling.add_failed_case,
    "add-labelled-case": labelling.add_labelled_case,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(request: Request, token: str, host: str) -> str | None:
    """Another web site can reach loopback through the user's browser, under a host name of its own."""
    if request.headers.get("host") != host or request.headers.get("origin") not in (None, f"http://{host}"):
        return f"The viewer answers only to http://{host}, and only to its own pages."
    if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
        return "This address lacks the viewer's token. Open the one that `evreg view` printed."
    return None


def _call(function: Callable[..., Any], viewer: Viewer, fields: Mapping[str, str]) -> Any:
    given = {name: value for name, value in fields.items() if name != "token"}
    checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)
    try:
        return checked(viewer, **given)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg'].lower()}" for item in error.errors())
        raise UsageError(f"this request is not valid ({'; '.join(problems)})") from error


def _app(viewer: Viewer, host: str) -> Starlette:
    def show(request: Request) -> Response:
        page = _call(PAGES[request.url.path[1:]], viewer, request.query_params)
        return HTMLResponse(page if isinstance(page, str) else page.render(viewer.token))

    async def edit(request: Request) -> Response:
        fields = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
        done = await run_in_threadpool(_call, EDITS[request.url.path[1:]], viewer, fields)
        return PlainTextResponse(without_controls(done))

    def explain(request: Request, error: Exception) -> Response:
        message = without_controls(without_credentials(Redactor((), os.environ).text(str(error))))
        status = 400 if isinstance(error, EvregError) else 500
        if request.method == "POST":
            return PlainTextResponse(message, status)
        return HTMLResponse(Page("error", {"message": message}).render(viewer.token), status)

    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request, viewer.token, host)
        response = PlainTextResponse(refusal, 403) if refusal else await respond(request)
        response.headers.update(_HEADERS)
        # A session's Git processes end when it is collected, which would otherwise be hundreds of requests later.
        response.background = BackgroundTask(gc.collect)
        return response

    routes = [Route(f"/{name}", show) for name in PAGES] + [Route(f"/{name}", edit, methods=["POST"]) for name in EDITS]
    guarded = [Middleware(BaseHTTPMiddleware, dispatch=guard)]
    return Starlette(routes=routes, middleware=guarded, exception_handlers={EvregError: explain, OSError: explain})


def serve(viewer: Viewer, port: int, announce: Callable[[str], None]) -> None:
    """Until it is interrupted. Port 0 is any free one. `announce` gets the address once it can be opened."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UsageError(f"port {port} cannot be used: {error.strerror}", fix="Leave out --port.") from error
    with listener:
        host = f"{HOST}:{listener.getsockname()[1]}"
        announce(f"http://{host}{page_address(viewer.token, '')}")
        # An access log would print the token, and proxy headers could disguise a request.
        config = uvicorn.Config(_app(viewer, host), log_level="warning", access_log=False, proxy_headers=False)
        gc.freeze()
        uvicorn.Server(config).run([listener])
