"""Splits labelled examples among nodes with a controlled label skew."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glnode.common.errors import InputError

MAX_ATTEMPTS = 100


def partition_dirichlet(
    labels: ArrayLike, node_count: int, alpha: float, seed: int = 0, min_size: int = 1
) -> list[NDArray[np.intp]]:
    """Return each node's example indices. Each label is shared out in proportions from Dirichlet(`alpha`).

    A small `alpha` gives each node few labels, and a large one approaches a uniform split. The proportions
    are drawn again until every node has `min_size` examples.
    """
    labels = np.asarray(labels)
    if labels.ndim != 1 or node_count < 1 or not 0 < alpha < np.inf:
        raise InputError(
            "a Dirichlet partition needs one label for each example, at least one node and a positive alpha; "
            f"got labels of shape {labels.shape}, {node_count} nodes and alpha {alpha}"
        )
    rng = np.random.default_rng(seed)
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    for _ in range(MAX_ATTEMPTS):
        counts = rng.multinomial(class_sizes, rng.dirichlet(np.full(node_count, alpha), len(class_sizes)))
        if (node_sizes := counts.sum(axis=0)).min() >= min_size:
            by_class = np.lexsort((rng.random(len(labels)), classes))
            owners = np.empty(len(labels), np.intp)
            owners[by_class] = np.repeat(np.tile(np.arange(node_count), len(class_sizes)), counts.ravel())
            return np.split(np.argsort(owners, kind="stable"), np.cumsum(node_sizes)[:-1])
    raise InputError(
        f"no Dirichlet partition of {len(labels):,} examples with alpha {alpha} gave each of {node_count} "
        f"nodes at least {min_size} in {MAX_ATTEMPTS} attempts. Raise alpha, or use fewer nodes."
    )
