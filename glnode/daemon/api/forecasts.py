"""The routes that return forecasts."""

import json
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from glnode.common.errors import InputError
from glnode.daemon.api.cache import store_response
from glnode.daemon.api.context import JSON, Node, ThisNode, describe_errors, get_view
from glnode.daemon.points import format_duration, format_timestamp
from glnode.daemon.scale import parse_level
from glnode.daemon.views import View
from glnode.learning.distribution import DEFAULT_LEVELS, Distribution
from glnode.series.observations import format_times, quote_text

MAX_QUANTILES = 20
_MAX_INLINE_STEPS = 50  # a longer forecast is encoded off the event loop

router = APIRouter(prefix="/v1", tags=["forecasts"], responses=describe_errors(507))

Horizon = Annotated[
    int | None, Query(ge=1, description="The number of steps, up to 48 hours. By default `learning.horizon`.")
]
Quantiles = Annotated[
    list[str] | None,
    Query(
        description="Further quantiles from 0.001 to 0.999, with commas between them. 0.999 adds `q99.9`.",
        examples=[["0.95,0.99"]],
    ),
]


class ForecastPoint(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": {"type": ["number", "null"]}})

    timestamp: str = Field(description="The start of the step.")
    mean: float
    q10: float | None
    q50: float | None
    q90: float | None


class SeriesForecast(BaseModel):
    series: str
    method: str = Field(description="`learned`, or the fallback in use: `seasonal_naive` or `naive`.")
    stale: bool = Field(description="Whether the series' data has stopped, so that this starts in the past.")
    step_seconds: int
    points: list[ForecastPoint]


def _resolve_horizon(node: Node, horizon: int | None) -> int:
    """A model that forecasts a single step returns that step for any `horizon`."""
    limit = node.forecasts.max_horizon
    if horizon and horizon > limit > 1:
        raise InputError(
            f"horizon: {horizon:,} is beyond this node's limit of {limit:,} steps "
            f"({format_duration(limit * node.settings.step)})"
        )
    return min(horizon or node.forecasts.horizon, limit)


def _parse_levels(parameters: list[str] | None) -> list[float]:
    texts = [text.strip() for parameter in parameters or () for text in parameter.split(",") if text.strip()]
    if len(texts) > MAX_QUANTILES:
        raise InputError(f"quantiles: {len(texts):,} were given, and the limit is {MAX_QUANTILES}")
    try:
        return sorted({*DEFAULT_LEVELS, *map(parse_level, texts)})
    except ValueError as error:
        raise InputError(f"quantiles: {error}") from None


@lru_cache(maxsize=16)
def _format_target_times(start_s: int, step_s: int, count: int) -> list[str]:
    return format_times(start_s + step_s * np.arange(count))


def _encode_forecast(view: View, distribution: Distribution, levels: list[float], query: bytes) -> bytes:
    """Return a `SeriesForecast`, and cache it for `query`. A template is faster than pydantic."""
    if entry := view.responses.get(("forecast", query)):
        return entry[0]
    assert view.forecast
    columns = distribution.get_columns(levels)
    template = '{"timestamp":"%s",' + ",".join(f'"{name}":%r' for name in columns) + "}"
    times = _format_target_times(view.start_s, view.step_s, len(distribution.mean))
    rows = zip(times, *(column.tolist() for column in columns.values()), strict=True)
    points = ",".join([template % row for row in rows]).replace(":nan", ":null")
    body = (
        f'{{"series":{json.dumps(view.name)},"method":"{view.forecast.method}",'
        f'"stale":{"true" if view.stale else "false"},"step_seconds":{view.step_s},"points":[{points}]}}'
    ).encode()
    store_response(view, "forecast", query, body)
    return body


@router.get(
    "/forecast/{series:path}",
    name="forecast",
    response_model=SeriesForecast,
    responses=describe_errors(404, 409),
)
async def get_forecast(
    node: ThisNode, request: Request, series: str, horizon: Horizon = None, quantiles: Quantiles = None
) -> Response:
    """A series' forecast, from the step after its last closed one with data."""
    step_count, levels = _resolve_horizon(node, horizon), _parse_levels(quantiles)
    view = await get_view(node, series)
    if view.forecast is None and len(view.steps.values):
        raise HTTPException(409, f"Events ignore all recent history of {quote_text(series)}. See /v1/events.")
    if view.forecast is None:
        end = format_timestamp((node.clock.now() // view.step_s + 1) * view.step_s)
        raise HTTPException(
            409,
            f"{quote_text(series)} has no whole, closed step to forecast from. The open step ends at {end}.",
        )
    [[(_, distribution)]] = [batch async for batch in node.forecasts.iter_distributions([view], step_count)]
    arguments = view, distribution, levels, request.scope["query_string"]
    if step_count <= _MAX_INLINE_STEPS:
        return Response(_encode_forecast(*arguments), media_type=JSON)
    return Response(await node.run_encoding_job(_encode_forecast, *arguments), media_type=JSON)


@router.get("/forecasts", name="all_forecasts", response_model=list[SeriesForecast])
async def list_forecasts(
    node: ThisNode, request: Request, horizon: Horizon = None, quantiles: Quantiles = None
) -> Response:
    """The forecast of every series that has one."""
    step_count, levels = _resolve_horizon(node, horizon), _parse_levels(quantiles)
    views = await node.forecasts.get_views()

    def encode_batch(batch: list[tuple[View, Distribution]]) -> bytes:
        return b",".join([_encode_forecast(*item, levels, request.scope["query_string"]) for item in batch])

    async def iter_chunks() -> AsyncIterator[bytes]:
        separator = b"["
        async for batch in node.forecasts.iter_distributions(views, step_count):
            yield separator + await node.run_encoding_job(encode_batch, batch)
            separator = b","
        yield b"]" if separator == b"," else b"[]"

    return StreamingResponse(iter_chunks(), media_type=JSON)
