"""Read and write topology files, which are networkx node-link JSON. The schema classes define their keys."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Self

import networkx as nx
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from glnode.common.errors import InputError

MAX_FILE_BYTES = 64 << 20
_ALIASES = {
    "links": "edges",  # networkx's name before 3.6
    "latitude": "lat",
    "longitude": "lon",
    "lng": "lon",
    "bandwidth": "bandwidth_mbps",
}
_UNIT_MBPS = {"": 1e-6, "k": 1e-3, "m": 1.0, "g": 1e3}


def _parse_rate(value: Any) -> Any:
    """Convert a rate with a unit, such as `500kbit` or `1 Gbps`, to megabits a second."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-zA-Z/]+)", str(value).strip())
    if not match:
        return value
    # A capital B in "MBps" means bytes.
    if not (unit := re.fullmatch(r"(?i:([kmg]?))(?:(?i:bit(?:/s)?)|bps|b/s)", match[2])):
        raise ValueError("write megabits a second, or a rate in bits such as 500kbit or 10Mbps")
    return float(match[1]) * _UNIT_MBPS[unit[1].lower()]


Mbps = Annotated[float, BeforeValidator(_parse_rate), Field(gt=0)]


class _EntrySchema(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        fields, renamed = cls.model_fields, {}
        for key, value in entry.items():
            name = _ALIASES.get(key.lower(), key.lower())
            renamed[name if name in fields else key] = value
        return renamed


class _NodeSchema(_EntrySchema):
    id: str = Field(min_length=1, max_length=200)
    lat: float | None = Field(None, ge=-90, le=90)
    lon: float | None = Field(None, ge=-180, le=180)
    x: float | None = None
    y: float | None = None
    upload_mbps: Mbps | None = None
    download_mbps: Mbps | None = None

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("give both lat and lon, or neither")
        return self


class _EdgeSchema(_EntrySchema):
    source: str
    target: str
    delay_ms: float | None = Field(None, ge=0)
    jitter_ms: float | None = Field(None, ge=0)
    loss: float | None = Field(None, ge=0, le=1)
    bandwidth_mbps: Mbps | None = None
    teleport: bool | None = None

    @model_validator(mode="after")
    def _reject_unknown_shaping_keys(self) -> Self:
        for key in self.model_extra or ():
            if re.match("delay|latency|rtt|jitter|loss|bandwidth|rate", key.lower()):
                raise ValueError(
                    f"{key!r} would be ignored; a link is shaped by delay_ms (one way), jitter_ms, "
                    "loss (0 to 1) and bandwidth_mbps"
                )
        return self


class _FileSchema(_EntrySchema):
    directed: bool = False
    graph: dict[str, Any] = {}
    nodes: list[_NodeSchema] = Field(min_length=1)
    edges: list[_EdgeSchema]


def read_topology(path: Path | str) -> nx.Graph:
    """Read a graph, which is a DiGraph if `directed` is true. Ids are strings, in the file's order."""
    with Path(path).open("rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the {MAX_FILE_BYTES >> 20} MiB that a topology may take")
    try:
        content = _FileSchema.model_validate(json.loads(raw))
    except ValidationError as error:
        raise InputError(f"{path}{_format_validation_error(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). A topology is networkx node-link JSON.") from None

    graph = nx.DiGraph() if content.directed else nx.Graph()
    graph.graph.update(content.graph)
    for index, node in enumerate(content.nodes):
        if node.id in graph:
            raise InputError(f"{path}, nodes[{index}]: the id {node.id!r} is used twice")
        graph.add_nodes_from([(node.id, node.model_dump(exclude={"id"}, exclude_none=True))])
    for index, edge in enumerate(content.edges):
        attributes = edge.model_dump(exclude={"source", "target"}, exclude_none=True)
        if detail := _find_link_error(graph, edge.source, edge.target, attributes):
            raise InputError(f"{path}, edges[{index}]: {detail}")
        graph.add_edges_from([(edge.source, edge.target, attributes)])
    return graph


def write_topology(graph: nx.Graph, path: Path | str) -> None:
    """Write one node or link per line, so that the file is easy to edit and to diff."""
    entries = []
    for key, value in nx.node_link_data(graph, edges="edges").items():
        if isinstance(value, list):
            lines = (json.dumps(_sort_id_keys_first(entry), ensure_ascii=False) for entry in value)
            text = "[" + ",".join(f"\n    {line}" for line in lines) + "\n  ]"
        else:
            text = json.dumps(value, ensure_ascii=False)
        entries.append(f'  "{key}": {text}')
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8", errors="backslashreplace")


def _sort_id_keys_first(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("id", "source", "target") if key in entry} | entry


def _format_validation_error(error: ValidationError) -> str:
    detail = error.errors()[0]
    location = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    if len(detail["loc"]) <= 1 and detail["type"] in ("missing", "model_type"):
        return (
            ' is not a topology: expected {"nodes": [{"id": ...}], "edges": [{"source": ..., "target": ...}]}'
        )
    cause = "expected an object" if detail["type"] == "model_type" else detail["msg"]
    return f", {location[1:]}: {cause.removeprefix('Value error, ')}"


def _find_link_error(graph: nx.Graph, source: str, target: str, attributes: dict[str, Any]) -> str | None:
    for end in (source, target):
        if end not in graph:
            return f"{end!r} is not among the nodes"
    if source == target:
        return f"{source!r} is linked to itself"
    if graph.has_edge(source, target) and graph.edges[source, target] != attributes:
        hint = "" if graph.is_directed() else ' Set "directed": true to give each direction its own.'
        return f"{source!r} and {target!r} are linked twice, with different attributes.{hint}"
    return None
