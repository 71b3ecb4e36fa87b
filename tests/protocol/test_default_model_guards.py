"""The guards' default limits separate honest from bad weights of the default model."""

import numpy as np
import pytest

from glnode.protocol.jobs import Train
from glnode.protocol.learner import Model
from glnode.protocol.settings import ProtocolSettings
from glnode.workloads.demo import load_demo_panel
from tests.learning.loads import train

SETTINGS = ProtocolSettings()


@pytest.fixture(scope="module")
def fleet():
    """Six learners with eight days of pedestrian counts each, and the models that they trained alone."""
    panel = load_demo_panel(6).window(0, 8 * 24)
    return [train(panel.select([row]), updates=30) for row in range(6)]


def test_a_node_with_a_few_days_of_data_does_not_reject_an_honest_peer(fleet):
    ratios = [
        learner.score(other.weights) / learner.score(model.weights)
        for learner, model in fleet
        for _, other in fleet
    ]
    assert max(ratios) < SETTINGS.tolerance
    for learner, model in fleet:
        assert learner.score(20 * model.weights) > SETTINGS.tolerance * learner.score(model.weights)


def test_first_data_resets_bad_weights_and_retains_those_of_honest_peers(fleet):
    def is_reset(learner, weights):
        return Train(SETTINGS, Model(weights, 10**5), None, None, ()).run(learner).was_reset

    noise = np.random.default_rng(0).normal(size=len(fleet[0][1].weights)).astype(np.float32)
    for learner, _ in fleet:
        assert is_reset(learner, noise)
        assert not any(is_reset(learner, model.weights) for _, model in fleet)
