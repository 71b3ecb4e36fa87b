"""Plan and execute the MNIST study's runs, and cache each finished one so that the study can resume."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from glnode.common.files import write_atomically
from glnode.common.settings import Section
from glnode.learning.classifier import Classifier, Examples
from glnode.learning.plugins.partitions import partition_dirichlet
from glnode.protocol.learner import Weights
from glnode.studies.teleportation.curves import Curve, iter_evaluation_steps
from glnode.studies.teleportation.drivers import GossipDriver, LockstepDriver, build_gossip_settings
from glnode.studies.teleportation.mnist import Mnist, partition_by_shards, partition_test_set
from glnode.topology.generators import Kind, generate_graph
from glnode.topology.teleport import Search, add_teleports

# Increment this when a change to the training invalidates cached runs.
RUN_VERSION = 1

Commas = BeforeValidator(lambda text: [p.strip() for p in text.split(",")] if isinstance(text, str) else text)
Rate = Annotated[float, Field(gt=0, le=10)]


class StudySettings(Section):
    """The help of `glnode study teleportation` describes each field."""

    topologies: Annotated[tuple[Kind, ...], Commas, Field(min_length=1)] = (
        "cycle",
        "ring-of-cliques",
        "sphere",
    )
    links: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Commas, Field(min_length=1)] = (0, 3, 6, 9)
    rates: Annotated[tuple[Rate, ...], Commas, Field(min_length=1)] = (0.01, 0.1)
    targets: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Commas, Field(min_length=1)] = (
        0.8,
        0.9,
    )
    nodes: int = Field(100, ge=3, le=2000)
    max_steps: int = Field(5000, ge=1)
    test_images: int = Field(500, ge=1)
    search: Search | Literal["both"] = "anneal"
    driver: Literal["lockstep", "gossip", "nodes"] = "lockstep"
    dirichlet: float | None = Field(None, gt=0, le=1e6)
    batches_per_update: int = Field(10, ge=1, le=1000)
    seed: int = Field(0, ge=0)
    seeds: int = Field(1, ge=1, le=100)
    gossip: dict[str, Any] = Field(default_factory=dict)  # the settings that `--set` gives

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        if self.driver == "lockstep" and (self.gossip or "batches_per_update" in self.model_fields_set):
            raise ValueError(
                "--set and --batches-per-update have an effect only with --driver gossip or nodes"
            )
        return self


class RunSpec(NamedTuple):
    topology: Kind
    links: int
    rate: float
    search: Search = "anneal"
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.topology}-{self.links}-links-rate-{self.rate:g}"

    def __str__(self) -> str:
        search = f" ({self.search})" if self.links else ""
        return f"{self.topology}, +{self.links} links{search}, rate {self.rate:g}, seed {self.seed}"


@dataclass(frozen=True)
class Run:
    spec: RunSpec
    graph: nx.Graph
    curve: Curve


Progress = Callable[[RunSpec, int, float], None]  # the step and the mean accuracy


@dataclass(frozen=True)
class RunContext:
    """The inputs of one run, for the function that trains it."""

    spec: RunSpec
    graph: nx.Graph
    mnist: Mnist
    settings: StudySettings
    progress: Progress

    @cached_property
    def partitions(self) -> list[Examples]:
        """Each node's training examples."""
        return [
            self.mnist.train[rows]
            for rows in partition_training_set(self.mnist, self.settings, self.spec.seed)
        ]

    def evaluate(self, curve: Curve, step: int, get_weights: Callable[[int], Weights]) -> bool:
        """Add `step` to `curve`, and return whether the run is finished."""
        test, settings = self.mnist.test, self.settings
        rows = partition_test_set(test.labels, settings.nodes, settings.test_images, self.spec.seed)
        curve.record_step(step, get_weights, test, rows)
        self.progress(self.spec, step, float(curve.accuracy[-1].mean()))
        return _is_finished(curve, settings)


def partition_training_set(mnist: Mnist, settings: StudySettings, seed: int) -> list[NDArray]:
    """Return each node's rows: two shards as in the paper, or a Dirichlet share of each digit."""
    if settings.dirichlet is None:
        return list(partition_by_shards(mnist.train.labels, settings.nodes, seed))
    return partition_dirichlet(mnist.train.labels, settings.nodes, settings.dirichlet, seed)


def list_run_specs(settings: StudySettings) -> list[RunSpec]:
    """For each seed: the full table at the first rate, then its first cell at each other rate."""
    searches = get_args(Search) if settings.search == "both" else (settings.search,)
    table = [
        RunSpec(kind, links, settings.rates[0], search if links else searches[0])
        for kind in settings.topologies
        for search in searches
        for links in settings.links
    ]
    specs = dict.fromkeys(table + [table[0]._replace(rate=rate) for rate in settings.rates])
    return [spec._replace(seed=settings.seed + offset) for offset in range(settings.seeds) for spec in specs]


def train_in_simulation(run: RunContext) -> Curve:
    settings, driver = run.settings, _build_driver(run)
    curve, completed_steps = Curve(), 0
    for step in iter_evaluation_steps(settings.max_steps):
        for _ in range(step - completed_steps):
            driver.step()
        completed_steps = step
        if run.evaluate(curve, step, driver.get_weights):
            break
    return curve


def run_study(
    mnist: Mnist,
    settings: StudySettings,
    cache_directory: Path,
    progress: Progress = lambda *_: None,
    train_run: Callable[[RunContext], Curve] = train_in_simulation,
) -> list[Run]:
    """Return every planned run, from `cache_directory` if it is there and from `train_run` otherwise."""
    # All graphs come first, so that one that cannot be made is reported before any training.
    graphs = {
        spec: add_teleports(generate_graph(spec.topology, settings.nodes), spec.links, spec.search, spec.seed)
        for spec in list_run_specs(settings)
    }
    cache_directory.mkdir(parents=True, exist_ok=True)
    runs = []
    for spec, graph in graphs.items():
        context = RunContext(spec, graph, mnist, settings, progress)
        path = cache_directory / _build_cache_name(context)
        curve = _load_curve(path, settings)
        if curve is None:
            curve = train_run(context)
            _save_curve(curve, path)
        runs.append(Run(spec, graph, curve))
    return runs


def _build_driver(run: RunContext) -> LockstepDriver | GossipDriver:
    settings, partitions = run.settings, enumerate(run.partitions)
    learner = partial(Classifier, rate=run.spec.rate, seed=run.spec.seed)
    if settings.driver == "lockstep":
        return LockstepDriver(
            run.graph, [learner(rows, node=i, validation_fraction=0) for i, rows in partitions]
        )
    learners = [
        learner(rows, node=i, batches_per_update=settings.batches_per_update) for i, rows in partitions
    ]
    return GossipDriver(run.graph, learners, build_gossip_settings(settings.gossip), run.spec.seed)


def _is_finished(curve: Curve, settings: StudySettings) -> bool:
    return curve.steps[-1] >= settings.max_steps or curve.accuracy[-1].mean() >= max(settings.targets)


def _build_cache_name(run: RunContext) -> str:
    """Return a name that depends on every input of the curve, but not on when the run stops."""
    settings = run.settings
    inputs: dict[str, Any] = {
        "test_images": settings.test_images,
        "driver": settings.driver,
        "seed": run.spec.seed,
    }
    if settings.dirichlet:
        inputs["dirichlet"] = settings.dirichlet
    if settings.driver != "lockstep":
        is_simulated = settings.driver == "gossip"
        gossip = (
            build_gossip_settings(settings.gossip).model_dump(mode="json")
            if is_simulated
            else settings.gossip
        )
        inputs |= {"gossip": gossip, "batches_per_update": settings.batches_per_update}
    identity = [RUN_VERSION, run.spec.rate, sorted(run.graph.edges), run.mnist.checksum, inputs]
    digest = hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:10]
    return f"{run.spec.name}-{digest}.npz"


def _save_curve(curve: Curve, path: Path) -> None:
    with write_atomically(path) as staging, staging.open("wb") as file:
        np.savez_compressed(file, steps=curve.steps, mistakes=curve.mistakes)


def _load_curve(path: Path, settings: StudySettings) -> Curve | None:
    """Return the cached curve up to this study's last step, or None if it is absent, corrupt or too short."""
    try:
        with np.load(path) as arrays:
            stored = dict(zip(arrays["steps"].tolist(), arrays["mistakes"], strict=True))
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
        return None
    curve = Curve()
    # Real nodes are evaluated whenever they are polled, and a simulation at fixed steps.
    for step in stored if settings.driver == "nodes" else iter_evaluation_steps(settings.max_steps):
        if step not in stored:
            break
        curve.steps.append(step)
        curve.mistakes.append(stored[step])
        if _is_finished(curve, settings):
            return curve
    return None
