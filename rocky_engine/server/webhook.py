"""Turns a signed request into a demand in the spool."""

import asyncio
import time
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rocky_engine import api
from rocky_engine.server.access import Access, raw_header
from rocky_engine.server.responses import Refusal, answer

MAX_BODY_BYTES = 1_000_000

_BODY_SECONDS = 30
_PER_SECOND = 10
_HANG_UP = {"Connection": "close"}  # or the rest of the body would be read, to get past it


class TokenBucket:
    def __init__(self, size: int) -> None:
        self._size = size  # and as many more each second
        self._tokens, self._counted_at = float(size), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._size, self._tokens + (now - self._counted_at) * self._size)
        self._counted_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class Ingress:
    def __init__(
        self, scope: api.SchedulerScope, access: Access, is_wanted: bool, log: Callable[[str], None]
    ) -> None:
        self._scope = scope
        self._access = access
        self._log = log
        self._bucket = TokenBucket(_PER_SECOND)
        self.is_open = is_wanted and (access.is_loopback or bool(access.webhook_secret))

    async def trigger(self, request: Request) -> Response:
        """Queue a run of the pipeline.

        The signature comes first, so a stranger can neither use up the rate nor learn names.
        """
        if not self.is_open:
            raise Refusal(
                404,
                "webhook_disabled",
                "this server takes no webhooks",
                "pass --scheduler or --webhooks and, beyond loopback, set ROCKY_WEBHOOK_SECRET",
                _HANG_UP,
            )
        if not self._access.webhook_secret:
            self._access.require_local(request, "ROCKY_WEBHOOK_SECRET")
        body = await _body(request)
        self._access.require_signature(request, body)
        if not self._bucket.take():
            message = f"more than {_PER_SECOND} requests a second"
            raise Refusal(429, "rate_limited", message, "send it again", {"Retry-After": "1"})
        pipeline, project = request.path_params["pipeline"], self._scope.project
        if pipeline not in project.runnable:
            message = f"there is no pipeline {pipeline!r} to run"
            hint = f"name one of {project.file}; a new one needs a restart of the server"
            raise Refusal(404, "pipeline_not_found", message, hint)

        token = raw_header(request, "x-rocky-delivery").decode(errors="backslashreplace")
        delivery = await run_in_threadpool(self._scope.spool.accept, pipeline, token, body)
        if delivery is None:
            return answer({"demand": "duplicate"}, 202)
        self._log(f"queued the webhook demand {delivery.demand_uid} for {pipeline}")
        return answer({"demand": "accepted", "demand_uid": delivery.demand_uid}, 202)


async def _body(request: Request) -> bytes:
    _require_small(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _require_small(len(body))
    except (TimeoutError, ClientDisconnect):
        message = f"the body did not arrive within {_BODY_SECONDS} s"
        raise Refusal(408, "request_timeout", message, "send it again", _HANG_UP) from None
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"the body is larger than {MAX_BODY_BYTES:,} bytes"
        hint = "send less: it is only signed and hashed, and no run reads it"
        raise Refusal(413, "payload_too_large", message, hint, _HANG_UP)
