"""The routes that report on and control the node itself."""

import contextlib
import os
import time
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from glnode.common.errors import InputError
from glnode.daemon.api.context import ThisNode, describe_binary_content, describe_errors
from glnode.daemon.gossip_status import GossipStatus, Peer
from glnode.daemon.points import format_timestamp
from glnode.daemon.problems import Problem
from glnode.daemon.storage.database import StorageError

VERSION = version("glnode")
_BINARY = "application/octet-stream"

router = APIRouter(prefix="/v1", tags=["node"])
faults = APIRouter(prefix="/v1/faults", tags=["testbed"])
probes = APIRouter(tags=["probes"])


class NodeInfo(BaseModel):
    id: str
    version: str
    profile: str
    step_seconds: int
    horizon: int = Field(description="The default number of steps in a forecast.")
    max_horizon: int = Field(description="The largest `horizon` that a request may give.")
    timezone: str
    data_time: str
    uptime_seconds: float
    cpu_seconds: float
    series: int
    error: float | None = Field(description="The mean over series of the recent one-step absolute error.")
    naive_error: float | None = Field(description="The same for the last value as the forecast.")
    link_shaping: str
    position: tuple[float, float] | None
    errors: list[Problem]


class NodeState(GossipStatus, NodeInfo):
    pass


class Cuts(BaseModel):
    cut: Annotated[
        list[str], Field(max_length=10_000, description="The ids of the peers to drop all traffic with.")
    ]


class Status(BaseModel):
    status: str


@router.get("/state", name="state")
async def get_state(node: ThisNode) -> NodeState:
    """The node, its model, its gossip and its open errors."""
    error, naive_error = node.forecasts.get_mean_errors()
    return NodeState(
        id=node.id,
        version=VERSION,
        profile=node.settings.profile,
        step_seconds=node.settings.step,
        horizon=node.forecasts.horizon,
        max_horizon=node.forecasts.max_horizon,
        timezone=node.settings.data.timezone,
        data_time=format_timestamp(node.clock.now()),
        uptime_seconds=round(time.monotonic() - node.started_s, 3),
        cpu_seconds=round(time.process_time(), 3),
        series=len(node.store.names),
        error=error,
        naive_error=naive_error,
        link_shaping=node.settings.peers.shaping,
        position=node.zone.position,
        errors=list(node.problems.open.values()),
        **dict(node.model.get_status()),
    )


@router.get("/peers", name="peers")
async def list_peers(node: ThisNode) -> list[Peer]:
    """The fleet members that this node knows."""
    return node.model.list_peers()


@router.get(
    "/model",
    name="export_model",
    response_class=Response,
    responses={200: {"content": describe_binary_content(_BINARY)}},
)
async def export_model(node: ThisNode) -> Response:
    """The model, for another node to import. This needs the write token."""
    return Response(node.model.export_model(), media_type=_BINARY)


@router.put(
    "/model",
    name="import_model",
    responses=describe_errors(400, 413, 415, 507),
    openapi_extra={"requestBody": {"required": True, "content": describe_binary_content(_BINARY)}},
)
async def import_model(node: ThisNode, request: Request) -> NodeState:
    """Replace the model with an exported one, and continue training from it."""
    body = await request.body()
    if not node.zone.inside:
        raise InputError("This node is outside its zone, where it holds no model. See /v1/position.")
    await node.model.import_model(body)
    return await get_state(node)


@router.get(
    "/backup",
    name="backup",
    response_class=Response,
    responses={200: {"content": describe_binary_content(_BINARY)}, **describe_errors(507)},
)
async def get_backup(node: ThisNode) -> Response:
    """A consistent copy of `state.sqlite`, with identity, history and model. This needs the write token."""
    async with node.bulk:
        with contextlib.suppress(StorageError):  # a backup must work on a full disk
            await node.model.save_model()
            await node.replicas.save_state()
        file = await node.store.create_backup()
    size = os.fstat(file.fileno()).st_size
    chunks = iter(lambda: file.read(2**20) or file.close(), None)
    return StreamingResponse(chunks, headers={"Content-Length": str(size)}, media_type=_BINARY)


@faults.put("/links", name="cut_links", responses=describe_errors(400, 413, 415))
async def set_cut_links(node: ThisNode, cuts: Cuts) -> Cuts:
    """Cut the links to these peers, and restore all others."""
    return Cuts(cut=node.model.cut_links(cuts.cut))


@probes.get("/healthz", name="alive", openapi_extra={"security": []})
async def get_liveness() -> Status:
    """The process responds."""
    return Status(status="ok")


@probes.get("/readyz", name="ready", openapi_extra={"security": []})
async def get_readiness() -> Status:
    """History and model are loaded and every series has its forecast. No route responds before that."""
    return Status(status="ready")
