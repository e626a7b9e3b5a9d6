"""The routes. Those of `compile`, `lineage` and `metrics` read the files as they are now."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rocky_engine import api
from rocky_engine.server.access import Access
from rocky_engine.server.responses import Refusal, answer
from rocky_engine.server.webhook import Ingress

_Reader = Callable[[api.SchedulerScope, Request], api.Value]
_Endpoint = Callable[[Request], Awaitable[Response]]


def build_app(
    scope: api.SchedulerScope, access: Access, ingress: Ingress, log: Callable[[str], None]
) -> Starlette:
    def reading(read: _Reader, turn: asyncio.Lock) -> _Endpoint:
        """Return an endpoint that reads on a thread, one at a time, to leave webhooks threads."""

        def respond(request: Request) -> Response:
            document = read(scope, request)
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
        "schedule": (lambda scope, _: api.schedule_status(scope), asyncio.Lock()),
        "schedule/spool": (lambda scope, _: scope.spool.report(), asyncio.Lock()),
        "compile": (_compiled, compiling),
        "models/{model}/lineage": (_lineage, compiling),
        "models/{model}/lineage/{column:path}": (_lineage, compiling),
        "models/{model}/metrics": (_metrics, compiling),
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
            message = error.headline
            return Refusal(422, "project_invalid", message, error.hint)
        case HTTPException():
            code = "method_not_allowed" if error.status_code == 405 else "route_not_found"
            return Refusal(error.status_code, code, error.detail, headers=error.headers)
    return Refusal(500, "internal_error", "the server failed", "its log has the cause")


def _compiled(scope: api.SchedulerScope, request: Request) -> api.Document:
    return api.compile_report(_pipeline(scope, request), {})


def _lineage(scope: api.SchedulerScope, request: Request) -> api.Document:
    graph = api.compile(_pipeline(scope, request), {}, require_values=False)
    model, column = request.path_params["model"], request.path_params.get("column")
    with _not_found("model"):
        graph.find(model)
    if column is None:
        return api.model_lineage(graph, model)
    with _not_found("column"):
        return api.column_trace(graph, model, column)


def _metrics(scope: api.SchedulerScope, request: Request) -> api.Document:
    project = scope.reread()
    store = scope.shared_store or scope.store_of(_pipeline(scope, request).name)
    with _not_found("model"):
        return api.metrics_report(store, request.path_params["model"], project.model_names)


def _pipeline(scope: api.SchedulerScope, request: Request) -> api.Pipeline:
    """Return the pipeline that the request names, or else the default: rocky-sdk names none."""
    project = scope.reread()
    if name := request.query_params.get("pipeline"):
        with _not_found("pipeline"):
            api.require_pipeline(project, name)
        return project.pipeline(name)
    if len(choices := project.default_pipelines) > 1:
        hint = f"add ?pipeline= with one of {', '.join(choices)}"
        raise Refusal(400, "pipeline_required", "the project has several pipelines", hint)
    return project.pipeline(next(iter(choices), None))


@contextmanager
def _not_found(what: str) -> Iterator[None]:
    try:
        yield
    except api.StateError:
        raise
    except api.RockyError as error:
        raise Refusal(404, f"{what}_not_found", error.message, error.hint) from None
