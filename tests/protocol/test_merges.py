import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from glnode.protocol.compression import compress_weights
from glnode.protocol.learner import Model
from glnode.protocol.merges import Received, merge_models

AVERAGES = ["average", "age_average", "median", "trimmed_mean"]
weights = arrays(np.float32, 12, elements=st.floats(-100, 100, width=32))
ages = st.integers(0, 2**62)
models = st.builds(Model, weights, ages)
samples = st.builds(compress_weights, weights, st.floats(0.1, 1), st.just(False), st.integers(0, 99))
received = st.lists(
    st.builds(lambda s, age: Received(s.expand(), age), samples, ages), min_size=1, max_size=6
)


def run_merge(name, local, others):
    return merge_models(name, local, others, np.random.default_rng(0))


@given(st.sampled_from([*AVERAGES, "overwrite", "age_overwrite"]), models, received)
def test_each_weight_stays_within_the_range_of_its_inputs(name, local, others):
    before = local.weights.copy()
    inputs = np.stack([before, *(other.patch.apply_to(before) for other in others)])
    result = run_merge(name, local, others)
    assert result.weights.dtype == np.float32
    assert (inputs.min(axis=0) <= result.weights).all() and (result.weights <= inputs.max(axis=0)).all()
    assert np.array_equal(local.weights, before)


@given(st.sampled_from(AVERAGES), models, received)
def test_order_does_not_matter_to_an_average(name, local, others):
    forward, backward = run_merge(name, local, others), run_merge(name, local, others[::-1])
    assert forward.weights == pytest.approx(backward.weights, abs=1e-4)
    assert forward.age == backward.age == max(local.age, *(other.age for other in others))


@given(models, st.lists(models, min_size=1, max_size=6))
def test_median_agrees_with_numpy(local, others):
    expected = np.median([model.weights for model in (local, *others)], axis=0)
    assert run_merge("median", local, [Received.from_model(m) for m in others]).weights == pytest.approx(
        expected, abs=1e-4
    )


def test_trimmed_mean_drops_the_extremes():
    local, *others = (Model(np.array([value], np.float32)) for value in (1, -90, 2, 6, 90))
    assert run_merge("trimmed_mean", local, [Received.from_model(m) for m in others]).weights == [3]
