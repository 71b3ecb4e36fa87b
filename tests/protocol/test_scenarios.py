"""The default profile in the situations that a live fleet meets."""

from dataclasses import replace

import numpy as np
import pytest

from glnode.protocol.compression import compress_weights
from glnode.protocol.learner import Model
from glnode.protocol.messages import ModelMessage, PullRequest, Send
from glnode.protocol.node import GossipNode, State
from glnode.protocol.settings import ProtocolSettings
from tests.protocol.driver import (
    EXAMPLES,
    SIZE,
    InstantFleet,
    QuadraticLearner,
    make_message,
    make_node,
    make_paper_settings,
    make_weights,
    run_pending_jobs,
)

DEFAULT = ProtocolSettings(mature_age=20 * EXAMPLES)


def make_trained_fleet(settings=DEFAULT, rounds=40):
    fleet = InstantFleet(settings)
    for name in "abc":
        fleet.add_node(name, QuadraticLearner())
    fleet.set_links("ab", "bc", "ca")
    fleet.run(rounds)
    return fleet


@pytest.mark.parametrize("settings", [DEFAULT, make_paper_settings()])
def test_lone_node_learns(settings):
    fleet = InstantFleet(settings)
    node = fleet.add_node("a", QuadraticLearner())
    fleet.run(60)
    assert node.served == pytest.approx(make_weights(1), abs=0.02)


@pytest.mark.parametrize("settings", [DEFAULT, make_paper_settings()])
def test_two_nodes_merge_though_the_threshold_is_ten(settings):
    fleet = InstantFleet(settings.model_copy(update={"cache_threshold": 10}))
    nodes = [fleet.add_node(name, QuadraticLearner()) for name in "ab"]
    fleet.set_links("ab")
    fleet.run(30)
    assert min(node.counters.merges for node in nodes) >= 5


def test_a_silent_neighbour_does_not_hold_up_learning():
    node = make_node(DEFAULT, "ab")
    run_pending_jobs(node, QuadraticLearner(), node.start(0))
    while node.timer_deadline < 10:
        run_pending_jobs(node, QuadraticLearner(), node.handle_timer(now := node.timer_deadline), now)
    assert node.counters.updates >= 5


def test_models_are_cached_while_training():
    node = make_node(DEFAULT, "ab", age=EXAMPLES)
    assert node.start(0) and node.state is State.TRAINING
    run_pending_jobs(node, QuadraticLearner(), node.receive_message("a", make_message(0.5), 0))
    assert len(node.cache) == 1


def test_fleet_goes_quiet_and_new_data_wakes_it():
    fleet = make_trained_fleet(rounds=400)
    assert all(node.quiet and node.timer_deadline is None for node in fleet.nodes.values())
    node = fleet.nodes["a"]

    updates = node.counters.updates
    fleet.execute_actions("a", node.data_arrived(fleet.now))
    fleet.run(100)
    assert node.counters.updates == updates + 1  # nothing in it to learn

    for name, learner in fleet.learners.items():
        learner.target = 2.0
        fleet.execute_actions(name, fleet.nodes[name].data_arrived(fleet.now))
    fleet.run(100)
    assert node.served == pytest.approx(make_weights(2), abs=0.02)


@pytest.mark.parametrize(
    "learner", [QuadraticLearner(target=None), QuadraticLearner(rate=0.001)], ids=["no data", "little data"]
)
def test_late_joiner_gets_a_full_model_and_does_not_dilute_the_fleet(learner):
    fleet = make_trained_fleet(rounds=400)
    newcomer = fleet.add_node("d", learner)
    fleet.run(30)
    fleet.sent.clear()
    fleet.set_links("ab", "bc", "ca", "da")
    for _ in range(8):
        fleet.run(1)
        assert fleet.nodes["a"].model.weights == pytest.approx(make_weights(1), abs=0.02)
    assert newcomer.served == pytest.approx(make_weights(1), abs=0.02)
    models = [send.message for _, send in fleet.sent if isinstance(send.message, ModelMessage)]
    assert 1 <= sum(model.sample.is_full for model in models) <= 3 < len(models)


def test_first_data_on_a_quiet_node_gets_full_training_though_each_gain_is_small():
    fleet = InstantFleet(DEFAULT)
    fleet.add_node("b", QuadraticLearner(target=None))
    node = fleet.add_node("a", learner := QuadraticLearner(target=None, rate=0.002))
    fleet.set_links("ab")
    fleet.run(200)
    learner.target = 1.0
    fleet.execute_actions("a", node.data_arrived(fleet.now))
    fleet.run(60)
    assert node.counters.updates > 30


def test_fleet_with_no_data_falls_silent():
    fleet = InstantFleet(DEFAULT)
    nodes = [fleet.add_node(name, QuadraticLearner(target=None)) for name in "ab"]
    fleet.set_links("ab")
    fleet.run(200)
    assert [(node.timer_deadline, node.counters.sent, node.counters.updates) for node in nodes] == [
        (None, 0, 0)
    ] * 2


def test_node_whose_model_no_longer_mixes_takes_over_a_better_whole_one():
    class TwoMinima(QuadraticLearner):
        def score(self, weights):
            return min(float(np.mean((weights - 1) ** 2)) + 0.01, float(np.mean((weights + 1) ** 2)) + 0.02)

    fleet = make_trained_fleet()
    fleet.learners["a"] = TwoMinima(rate=0)
    diverged = fleet.nodes["a"] = GossipNode(
        DEFAULT, Model(make_weights(-1), 10**6), np.random.default_rng(0), counters=fleet.nodes["a"].counters
    )
    fleet.execute_actions("a", diverged.start(fleet.now))
    fleet.set_links("ab", "bc", "ca")
    fleet.run(20)
    assert diverged.served == pytest.approx(make_weights(1), abs=0.02)


def make_forgery(weights):
    return lambda sent: replace(
        sent, sample=compress_weights(weights, sent.sample.count / SIZE, True, sent.sample.seed)
    )


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (make_forgery(make_weights(np.nan)), "non_finite"),
        (make_forgery(make_weights(np.inf)), "non_finite"),
        (make_forgery(make_weights(1e6)), "huge"),
        (make_forgery(make_weights(-1)), "loss"),
        (make_forgery(np.random.default_rng(0).normal(size=SIZE).astype(np.float32)), "loss"),
        (make_forgery(np.ones(SIZE + 1, np.float32)), "shape"),
        (lambda sent: replace(sent, age=10**15), "age"),
    ],
)
def test_hostile_majority_is_rejected_and_counted(forge, reason):
    fleet = make_trained_fleet(rounds=20)
    fleet.tamper = lambda sender, sent: (
        forge(sent) if sender != "a" and isinstance(sent, ModelMessage) else sent
    )
    fleet.run(60)
    victim = fleet.nodes["a"]
    assert victim.counters.rejected[reason] > 10
    assert victim.served == pytest.approx(make_weights(1), abs=0.02)
    assert victim.model.age <= 100 * EXAMPLES


def test_flood_costs_a_bounded_amount_of_work():
    node = make_node(DEFAULT, "a", value=1, age=EXAMPLES)
    for n in range(1000):
        run_pending_jobs(
            node, QuadraticLearner(), node.receive_message("a", make_message(1), n / 1000), n / 1000
        )
    assert node.counters.rejected["flood"] > 980
    assert node.counters.updates == 1


def test_only_neighbours_are_heard():
    node = make_node(DEFAULT, "a")
    assert node.receive_message("z", make_message(1), 0) == []
    node.set_neighbours("a", 0, senders="z")
    assert node.receive_message("a", make_message(1), 0) == []
    assert node.receive_message("z", make_message(1), 0) != []


def test_a_merge_that_hurts_is_undone():
    node = make_node(DEFAULT.model_copy(update={"tolerance": 100}), "a", value=1, age=EXAMPLES)
    run_pending_jobs(node, QuadraticLearner(rate=0), node.receive_message("a", make_message(0.5), 0))
    assert np.array_equal(node.model.weights, make_weights(1))
    assert (node.counters.merges, node.counters.rejected["merge"]) == (0, 1)


@pytest.mark.parametrize(
    ("settings", "rate"), [(DEFAULT, np.nan), (DEFAULT, -5), (make_paper_settings(), np.inf)]
)
def test_bad_local_update_is_rolled_back_and_never_sent(settings, rate):
    fleet = make_trained_fleet(settings, rounds=3)
    fleet.learners["a"].rate = rate
    fleet.set_links()
    fleet.run(2)  # for what was still in the cache
    good = fleet.nodes["a"].model
    fleet.run(5)
    reasons = fleet.nodes["a"].counters.rollbacks_by_reason
    assert fleet.nodes["a"].counters.rollbacks == reasons["loss" if rate == -5 else "non_finite"] >= 3
    assert fleet.nodes["a"].model is good


def test_bad_weights_adopted_without_data_are_reset_by_the_first_data():
    learner = QuadraticLearner(target=None, rate=0.001)
    node = make_node(DEFAULT, "a")
    run_pending_jobs(node, learner, node.start(0))
    run_pending_jobs(node, learner, node.receive_message("a", make_message(20, age=10**6), 1), 1)
    assert np.array_equal(node.served, make_weights(20))
    learner.target = 1.0
    run_pending_jobs(node, learner, node.data_arrived(10), 10)
    assert node.served == pytest.approx(make_weights(0), abs=0.01)
    assert (node.model.age, node.loss) == (EXAMPLES, pytest.approx(1.01, abs=0.01))


def test_weights_somewhat_worse_than_the_initial_ones_are_retained():
    node = make_node(DEFAULT, value=-0.3, age=10**6)
    run_pending_jobs(node, QuadraticLearner(rate=0), node.start(0))
    assert np.array_equal(node.model.weights, make_weights(-0.3))


def test_push_pull_gets_one_response_for_each_push_also_from_a_default_node():
    initiator = make_node(
        DEFAULT.model_copy(update={"exchange": "push_pull", "send_probability": 1}), "b", 1, 9
    )
    responder = make_node(DEFAULT, "a", 0.5, 9)
    sends = [action for action in initiator.start(0) if isinstance(action, Send)]
    assert [type(send.message) for send in sends[:2]] == [ModelMessage, PullRequest]
    [response] = responder.receive_message("a", sends[1].message, 0)
    assert response.message.sample.expand().values == pytest.approx([0.5] * (SIZE // 2))
    assert not [a for a in initiator.receive_message("b", response.message, 0) if isinstance(a, Send)]


def test_top_k_sends_the_largest_changes_first_and_the_remainder_in_later_rounds():
    node = make_node(make_paper_settings(compression="top_k", subsample=0.1, send_probability=1), "a")
    node.model = Model(np.random.default_rng(0).normal(size=SIZE).astype(np.float32), EXAMPLES)
    sends = node.start(0) + [send for _ in range(9) for send in node.handle_timer(node.timer_deadline)]
    by_magnitude, replica = np.argsort(-np.abs(node.model.weights)), make_weights(0)
    for send, expected in zip(sends, np.split(by_magnitude, 10), strict=True):
        patch = send.message.sample.expand()
        assert set(patch.where) == set(expected)
        replica = patch.apply_to(replica)
    assert np.array_equal(replica, node.model.weights)


def test_saved_node_that_had_stopped_stays_stopped():
    old = make_trained_fleet(make_paper_settings(max_updates=5)).nodes["a"]
    resumed = GossipNode(old.settings, old.model, np.random.default_rng(0), old.served, old.counters)
    assert resumed.state is State.STOPPED and resumed.start(0) == []


def test_slow_scoring_neither_piles_up_nor_loses_the_model_of_a_peer_that_has_gone():
    idle = QuadraticLearner(target=None)
    node = make_node(DEFAULT, "a")
    assert len(run_pending_jobs(node, idle, node.start(0))) == 1  # the request for a full model
    jobs = node.receive_message("a", make_message(1), 0)
    for now in range(2, 20, 2):
        jobs += node.handle_timer(now) + node.receive_message("a", make_message(1), now)
    assert len(jobs) == 1
    node.set_neighbours((), 20)
    run_pending_jobs(node, idle, jobs, 21)
    assert np.array_equal(node.served, make_weights(1))
