"""Visits and contacts against brute force and against their closed forms."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from glnode.studies.floating.contacts import find_contacts, generate_trace
from glnode.studies.floating.mobility import Segments, generate_random_paths
from glnode.studies.floating.rates import compute_rates
from glnode.studies.floating.scenario import Scenario


def test_a_contact_goes_on_through_a_turn_and_ends_when_one_node_leaves():
    # Node 0 walks east past node 1, and turns north at the origin. Node 1 stands there until 22 s.
    paths = Segments(
        node=np.array([0, 0, 1]),
        start_s=np.array([0.0, 20, 1]),
        end_s=np.array([20.0, 60, 22]),
        position=np.array([[-10.0, 0], [0, 0], [0, 0]]),
        velocity=np.array([[0.5, 0], [0, 0.5], [0, 0]]),
    )
    trace = find_contacts(paths, Scenario(duration_s=60, warm_up_s=0))
    assert (trace.enter_s.tolist(), trace.leave_s.tolist()) == ([0, 1], [60, 22])
    assert (trace.pair.tolist(), trace.start_s.tolist(), trace.end_s.tolist()) == ([[0, 1]], [10], [22])


@pytest.mark.parametrize("turn_s", [5, 300])
def test_trace_agrees_with_all_distances_at_random_times(turn_s):
    scenario, rng = Scenario(duration_s=600, warm_up_s=0, turn_s=turn_s), np.random.default_rng(1)
    paths = generate_random_paths(scenario, rng)
    trace = find_contacts(paths, scenario)
    for now in rng.uniform(0, 600, 200):
        points = paths.get_position(np.flatnonzero((paths.start_s <= now) & (now < paths.end_s)), now)
        assert np.hypot(*points.T).max() <= 100
        assert len(points) == np.sum((trace.enter_s <= now) & (now < trace.leave_s))
        assert np.sum(pdist(points) <= 5) == np.sum((trace.start_s <= now) & (now < trace.end_s))


@pytest.mark.parametrize(
    "changes", [{}, {"nodes": 900, "side_m": 300, "speed_m_s": 1, "range_m": 2}, {"mobility": "mixed"}]
)
def test_population_exits_and_contacts_follow_their_closed_forms(changes):
    scenario = Scenario(duration_s=20_000, warm_up_s=0, **changes)
    trace, expected = generate_trace(scenario, np.random.default_rng(0)), compute_rates(scenario)
    node_s = (trace.leave_s - trace.enter_s).sum()
    assert node_s / 20_000 == pytest.approx(scenario.zone_nodes, rel=0.03)
    assert np.sum(trace.leave_s < 19_999.99) / node_s == pytest.approx(expected.exit, rel=0.03)
    assert len(trace.start_s) / node_s == pytest.approx(expected.contact, rel=0.03)
