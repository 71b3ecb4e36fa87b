"""The default search for teleportation links: a greedy start, then annealing one link end at a time."""

import numpy as np

from glnode.topology.distances import Hops, Link, add_links_to_hops, compute_hop_savings

# The budget is in operations and not in seconds, so that a seed gives the same links on any machine.
MAX_SWEEPS = 200
MAX_MOVES = 1_800
MAX_CELLS = 1.2e9
# Temperatures are fractions of the largest saving that the link being moved can achieve.
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.04, 0.01
GREEDY_SWEEPS = 3


def anneal_links(hops: Hops, link_count: int, rng: np.random.Generator) -> list[Link]:
    """Return `link_count` new links that approximately minimise the sum of `hops`."""
    links: list[Link] = []
    current = hops
    for _ in range(link_count):
        most_remote_node = int(current.sum(axis=1).argmax())
        links.append(_sample_link(current, most_remote_node, 0.0, rng))
        current = add_links_to_hops(current, links[-1:])

    best, best_total = list(links), int(current.sum())
    sweep_count = min(MAX_SWEEPS, int(min(MAX_MOVES, MAX_CELLS / hops.size) / link_count))
    for temperature in np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, sweep_count).tolist() + [
        0.0
    ] * min(sweep_count, GREEDY_SWEEPS):
        links = _run_sweep(hops, links, temperature, rng)
        if (total := int(add_links_to_hops(hops, links).sum())) < best_total:
            best, best_total = list(links), total
    return best


def _run_sweep(hops: Hops, links: list[Link], temperature: float, rng: np.random.Generator) -> list[Link]:
    """Resample each link given all the others. Recursive halving reuses the partial hop matrices."""
    if len(links) == 1:
        return [_sample_link(hops, links[0][0], temperature, rng)]
    first, second = links[: len(links) // 2], links[len(links) // 2 :]
    first = _run_sweep(add_links_to_hops(hops, second), first, temperature, rng)
    return first + _run_sweep(add_links_to_hops(hops, first), second, temperature, rng)


def _sample_link(hops: Hops, anchor: int, temperature: float, rng: np.random.Generator) -> Link:
    """Sample an endpoint for `anchor`, then sample a replacement for `anchor` given that endpoint."""
    far_end = _sample_endpoint(hops, anchor, temperature, rng)
    return _sample_endpoint(hops, far_end, temperature, rng), far_end


def _sample_endpoint(hops: Hops, anchor: int, temperature: float, rng: np.random.Generator) -> int:
    """Sample a non-neighbour of `anchor` with probability proportional to exp(saving / temperature)."""
    savings = compute_hop_savings(hops, anchor)
    noise = temperature * savings.max() * rng.gumbel(size=len(savings))
    return int(np.where(savings > 0, savings + noise, -np.inf).argmax())
