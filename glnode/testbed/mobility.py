"""Floating Gossip on real nodes: replay a scenario's visits, contacts and observations through their APIs.

The driver only sets positions, cuts and data. Whether a model spreads is up to the daemons.
"""

import copy
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.common.settings import Layer, merge_layers
from glnode.daemon.client import Client, build_route
from glnode.daemon.settings import NodeSettings
from glnode.profiles import resolve_settings
from glnode.series.panel import Panel
from glnode.studies.floating.contacts import ContactTrace, generate_trace
from glnode.studies.floating.scenario import Scenario, build_scenario
from glnode.studies.floating.simulation import Simulation, generate_observation_times
from glnode.testbed.plan import MAX_NODES, FleetPlan, check_overrides, load_fleet_sites
from glnode.testbed.shared import SharedDirectory, list_node_names
from glnode.testbed.status import NodeStatus, build_node_url
from glnode.topology.geography import from_local_metres

MOBILITY_MODELS = ("random-direction", "mixed")
DEFAULT_CENTER = (-8.6107, 41.1457)  # São Bento station, Porto
DEFAULT_DEVICES = 20
SAMPLE_STEPS = 168  # of one series, in an observation
_TAXI_SCENARIO = {"radius_m": 500, "range_m": 100}
_POSITION_INTERVAL_S = 2.0
# If the driver is late by more than this, scenario time waits for it, so no short contact is skipped.
_MAX_TICK_S = 0.15


class Observation(NamedTuple):
    visit: int
    model: int
    start_s: float  # the simulator's node has the observation `train_s` after its arrival
    end_s: float


@dataclass(frozen=True, eq=False, kw_only=True)
class MobilePlan(FleetPlan):
    """Each device runs one daemon per model. Node `model * device_count + device` is that daemon."""

    scenario: Scenario
    trace: ContactTrace
    devices: list[int]  # of each visit
    observations: list[Observation]
    simulated: dict[str, np.ndarray]  # the simulator's `over_time` curve for the same events
    samples: list[Panel]  # the series that observations are drawn from
    credit: str
    mobility: str
    time_scale: float

    @property
    def device_count(self) -> int:
        return len(self.graph) // self.model_count


def make_mobile_plan(
    mobility: str, data: Path | None, nodes: int | None, overrides: Layer, time_scale: float, seed: int
) -> MobilePlan:
    """`mobility` is one of MOBILITY_MODELS or a taxi file. `overrides` may have a `floating` section."""
    scenario_layer = {"floating": overrides.get("floating", {})}
    overrides = {section: values for section, values in overrides.items() if section != "floating"}
    check_overrides(overrides, ("position", "zone.radius_m", "overlay.fixed", "clock"))
    center = resolve_settings(NodeSettings, overrides).zone.center or DEFAULT_CENTER
    mobility_rng, rng = np.random.default_rng(seed).spawn(2)
    size = {"floating": {"nodes": nodes}} if nodes else {}
    defaults: dict[str, Any] = {"nodes": DEFAULT_DEVICES, "warm_up_s": 120}
    if mobility in MOBILITY_MODELS:
        # The default zone has the node density of the simulator's default scenario.
        node_count = build_scenario({"floating": defaults}, size, scenario_layer).nodes
        defaults |= {"mobility": mobility, "radius_m": 100 * math.sqrt(node_count / Scenario().nodes)}
        scenario = build_scenario({"floating": defaults}, size, scenario_layer)
        _check_process_count(scenario.nodes, scenario.models)
        trace = generate_trace(scenario, mobility_rng)
    elif not Path(mobility).is_file():
        raise InputError(f"--mobility {mobility}: expected random-direction, mixed or a file of taxi trips")
    elif nodes:
        raise InputError(
            "--nodes: a taxi trace determines the number of nodes. Set floating.radius_m instead."
        )
    else:
        from glnode.studies.floating.taxi import read_taxi_trace  # imports pyarrow

        scenario = build_scenario({"floating": defaults | _TAXI_SCENARIO}, scenario_layer)
        trace = read_taxi_trace(Path(mobility), center, scenario)

    devices = assign_devices(trace, scenario.nodes if mobility == "random-direction" else 0)
    device_count = max(devices, default=0) + 1
    _check_process_count(device_count, scenario.models)
    times_s = generate_observation_times(scenario, rng)
    simulated = Simulation(scenario, trace, times_s, copy.deepcopy(rng)).run().curves["over_time"]
    sites = load_fleet_sites(data, None, None, overrides)
    panel = sites.pool_history(sites.graph)
    graph = nx.disjoint_union_all([nx.complete_graph(device_count)] * scenario.models)
    testbed_layer = {
        "step": panel.step_s,
        "zone": {"center": center, "radius_m": scenario.radius_m},
        "clock": {"origin": panel.start_s + panel.steps * panel.step_s, "speed": 0},
        # Only the few nodes in range are probed, so the timers need not slow down with the fleet's size.
        "protocol": {"interval_s": 1},
        "peers": {"probe_interval_s": 2, "timeout_s": 3, "shaping": "none"},
    }
    return MobilePlan(
        graph=graph,
        overrides=merge_layers(testbed_layer, overrides),
        model_count=scenario.models,
        scenario=scenario,
        trace=trace,
        devices=devices,
        observations=_assign_observations(scenario, trace, times_s, rng),
        simulated=simulated,
        samples=_select_samples(panel),
        credit=sites.credit or sites.source,
        mobility=mobility,
        time_scale=time_scale,
    )


def _check_process_count(device_count: int, model_count: int) -> None:
    if device_count * model_count > MAX_NODES:
        raise InputError(
            f"{device_count:,} moving nodes with {model_count} models need {device_count * model_count:,} "
            f"processes; the limit is {MAX_NODES}. Lower --nodes, floating.models or floating.radius_m."
        )


def _select_samples(panel: Panel) -> list[Panel]:
    recent = panel.window(max(0, panel.steps - SAMPLE_STEPS), panel.steps)
    if not len(rows := np.flatnonzero(np.isfinite(recent.values).any(axis=1))):
        raise InputError(f"--data has no value in the {SAMPLE_STEPS} steps before its last 20% of rows.")
    return [recent.select([row]) for row in rows.tolist()]


def assign_devices(trace: ContactTrace, min_count: int) -> list[int]:
    """Return a device for each visit: the one that has been outside longest, or a new one if none is.

    A device retains nothing outside the zone, so any idle one can serve any visit.
    """
    idle_since_s, devices = [-math.inf] * min_count, []
    for enter_s, leave_s in zip(trace.enter_s.tolist(), trace.leave_s.tolist(), strict=True):
        if min(idle_since_s, default=math.inf) > enter_s:
            idle_since_s.append(-math.inf)
        devices.append(idle_since_s.index(min(idle_since_s)))
        idle_since_s[devices[-1]] = leave_s
    return devices


def _assign_observations(
    scenario: Scenario, trace: ContactTrace, times_s: list[np.ndarray], rng: np.random.Generator
) -> list[Observation]:
    """Give each observation to the visit that `Simulation` chooses with the same `rng`."""
    observations = []
    for time_s, model in sorted((time_s, model) for model, row in enumerate(times_s) for time_s in row):
        if len(inside := np.flatnonzero((trace.enter_s <= time_s) & (time_s < trace.leave_s))):
            visit = int(inside[int(rng.random() * len(inside))])
            end_s = min(time_s + scenario.lifetime_s, trace.leave_s[visit])
            observations.append(Observation(visit, model, time_s + scenario.train_s, end_s))
    return observations


class _NodeDriver:
    """Brings one daemon to the scenario's state. After a failed request, the next call continues."""

    def __init__(self, url: str) -> None:
        self._client = Client(url, timeout_s=10)
        self.series: set[str] = set()
        self.visit: int | None = None
        self.cut: set[str] | None = None
        self.position_time_s = -math.inf

    def set_position(self, position: list[float]) -> None:
        self._client.send("PUT", "/v1/position", {"longitude": position[0], "latitude": position[1]})
        self.position_time_s = time.monotonic()

    def set_cut(self, peers: set[str]) -> None:
        if peers != self.cut:
            self._client.send("PUT", "/v1/faults/links", {"cut": sorted(peers)})
            self.cut = peers

    def set_series(self, samples: dict[str, Panel]) -> None:
        for name in self.series - samples.keys():
            self.series.remove(name)
            self._client.send("DELETE", build_route("/v1/series", name))
        for name in samples.keys() - self.series:
            points = zip(samples[name].times_s.tolist(), samples[name].values[0].tolist(), strict=True)
            rows = [{"series": name, "timestamp": t, "value": v} for t, v in points if math.isfinite(v)]
            self._client.send("POST", "/v1/observations", {"observations": rows})
            self.series.add(name)


class MobilityDriver:
    """Advances scenario time, `time_scale` times as fast as the wall clock, and samples availability."""

    def __init__(self, plan: MobilePlan, base_port: int, shared: SharedDirectory) -> None:
        self.now_s = 0.0
        self._plan, self._shared = plan, shared
        self._names = list_node_names(len(plan.graph))
        self._nodes = [_NodeDriver(build_node_url(base_port, index)) for index in range(len(self._names))]
        self._center = plan.overrides["zone"]["center"]
        self._upcoming = deque(enumerate(plan.observations))
        self._live: dict[int, Observation] = {}
        self._last_tick_s: float | None = None
        self._sampled_s = plan.scenario.warm_up_s
        self._node_seconds = np.zeros(3)  # in the zone, with a model, and with one in the simulator

    def advance(self, running: list[str]) -> None:
        """Move scenario time forward, and apply its state to the `running` nodes."""
        plan, trace, wall_s = self._plan, self._plan.trace, time.monotonic()
        elapsed_s = min(wall_s - (self._last_tick_s or wall_s), _MAX_TICK_S)
        now_s = self.now_s = min(self.now_s + elapsed_s * plan.time_scale, plan.scenario.end_s - 1e-3)
        self._last_tick_s = wall_s
        inside = np.flatnonzero((trace.enter_s <= now_s) & (now_s < trace.leave_s)).tolist()
        visits = {plan.devices[visit]: visit for visit in inside}
        is_open = (trace.start_s + plan.scenario.exchange_s <= now_s) & (now_s < trace.end_s)
        in_range = nx.empty_graph(plan.device_count)
        in_range.add_edges_from((plan.devices[a], plan.devices[b]) for a, b in trace.pair[is_open].tolist())
        while self._upcoming and self._upcoming[0][1].start_s <= now_s:
            self._live.update([self._upcoming.popleft()])
        self._live = {index: entry for index, entry in self._live.items() if now_s < entry.end_s}

        cuts = self._shared.read_cuts()
        for index, (name, node) in enumerate(zip(self._names, self._nodes, strict=True)):
            model, device = divmod(index, plan.device_count)
            peers = {self._names[index - device + other] for other in in_range[device]} - cuts[name]
            if name not in running:
                node.cut, node.position_time_s = None, -math.inf  # a restart clears both in the daemon
                continue
            with suppress(InputError):  # the daemon is starting or has just been killed
                node.set_cut(set(self._names) - peers - {name})
                self._move_node(node, visits.get(device), model)

    def _move_node(self, node: _NodeDriver, visit: int | None, model: int) -> None:
        if node.visit is not None and node.visit != visit:
            node.set_series({})
            node.set_position(self._locate_visit(None))
            node.visit = None
            return  # re-enter no sooner than the next tick, when the learner has dropped the deleted series
        is_due = visit is not None and time.monotonic() > node.position_time_s + _POSITION_INTERVAL_S
        if is_due or node.visit != visit or node.position_time_s == -math.inf:
            node.set_position(self._locate_visit(visit))
            node.visit = visit
        samples = self._plan.samples
        indices = [i for i, entry in self._live.items() if (entry.visit, entry.model) == (visit, model)]
        node.set_series({f"observation {i}": samples[i % len(samples)] for i in indices})

    def _locate_visit(self, visit: int | None) -> list[float]:
        """Return the longitude and latitude of `visit`, or a position outside the zone for None."""
        paths, point = self._plan.trace.paths, np.zeros((1, 2))
        if visit is None:
            point[0, 1] = -math.copysign(2 * self._plan.scenario.radius_m, self._center[1])
        elif paths is not None:
            segments = np.flatnonzero((paths.node == visit) & (paths.start_s <= self.now_s))
            # The factor keeps a point on the border inside, despite the projection's error.
            point = 0.99 * paths.get_position(segments[-1:], self.now_s)
        return from_local_metres(point, self._center)[0].tolist()

    @property
    def is_finished(self) -> bool:
        return self.now_s >= self._plan.scenario.end_s - 1e-3

    def record_status(self, fleet: list[NodeStatus]) -> None:
        if self.now_s > self._sampled_s:
            inside, curve = [node for node in fleet if node.in_zone], self._plan.simulated
            simulated = len(inside) * float(
                np.interp(self.now_s, curve["time_s"], curve["model_availability"])
            )
            counts = np.array([len(inside), sum(bool(node.has_model) for node in inside), simulated])
            self._node_seconds += counts * (self.now_s - self._sampled_s)
            self._sampled_s = self.now_s

    def compute_availability(self) -> tuple[float, float] | None:
        """Return the measured and the simulated share of the zone's nodes with a model, after the warm-up."""
        inside, holders, simulated = self._node_seconds.tolist()
        return (holders / inside, simulated / inside) if inside else None
