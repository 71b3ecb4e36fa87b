import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.learning.factory import make_forecaster
from glnode.learning.settings import LearningSettings
from glnode.protocol.compression import Patch
from glnode.protocol.learner import Model
from glnode.protocol.merges import Received, load_merge
from glnode.sim.backtest import simulate
from glnode.sim.settings import simulation_settings
from glnode.sim.sites import Sites
from glnode.topology import default_topology
from tests.sim.toys import generate_waves

EXAMPLES = Path(__file__).parents[3] / "examples"
GRU, KRUM = f"{EXAMPLES}/gru.py:GruForecaster", f"{EXAMPLES}/krum.py:krum"
MODULE_NUMBERS = itertools.count()


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Returns a function that writes a module in the current directory, and returns its `f` by reference."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_module(source):
        name = f"user_plugin_{next(MODULE_NUMBERS)}"
        (tmp_path / f"{name}.py").write_text(source)
        return f"{name}:f"

    return write_module


def run_backtest(methods="gossip", **layer):
    settings = simulation_settings({"protocol": {"max_updates": 12}, "sim": {"checkpoints": 0}}, layer)
    return simulate(Sites.of(generate_waves(4, 300), default_topology(4)), settings, methods).metrics


def test_the_examples_are_short_and_together_beat_the_naive_forecast():
    assert all(len(path.read_text().splitlines()) < 30 for path in EXAMPLES.glob("*.py"))
    metrics = run_backtest(
        "gossip,naive", learning={"model": GRU, "fallback": False}, protocol={"merge": KRUM}
    )
    assert metrics["gossip"]["accuracy"]["mae"] < 0.4 * metrics["naive"]["accuracy"]["mae"]
    assert all(node["merges"] for node in metrics["gossip"]["nodes"].values())


def test_krum_never_chooses_the_outlier():
    local, *others = (Model(np.full(3, value, np.float32), 5) for value in (50, 1, 2, 2.5, 4))
    chosen = load_merge(KRUM)(local, [Received.from_model(m) for m in others], np.random.default_rng(0))
    assert chosen.weights.tolist() == [2, 2, 2]


def test_a_merge_gets_full_models_and_cannot_corrupt_the_local_one(write_plugin):
    merge = load_merge(
        write_plugin("def f(local, received, rng):\n local.weights[:] = 7\n return received[0]")
    )
    local = Model(np.zeros(3, np.float32))
    merged = merge(local, [Received(Patch(np.array([1]), np.float32([5])), 9)], None)
    assert (merged.weights.tolist(), merged.age, local.weights.any()) == ([0, 5, 0], 9, False)


def test_modules_start_equal_and_options_change_the_signature_only_with_the_shape():
    def make_gru(seed=0, **settings):
        return make_forecaster(LearningSettings(model=GRU, **settings), 3600, seed)

    assert np.array_equal(make_gru(1).initial_weights(), make_gru(2).initial_weights())
    assert not np.array_equal(make_gru(1, shared_init=False).initial_weights(), make_gru(2).initial_weights())
    assert (
        make_gru().signature
        == make_gru(options={"units": 16}).signature
        != make_gru(options={"units": 8}).signature
    )
    assert make_gru().signature.startswith("gru:GruForecaster/")


def test_a_learner_with_its_own_task_trains_while_the_node_serves_a_baseline():
    metrics = run_backtest(learning={"model": "tests.sim.toys:Regression", "options": {"rows": 30}})["gossip"]
    assert metrics["updates_per_node"] == 12 and metrics["classical"]["mmse"] > 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("g = 1", "cannot load .* no attribute 'f'"),
        ("f = 1", "expected a callable"),
        ("def f(:", "SyntaxError"),
        ("import absent_library", "No module named 'absent_library'"),
        ("def f(width): pass", "raised TypeError: .*'width'"),
        ("def f(): return 3", "returned a int, which lacks initial_weights"),
        ("from torch import nn\ndef f(): return nn.Linear(5, 1)", r"\(batch, 24\).*`window`"),
    ],
)
def test_a_faulty_model_plugin_is_named_with_the_cause(write_plugin, source, message):
    with pytest.raises(InputError, match=rf"learning\.model: .*{message}"):
        make_forecaster(LearningSettings(model=write_plugin(source)), 3600, 0)


@pytest.mark.parametrize(
    ("result", "message"),
    [("local.weights", "returned ndarray"), ("type(local)(local.weights[:1])", r"shape \(1,\)")],
)
def test_a_faulty_merge_plugin_is_named_with_the_cause(write_plugin, result, message):
    merge = load_merge(write_plugin(f"def f(local, received, rng): return {result}"))
    with pytest.raises(InputError, match=rf"protocol\.merge: .*{message}"):
        merge(Model(np.zeros(3, np.float32)), [], None)


def test_a_file_that_a_library_would_shadow_is_rejected(write_plugin, tmp_path):
    (tmp_path / "json.py").write_text("def loads(): pass")
    with pytest.raises(InputError, match="rename the file"):
        load_merge("json.py:loads")
