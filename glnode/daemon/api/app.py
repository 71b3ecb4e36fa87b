"""Assemble the routes and middleware, and convert every expected error to `{"detail": text}`."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from glnode.common.errors import InputError
from glnode.daemon import page
from glnode.daemon.api import docs, events, forecasts, metrics, position, scaling, series, state, writes
from glnode.daemon.api.auth import AuthMiddleware
from glnode.daemon.api.cache import ResponseCacheMiddleware
from glnode.daemon.api.context import Node, describe_errors
from glnode.daemon.api.limits import BodyLimits
from glnode.daemon.storage.database import StorageError


def make_app(node: Node) -> AuthMiddleware:
    app = FastAPI(
        title="glnode",
        summary="Load forecasts from a node that learns by gossip.",
        version=state.VERSION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=describe_errors(401, 403, 422),
        exception_handlers=dict.fromkeys(
            (InputError, RequestValidationError, ClientDisconnect), _handle_error
        ),
    )
    app.state.node = node
    faults = [state.faults] if node.settings.api.faults else []
    for router in (
        forecasts.router,
        scaling.router,
        series.router,
        events.router,
        writes.router,
        state.router,
        position.router,
        metrics.router,
        state.probes,
        *faults,
        docs.router,
        page.router,
    ):
        app.include_router(router)
    _add_security_scheme(app)
    return AuthMiddleware(ResponseCacheMiddleware(BodyLimits(app), node), node.settings.api)


def _add_security_scheme(app: FastAPI) -> None:
    """Describe the tokens in the OpenAPI document. FastAPI cannot, as `AuthMiddleware` wraps it."""
    build_document = app.openapi

    def build_document_with_tokens() -> dict[str, object]:
        document = build_document()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document

    app.openapi = build_document_with_tokens  # type: ignore[method-assign]


async def _handle_error(request: Request, error: Exception) -> Response:
    status, detail = 422, str(error)
    if isinstance(error, StorageError):
        status = 507
    elif isinstance(error, ClientDisconnect):
        status, detail = 400, "The request's body is truncated."
    elif isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"][1:]))[:80] or "body"
        detail = f"{location}: {first_error['msg'].removeprefix('Value error, ')}"
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")
