"""The routes that list, add and delete events."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from glnode.common.errors import InputError
from glnode.daemon.api.context import ThisNode, describe_errors
from glnode.scaling.events import Event, HolidaysEvent, IgnoreEvent, PlannedEvent
from glnode.series.observations import SECOND_US, parse_timestamp, quote_text

_EXAMPLE = {"kind": "planned", "start": "2026-11-27T08:00:00Z", "end": "2026-11-27T20:00:00Z", "factor": 3}
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)

router = APIRouter(prefix="/v1/events", tags=["events"])


class _Stored(BaseModel):
    id: str


class StoredIgnoreEvent(IgnoreEvent, _Stored):
    """An interval that forecasts and training treat as a gap."""


class StoredPlannedEvent(PlannedEvent, _Stored):
    """Planned load, as a factor or a floor."""


class StoredHolidaysEvent(HolidaysEvent, _Stored):
    """A country's public holidays."""


StoredEvent = Annotated[
    StoredIgnoreEvent | StoredPlannedEvent | StoredHolidaysEvent, Field(discriminator="kind")
]


def _parse_event(body: bytes, timezone: str) -> Event:
    """Times are read like those of observations: ISO 8601 or Unix time, by default in `timezone`."""
    try:
        fields = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"body: this is not JSON ({error})") from None
    if not isinstance(fields, dict) or fields.get("kind") not in ("ignore", "planned", "holidays"):
        raise InputError('body: send a JSON object whose "kind" is "ignore", "planned" or "holidays"')
    for key in ("start", "end"):
        try:
            if key in fields:
                fields[key] = datetime.fromtimestamp(parse_timestamp(fields[key], timezone) / SECOND_US, UTC)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{key}: {error}") from None
    try:
        return _EVENT.validate_python(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        message, location = first_error["msg"].removeprefix("Value error, "), first_error["loc"][1:]
        if location and first_error["type"] != "missing":
            message += f", and it is {quote_text(first_error['input'])}"
        raise InputError(f"{str(location[0])[:40]}: {message}" if location else message) from None


def _describe_request_body() -> dict[str, Any]:
    schemas = [model.model_json_schema() for model in (IgnoreEvent, PlannedEvent, HolidaysEvent)]
    for schema in schemas:
        schema["required"].append("kind")
    content = {"schema": {"oneOf": schemas}, "example": _EXAMPLE}
    return {"required": True, "content": {"application/json": content}}


@router.get("", name="all_events", response_model=list[StoredEvent])
async def list_events(node: ThisNode) -> list[dict[str, Any]]:
    """Every event, in the order of creation."""
    return [{"id": event_id, **event.model_dump()} for event_id, event in node.events.events.items()]


@router.post(
    "",
    name="add_event",
    status_code=201,
    response_model=StoredEvent,
    responses=describe_errors(400, 413, 415, 507),
    openapi_extra={"requestBody": _describe_request_body()},
)
async def add_event(node: ThisNode, request: Request) -> dict[str, Any]:
    """Store an event and apply it to forecasts, training and replica counts. A retry adds nothing."""
    # The first holiday calendar takes a long import.
    event = await asyncio.to_thread(_parse_event, await request.body(), node.settings.data.timezone)
    return {"id": await node.events.add_event(event), **event.model_dump()}


@router.delete("/{id}", name="delete_event", status_code=204, responses=describe_errors(404, 507))
async def delete_event(node: ThisNode, id: str) -> None:
    """Delete an event, and undo its effect on forecasts."""
    if not await node.events.delete_event(id):
        raise HTTPException(404, f"This node has no event {quote_text(id)}. /v1/events lists those it has.")
