"""The made-up workload has the structure that it claims."""

import networkx as nx
import numpy as np

from glnode.workloads.synthetic import generate_synthetic_panel


def test_output_is_determined_by_the_seed():
    first, again, other = (
        generate_synthetic_panel(nx.cycle_graph(5), 50, seed=seed).values for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_days_repeat_nights_are_quiet_and_neighbours_are_alike():
    weeks = generate_synthetic_panel(nx.cycle_graph(300), 2 * 168, 3600).values.reshape(300, 2, 7, 24)
    assert np.corrcoef(weeks[0, 0].ravel(), weeks[0, 1].ravel())[0, 1] > 0.8
    assert weeks[..., 4].mean() < 0.2 * weeks[..., 12].mean()
    sizes = np.log(weeks.mean(axis=(1, 2, 3)))
    assert (
        np.corrcoef(sizes, np.roll(sizes, 1))[0, 1] > 0.4 > abs(np.corrcoef(sizes, np.roll(sizes, 50))[0, 1])
    )
