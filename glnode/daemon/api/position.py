"""The routes that report and set a moving node's position. A route's `name` fixes its operation id."""

from fastapi import APIRouter, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from glnode.daemon.api.context import Node, ThisNode, describe_errors
from glnode.daemon.zone import Latitude, Longitude

router = APIRouter(prefix="/v1/position", tags=["node"])


class PositionRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    longitude: Longitude
    latitude: Latitude


class PositionResponse(BaseModel):
    longitude: float | None
    latitude: float | None
    distance_m: float | None = Field(description="From the zone's centre.")
    inside: bool = Field(description="Whether the node learns and gossips. With no zone, it always does.")


def _build_response(node: Node) -> PositionResponse:
    zone = node.zone
    longitude, latitude = zone.position or (None, None)
    return PositionResponse(
        longitude=longitude, latitude=latitude, distance_m=zone.distance_m, inside=zone.inside
    )


@router.get("", name="position")
async def get_position(node: ThisNode) -> PositionResponse:
    """Return the last position that was set, and whether it is in the zone."""
    return _build_response(node)


@router.put(
    "",
    name="move",
    responses=describe_errors(400, 413, 415, 507),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": PositionRequest.model_json_schema()}},
        }
    },
)
async def put_position(node: ThisNode, request: Request) -> PositionResponse:
    """Set the node's position. Outside the zone, the model is erased before the response."""
    try:
        body = PositionRequest.model_validate_json(await request.body())
    except ValidationError as error:
        raise RequestValidationError(
            [detail | {"loc": ("body", *detail["loc"])} for detail in error.errors()]
        ) from None
    await node.zone.move_to((body.longitude, body.latitude))
    return _build_response(node)


@router.delete("", name="forget_position", responses=describe_errors(507))
async def delete_position(node: ThisNode) -> PositionResponse:
    """Clear the position. The node leaves the zone, and its model is erased."""
    await node.zone.clear_position()
    return _build_response(node)
