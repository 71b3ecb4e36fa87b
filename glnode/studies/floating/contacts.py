"""Exact times of zone visits and radio contacts, computed from path segments with no time step."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from glnode.common.errors import InputError
from glnode.studies.floating.mobility import (
    Floats,
    Indices,
    Segments,
    compute_time_within,
    generate_random_paths,
)
from glnode.studies.floating.rates import compute_rates
from glnode.studies.floating.scenario import Scenario

MAX_EVENTS = 20_000_000
_GAP_TOLERANCE_S = 1e-6  # consecutive segments of a visit or contact meet to within rounding error


@dataclass(frozen=True)
class ContactTrace:
    """Visits to the zone, by time of entry, and the contacts between them, by time of start.

    A node drops its models when it leaves, so each visit is treated as a separate node.
    """

    enter_s: Floats
    leave_s: Floats  # the scenario's end, for those still inside
    pair: Indices  # (contacts, 2) visits
    start_s: Floats
    end_s: Floats
    paths: Segments | None = None  # with the visit as `node`; None for mixed mobility


def generate_trace(scenario: Scenario, rng: np.random.Generator) -> ContactTrace:
    rate = compute_rates(scenario)
    segments_per_s = scenario.nodes * (1 / scenario.turn_s + 2 * scenario.speed_m_s / scenario.square_m)
    events_per_s = segments_per_s + scenario.zone_nodes * rate.contact + scenario.models * scenario.load
    if (events := events_per_s * scenario.end_s) > MAX_EVENTS:
        raise InputError(
            f"This would simulate about {events:.2g} turns, contacts and observations; the limit is "
            f"{MAX_EVENTS:,}. Shorten --duration, lower --nodes or --load, or use `glnode floating solve`."
        )
    if scenario.mobility == "mixed":
        return _generate_mixed_trace(scenario, rng)
    return find_contacts(generate_random_paths(scenario, rng), scenario)


def find_contacts(paths: Segments, scenario: Scenario) -> ContactTrace:
    is_first, is_last = _find_run_boundaries(paths.node, paths.start_s, paths.end_s)
    enter_s, leave_s = paths.start_s[is_first], paths.end_s[is_last]
    by_entry = np.argsort(enter_s, kind="stable")
    visit = np.argsort(by_entry)[np.cumsum(is_first) - 1]

    pair, start_s, end_s = _find_segments_in_range(paths, scenario)
    pair = np.sort(visit[pair], axis=1)
    key = pair[:, 0] * len(enter_s) + pair[:, 1]
    order = np.lexsort((start_s, key))
    is_first, is_last = _find_run_boundaries(key[order], start_s[order], end_s[order])
    first, last = order[is_first], order[is_last]
    by_start = np.argsort(start_s[first], kind="stable")
    first, last = first[by_start], last[by_start]
    return ContactTrace(
        enter_s[by_entry],
        leave_s[by_entry],
        pair[first],
        start_s[first],
        end_s[last],
        replace(paths, node=visit),
    )


def _find_run_boundaries(key: Indices, start_s: Floats, end_s: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the first and last interval of each contiguous run, given intervals sorted by key and
    time.
    """
    edges = np.ones(len(key) + 1, dtype=bool)
    edges[1:-1] = (key[1:] != key[:-1]) | (start_s[1:] > end_s[:-1] + _GAP_TOLERANCE_S)
    return edges[:-1], edges[1:]


def _find_segments_in_range(paths: Segments, scenario: Scenario) -> tuple[Indices, Floats, Floats]:
    """Return the pairs of segments that come within range, and when. A k-d tree per time window finds
    candidates.
    """
    # Longer windows mean fewer trees but more false candidates; this is near the cheapest at any density.
    travel_m = max(2 * scenario.range_m, 0.7 / np.sqrt(scenario.density))
    window_s = travel_m / scenario.speed_m_s
    by_start = np.argsort(paths.start_s)
    starts = paths.start_s[by_start]
    active, start_index = by_start[:0], 0
    results = []
    for window in range(int(np.ceil(scenario.end_s / window_s))):
        window_start_s, window_end_s = window * window_s, (window + 1) * window_s
        end_index = int(np.searchsorted(starts, window_end_s))
        active = np.concatenate(
            [active[paths.end_s[active] > window_start_s], by_start[start_index:end_index]]
        )
        start_index = end_index
        tree = KDTree(paths.get_position(active, window_start_s + window_s / 2), balanced_tree=False)
        a, b = active[tree.query_pairs(scenario.range_m + travel_m, output_type="ndarray")].T
        overlap_start_s = np.maximum(paths.start_s[a], paths.start_s[b])
        relative_position = paths.get_position(a, overlap_start_s) - paths.get_position(b, overlap_start_s)
        first, last = compute_time_within(
            relative_position, paths.velocity[a] - paths.velocity[b], scenario.range_m
        )
        start_s = overlap_start_s + np.maximum(first, 0)
        end_s = np.minimum(overlap_start_s + last, np.minimum(paths.end_s[a], paths.end_s[b]))
        new = (start_s < end_s) & (window_start_s <= start_s) & (start_s < window_end_s)
        new &= paths.node[a] != paths.node[b]
        results.append((np.column_stack([a[new], b[new]]), start_s[new], end_s[new]))
    pair, start_s, end_s = (np.concatenate(column) for column in zip(*results, strict=True))
    return pair, start_s, end_s


def _generate_mixed_trace(scenario: Scenario, rng: np.random.Generator) -> ContactTrace:
    """Return a trace with the closed-form rates and no geometry: exponential visits and uniformly random
    pairs.
    """
    rate, size, end_s = compute_rates(scenario), scenario.zone_nodes, scenario.end_s
    arrivals = np.sort(rng.uniform(0, end_s, rng.poisson(rate.exit * size * end_s)))
    enter_s = np.concatenate([np.zeros(rng.poisson(size)), arrivals])
    leave_s = np.minimum(enter_s + rng.exponential(1 / rate.exit, len(enter_s)), end_s)

    pairs, starts = [np.empty((0, 2), dtype=np.int64)], [np.empty(0)]
    inside = np.empty(0, dtype=np.int64)
    for visit, (entered_s, leaves_s) in enumerate(zip(enter_s, leave_s, strict=True)):
        inside = inside[leave_s[inside] > entered_s]
        shared_s = np.minimum(leave_s[inside], leaves_s) - entered_s
        contact_counts = rng.poisson(2 * rate.contact / size * shared_s)
        others = np.repeat(inside, contact_counts)
        pairs.append(np.column_stack([others, np.full(len(others), visit)]))
        starts.append(entered_s + np.repeat(shared_s, contact_counts) * rng.random(len(others)))
        inside = np.append(inside, visit)
    start_s = np.concatenate(starts)
    order = np.argsort(start_s)
    pair, start_s = np.concatenate(pairs)[order], start_s[order]

    offset, cosine = rng.random((2, len(start_s)))  # see rates._compute_exchange_statistics
    length_s = np.sqrt((1 - offset**2) / (1 - cosine**2)) * scenario.range_m / scenario.speed_m_s
    return ContactTrace(
        enter_s, leave_s, pair, start_s, np.minimum(start_s + length_s, leave_s[pair].min(axis=1))
    )
