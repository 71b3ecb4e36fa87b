"""Ways to combine the local model with received ones (Tundo et al., II-B and III-C3).

A subsample takes part only at its own indices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from glnode.common.errors import InputError
from glnode.common.plugins import is_plugin, load_plugin
from glnode.protocol.compression import Patch
from glnode.protocol.learner import Model, Weights
from glnode.protocol.settings import MergeName
from glnode.protocol.wire import MAX_AGE

# Replaces an age of 0, so that untrained models average evenly rather than divide by zero.
_MIN_AGE = 1e-12


@dataclass(frozen=True, eq=False)
class Received:
    """A peer's weights and their age."""

    patch: Patch
    age: int

    @classmethod
    def from_model(cls, model: Model) -> "Received":
        return cls(Patch(slice(None), model.weights), model.age)


Merge = Callable[[Model, Sequence[Received], np.random.Generator], Model]


def load_merge(name: str) -> Merge:
    """Return the built-in merge or the plug-in that `protocol.merge` names."""
    if is_plugin(name):
        return partial(_call_merge_plugin, name, load_plugin(name, "protocol.merge"))
    return partial(merge_models, cast(MergeName, name))


def _call_merge_plugin(
    reference: str,
    plugin: Callable[..., object],
    local: Model,
    received: Sequence[Received],
    rng: np.random.Generator,
) -> Model:
    """Pass the plug-in full models, with the local weights in a subsample's gaps, and check its result."""
    models = [Model(other.patch.apply_to(local.weights), other.age) for other in received]
    merged = plugin(Model(local.weights.copy(), local.age), models, rng)
    if not isinstance(merged, Model):
        raise InputError(
            f"protocol.merge: {reference} returned {type(merged).__name__}, "
            "expected a glnode.protocol.learner.Model"
        )
    weights = np.asarray(merged.weights, np.float32)
    if weights.shape != local.weights.shape or not 0 <= merged.age <= MAX_AGE:
        raise InputError(
            f"protocol.merge: {reference} returned weights of shape {weights.shape} and age {merged.age}, "
            f"expected shape {local.weights.shape} and an age from 0 to {MAX_AGE}"
        )
    return Model(weights, int(merged.age))


def merge_models(
    name: MergeName, local: Model, received: Sequence[Received], rng: np.random.Generator
) -> Model:
    """Combine `local` with `received`, which is ordered best first. An average takes the greatest age."""
    match name:
        case "overwrite" | "age_overwrite":
            for other in reversed(received):
                if name == "overwrite" or rng.random() < compute_overwrite_probability(local.age, other.age):
                    local = Model(other.patch.apply_to(local.weights), other.age)
            return local
        case "average" | "age_average":
            weights = compute_average([Received.from_model(local), *received], by_age=name == "age_average")
        case "median" | "trimmed_mean":
            weights = _compute_trimmed_mean([Received.from_model(local), *received], median=name == "median")
    return Model(weights, max([local.age, *(other.age for other in received)]))


def compute_overwrite_probability(local_age: int, received_age: int) -> float:
    """Return the probability that age-weighted overwrite adopts the received model."""
    if received_age > local_age:
        return 1 - (local_age / received_age) ** 2
    return (received_age / local_age) ** 2 if local_age else 1.0


def compute_average(models: Sequence[Received], by_age: bool) -> Weights:
    """Return the mean at each index of the models that cover it. The first model must be full."""
    total = np.zeros(len(models[0].patch.values))
    shares = np.zeros_like(total)
    for model in models:
        share = np.float64(max(model.age, _MIN_AGE) if by_age else 1)
        total[model.patch.where] += share * model.patch.values
        shares[model.patch.where] += share
    return (total / shares).astype(np.float32)


def _compute_trimmed_mean(models: Sequence[Received], median: bool) -> Weights:
    """Return the mean at each index without its extremes: all but the median, or a fifth at each end."""
    table = np.full((len(models), len(models[0].patch.values)), np.nan)
    for row, model in zip(table, models, strict=True):
        row[model.patch.where] = model.patch.values
    table.sort(axis=0)  # absent values go last
    present = np.isfinite(table).sum(axis=0)
    trim = (present - 1) // 2
    if not median:
        trim = np.minimum(trim, (present + 4) // 5)
    rank = np.arange(len(models))[:, None]
    return np.asarray(table.mean(axis=0, where=(rank >= trim) & (rank < present - trim)), np.float32)
