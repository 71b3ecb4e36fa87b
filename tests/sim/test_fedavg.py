import numpy as np
import pytest

from glnode.protocol.learner import Model
from glnode.sim.fedavg import run_fedavg
from glnode.sim.settings import simulation_settings


class ConstantLearner:
    """Training goes straight to `target`."""

    def __init__(self, target, examples):
        self.target, self.examples, self.updates = target, examples, 0

    def initial_weights(self):
        return np.zeros(1000, np.float32)

    def score(self, weights):
        return float(abs(weights[0] - self.target))

    def train(self, model):
        self.updates += 1
        return Model(np.full(1000, self.target, np.float32), model.age + self.examples)


def train_clients(clients, **layer):
    settings = simulation_settings({"profile": "paper", "protocol": {"max_updates": 10}}, layer)
    return run_fedavg(dict(enumerate(clients)), settings)


def test_the_server_weighs_clients_by_their_examples_and_skips_the_empty_and_the_broken():
    training = train_clients(
        [ConstantLearner(1, 30), ConstantLearner(5, 10), ConstantLearner(50, 0), ConstantLearner(np.nan, 10)]
    )
    assert [weights[0] for weights in training.weights.values()] == [2, 2, 2, 2]


@pytest.mark.parametrize(("share", "rounds"), [(1, 10), (0.5, 20), (0.01, 40)])
def test_sampling_fewer_clients_takes_more_rounds_for_the_same_training(share, rounds):
    clients = [ConstantLearner(target, 10) for target in range(4)]
    training = train_clients(clients, fedavg={"client_share": share})
    assert training.details["rounds"] == rounds
    assert sum(client.updates for client in clients) == 40
    assert training.messages_sent == 80
    assert 80 * 4000 < training.bytes_sent < 80 * 4050


def test_early_stopping_ends_the_rounds():
    assert (
        train_clients([ConstantLearner(1, 1)], protocol={"stopping": "early", "patience": 3}).details[
            "rounds"
        ]
        == 4
    )
