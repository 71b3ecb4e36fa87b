"""Reads a sweep file, and lists the runs that it specifies."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import networkx as nx
from pydantic import Field, field_validator

from glnode.common.errors import InputError
from glnode.common.plugins import find_plugin_sources, is_plugin
from glnode.common.settings import Layer, Section, build_settings, expand_dotted_keys, merge_layers, read_toml
from glnode.profiles import resolve_settings
from glnode.sim.methods import parse_method_names
from glnode.sim.settings import PAPER_TIME_SCALE, SimSettings
from glnode.topology.files import read_topology

MAX_RUNS = 100_000


class RunInputs(Section):
    """What `glnode simulate` takes as flags, so that a sweep can vary it like any setting."""

    data: Path | None = None
    """The data file, relative to the sweep file. By default, the demo's data."""
    topology: Path | None = None
    """The topology file, likewise."""
    nodes: int | None = Field(None, ge=1)
    """The size of the fleet, if there is no topology."""
    connectivity: int | None = Field(None, ge=1)
    """Give each seed its own random sites, linked with this edge connectivity."""
    methods: tuple[str, ...] = ("gossip",)
    """The methods to run."""
    learn: bool = True
    """With false, gossip runs with no data and no model, and only its messages are counted."""

    @field_validator("methods", mode="before")
    @classmethod
    def _parse_methods(cls, names: Any) -> tuple[str, ...]:
        try:
            return parse_method_names(map(str, names) if isinstance(names, list | tuple) else str(names))
        except InputError as error:
            raise ValueError(str(error)) from None


class SweepSettings(SimSettings):
    run: RunInputs = RunInputs()


class _Case(Section):
    name: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)


class _SweepFile(Section):
    title: str = ""
    seeds: int = Field(10, ge=1, le=MAX_RUNS)
    figures: tuple[str, ...] = Field(("classical.mmse", "generalization.mmse"), min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    case: tuple[_Case, ...] = Field((_Case(),), min_length=1)


@dataclass(frozen=True, eq=False)
class Source:
    """A file's content, which is sent with a run because a Dask worker may be on another host."""

    name: str
    content: bytes

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True, eq=False)
class Point:
    """A case, and one combination of its grid's values."""

    case: str
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        values = (f"{path.rpartition('.')[2]}={_format_value(value)}" for path, value in self.values.items())
        return ", ".join(filter(None, (self.case, *values))) or "as given"


@dataclass(frozen=True, eq=False)
class Run:
    """One method at one point with one seed."""

    point: Point
    method: str
    seed: int
    settings: SweepSettings
    data: Source | None
    graph: nx.Graph | None
    code_digest: str  # of glnode and the run's plug-ins

    @property
    def arguments(self) -> tuple[SweepSettings, str, int, Source | None, nx.Graph | None]:
        """The arguments of `execute_run`."""
        return self.settings, self.method, self.seed, self.data, self.graph

    @cached_property
    def key(self) -> str:
        """A hash of the run's inputs, so that a change of code, file or setting invalidates its result."""
        settings = self.settings.model_dump(mode="json", exclude={"run": {"data", "topology", "methods"}})
        files = [self.data and self.data.digest, self.graph and nx.node_link_data(self.graph, edges="edges")]
        dependencies = json.dumps([self.code_digest, settings, files, self.method, self.seed], sort_keys=True)
        return hashlib.sha256(dependencies.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class SweepPlan:
    title: str
    figures: tuple[str, ...]
    runs: tuple[Run, ...]


def read_plan(path: Path, overrides: Layer | None = None, seeds: int | None = None) -> SweepPlan:
    """Check every run's settings before any starts. An override of a grid's setting fixes its value."""
    content, fixed = read_toml(path), _flatten_keys(overrides or {})
    read_data, read_graph = cache(lambda file: Source(file.name, file.read_bytes())), cache(read_topology)
    hash_code = cache(_hash_code)

    def read_inputs(inputs: RunInputs) -> tuple[Source | None, nx.Graph | None]:
        data, topology = (Path() if name in fixed else path.parent for name in ("run.data", "run.topology"))
        return (
            read_data(data / inputs.data) if inputs.data else None,
            read_graph(topology / inputs.topology) if inputs.topology else None,
        )

    try:
        if not content:
            raise InputError("it is empty. Give it [settings], a [grid] or some [[case]] tables.")
        file = build_settings(_SweepFile, content)
        seeds = seeds or file.seeds
        grids = [_merge_grids(file.grid, case.grid, fixed) for case in file.case]
        if seeds * sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_RUNS:
            raise InputError(f"its grids and seeds make more than {MAX_RUNS:,} runs. Split it up.")
        runs = []
        for case, grid in zip(file.case, grids, strict=True):
            for values in _iter_points(grid):
                layers = [_flatten_keys(file.settings), _flatten_keys(case.settings), values, fixed]
                settings = resolve_settings(SweepSettings, PAPER_TIME_SCALE, *map(expand_dotted_keys, layers))
                _validate_inputs(settings.run)
                code_digest = hash_code(settings.learning.model, settings.protocol.merge)
                runs += [
                    Run(
                        Point(case.name, values),
                        method,
                        seed,
                        settings,
                        *read_inputs(settings.run),
                        code_digest,
                    )
                    for method in settings.run.methods
                    for seed in range(seeds)
                ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    keys: dict[tuple[str, str, int], str] = {}
    for run in runs:
        if keys.setdefault((run.point.label, run.method, run.seed), run.key) != run.key:
            raise InputError(
                f"{path}: two different cases are both called {run.point.label!r}. Name each one."
            )
    return SweepPlan(file.title or path.stem, file.figures, tuple(runs))


def _hash_code(*names: str) -> str:
    """Return a digest of glnode's files, pretrained weights included, and of each plug-in among `names`."""
    package = Path(__file__).parents[2]
    files = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files += [file for name in names if is_plugin(name) for file in find_plugin_sources(name)]
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()


def _validate_inputs(inputs: RunInputs) -> None:
    if inputs.topology and inputs.connectivity:
        raise InputError("give run.topology or run.connectivity, not both")
    if not inputs.learn and inputs.methods != ("gossip",):
        raise InputError("with run.learn = false, gossip is the only method")


def _merge_grids(shared: Layer, case: Layer, fixed: Layer) -> dict[str, list[Any]]:
    grid = merge_layers(_flatten_keys(shared), _flatten_keys(case))
    for path, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{path} must be a list of at least one value")
    return {path: [fixed[path]] if path in fixed else values for path, values in grid.items()}


def _iter_points(grid: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*grid.values()):
        yield {path: _parse_null(value) for path, value in zip(grid, values, strict=True)}


def _flatten_keys(layer: Layer, prefix: str = "") -> dict[str, Any]:
    """Return the values by dotted path, whether the file nests its keys or quotes them."""
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        flat |= (
            _flatten_keys(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: _parse_null(value)}
        )
    return flat


def _parse_null(value: Any) -> Any:
    """TOML has no null, so it is written as in `--set`."""
    return None if value == "null" else value


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
