"""The routes."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rocky_engine import api
from rocky_engine.server import readers
from rocky_engine.server.access import Access
from rocky_engine.server.responses import Refusal, answer
from rocky_engine.server.webhook import Ingress

_Reader = Callable[[api.SchedulerScope, Request], api.Value]
_Endpoint = Callable[[Request], Awaitable[Response]]


def build_app(
    site: api.SchedulerScope, access: Access, ingress: Ingress, log: Callable[[str], None]
) -> Starlette:
    def reading(read: _Reader, turn: asyncio.Lock) -> _Endpoint:
        """On a thread, and in turn, so that readers never take all the threads from webhooks."""

        def respond(request: Request) -> Response:
            document = read(site, request)
            return answer(document.model_dump(mode="json", exclude_none=True, by_alias=True))

        async def endpoint(request: Request) -> Response:
            access.require_reader(request)
            async with turn:
                return await run_in_threadpool(respond, request)

        return endpoint

    async def explain(request: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        if isinstance(error, api.SpoolError | api.StateError):
            log(f"error: {error}")
        return refusal.response

    compiling = asyncio.Lock()
    paths: dict[str, tuple[_Reader, asyncio.Lock]] = {
        "schedule": (lambda site, _: api.schedule_status(site), asyncio.Lock()),
        "schedule/spool": (lambda site, _: site.spool.report(), asyncio.Lock()),
        "compile": (readers.compiled, compiling),
        "models/{model}/lineage": (readers.lineage, compiling),
        "models/{model}/lineage/{column:path}": (readers.lineage, compiling),
        "models/{model}/metrics": (readers.metrics, compiling),
    }
    app = Starlette(
        routes=[
            Route("/api/v1/health", _health),
            Route("/api/v1/hooks/trigger/{pipeline}", ingress.trigger, methods=["POST"]),
            *(Route(f"/api/v1/{path}", reading(*how)) for path, how in paths.items()),
        ],
        exception_handlers=dict.fromkeys(
            (Refusal, api.RockyError, HTTPException, Exception), explain
        ),
    )
    app.router.redirect_slashes = False  # a redirect would repeat the Host header, unchecked
    return app


async def _health(_: Request) -> Response:
    return answer({"status": "ok", "version": api.CONTRACT_VERSION})


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case api.SpoolError():
            return Refusal(503, "spool_unavailable", error.message, error.hint)
        case api.StateError():
            return Refusal(503, "state_unavailable", error.message, error.hint)
        case api.RockyError():
            message = api.located(error.message, None, error.file, error.line, error.model)
            return Refusal(422, "project_invalid", message, error.hint)
        case HTTPException():
            code = "method_not_allowed" if error.status_code == 405 else "route_not_found"
            return Refusal(error.status_code, code, error.detail, headers=error.headers)
    return Refusal(500, "internal_error", "the server failed", "its log has the cause")
