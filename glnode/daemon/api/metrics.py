"""The Prometheus metrics."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from fastapi import APIRouter, Response
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from glnode.daemon.api.context import Node, ThisNode
from glnode.daemon.api.scaling import get_scale_values
from glnode.daemon.api.state import NodeState, get_state
from glnode.daemon.views import View
from glnode.learning.distribution import Distribution
from glnode.protocol.node import State
from glnode.scaling.account import Account
from glnode.scaling.planner import Decision

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
# increase() misses the event that creates a counter, so these start at 0.
_REJECTION_REASONS = (
    *("key", "version", "replay", "session", "model", "oversized", "malformed", "unreachable", "one_way"),
    *("flood", "shape", "non_finite", "huge", "age", "loss", "merge"),
)
_SERIES_METRICS = {
    "forecast_stale": "1 while the series has no recent data. Its forecast gauges are then withdrawn.",
    "forecast": "The forecast for the step after the last closed one.",
    "scale_value": "What /v1/scale gives with the node's scale settings, in the unit of scale.per.",
    "scale_value_per_second": "What /v1/scale gives with per=second: requests a second.",
    "observed": "The last closed step's value.",
    "observed_forecast": "What was forecast for the last closed step.",
    "forecast_error": "Recent mean absolute error one step ahead.",
    "replicas": "The replicas to request now.",
    "replicas_stale": "1 while the data is late, and the replica count comes from an earlier forecast.",
    "dry_run_requests_total": "Requests in the dry-run account.",
    "dry_run_replica_seconds_total": "Replica time that the policy would have requested.",
    "dry_run_unserved_requests_total": "Requests that the policy would have had no ready replica for.",
    "dry_run_cost_total": "The policy's replica time at policy.price.",
}

Sample = tuple[str, str, str, float]  # a key of _SERIES_METRICS, the series, further labels, the value

router = APIRouter(tags=["node"])


class _Collector(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _build_family(
    name: str, text: str, values: float | Mapping[str, float | None] | None, label: str = ""
) -> Metric:
    """Return a counter if `name` ends in _total, else a gauge. A value of None is omitted."""
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(f"glnode_{name}", text, labels=[label] if label else [])
    for key, value in values.items() if isinstance(values, Mapping) else [("", values)]:
        if value is not None:
            family.add_metric([key], value)
    return family


def _iter_node_families(node: Node, state: NodeState, stale_count: int) -> Iterator[Metric]:
    store, counters, peers = node.store, state.counters, node.model.list_peers()
    info = GaugeMetricFamily(
        "glnode_info", "The node's id and software.", labels=["id", "profile", "version"]
    )
    info.add_metric([state.id, state.profile, state.version], 1)
    yield info
    rejections = Counter(counters.refused) + Counter(counters.rejected)
    rtts_s = {peer.id: peer.rtt_ms and peer.rtt_ms / 1000 for peer in peers}
    axes = dict(zip(("longitude", "latitude"), state.position or (), strict=False))
    problems = {"storage": 0, "series_limit": 0, **{problem.source: 1 for problem in state.errors}}
    for name, text, value in (
        ("updates_total", "Rounds of training.", state.updates),
        ("merges_total", "Peers' models merged.", state.merges),
        ("rollbacks_total", "Updates undone because they made the model worse.", counters.rollbacks),
        ("model_age", "Examples that the model has trained on.", state.model_age),
        ("validation_loss", "The model's loss on held-out local data.", state.validation_loss),
        ("messages_sent_total", "Models sent.", state.messages_sent),
        ("sent_bytes_total", "Bytes of models sent.", state.bytes_sent),
        ("messages_received_total", "Models received.", counters.received),
        ("messages_discarded_total", "Models discarded unprocessed.", sum(counters.discarded.values())),
        ("cache_entries", "Models in the PENS cache.", len(state.cache)),
        ("peering_enabled", "1 if the node has a cluster key.", state.peering),
        ("peers_alive", "Peers that respond to probes.", state.peers_alive),
        ("neighbours", "Peers that models are exchanged with.", len(state.neighbours)),
        ("series", "Series in memory.", state.series),
        ("series_limit", "history.max_series.", store.max_series),
        (
            "series_rejected_total",
            "New series skipped at the limit, once for each write.",
            store.rejected_count,
        ),
        ("series_stale", "Series with no recent data.", stale_count),
        ("observations_total", "Points stored.", store.accepted_count),
        ("observations_skipped_total", "Points skipped, such as negative ones.", store.skipped_count),
        ("data_time_seconds", "The data clock, as Unix time.", node.clock.now()),
        ("state_size_bytes", "Size of the state directory's files.", store.get_size_bytes()),
    ):
        yield _build_family(name, text, value)
    labelled: list[tuple[str, str, Mapping[str, float | None], str]] = [
        ("state", "1 for the protocol's state.", {s.value: s is state.state for s in State}, "state"),
        (
            "messages_refused_total",
            "Messages that failed a check.",
            {**dict.fromkeys(_REJECTION_REASONS, 0), **rejections},
            "reason",
        ),
        ("cache_loss", "A cached model's local loss.", {e.peer: e.loss for e in state.cache}, "peer"),
        ("peer_up", "1 while the peer responds to probes.", {peer.id: peer.alive for peer in peers}, "peer"),
        ("peer_rtt_seconds", "Round-trip time to a live peer.", rtts_s, "peer"),
        ("link_shaping", "1 for a testbed's active link shaping.", {state.link_shaping: 1}, "mode"),
        ("position_degrees", "The node's position, if it is set.", axes, "axis"),
        ("problem", "1 while an error persists; /v1/state has its text.", problems, "source"),
    ]
    yield from (_build_family(*arguments) for arguments in labelled)
    yield from PROCESS_COLLECTOR.collect()


def _iter_statistic_samples(metric: str, steps: Mapping[str, Distribution]) -> Iterator[Sample]:
    """Yield the mean and the default quantiles of one forecast step for each series."""
    if steps:
        stacked = Distribution(
            np.array([step.mean for step in steps.values()]),
            np.array([step.knots for step in steps.values()]),
        )
        for statistic, values in stacked.get_columns().items():
            labels = f',stat="{statistic}"'
            yield from (
                (metric, name, labels, value) for name, value in zip(steps, values.tolist(), strict=True)
            )


def _iter_forecast_samples(
    views: list[View], scale_values: Mapping[str, float], is_per_second: bool, now_s: float
) -> Iterator[Sample]:
    next_steps, last_steps = {}, {}
    for view in views:
        name, forecast = view.name, view.forecast
        yield "forecast_stale", name, "", int(now_s >= view.stale_at_s)
        if forecast and (value := scale_values.get(name)) is not None:
            yield "scale_value", name, "", value
            yield "scale_value_per_second", name, "", value if is_per_second else value / view.rate_divisor
            yield "observed", name, "", view.last_value
            yield "forecast_error", name, ',method="served"', forecast.error
            yield "forecast_error", name, ',method="naive"', forecast.naive_error
            next_steps[name] = forecast.distribution[0]
            if forecast.for_last_step:
                last_steps[name] = forecast.for_last_step
    yield from _iter_statistic_samples("forecast", next_steps)
    yield from _iter_statistic_samples("observed_forecast", last_steps)


def _iter_replica_samples(
    decisions: Mapping[str, Decision], accounts: Mapping[str, Mapping[str, Account]]
) -> Iterator[Sample]:
    for name, decision in decisions.items():
        yield "replicas", name, "", decision.replicas
        yield "replicas_stale", name, "", int(decision.is_stale)
    for name, by_policy in accounts.items():
        yield "dry_run_requests_total", name, "", by_policy["glnode"].requests
        for policy, account in by_policy.items():
            yield "dry_run_replica_seconds_total", name, f',policy="{policy}"', 3600 * account.replica_hours
            yield "dry_run_unserved_requests_total", name, f',policy="{policy}"', account.unserved_requests
            if account.cost is not None:
                yield "dry_run_cost_total", name, f',policy="{policy}"', account.cost


def _encode_samples(*sources: Iterable[Sample]) -> bytes:
    """Write the text format directly: the library takes several times as long for a large site."""
    lines = {
        metric: [
            f"# HELP glnode_{metric} {text}\n"
            f"# TYPE glnode_{metric} {'counter' if metric.endswith('_total') else 'gauge'}\n"
        ]
        for metric, text in _SERIES_METRICS.items()
    }
    for samples in sources:
        for metric, series, labels, value in samples:
            if not math.isnan(value):
                escaped = series.replace("\\", "\\\\").replace('"', '\\"')
                lines[metric].append(f'glnode_{metric}{{series="{escaped}"{labels}}} {value!r}\n')
    return b"".join(["".join(family).encode() for family in lines.values()])


@router.get(
    "/metrics", name="metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def get_metrics(node: ThisNode) -> Response:
    """Prometheus's text format."""
    views, scale = await node.forecasts.get_views(allow_outdated=True), node.settings.scale
    now_s = node.clock.now()
    scale_values = await get_scale_values(node, views, scale, now_s)
    decisions, dry_run = await node.replicas.get_decisions(views), await node.replicas.get_dry_run()
    series_text = await node.run_encoding_job(
        _encode_samples,
        _iter_forecast_samples(views, scale_values, scale.per == "second", now_s),
        _iter_replica_samples(decisions, dry_run.accounts),
    )
    families = _iter_node_families(
        node, await get_state(node), sum(now_s >= view.stale_at_s for view in views)
    )
    return Response(generate_latest(_Collector(families)) + series_text, media_type=_TEXT)
