"""The routes that list series and return their history."""

import math
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from glnode.common.settings import Seconds, WholeSeconds
from glnode.daemon.api.context import ThisNode, describe_errors, get_view, make_not_found_error
from glnode.daemon.gossip_status import to_optional
from glnode.daemon.history import MAX_WINDOW_STEPS
from glnode.daemon.steps import Steps
from glnode.daemon.views import View
from glnode.learning.distribution import Distribution, Floats, Indices
from glnode.series.observations import format_times
from glnode.series.settings import Rule

MAX_TIMELINE_S = 28 * 86_400
_MAX_STEP_S = 7 * 86_400

router = APIRouter(prefix="/v1", tags=["forecasts"], responses=describe_errors(507))


class SeriesSummary(BaseModel):
    name: str
    rule: Rule
    steps: int = Field(description="Closed steps with data, within `history.window`.")
    first: str | None
    last: str | None
    last_value: float | None
    method: str | None
    stale: bool
    error: float | None = Field(description="The served method's recent mean absolute error, one step ahead.")
    naive_error: float | None


class HistoryPoint(BaseModel):
    timestamp: str
    value: float | None


class SeriesHistory(BaseModel):
    series: str
    step_seconds: int
    points: list[HistoryPoint]


class TimelinePoint(BaseModel):
    """One bucket, in requests a second. The forecast is averaged over the bucket's steps."""

    timestamp: str = Field(description="The start of the bucket.")
    value: float | None = Field(description="The mean load.")
    peak: float | None = Field(description="The load of the busiest step.")
    mean: float | None
    q10: float | None
    q90: float | None


class Timeline(BaseModel):
    series: str
    bucket_seconds: int
    points: list[TimelinePoint]


def _summarize_series(views: list[View]) -> list[SeriesSummary]:
    firsts = format_times([view.steps.first * view.step_s for view in views])
    lasts = format_times([view.start_s - view.step_s for view in views])
    return [
        SeriesSummary(
            name=view.name,
            rule=view.rule,
            steps=view.observed_count,
            first=first if view.observed_count else None,
            last=last if view.observed_count else None,
            last_value=to_optional(view.last_value),
            method=view.forecast and view.forecast.method,
            stale=view.stale,
            error=view.forecast and to_optional(view.forecast.error),
            naive_error=view.forecast and to_optional(view.forecast.naive_error),
        )
        for view, first, last in zip(views, firsts, lasts, strict=True)
    ]


@router.get("/series", name="all_series", response_model=list[SeriesSummary])
async def list_series(node: ThisNode) -> Response:
    """Every series, by name."""
    return await node.build_response(_summarize_series, await node.forecasts.get_views())


def _build_history(series: str, steps: Steps, step_s: int) -> SeriesHistory:
    times = format_times(step_s * np.arange(steps.first, steps.stop))
    points = [
        HistoryPoint(timestamp=time, value=to_optional(value))
        for time, value in zip(times, steps.values.tolist(), strict=True)
    ]
    return SeriesHistory(series=series, step_seconds=step_s, points=points)


@router.get(
    "/history/{series:path}", name="history", response_model=SeriesHistory, responses=describe_errors(404)
)
async def get_history(
    node: ThisNode,
    series: str,
    steps: Annotated[int, Query(ge=1, le=MAX_WINDOW_STEPS)] = 168,
    step: Annotated[
        WholeSeconds | None,
        Query(ge=1, le=_MAX_STEP_S, description="A duration such as `1m`. By default the node's step."),
    ] = None,
) -> Response:
    """A series' closed steps, up to the last with data. A gap is null."""
    step_s = step or node.settings.step
    if (history := await node.store.read_history(series, steps, step_s)) is None:
        raise make_not_found_error(series)
    return await node.build_response(_build_history, series, history, step_s)


def _build_timeline(view: View, offsets: Indices, bucket_steps: int, forecasts: Distribution) -> Timeline:
    buckets = view.steps.values[offsets[:, None] + np.arange(bucket_steps)].astype(float)
    counts = np.count_nonzero(~np.isnan(buckets), 1)
    columns: dict[str, Floats] = {
        "value": np.nansum(buckets, 1) / np.where(counts, counts, np.nan),
        "peak": np.fmax.reduce(buckets, 1),
    }
    columns |= {name: values.mean(1) for name, values in forecasts.get_columns((0.1, 0.9)).items()}
    rows = (np.stack(list(columns.values()), 1) / view.rate_divisor).tolist()
    points = [
        TimelinePoint(timestamp=time, **dict(zip(columns, map(to_optional, row), strict=True)))
        for time, row in zip(format_times((view.steps.first + offsets) * view.step_s), rows, strict=True)
    ]
    return Timeline(series=view.name, bucket_seconds=bucket_steps * view.step_s, points=points)


@router.get(
    "/timeline/{series:path}", name="timeline", response_model=Timeline, responses=describe_errors(404)
)
async def get_timeline(
    node: ThisNode,
    series: str,
    range_s: Annotated[
        Seconds, Query(alias="range", gt=0, le=MAX_TIMELINE_S, description="A duration such as `7d`.")
    ] = 86_400,
    points: Annotated[int, Query(ge=1, le=1000, description="The most buckets to return.")] = 400,
) -> Response:
    """Past load in buckets, with what the current model forecasts for each from the data before it."""
    view = await get_view(node, series)
    stored_count = len(view.steps.values)
    if not stored_count:
        return await node.build_response(
            lambda: Timeline(series=series, bucket_seconds=view.step_s, points=[])
        )
    step_count = min(math.ceil(range_s / view.step_s), stored_count)
    bucket_steps = math.ceil(step_count / points)
    offsets = stored_count - bucket_steps * np.arange(step_count // bucket_steps, 0, -1)
    forecasts = await node.forecasts.forecast_past(view, offsets, bucket_steps)
    return await node.build_response(_build_timeline, view, offsets, bucket_steps, forecasts)
