"""The components that routes depend on, and the OpenAPI descriptions that they share."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json

from glnode.daemon.clock import Clock
from glnode.daemon.event_store import EventStore
from glnode.daemon.forecast_service import ForecastService
from glnode.daemon.model_manager import ModelManager
from glnode.daemon.problems import Problems
from glnode.daemon.replica_service import ReplicaService
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.settings import NodeSettings
from glnode.daemon.views import View
from glnode.daemon.zone import Zone
from glnode.series.observations import quote_text

T = TypeVar("T")

JSON = "application/json"

_STATUS_DESCRIPTIONS = {
    400: "The body is truncated, or cannot be decoded.",
    401: "No valid token.",
    403: "The token may not do this, or the request comes from another site's page.",
    404: "No such series or event.",
    409: "The series has no forecast yet, no `policy.capacity`, or data that is too stale to scale by.",
    413: "The body is over the limit.",
    415: "The body is a form, and not the file itself.",
    422: "The request is rejected, and nothing has changed.",
    507: "The state directory cannot be read or written.",
}


@dataclass(frozen=True)
class Node:
    id: str
    settings: NodeSettings
    clock: Clock
    problems: Problems
    store: SeriesStore
    forecasts: ForecastService
    replicas: ReplicaService
    events: EventStore
    model: ModelManager
    zone: Zone
    started_s: float = field(default_factory=time.monotonic)
    bulk: asyncio.Lock = field(default_factory=asyncio.Lock)  # one import or backup at a time
    _encoder: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "encoder"))

    async def run_encoding_job(self, job: Callable[..., T], *arguments: Any) -> T:
        """Build a large response off the event loop. One thread bounds the contention for the GIL."""
        return await asyncio.get_running_loop().run_in_executor(self._encoder, job, *arguments)

    async def build_response(self, build_body: Callable[..., Any], *arguments: Any) -> Response:
        """Return the JSON response of `build_body`, which returns pydantic models."""
        return Response(await self.run_encoding_job(lambda: to_json(build_body(*arguments))), media_type=JSON)


async def _get_node(request: Request) -> Node:
    return request.app.state.node


ThisNode = Annotated[Node, Depends(_get_node)]


def make_not_found_error(series: str) -> HTTPException:
    return HTTPException(404, f"This node has no series {quote_text(series)}. /v1/series lists those it has.")


async def get_view(node: Node, series: str) -> View:
    """Return the current view of `series`, or raise a 404 error."""
    if (view := await node.forecasts.get_view(series)) is None:
        raise make_not_found_error(series)
    return view


class Error(BaseModel):
    detail: str


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument of a route that can fail with `statuses`."""
    return {status: {"model": Error, "description": _STATUS_DESCRIPTIONS[status]} for status in statuses}


def describe_binary_content(*media_types: str) -> dict[str, Any]:
    """Return the OpenAPI `content` of a file."""
    return {media_type: {"schema": {"type": "string", "format": "binary"}} for media_type in media_types}
