"""Listens, ticks if asked to, and shuts down in order."""

import math
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import ip_address
from threading import Thread

import uvicorn

from rocky_engine import api
from rocky_engine.server.access import Access
from rocky_engine.server.app import build_app
from rocky_engine.server.webhook import Ingress


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    host: str
    port: int
    token: str | None = field(repr=False)
    scheduler: bool
    webhooks: bool
    poll_interval_seconds: int | None
    drain_timeout_seconds: int


class _HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: api.Shutdown) -> None:
        super().__init__(config)
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_requested


def serve(scope: api.SchedulerScope, options: ServeOptions, log: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. The main thread takes signals and ticks; another, HTTP."""
    family, address = _resolve(options.host, options.port)
    is_loopback = ip_address(address[0]).is_loopback
    if not is_loopback and not options.token:
        raise api.RockyError(
            f"other machines can reach {options.host}, so it needs a token",
            hint="set ROCKY_SERVE_TOKEN, or leave --host out",
        )
    interval = options.poll_interval_seconds
    if options.scheduler and interval is None:
        interval = api.schedule_defaults(scope.project).poll_interval_seconds
    secret = os.environ.get("ROCKY_WEBHOOK_SECRET")
    access = Access(options.host, is_loopback, options.token, secret)
    ingress = Ingress(scope, access, options.scheduler or options.webhooks, log)
    shutdown = api.Shutdown(options.drain_timeout_seconds)
    config = uvicorn.Config(
        build_app(scope, access, ingress, log),
        # The same everywhere, whichever optional parsers are installed. h11 limits the headers.
        http="h11",
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=max(options.drain_timeout_seconds, 1),
    )
    server = _HttpServer(config, shutdown)

    with _listen(family, address) as listener, shutdown.on_signals():

        def answer_requests() -> None:
            try:
                server.run([listener])
            finally:
                if not shutdown.is_requested:
                    shutdown.request()

        host, port = listener.getsockname()[:2]
        thread = Thread(target=answer_requests, name="rocky-http")
        log(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
        if options.scheduler:
            log(f"ticking every {interval} s")
        if options.scheduler or options.webhooks:
            log(_webhook_note(ingress, secret))
        thread.start()
        try:
            if options.scheduler and interval:
                api.keep_ticking(scope, interval, shutdown, log)
            shutdown.sleep(math.inf)
        finally:
            server.should_exit = True
            thread.join()
    if not server.started:
        raise api.RockyError("the server did not start", hint="the lines above have the cause")
    log("stopped")


def _webhook_note(ingress: Ingress, secret: str | None) -> str:
    if secret:
        return "webhooks must be signed"
    state = "need no signature" if ingress.is_open else "are refused"
    return f"ROCKY_WEBHOOK_SECRET is not set, so webhooks {state}"


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """Return the address. It is resolved once, so that the one checked is the one bound."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise api.RockyError(f"cannot find the host {host!r}", hint="correct --host") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, (str(address[0]), port)


def _listen(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise api.RockyError(
            f"cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}",
            hint="choose another --port or --host",
        ) from None
