"""ASGI middleware for access control and request size limits."""

import asyncio
import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64 * 2**20
# The total for all requests in progress.
MAX_BUFFERED_BYTES = 2**30
RECEIVE_TIMEOUT_SECONDS = 30

# These reveal nothing about the model, and a browser must load them before it can send a token.
_PUBLIC_PATHS = ("/", "/health", "/docs", "/openapi.json")
DOCS_ASSETS_PATH = "/docs-assets"
STATIC_PATH = "/static"


def create_overload_error() -> HTTPException:
    """Return the error that tells a client to retry."""
    return HTTPException(503, "The server is busy. Retry in a second.", {"Retry-After": "1"})


def get_route_path(scope: Scope) -> str:
    """Return the request's path relative to where the app is mounted."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    """Requires `token` as a bearer token. Without one, it serves only same-origin localhost."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject the request, or pass it on."""
        if scope["type"] == "http":
            error = _check_origin(scope) if self.token is None else _check_token(scope, self.token)
            if error:
                return await _create_error_response(error)(scope, receive, send)
        await self.app(scope, receive, send)


class BodyLimitMiddleware:
    """Limits the size of each body, the total size of all bodies, and pauses during an upload."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject the request, or pass it on and count its body as it arrives."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if error := self._check_size(int(Headers(scope=scope).get("content-length", 0))):
            return await _create_error_response(error)(scope, receive, send)
        received_bytes = 0

        async def receive_within_limits() -> Message:
            nonlocal received_bytes
            try:
                message = await asyncio.wait_for(receive(), RECEIVE_TIMEOUT_SECONDS)
            except TimeoutError:
                detail = f"No part of the request arrived for {RECEIVE_TIMEOUT_SECONDS} seconds."
                raise HTTPException(408, detail) from None
            chunk_bytes = len(message.get("body", b""))
            received_bytes += chunk_bytes
            self.buffered_bytes += chunk_bytes
            if size_error := self._check_size(received_bytes):
                raise size_error
            return message

        try:
            await self.app(scope, receive_within_limits, send)
        finally:
            self.buffered_bytes -= received_bytes

    def _check_size(self, body_bytes: int) -> HTTPException | None:
        if body_bytes > MAX_BODY_BYTES:
            return HTTPException(413, f"The body exceeds the limit of {MAX_BODY_BYTES >> 20} MB.")
        if body_bytes and self.buffered_bytes > MAX_BUFFERED_BYTES:
            return create_overload_error()
        return None


def _create_error_response(error: HTTPException) -> JSONResponse:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def _check_token(scope: Scope, token: str) -> HTTPException | None:
    assert token
    scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
    is_valid = secrets.compare_digest(credentials.strip().encode("latin-1"), token.encode())
    path = get_route_path(scope)
    is_public = path in _PUBLIC_PATHS or path.startswith(
        (f"{DOCS_ASSETS_PATH}/", f"{STATIC_PATH}/")
    )
    if is_public or (scheme.lower() == "bearer" and is_valid):
        return None
    detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _check_origin(scope: Scope) -> HTTPException | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    try:
        hostname = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        hostname = ""
    # DNS rebinding: a site can resolve its own name to this machine, and so become same-origin.
    if not is_loopback(hostname):
        return HTTPException(403, "Use the host name localhost, or start the server with a token.")
    _, _, origin_host = headers.get("origin", f"//{host}").partition("//")
    fetch_site = headers.get("sec-fetch-site")
    is_cross_origin = origin_host != host or fetch_site in ("cross-site", "same-site")
    is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
    if is_cross_origin and not is_navigation:
        return HTTPException(403, "Cross-origin requests are not allowed without a token.")
    return None
