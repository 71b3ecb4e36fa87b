import math

import numpy as np
import pytest
import torch
from torch import nn

from glnode.learning.classifier import WEIGHT_COUNT, Classifier, Examples, apply_sgd_step, initialize_weights
from glnode.protocol.learner import Model


def generate_examples(count):
    rng = np.random.default_rng(0)
    return Examples(
        rng.standard_normal((count, 784), np.float32), rng.integers(10, size=count, dtype=np.uint8)
    )


def test_the_model_has_the_papers_size():
    assert WEIGHT_COUNT == len(initialize_weights(0)) == 199_210


@pytest.mark.parametrize("count", [1, 10])
def test_a_step_equals_torchs_sgd(count):
    weights, batch = initialize_weights(0), generate_examples(count)
    network = nn.Sequential(
        nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )
    nn.utils.vector_to_parameters(torch.tensor(weights), network.parameters())
    nn.functional.cross_entropy(
        network(torch.tensor(batch.images)), torch.tensor(batch.labels).long()
    ).backward()
    expected = torch.cat([(p - 0.1 * p.grad).ravel() for p in network.parameters()]).detach().numpy()
    apply_sgd_step(weights, batch, 0.1)
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_training_returns_a_new_model_that_is_older_by_the_examples_seen():
    learner = Classifier(generate_examples(25), validation_fraction=0, batches_per_update=4)
    start = Model(learner.initial_weights(), 7)
    trained = learner.train(start)
    assert trained.age == 7 + 10 + 10 + 5 + 10
    assert (start.weights == learner.initial_weights()).all()
    assert (trained.weights != start.weights).any()


def test_score_is_the_cross_entropy_and_infinite_for_broken_weights():
    learner = Classifier(generate_examples(50))
    assert learner.score(np.zeros(WEIGHT_COUNT, np.float32)) == pytest.approx(math.log(10))
    assert learner.score(np.full(WEIGHT_COUNT, np.nan, np.float32)) == math.inf


def test_node_without_data_has_no_score_and_does_not_train():
    learner = Classifier(generate_examples(0))
    model = Model(learner.initial_weights())
    assert math.isnan(learner.score(model.weights))
    assert learner.train(model) is model
