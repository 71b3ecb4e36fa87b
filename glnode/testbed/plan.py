"""Turn a topology and its data into each node's settings, the same for processes and containers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.common.settings import Layer, merge_layers
from glnode.daemon.settings import NodeSettings
from glnode.profiles import resolve_settings
from glnode.series.panel import Panel
from glnode.sim.settings import apply_update_budget
from glnode.sim.sites import Sites, load_sites
from glnode.testbed.shared import list_node_names
from glnode.topology.links import LinkShape, link_shape

# Rounds get longer in proportion to the links beyond this count, so that CPU use stays constant.
FULL_SPEED_LINKS = 75
MAX_NODES = 100
# The default policy.capacity of a node is such that the peak of its history needs this many replicas.
PEAK_REPLICAS = 20

_RESERVED_SETTINGS = (
    "name",
    "state_dir",
    "api",
    "replay",
    "peers.host",
    "peers.port",
    "peers.keys",
    "clock.started",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FleetPlan:
    """Nodes that gossip along the links of `graph`, and replay no data."""

    graph: nx.Graph
    overrides: Layer  # settings of every node
    node_overrides: Mapping[str, Layer] = field(default_factory=dict)
    model_count: int = 0  # per moving device; 0 if the nodes do not move

    @property
    def site_ids(self) -> dict[str, str]:
        """The topology's id of each node."""
        return dict(zip(list_node_names(len(self.graph)), self.graph, strict=True))

    @property
    def names(self) -> list[str]:
        return list(self.site_ids)

    def get_panel(self, name: str) -> Panel | None:
        """Return the series that node `name` replays."""
        return None

    def get_link_shapes(self, name: str) -> dict[str, LinkShape]:
        """Return the shape of the link to every other node, since an overlay may link any two."""
        ids = self.site_ids
        return {peer: link_shape(self.graph, ids[name], ids[peer]) for peer in ids if peer != name}

    def build_settings(self, name: str, placement: Layer | None = None) -> NodeSettings:
        """Layer the testbed's defaults, the overrides, and `placement` (addresses and keys)."""
        layers = self.overrides, self.node_overrides.get(name, {}), placement or {}
        return resolve_settings(NodeSettings, self._build_defaults(name), *layers)

    @property
    def _round_s(self) -> float:
        return max(1.0, round(max(self.graph.number_of_edges(), 2 * len(self.graph)) / FULL_SPEED_LINKS))

    def _build_defaults(self, name: str) -> Layer:
        ids = self.site_ids
        site = self.graph.nodes[ids[name]]
        return {
            "name": name,
            "position": (site["lon"], site["lat"]) if "lat" in site else None,
            "protocol": {"interval_s": self._round_s},
            "overlay": {"fixed": [peer for peer in ids if self.graph.has_edge(ids[name], ids[peer])]},
            "api": {"faults": True},
            "peers": {
                "probe_interval_s": 2 * self._round_s,
                "timeout_s": 3 * self._round_s,
                "shaping": "emulated",
                "links": {} if self.model_count else self.get_link_shapes(name),
            },
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayPlan(FleetPlan):
    """Nodes that replay their series on a fast clock."""

    sites: Sites
    backtest: bool = False  # stop the clock at the end of the training rows

    def get_panel(self, name: str) -> Panel:
        site = self.site_ids[name]
        return self.sites.history(site) if self.backtest else self.sites.panels[site]

    def build_settings(self, name: str, placement: Layer | None = None) -> NodeSettings:
        settings = super().build_settings(name, placement)
        return apply_update_budget(settings) if self.backtest else settings

    def _build_defaults(self, name: str) -> Layer:
        panel = self.get_panel(name)
        clock = {
            "origin": panel.start_s + self.sites.first * panel.step_s,
            "speed": 0 if self.backtest else panel.step_s / self._round_s,
        }
        layer: dict[str, Any] = {"step": panel.step_s, "clock": clock}
        peak = np.nanmax(panel.values[:, : self.sites.first], initial=0)
        if peak > 0 and not self.backtest:
            peak_rate = peak if self.overrides.get("data", {}).get("rule") == "mean" else peak / panel.step_s
            layer["policy"] = {"capacity": float(f"{peak_rate / PEAK_REPLICAS:.2g}"), "price": 0.05}
        if self.backtest:
            history_s = (panel.steps + 2) * panel.step_s
            layer["history"] = {"window": history_s, "retention": history_s}
        return merge_layers(super()._build_defaults(name), layer)


def make_plan(
    data: Path | None, topology: Path | None, nodes: int | None, overrides: Layer, *, backtest: bool = False
) -> ReplayPlan:
    """Read and check everything that a testbed needs, before any node starts."""
    check_overrides(overrides)
    check_node_count(nodes or 0)
    sites = load_fleet_sites(data, topology, nodes, overrides)
    check_node_count(len(sites.graph))
    if isinstance(sites.graph, nx.DiGraph):
        raise InputError(
            f"{topology} is directed, and links between real nodes work both ways. "
            'Set "directed" to false there, or use `glnode simulate`.'
        )
    if backtest:
        sites.check_length()
    plan = ReplayPlan(graph=sites.graph, overrides=overrides, sites=sites, backtest=backtest)
    plan.build_settings(plan.names[0])
    return plan


def load_fleet_sites(data: Path | None, topology: Path | None, nodes: int | None, overrides: Layer) -> Sites:
    settings = resolve_settings(NodeSettings, overrides)
    step_s = settings.step if "step" in overrides else None
    sites = load_sites(data, topology, settings, nodes=nodes, step_s=step_s)
    if step_s not in (None, sites.step_s):
        raise InputError("--step: the demo data is hourly. Leave the step out, or pass --data.")
    return sites


def check_overrides(overrides: Layer, also_reserved: tuple[str, ...] = ()) -> None:
    """Raise InputError if `overrides` is invalid, or has a setting that the testbed would replace."""
    resolve_settings(NodeSettings, overrides)
    for path in _RESERVED_SETTINGS + also_reserved:
        section, _, key = path.partition(".")
        if section in overrides and (not key or key in overrides[section]):
            hint = " For other ports, pass --base-port." if path in ("api", "peers.port") else ""
            raise InputError(f"--set {path}: a testbed sets this itself.{hint}")


def check_node_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(
            f"That makes {nodes:,} nodes, and a testbed runs at most {MAX_NODES}. "
            "Distribute the data over fewer nodes, as with --nodes 10, or use a simulation."
        )


def get_api_ports(base_port: int, size: int) -> range:
    if base_port + size > 65_536:
        raise InputError(f"--base-port {base_port} is too high: {size} nodes would need ports above 65535.")
    return range(base_port, base_port + size)
