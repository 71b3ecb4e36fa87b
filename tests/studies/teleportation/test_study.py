import networkx as nx
import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.learning.classifier import WEIGHT_COUNT, Classifier, Examples
from glnode.studies.teleportation.curves import Curve
from glnode.studies.teleportation.drivers import LockstepDriver
from glnode.studies.teleportation.mnist import read_mnist
from glnode.studies.teleportation.results import summarize_runs
from glnode.studies.teleportation.study import (
    Run,
    RunSpec,
    StudySettings,
    list_run_specs,
    partition_training_set,
    run_study,
)
from tests.digits import write_digits


@pytest.fixture(scope="module")
def mnist(tmp_path_factory):
    return read_mnist(write_digits(tmp_path_factory.mktemp("digits")))


def build_small_settings(**changes):
    return StudySettings(**{"topologies": "cycle", "links": "0", "rates": "0.01", "nodes": 5} | changes)


def build_curve(steps, accuracies):
    return Curve(steps, [np.array([[1 - accuracy] + [0] * 9]) for accuracy in accuracies])


def test_lockstep_equals_training_all_then_averaging_with_a_matrix(mnist):
    graph = nx.Graph(["ab", "bc", "cd", "de", "ef", "fa", "ad", "ac"])
    learners, reference_learners = (
        [Classifier(mnist.train[i::6], rate=0.1, node=i) for i in range(6)] for _ in range(2)
    )
    fleet, mixing = LockstepDriver(graph, learners), nx.to_numpy_array(graph) + np.eye(6)
    expected = np.tile(reference_learners[0].initial_weights(), (6, 1))
    for _ in range(4):
        fleet.step()
        for learner, weights in zip(reference_learners, expected, strict=True):
            learner.train_batch(weights)
        expected = (mixing / mixing.sum(axis=1, keepdims=True) @ expected).astype(np.float32)
    np.testing.assert_allclose([fleet.get_weights(node) for node in range(6)], expected, atol=1e-5)


def test_a_node_that_calls_everything_nine_has_all_its_bias_there():
    weights = np.zeros(WEIGHT_COUNT, np.float32)
    weights[-1] = 1
    test, recorded = Examples(np.ones((4, 784), np.float32), np.array([9, 9, 1, 2], np.uint8)), Curve()
    recorded.record_step(0, lambda _: weights, test, np.array([[0, 1], [1, 2], [2, 3]]))
    assert recorded.accuracy.tolist() == [[1, 0.5, 0]]
    assert recorded.bias[0, :, 9].tolist() == [0, 1, 1]
    assert recorded.band[:, 0] == pytest.approx([0.05, 0.95])


def test_steps_to_a_target_are_those_of_the_first_crossing():
    oscillating = build_curve([0, 100, 200, 300], [0.1, 0.9, 0.7, 0.92])
    assert [oscillating.find_steps_to(target) for target in (0.05, 0.5, 0.8, 0.95)] == [0, 50, 88, None]


def test_default_plan_is_the_papers_table_and_its_second_rate():
    planned = list_run_specs(StudySettings())
    assert (len(planned), planned[11], planned[12]) == (
        13,
        RunSpec("sphere", 9, 0.01),
        RunSpec("cycle", 0, 0.1),
    )


def test_summary_sets_savings_beside_the_papers_steps():
    runs = [
        Run(RunSpec("cycle", links, 0.01), nx.cycle_graph(5), build_curve([0, steps], [0, 0.8]))
        for links, steps in ((0, 1000), (9, 600))
    ]
    assert summarize_runs(runs, StudySettings())["runs"][1]["targets"] == [
        {"accuracy": 0.8, "steps": 600, "saved": pytest.approx(0.4), "paper_steps": 679},
        {"accuracy": 0.9, "steps": None, "saved": None, "paper_steps": 1992},
    ]


def test_table_pairs_each_seed_with_its_own_baseline_and_gives_students_interval():
    settings = build_small_settings(links="0,2", search="both", seeds=3, targets="0.8,0.9")
    specs = list_run_specs(settings)
    assert [(spec.links, spec.search) for spec in specs[:3]] == [(0, "anneal"), (2, "anneal"), (2, "genetic")]
    steps = [1000, 600, 900, 2000, 1000, 1800, 500, 200, 450]
    runs = [
        Run(spec, nx.cycle_graph(5), build_curve([0, n], [0, 0.8]))
        for spec, n in zip(specs, steps, strict=True)
    ]
    _, _, annealed, unreached, evolved, _ = summarize_runs(runs, settings)["table"]

    # Savings of 40%, 50% and 60%; t(0.975, 2) = 4.303.
    assert annealed["saved"] == pytest.approx({"mean": 0.5, "margin": 4.303 * 0.1 / 3**0.5}, rel=1e-3)
    assert evolved["saved"] == pytest.approx({"mean": 0.1, "margin": 0})
    assert (unreached["accuracy"], unreached["steps"], unreached["saved"]) == (0.9, None, None)


def test_dirichlet_alpha_sets_how_many_digits_a_node_has_and_is_part_of_the_cache_key(mnist, tmp_path):
    def get_largest_digit_share(alpha):
        settings = build_small_settings(dirichlet=alpha, max_steps=1)
        run_study(mnist, settings, tmp_path)
        partitions = partition_training_set(mnist, settings, seed=0)
        assert sorted(np.concatenate(partitions)) == list(range(len(mnist.train)))
        return np.mean([np.bincount(mnist.train.labels[rows]).max() / len(rows) for rows in partitions])

    assert get_largest_digit_share(0.05) > 0.3 and get_largest_digit_share(100) < 0.15
    assert len(list(tmp_path.iterdir())) == 2


def test_links_speed_up_a_cycle(mnist, tmp_path):
    baseline, linked = run_study(
        mnist, build_small_settings(nodes=15, links="0,5", max_steps=400, targets="0.8"), tmp_path
    )
    assert linked.curve.find_steps_to(0.8) < baseline.curve.find_steps_to(0.8)


def test_under_asynchronous_gossip_nodes_learn_digits_that_they_never_saw(mnist, tmp_path):
    settings = build_small_settings(driver="gossip", batches_per_update=4, max_steps=400, targets="0.8")
    (gossip,) = run_study(mnist, settings, tmp_path)
    (cut_off,) = run_study(mnist, settings.model_copy(update={"gossip": {"network": {"loss": 1}}}), tmp_path)
    assert gossip.curve.find_steps_to(0.8) is not None
    assert cut_off.curve.accuracy[-1].max() < 0.3


def test_gossip_that_stops_early_is_an_error_and_not_a_hang(mnist, tmp_path):
    with pytest.raises(InputError, match="stopped training"):
        run_study(
            mnist, build_small_settings(driver="gossip", gossip={"protocol": {"max_updates": 1}}), tmp_path
        )


def test_interrupted_study_repeats_only_what_is_missing_damaged_or_different(mnist, tmp_path):
    def run_and_list_trained(**changes):
        started = []
        settings = build_small_settings(**{"links": "0,1", "max_steps": 20} | changes)
        runs = run_study(mnist, settings, tmp_path, lambda spec, step, _: step or started.append(spec.links))
        return started, [run.curve.accuracy.tolist() for run in runs]

    def raise_interrupt(spec, *_):
        if spec.links:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(mnist, build_small_settings(links="0,1", max_steps=20), tmp_path, raise_interrupt)
    started, accuracies = run_and_list_trained()
    assert started == [1]
    assert run_and_list_trained() == ([], accuracies)
    next(tmp_path.glob("cycle-0-*")).write_bytes(b"PK")
    assert run_and_list_trained() == ([0], accuracies)
    assert run_and_list_trained(max_steps=21)[0] == run_and_list_trained(seed=1)[0] == [0, 1]
