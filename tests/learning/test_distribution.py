"""Quantiles between and beyond the knots."""

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.learning.distribution import KNOT_LOGITS, Distribution, format_quantile_name

LOGISTIC = Distribution(np.array([100.0]), (100 + 5 * KNOT_LOGITS)[None])


@pytest.mark.parametrize("level", [0.001, 0.05, 0.5, 0.75, 0.975, 0.999])
def test_any_quantile_of_a_logistic_distribution_is_exact(level):
    assert LOGISTIC.get_quantile(level) == pytest.approx([100 + 5 * np.log(level / (1 - level))])


@pytest.mark.parametrize("level", [0, 1, 95, 0.9999, float("nan")])
def test_level_outside_the_range_is_named_in_the_error(level):
    with pytest.raises(InputError, match=f"quantile {level}"):
        LOGISTIC.get_quantile(level)


def test_quantile_names():
    assert [format_quantile_name(level) for level in (0.07, 0.5, 0.95, 0.999)] == [
        "q7",
        "q50",
        "q95",
        "q99.9",
    ]
