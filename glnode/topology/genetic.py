"""The genetic search for teleportation links of Wang et al., II-C.

The paper's individual is a bit for each pair of nodes, with a constant number of added bits set. Here
it is the sorted positions of those bits.
"""

import numpy as np
from numpy.typing import NDArray

from glnode.topology.distances import Hops, Link, add_links_to_hops

POPULATION = 50
GENERATIONS = 100
MUTATION_RATE = 0.2

Individual = tuple[int, ...]


def evolve_links(hops: Hops, link_count: int, rng: np.random.Generator) -> list[Link]:
    """Return the `link_count` new links of the fittest individual in the last generation."""
    candidates = np.argwhere(np.triu(hops > 1))

    def decode_links(individual: Individual) -> list[Link]:
        return [(a, b) for a, b in candidates[list(individual)].tolist()]

    def count_hops(individual: Individual) -> int:
        return int(add_links_to_hops(hops, decode_links(individual)).sum())

    population = [
        _resize_individual(np.empty(0, int), link_count, len(candidates), rng) for _ in range(POPULATION)
    ]
    fitness = {individual: count_hops(individual) for individual in population}
    for _ in range(GENERATIONS):
        parents = list(fitness)
        for first, second in rng.integers(len(parents), size=(POPULATION // 2, 2)):
            for genes in _apply_crossover(
                parents[first], parents[second], int(rng.integers(len(candidates)))
            ):
                child = _resize_individual(
                    genes[rng.random(len(genes)) >= MUTATION_RATE], link_count, len(candidates), rng
                )
                if child not in fitness:
                    fitness[child] = count_hops(child)
        fitness = dict(sorted(fitness.items(), key=lambda entry: entry[1])[:POPULATION])
    return decode_links(next(iter(fitness)))


def _apply_crossover(first: Individual, second: Individual, crossover_index: int) -> tuple[NDArray, NDArray]:
    """Swap the parents' bits from `crossover_index` on."""
    a, b = np.array(first), np.array(second)
    return np.append(a[a < crossover_index], b[b >= crossover_index]), np.append(
        b[b < crossover_index], a[a >= crossover_index]
    )


def _resize_individual(
    genes: NDArray, link_count: int, bit_count: int, rng: np.random.Generator
) -> Individual:
    """Clear or set random bits until exactly `link_count` are set."""
    candidates = rng.permutation(genes).tolist() + rng.choice(bit_count, link_count, replace=False).tolist()
    return tuple(sorted(list(dict.fromkeys(candidates))[:link_count]))
