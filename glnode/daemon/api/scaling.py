"""The routes for autoscalers: replica counts, the dry-run account, and `/v1/scale`."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field

from glnode.daemon.api.cache import store_response
from glnode.daemon.api.context import JSON, Node, ThisNode, describe_errors, get_view
from glnode.daemon.kubernetes.tolerance import compensate_tolerance
from glnode.daemon.points import format_timestamp
from glnode.daemon.replica_service import DryRun, ReplicaCount
from glnode.daemon.scale import (
    ScaleSettings,
    compute_scale_value,
    find_lookahead_steps,
    require_current_forecast,
)
from glnode.daemon.views import UnavailableError, View
from glnode.learning.distribution import Distribution
from glnode.scaling.account import Account, sum_accounts
from glnode.scaling.planner import DRY_RUN_POLICIES
from glnode.scaling.settings import PolicySettings
from glnode.series.observations import quote_text

router = APIRouter(prefix="/v1", tags=["scaling"], responses=describe_errors(507))


class Scale(BaseModel):
    value: float


class AllScales(BaseModel):
    values: dict[str, float]
    unavailable: list[str] = Field(description="Series that are stale, or have no forecast yet.")


class AllReplicaCounts(BaseModel):
    replicas: list[ReplicaCount]
    unavailable: dict[str, str] = Field(description="The cause, for each series with no count.")


class Savings(BaseModel):
    since: str | None = Field(description="The start of the account. Null until a step has been accounted.")
    currency: str
    baseline_utilization: float = Field(description="The target of the `hpa` policy.")
    policy: PolicySettings
    total: dict[str, Account] = Field(description="By policy: `glnode` and `hpa`.")
    series: dict[str, dict[str, Account]] = Field(description="By series and policy.")


def _make_unavailable_error(series: str, error: UnavailableError) -> HTTPException:
    # Not a 5xx, for which a proxy would take the whole node out of service.
    return HTTPException(409, f"No value for {quote_text(series)}: {error}.")


@router.get(
    "/replicas/{series:path}",
    name="replicas",
    response_model=ReplicaCount,
    responses=describe_errors(404, 409),
)
async def get_replicas(
    node: ThisNode,
    request: Request,
    series: str,
    tolerance: Annotated[
        float,
        Query(
            ge=0,
            le=1,
            description="Raises the count just enough for an HPA with this tolerance to follow it.",
        ),
    ] = 0,
) -> Response:
    """The number of replicas to request now, and the reason."""
    view = await get_view(node, series)
    try:
        decision = await node.replicas.get_decision(view)
    except UnavailableError as error:
        raise _make_unavailable_error(series, error) from None
    count = ReplicaCount.from_decision(series, decision)
    if (replicas := compensate_tolerance(count.replicas, tolerance)) != count.replicas:
        count.replicas, count.reason = (
            replicas,
            f"{count.reason}; raised to {replicas} for the HPA's tolerance",
        )
    body = count.model_dump_json().encode()
    store_response(view, "replicas", request.scope["query_string"], body, decision.valid_until_s)
    return Response(body, media_type=JSON)


@router.get("/replicas", name="all_replicas")
async def list_replicas(node: ThisNode) -> AllReplicaCounts:
    """The replica count of every series."""
    counts, unavailable = await node.replicas.get_counts()
    return AllReplicaCounts(replicas=counts, unavailable=unavailable)


@router.get("/savings", name="savings", response_model=Savings)
async def get_savings(node: ThisNode) -> Response:
    """The dry run: what the replica policy and a reactive autoscaler would have used on the live load."""

    def build_savings(dry_run: DryRun) -> Savings:
        accounts = dry_run.accounts.values()
        return Savings(
            since=format_timestamp(dry_run.since_s) if dry_run.since_s and accounts else None,
            currency=node.settings.policy.currency,
            baseline_utilization=node.settings.policy.baseline_utilization,
            policy=node.settings.policy,
            total={policy: sum_accounts(item[policy] for item in accounts) for policy in DRY_RUN_POLICIES},
            series=dict(sorted(dry_run.accounts.items())),
        )

    await node.forecasts.get_views()  # accounts for every acknowledged write
    return await node.build_response(build_savings, await node.replicas.get_dry_run())


async def get_scale_values(
    node: Node, views: Sequence[View], settings: ScaleSettings, now_s: float
) -> dict[str, float]:
    """Return the scale value of each of `views` that has a forecast and is not stale at `now_s`."""

    def compute_values(batch: list[tuple[View, Distribution]]) -> dict[str, float]:
        return {view.name: compute_scale_value(view, forecast, settings, now_s) for view, forecast in batch}

    current = [view for view in views if view.forecast and now_s < view.stale_at_s]
    if not current:
        return {}
    earliest = min(current, key=lambda view: view.steps.stop)
    horizon = min(find_lookahead_steps(earliest, settings, now_s).stop, node.forecasts.max_horizon)
    values: dict[str, float] = {}
    async for batch in node.forecasts.iter_distributions(current, horizon):
        values |= await node.run_encoding_job(compute_values, batch) if batch[1:] else compute_values(batch)
    return values


def _resolve_scale_settings(node: Node, request: Request, query: ScaleSettings) -> ScaleSettings:
    settings = node.settings.scale.model_copy(
        update={key: getattr(query, key) for key in request.query_params}
    )
    settings.validate_lookahead(node.forecasts.max_horizon, node.settings.step)
    return settings


@router.get("/scale/{series:path}", name="scale", responses=describe_errors(404, 409))
async def get_scale(
    node: ThisNode, request: Request, series: str, query: Annotated[ScaleSettings, Query()]
) -> Scale:
    """The peak of the coming load, for an autoscaler. Parameters default to the node's `scale` settings."""
    settings, view = _resolve_scale_settings(node, request, query), await get_view(node, series)
    try:
        require_current_forecast(view, now_s := node.clock.now())
    except UnavailableError as error:
        raise _make_unavailable_error(series, error) from None
    return Scale(value=(await get_scale_values(node, [view], settings, now_s))[series])


@router.get("/scale", name="all_scales")
async def list_scales(
    node: ThisNode, request: Request, query: Annotated[ScaleSettings, Query()]
) -> AllScales:
    """The peak of the coming load of every series."""
    settings, views = _resolve_scale_settings(node, request, query), await node.forecasts.get_views()
    values = await get_scale_values(node, views, settings, node.clock.now())
    return AllScales(values=values, unavailable=[view.name for view in views if view.name not in values])
