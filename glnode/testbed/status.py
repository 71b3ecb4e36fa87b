"""Fetch every node's status, and format it as a table."""

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel
from rich.filesize import decimal
from rich.table import Table

from glnode.common.errors import InputError
from glnode.daemon.client import Client
from glnode.testbed.shared import list_node_names


class NodeStatus(BaseModel, frozen=True):
    """The schema of `testbed status --json`. Metrics are from /v1/state, and null for an unreachable node."""

    node: str
    url: str
    state: str
    peers: int | None = None  # live neighbours
    updates: int | None = None
    merges: int | None = None
    error: float | None = None
    naive_error: float | None = None
    bytes_sent: int | None = None
    has_model: bool | None = None  # whether the node's model has been trained, locally or by a peer
    # These are null unless the nodes move.
    device: int | None = None
    model: int | None = None
    in_zone: bool | None = None

    @property
    def is_reachable(self) -> bool:
        return self.updates is not None


def build_node_url(base_port: int, index: int) -> str:
    return f"http://127.0.0.1:{base_port + index}"


def fetch_fleet_status(
    base_port: int, size: int, model_count: int, starting: Collection[str] = (), timeout_s: float = 3
) -> list[NodeStatus]:
    """Query every node. An unreachable node is WAITING if it is in `starting`, and DOWN otherwise."""

    def fetch_node_status(index: int, name: str) -> NodeStatus:
        client = Client(build_node_url(base_port, index), timeout_s=timeout_s)
        model, device = divmod(index, size // model_count) if model_count else (None, None)
        identity: dict[str, Any] = {"node": name, "url": client.url, "device": device, "model": model}
        try:
            state = client.get("/v1/state")
            in_zone = client.get("/v1/position")["inside"] if model_count else None
        except InputError:
            return NodeStatus(**identity, state="WAITING" if name in starting else "DOWN")
        return NodeStatus(
            **identity,
            **{key: state[key] for key in ("updates", "merges", "error", "naive_error", "bytes_sent")},
            state=state["state"].upper(),
            peers=len(state["neighbours"]),
            has_model=state["model_age"] > 0,
            in_zone=in_zone,
        )

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(fetch_node_status, range(size), list_node_names(size)))


def compute_mean_errors(fleet: Sequence[NodeStatus]) -> tuple[float, float] | None:
    """Return the mean error and the mean naive error over the nodes that have both."""
    pairs = [(n.error, n.naive_error) for n in fleet if n.error is not None and n.naive_error is not None]
    if not pairs:
        return None
    errors, naive_errors = zip(*pairs, strict=True)
    return sum(errors) / len(pairs), sum(naive_errors) / len(pairs)


def format_summary(fleet: Sequence[NodeStatus]) -> str:
    up = [node for node in fleet if node.is_reachable]
    if fleet[0].model is not None:
        inside = len({node.device for node in fleet if node.in_zone})
        holders = Counter(node.model for node in fleet if node.has_model)
        models = dict.fromkeys(node.model for node in fleet)
        counts = ", ".join(f"{holders[model]} with model {model}" for model in models)
        return f"{len(up)}/{len(fleet)} up, {inside} in the zone, {counts}"
    line = (
        f"{len(up)}/{len(fleet)} up, {sum(node.updates or 0 for node in up):,} updates, "
        f"{sum(node.merges or 0 for node in up):,} merges, "
        f"{decimal(sum(node.bytes_sent or 0 for node in up))} sent"
    )
    if errors := compute_mean_errors(fleet):
        line += f", error {format_number(errors[0])} (naive {format_number(errors[1])})"
    return line


def build_table(fleet: Sequence[NodeStatus]) -> Table:
    return _build_static_table(fleet) if fleet[0].model is None else _build_mobile_table(fleet)


def _build_mobile_table(fleet: Sequence[NodeStatus]) -> Table:
    """One row per device, with a column for each model that names the node if it holds that model."""
    devices: dict[int | None, list[NodeStatus]] = {}
    for node in fleet:
        devices.setdefault(node.device, []).append(node)
    grid = Table(
        "device", "zone", "peers", *(f"model {n.model}" for n in devices[0]), box=None, pad_edge=False
    )
    for device, nodes in devices.items():
        is_inside = any(node.in_zone for node in nodes)
        cells = [
            f"[green]held by {node.node}[/]" if node.has_model else "-" if node.is_reachable else node.state
            for node in nodes
        ]
        peers = str(max(node.peers or 0 for node in nodes))
        grid.add_row(
            str(device),
            "inside" if is_inside else "outside",
            peers,
            *cells,
            style=None if is_inside else "dim",
        )
    return grid


def _build_static_table(fleet: Sequence[NodeStatus]) -> Table:
    grid = Table(box=None, pad_edge=False)
    grid.add_column("node")
    grid.add_column("port")
    grid.add_column("state", min_width=len("TRAINING"))
    for heading in ("peers", "updates", "merges", "error", "naive", "change", "sent kB"):
        grid.add_column(heading, justify="right")
    for node in fleet:
        cells = [node.node, node.url.rpartition(":")[2], node.state]
        if node.is_reachable:
            cells += [f"{count:,}" for count in (node.peers, node.updates, node.merges)]
            cells += [
                format_number(node.error),
                format_number(node.naive_error),
                _format_change(node),
                f"{(node.bytes_sent or 0) / 1000:,.0f}",
            ]
        grid.add_row(*cells, style=None if node.is_reachable else "dim")
    return grid


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if 1 <= value < 1e5 else f"{value:.3g}"


def _format_change(node: NodeStatus) -> str:
    if node.error is None or not node.naive_error:
        return "-"
    change = node.error / node.naive_error - 1
    return f"[{'green' if change < 0 else 'yellow'}]{change:+.0%}[/]"
