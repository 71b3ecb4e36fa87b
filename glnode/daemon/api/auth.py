"""Authenticate API requests by token, and reject cross-origin requests and DNS rebinding."""

import base64
import hmac
import ipaddress
from functools import lru_cache

from pydantic import SecretStr
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from glnode.common.errors import InputError
from glnode.daemon.api.limits import mark_authorized
from glnode.daemon.api.settings import ApiSettings, is_loopback

PROBES = ("/healthz", "/readyz")
_PAGES = ("/", "/docs")
_WRITERS_ONLY = ("/v1/model", "/v1/backup")  # these expose more than forecasts
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="glnode: any user name, and the token as the password"'}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: ApiSettings) -> None:
        self._app, self._settings = app, settings
        self._is_loopback = is_loopback(settings.host)
        self._is_open = self._is_loopback and not settings.has_token
        self._is_known_host = lru_cache(maxsize=64)(self._is_local_host)

    def validate_tokens(self, settings: ApiSettings) -> None:
        if self._settings.has_token and not settings.has_token:
            raise InputError("the new settings have no API token; restart the node to remove the last one")

    def replace_tokens(self, settings: ApiSettings) -> None:
        """Use the tokens of `settings` from the next request on."""
        tokens = {"read_token": settings.read_token, "write_token": settings.write_token}
        self._settings = self._settings.model_copy(update=tokens)
        self._is_open = self._is_loopback and not settings.has_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if rejection := self.find_rejection(scope):
            status, detail = rejection
            response = JSONResponse({"detail": detail}, status, _CHALLENGE if status == 401 else None)
            await response(scope, receive, send)
        else:
            if scope["path"] not in PROBES:
                mark_authorized(scope)
            await self._app(scope, receive, send)

    def find_rejection(self, scope: Scope) -> tuple[int, str] | None:
        path, headers, settings = scope["path"], dict(scope["headers"]), self._settings
        if path in PROBES and not self._is_open:
            return None
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        is_cross_origin = origin is not None and origin.partition(b"://")[2].lower() != host.lower()
        if is_cross_origin or (
            headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and path not in _PAGES
        ):
            return 403, "A page of another origin may not use this API."

        is_read = scope["method"] in ("GET", "HEAD") and path not in _WRITERS_ONLY
        if (authorization := headers.get(b"authorization")) is not None:
            token = _parse_token(authorization)
            if _matches_token(token, settings.write_token):
                return None
            if _matches_token(token, settings.read_token):
                return None if is_read else (403, "This needs api.write_token; the read token only reads.")
        if not (self._is_open or (is_read and settings.open_reads)):
            required = "a token" if is_read else "api.write_token"
            return (
                401,
                f"This needs {required}, as `Authorization: Bearer TOKEN`.",
            )
        # Without a token, only the Host header reveals a page whose DNS name was rebound to this node.
        if not self._is_known_host(host):
            return (
                403,
                "The Host header is not a name of this node. If it should be, add it to api.allowed_hosts.",
            )
        return None

    def _is_local_host(self, header: bytes) -> bool:
        text = header.decode("latin-1").lower()
        name = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
        if name in ("", "localhost", *map(str.lower, self._settings.allowed_hosts)):
            return True
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            # A name with no dot, such as a container's, cannot be a web site's.
            return not self._is_loopback and "." not in name
        return address.is_loopback or not self._is_loopback


def _parse_token(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.strip().partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _matches_token(received: bytes, token: SecretStr | None) -> bool:
    return token is not None and hmac.compare_digest(received, token.get_secret_value().encode())
