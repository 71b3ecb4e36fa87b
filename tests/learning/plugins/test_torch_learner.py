import copy
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn

from glnode.learning.plugins.torch_learner import TorchLearner
from glnode.protocol.learner import Model
from tests.sim.toys import make_fleet, rename_nodes


def make_examples(count, seed=0, scale=1.0):
    """Return inputs of standard deviation `scale`, labelled by the sign of their sum."""
    inputs = np.random.default_rng(seed).normal(0, scale, (count, 4))
    return inputs, (inputs.sum(axis=1) > 0).astype(np.int64)


def make_classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2))


def make_learner(seed, scale=1.0, **options):
    examples = make_examples(129, seed, scale), make_examples(200, 100 + seed, scale)
    options = {"learning_rate": 0.02, "batch_size": 16, "seed": seed} | options
    return TorchLearner(make_classifier(), *examples, loss=nn.functional.cross_entropy, **options)


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_batch_norm_on_raw_inputs_gossips_without_exceeding_max_weight(profile):
    graph = rename_nodes(nx.cycle_graph(3))
    learners = {name: make_learner(seed, scale=500) for seed, name in enumerate(graph)}
    fleet = make_fleet(graph, learners=learners, profile=profile, protocol={"max_updates": 16})
    fleet.run()
    inputs, labels = make_examples(500, 99, 500)
    for node in fleet.nodes.values():
        assert not node.counters.rollbacks_by_reason["huge"] and node.counters.merges
        # A learner that never trained gets the running statistics from the weights alone.
        assert (make_learner(9).predict(node.served, inputs).argmax(1).numpy() == labels).mean() > 0.9


@pytest.mark.parametrize(
    ("momentum", "optimizer_argument"), [(0, "sgd"), (0.9, lambda p: torch.optim.SGD(p, 0.1, momentum=0.9))]
)
def test_an_update_equals_a_plain_torch_loop_and_leaves_the_module_unchanged(momentum, optimizer_argument):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    reference, before = copy.deepcopy(module), copy.deepcopy(module.state_dict())
    inputs, targets = torch.randn(32, 4), torch.randn(32, 1)
    optimizer = torch.optim.SGD(reference.parameters(), 0.1, momentum)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.mse_loss(reference(inputs), targets).backward()
        optimizer.step()
    learner = TorchLearner(
        module, (inputs, targets), epochs=3, learning_rate=0.1, optimizer=optimizer_argument
    )
    model = learner.train(Model(learner.initial_weights()))
    assert model.age == 96
    torch.testing.assert_close(learner.predict(model.weights, inputs), reference.eval()(inputs))
    torch.testing.assert_close(module.state_dict(), before)


def test_the_manuals_example_runs_and_prints_what_the_manual_says(capsys):
    [code] = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/plugins.md").read_text(), re.S
    )
    exec(code, {})
    assert capsys.readouterr().out.strip() == code.rpartition("# ")[2].strip()


def test_the_seed_alone_determines_an_update():
    results = []
    for global_seed, seed in [(1, 0), (2, 0), (1, 1)]:
        learner = make_learner(seed)
        torch.manual_seed(global_seed)
        results.append(learner.train(Model(learner.initial_weights())).weights.tobytes())
    assert results[0] == results[1] != results[2]


def test_frozen_parameters_integer_buffers_and_masks_are_not_gossiped():
    module = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.BatchNorm1d(4))
    module.register_buffer("mask", torch.full((4,), -torch.inf))
    assert len(TorchLearner(module).initial_weights()) == 16


def test_a_learner_with_no_examples_has_no_loss_and_does_not_age():
    learner = TorchLearner(make_classifier())
    model = Model(learner.initial_weights())
    assert np.isnan(learner.score(model.weights)) and learner.train(model) is model


def test_training_recovers_after_a_diverged_update():
    learner = make_learner(0)
    start = learner.initial_weights()
    assert not np.isfinite(learner.train(Model(start * np.nan)).weights).any()
    assert learner.score(learner.train(Model(start)).weights) < learner.score(start)
