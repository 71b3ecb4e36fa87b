"""The routes that change a node's history."""

import json
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, NotRequired

import numpy as np
from fastapi import APIRouter, Query, Request
from numpy.typing import DTypeLike
from pydantic import BaseModel, ConfigDict, FailFast, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from glnode.common.errors import InputError
from glnode.common.settings import Seconds, build_settings
from glnode.daemon.api.context import ThisNode, describe_binary_content, describe_errors, make_not_found_error
from glnode.daemon.points import Points, WriteResult
from glnode.daemon.sources.upload import Upload, import_file
from glnode.series.observations import (
    END_US,
    MAX_NAME_LENGTH,
    SECOND_US,
    check_name,
    parse_timestamp,
    parse_value,
)
from glnode.series.settings import ReadSettings, Rule

MAX_BATCH = 200_000

_EXAMPLE = {"observations": [{"series": "a", "timestamp": "2026-01-01T00:00:00Z", "value": 12}]}

Interval = Annotated[Seconds, Field(ge=0.001, le=7 * 86_400)]

router = APIRouter(prefix="/v1", tags=["history"])


@with_config(ConfigDict(extra="forbid", strict=True))
class Observation(TypedDict):
    series: Annotated[str, Field(description=f"1 to {MAX_NAME_LENGTH} characters.")]
    timestamp: Annotated[str | int | float, Field(description="ISO 8601, or Unix time in s, ms, us or ns.")]
    value: Annotated[float | str | None, Field(description="From 0 to 1e15. Null is a gap.")]


@with_config(ConfigDict(extra="forbid", strict=True))
class Batch(TypedDict):
    observations: Annotated[list[Observation], FailFast(), Field(max_length=MAX_BATCH)]
    rule: NotRequired[
        Annotated[Rule, Field(description="`sum` for counts, `mean` for rates. These series keep it.")]
    ]
    interval: NotRequired[
        Annotated[
            Interval, Field(description="The seconds that each point covers from its timestamp, or `5m`.")
        ]
    ]


class Stored(BaseModel):
    accepted: int = Field(description="Points now on disk.")
    skipped: int = Field(description="Points left out, for the reasons in `notes`.")
    series: int
    notes: list[str]

    @classmethod
    def from_result(cls, result: WriteResult) -> "Stored":
        return cls(
            accepted=result.accepted,
            skipped=result.skipped,
            series=len(result.series),
            notes=result.notes,
        )


class ImportOptions(ReadSettings):
    name: str = Field("upload", max_length=255)
    """What messages call the file."""
    sparse: bool = False
    """Take a file whose rows are further apart than the node's step, as one step's load each."""
    interval: Interval | None = None
    """The time that each row covers, such as 1h. Unset, it is the spacing of the rows."""


_BATCH = TypeAdapter(Batch)


def _describe_batch_body() -> dict[str, Any]:
    schema = _BATCH.json_schema()
    schema["properties"]["observations"]["items"] = schema.pop("$defs")["Observation"]
    return {"required": True, "content": {"application/json": {"schema": schema, "example": _EXAMPLE}}}


def _parse_column(rows: list[Observation], key: str, parse: Callable[[Any], float], dtype: DTypeLike) -> Any:
    """Return an array of `parse(row[key])`. A batch repeats its names and times, so each is parsed once."""
    cells = list(map(itemgetter(key), rows))
    parsed: dict[Any, Any] = dict.fromkeys(cells)
    for cell in parsed:
        try:
            parsed[cell] = parse(cell)
        except ValueError as error:
            raise InputError(f"observations[{cells.index(cell)}]: {error}. Nothing was stored.") from None
    return np.fromiter(map(parsed.__getitem__, cells), dtype, len(cells))


def parse_batch(body: bytes, timezone: str) -> Points:
    try:
        batch = _BATCH.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        location = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:40]}" for key in first["loc"][:3])
        raise InputError(
            f"{location[1:] or 'body'}: {first['msg']}. Send JSON like {json.dumps(_EXAMPLE)}"
        ) from None
    rows = batch["observations"]
    names: dict[str, int] = {}
    series = _parse_column(
        rows, "series", lambda name: names.setdefault(check_name(name), len(names)), np.int32
    )
    times_us = _parse_column(rows, "timestamp", partial(parse_timestamp, timezone=timezone), np.int64)
    values = list(map(itemgetter("value"), rows))
    if str in set(map(type, values)):
        values = _parse_column(rows, "value", parse_value, float)
    columns = series, times_us, np.array(values, np.float64)  # None becomes NaN
    interval_us = round(batch["interval"] * SECOND_US) if "interval" in batch else None
    return Points(list(names), *columns, rule=batch.get("rule"), durations_us=interval_us)


@router.post(
    "/observations",
    responses=describe_errors(400, 413, 415, 507),
    openapi_extra={"requestBody": _describe_batch_body()},
)
async def add_observations(node: ThisNode, request: Request) -> Stored:
    """Upsert points on (series, timestamp). They are on disk, and in every forecast, when this answers."""
    points = parse_batch(await request.body(), node.settings.data.timezone)
    return Stored.from_result(await node.store.write(points))


@router.post(
    "/import",
    responses=describe_errors(400, 413, 415, 507),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": describe_binary_content("application/octet-stream", "text/csv"),
        }
    },
)
async def import_data(node: ThisNode, request: Request, options: Annotated[ImportOptions, Query()]) -> Stored:
    """Upsert a data file: CSV, TSV, Parquet, xlsx or JSON, plain, compressed or zipped."""
    given = {key: getattr(options, key) for key in request.query_params if key in ReadSettings.model_fields}
    reading = build_settings(ReadSettings, node.settings.data.model_dump(exclude_defaults=True), given)
    upload = Upload(
        name=options.name,
        reading=reading.model_dump(exclude_unset=True),
        step_s=node.store.step_s,
        interval_s=options.interval,
        is_sparse=options.sparse,
    )
    async with node.bulk:
        return Stored.from_result(await import_file(node.store, request.stream(), upload, given.get("rule")))


class TimeRange(BaseModel):
    # A misspelt bound must not delete the entire series.
    model_config = ConfigDict(extra="forbid")

    start: str | None = Field(None, alias="from", description="Delete only from this time on.")
    stop: str | None = Field(None, alias="to", description="Delete only before this time.")


@router.delete("/series/{series:path}", status_code=204, responses=describe_errors(404, 507))
async def delete_series(node: ThisNode, series: str, bounds: Annotated[TimeRange, Query()]) -> None:
    """Erase a series, or its observations in a time range. A source that still has the series restores it."""
    if bounds.start is None and bounds.stop is None:
        found = await node.store.delete_series(series)
    else:
        timezone = node.settings.data.timezone
        try:
            from_us = 0 if bounds.start is None else parse_timestamp(bounds.start, timezone)
            to_us = END_US if bounds.stop is None else parse_timestamp(bounds.stop, timezone)
        except ValueError as error:
            raise InputError(f"from, to: {error}. In a URL, write + as %2B. Nothing was deleted.") from None
        if from_us >= to_us:
            raise InputError(f"from ({bounds.start}) is not before to ({bounds.stop}). Nothing was deleted.")
        found = await node.store.delete_range(series, from_us, to_us)
    if not found:
        raise make_not_found_error(series)
