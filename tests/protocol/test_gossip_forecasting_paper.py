"""The rules of Tundo et al., sections II to IV-A, one by one."""

import numpy as np
import pytest

from glnode.protocol.jobs import Score, Train
from glnode.protocol.learner import Model
from glnode.protocol.merges import Received, compute_overwrite_probability, merge_models
from glnode.protocol.messages import ModelMessage, Send, StoppedNotice
from glnode.protocol.node import State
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

FROZEN = QuadraticLearner(rate=0)


def deliver_message(node, learner, peer, sent, now=0.0):
    return run_pending_jobs(node, learner, node.receive_message(peer, sent, now), now)


def merge_values(name, local, *others, seed=0):
    models = [Model(make_weights(value), age) for value, age in (local, *others)]
    result = merge_models(
        name, models[0], [Received.from_model(m) for m in models[1:]], np.random.default_rng(seed)
    )
    return pytest.approx(float(result.weights[0])), result.age


def test_main_loop_sends_the_model_and_waits_about_one_interval():
    node = make_node(make_paper_settings(send_probability=1, interval_s=30), "ab", value=0.5, age=7)
    sends = node.start(10)
    assert [send.peer for send in sends] == ["a", "b"]
    assert sends[0].message.age == 7
    assert np.array_equal(sends[0].message.sample.expand().values, make_weights(0.5))
    assert 35 <= node.timer_deadline <= 45
    assert node.handle_timer(34) == []
    assert len(node.handle_timer(45)) == 2


@pytest.mark.parametrize(("probability", "degree", "count"), [(0.5, 3, 2), (0.01, 4, 1), (0.28, 25, 7)])
def test_each_round_goes_to_exactly_the_ceiling_of_pi_times_the_degree(probability, degree, count):
    node = make_node(make_paper_settings(send_probability=probability), list(map(str, range(degree))))
    rounds = [node.start(0)] + [node.handle_timer(node.timer_deadline) for _ in range(50)]
    assert {len({send.peer for send in sends}) for sends in rounds} == {count}


def test_the_next_round_waits_for_the_last_transfer():
    node = make_node(make_paper_settings(send_probability=1, wait_for_transfers=True), "ab")
    assert [send.awaited for send in node.start(0)] == [True, True]
    node.finish_transfer("a", 25)
    assert node.timer_deadline is None and node.handle_timer(30) == []
    node.finish_transfer("b", 35)
    assert len(node.handle_timer(35)) == 2


@pytest.mark.parametrize("selection", ["independent", "exact"])
def test_each_active_neighbour_is_chosen_with_probability_pi(selection):
    node = make_node(make_paper_settings(send_probability=0.25, peer_selection=selection), "abcd")
    sends = node.start(0) + [send for _ in range(1999) for send in node.handle_timer(node.timer_deadline)]
    for peer in "abcd":
        assert sum(send.peer == peer for send in sends) == pytest.approx(500, abs=70)


def test_a_received_model_is_merged_and_then_trained():
    node = make_node(make_paper_settings(merge="average"), "a", value=0.0)
    deliver_message(node, QuadraticLearner(target=1, rate=0.5), "a", make_message(0.4, age=300))
    assert node.model.weights == pytest.approx(make_weights(0.6))  # the mean is 0.2, and half of the way to 1
    assert node.model.age == 300 + EXAMPLES


def test_overwrite_replaces_the_local_model():
    assert merge_values("overwrite", (1, 900), (3, 100)) == (3, 100)


def test_simple_average_ignores_age():
    assert merge_values("average", (1, 900), (3, 100), (8, 0)) == (4, 900)


def test_age_weighted_average_weighs_by_age():
    assert merge_values("age_average", (1, 300), (5, 100)) == (2, 300)
    assert merge_values("age_average", (1, 0), (5, 100)) == (5, 100)
    assert merge_values("age_average", (1, 0), (5, 0)) == (3, 0)


@pytest.mark.parametrize(("local", "received", "chance"), [(1, 2, 0.75), (2, 1, 0.25), (5, 5, 1), (0, 3, 1)])
def test_age_weighted_overwrite_adopts_with_the_papers_probability(local, received, chance):
    assert compute_overwrite_probability(local, received) == chance
    adopted = [
        merge_values("age_overwrite", (0, local), (1, received), seed=seed)[0] == 1 for seed in range(600)
    ]
    assert np.mean(adopted) == pytest.approx(chance, abs=0.06)


def test_cache_scores_on_local_data_and_keeps_one_entry_a_peer():
    node = make_node(make_paper_settings(cache_threshold=3), "abc")
    for peer, value in [("a", 3), ("b", 0), ("a", 0.5)]:
        deliver_message(node, FROZEN, peer, make_message(value))
    assert [(entry.peer, entry.loss) for entry in node.cache] == [("a", 0.26), ("b", 1.01)]
    assert node.counters.updates == 0


def test_at_t_entries_the_best_n_join_the_local_model_and_the_cache_is_cleared():
    node = make_node(make_paper_settings(cache_threshold=3, merge_count=2, merge="average"), "abc", value=0.3)
    for peer, value in [("a", 0.9), ("b", 50), ("c", 1.2)]:
        deliver_message(node, FROZEN, peer, make_message(value))
    assert node.model.weights == pytest.approx(make_weights(0.8))
    assert (node.counters.updates, node.counters.merges, len(node.cache)) == (1, 2, 0)


def test_threshold_is_capped_by_the_live_neighbours():
    node = make_node(make_paper_settings(cache_threshold=10), "ab")
    deliver_message(node, FROZEN, "a", make_message(1))
    assert node.counters.updates == 0
    run_pending_jobs(node, FROZEN, node.set_neighbours("a", 1))
    assert node.counters.updates == 1


def test_a_subsample_changes_only_its_own_positions():
    node = make_node(make_paper_settings(merge="average"), "a", value=1)
    deliver_message(node, FROZEN, "a", make_message(3, share=0.2))
    assert sorted(node.model.weights) == [1] * (SIZE * 4 // 5) + [2] * (SIZE // 5)


def test_messages_are_discarded_while_training():
    node = make_node(make_paper_settings(), "ab")
    [score] = node.receive_message("a", make_message(1), 0)
    [train] = node.finish_job(score.run(FROZEN), 0)
    assert isinstance(score, Score) and isinstance(train, Train) and node.state is State.TRAINING
    assert node.receive_message("b", make_message(1), 1) == []
    assert node.counters.discarded == {"training": 1}
    node.finish_job(train.run(FROZEN), 5)
    assert node.state is State.ACTIVE


def test_weights_with_the_best_validation_loss_are_served():
    node = make_node(make_paper_settings(merge="overwrite"), "a")
    for now, value in enumerate([0.5, 0.9, 0.2]):
        deliver_message(node, FROZEN, "a", make_message(value), now)
    assert (node.served[0], node.model.weights[0]) == pytest.approx((0.9, 0.2))


def test_fixed_updates_stops_at_the_count():
    node = make_node(make_paper_settings(max_updates=3), "a")
    for now in range(5):
        deliver_message(node, FROZEN, "a", make_message(1), now)
    assert (node.state, node.counters.updates) == (State.STOPPED, 3)


def test_early_stopping_counts_updates_without_a_gain_of_min_delta_and_a_gain_resets_it():
    node = make_node(
        make_paper_settings(stopping="early", patience=2, min_delta=0.5, merge="overwrite"), "a", value=-9
    )
    states = []
    for now, loss in enumerate([9, 8.9, 4, 3.9, 3.8]):
        deliver_message(node, FROZEN, "a", make_message(1 + loss**0.5), now)
        states.append(node.state)
    assert states == [State.ACTIVE] * 4 + [State.STOPPED]


def test_stopped_node_discards_a_model_and_tells_the_sender():
    node = make_node(make_paper_settings(max_updates=1), "a")
    deliver_message(node, FROZEN, "a", make_message(1))
    final = node.model
    assert deliver_message(node, FROZEN, "a", make_message(5)) == [Send("a", StoppedNotice())]
    assert node.model is final


def test_stopped_node_keeps_sending_until_its_last_neighbour_stops():
    node = make_node(make_paper_settings(max_updates=1, send_probability=1), "ab")
    deliver_message(node, FROZEN, "a", make_message(1))
    assert [send.peer for send in node.start(0)] == ["a", "b"]
    node.receive_message("a", StoppedNotice(), 0)
    assert [send.peer for send in node.handle_timer(node.timer_deadline)] == ["b"]
    node.receive_message("b", StoppedNotice(), 2)
    assert node.timer_deadline is None


def test_failed_node_discards_everything_loses_its_work_and_recovers():
    node = make_node(make_paper_settings(send_probability=1), "a")
    node.start(0)
    [score] = node.receive_message("a", make_message(1), 0)
    [train] = node.finish_job(score.run(FROZEN), 0)
    node.fail(1)
    assert node.finish_job(train.run(FROZEN), 2) == node.receive_message("a", make_message(1), 3) == []
    assert (node.state, node.timer_deadline, node.counters.updates) == (State.FAILED, None, 0)
    [send] = node.recover(9)
    assert node.state is State.ACTIVE and isinstance(send.message, ModelMessage)


def test_a_whole_run_ends_with_every_node_stopped_and_silent():
    fleet = InstantFleet(make_paper_settings(max_updates=20))
    for name in "abcd":
        fleet.add_node(name, QuadraticLearner())
    fleet.set_links("ab", "bc", "cd")
    fleet.run(500)
    assert {(n.state, n.counters.updates, n.timer_deadline) for n in fleet.nodes.values()} == {
        (State.STOPPED, 20, None)
    }
