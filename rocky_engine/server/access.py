"""Decides which requests the server answers: by token, by signature or by origin."""

import hashlib
import hmac
import os
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from rocky_engine.server.responses import Refusal


@dataclass(frozen=True)
class Access:
    host: str  # as it was given
    is_loopback: bool
    token: str | None = field(repr=False)
    webhook_secret: str | None = field(repr=False)

    def require_reader(self, request: Request) -> None:
        if not self.token:
            self.require_local(request, "--token")
            return
        scheme, _, given = raw_header(request, "authorization").partition(b" ")
        if not (_same(given.strip(), os.fsencode(self.token)) and scheme.lower() == b"bearer"):
            raise Refusal(
                401,
                "unauthorized",
                "the token is missing or wrong",
                "send the header `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )

    def require_signature(self, request: Request, body: bytes) -> None:
        if not self.webhook_secret:
            return
        expected = hmac.new(os.fsencode(self.webhook_secret), body, hashlib.sha256).hexdigest()
        if not _same(raw_header(request, "x-rocky-signature").lower(), expected.encode()):
            raise Refusal(
                401,
                "invalid_signature",
                "the signature is missing or wrong",
                "send X-Rocky-Signature: the HMAC-SHA256 of the raw body, in hex with no prefix",
            )

    def require_local(self, request: Request, remedy: str) -> None:
        """Refuse a web page, which can reach loopback by DNS rebinding or by posting a form."""
        hint = f"call the server as localhost, or start it with {remedy}"
        if not self._is_ours(f"//{request.headers.get('host', '')}"):
            raise Refusal(403, "host_not_allowed", "the Host header names another machine", hint)
        if "origin" in request.headers and not self._is_ours(request.headers["origin"]):
            raise Refusal(403, "origin_not_allowed", "a web page may not call this server", hint)

    def _is_ours(self, url: str) -> bool:
        try:
            name = urlsplit(url).hostname or ""
            return name in ("localhost", self.host.lower()) or ip_address(name).is_loopback
        except ValueError:
            return False


def raw_header(request: Request, name: str) -> bytes:
    return request.headers.get(name, "").encode("latin-1")


def _same(given: bytes, expected: bytes) -> bool:
    """Compare in constant time. Both are hashed first, so that not even the length shows."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(expected).digest())
