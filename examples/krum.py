"""The Krum merge rule (Blanchard et al., 2017). Use it with `--set protocol.merge=examples/krum.py:krum`."""

import numpy as np

from glnode.protocol.learner import Model

HOSTILE_COUNT = 1  # the guarantee needs at least 2 * HOSTILE_COUNT + 3 models, the local one included


def krum(local: Model, received: list[Model], rng: np.random.Generator) -> Model:
    """Return the model with the smallest summed squared distance to its nearest other models."""
    models = [local, *received]
    weights = np.stack([model.weights for model in models]).astype(float)
    distances = ((weights[:, None] - weights[None]) ** 2).sum(axis=2)
    nearest_count = max(1, len(models) - HOSTILE_COUNT - 2)
    scores = np.sort(distances, axis=1)[:, 1 : 1 + nearest_count].sum(axis=1)
    return models[rng.choice(np.flatnonzero(scores == scores.min()))]
