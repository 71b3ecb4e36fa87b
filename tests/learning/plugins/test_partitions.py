import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.learning.plugins.partitions import partition_dirichlet

LABELS = np.random.default_rng(0).integers(0, 100, 100_000)


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_each_example_has_one_node_and_label_shares_have_the_dirichlet_variance(alpha):
    parts = partition_dirichlet(LABELS, 10, alpha)
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(LABELS)))
    shares = np.array([np.bincount(LABELS[part], minlength=100) for part in parts]) / np.bincount(LABELS)
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.2)


def test_an_unreachable_minimum_size_is_an_error():
    assert min(map(len, partition_dirichlet(LABELS[:500], 5, 0.5, min_size=80))) >= 80
    with pytest.raises(InputError, match="Raise alpha"):
        partition_dirichlet(["a"] * 100, 50, 0.001)
