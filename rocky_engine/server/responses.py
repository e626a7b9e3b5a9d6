"""Every answer is JSON, and every error has a code."""

import json
from collections.abc import Mapping

from starlette.responses import Response


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        hint: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        hints = {"remediation_hint": hint} if hint else {}
        self.response = answer({"code": code, "message": message, **hints}, status, headers)


def answer(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Return JSON in ASCII, so that a sender's text can steer no terminal and no browser."""
    fixed = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return Response(json.dumps(document), status, fixed | dict(headers or {}), "application/json")
