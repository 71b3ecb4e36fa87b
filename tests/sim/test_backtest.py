import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from glnode.common.errors import InputError
from glnode.series.files import write_panel
from glnode.sim import evaluation
from glnode.sim.backtest import evaluate_trainings, simulate
from glnode.sim.methods import METHODS, TRAINERS
from glnode.sim.settings import simulation_settings
from glnode.sim.sites import Sites, load_sites
from tests.sim.toys import generate_waves, rename_nodes

PATH = rename_nodes(nx.path_graph(3))


def make_quick_settings(**layer):
    return simulation_settings({"protocol": {"max_updates": 3}, "sim": {"checkpoints": 2}}, layer)


def read_forecasts(out):
    return pd.read_csv(out / "forecasts.csv", parse_dates=["timestamp"], dtype={"series": str})


def with_actuals(forecasts, data):
    """Joined to the file's last 20% of rows, with pandas alone."""
    wide = pd.read_csv(data, index_col=0, parse_dates=True)
    actual = wide.iloc[int(0.8 * len(wide)) :].reset_index().melt("timestamp", var_name="series")
    return forecasts.merge(actual, on=["series", "timestamp"]), len(actual)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every method, on a file with empty cells, an empty row and absent rows."""
    out = tmp_path_factory.mktemp("backtest")
    panel = generate_waves()
    panel.values[0, [10, 200, 201]] = panel.values[:, 220] = np.nan
    write_panel(panel, out / "data.csv")
    lines = (out / "data.csv").read_text().splitlines()
    (out / "data.csv").write_text("\n".join(lines[:50] + lines[80:210] + lines[213:]))
    settings = make_quick_settings(failures={"outages": [{"node": "node1", "at_s": 70, "for_s": 20}]})
    return simulate(load_sites(out / "data.csv", PATH, settings), settings, out=out), out


def test_metrics_json_has_the_same_core_for_every_method(run):
    metrics = json.loads((run[1] / "metrics.json").read_text())
    assert tuple(metrics) == METHODS
    for entry in metrics.values():
        assert set(entry["classical"]) == set(entry["generalization"]) == {"mmse", "std", "rsd"}
        assert entry["classical"]["rsd"] == entry["classical"]["std"] / entry["classical"]["mmse"]
        assert (
            min(entry[name] for name in ("messages_sent", "messages_discarded", "bytes_sent", "cpu_seconds"))
            >= 0
        )
    assert [metrics[method]["messages_sent"] for method in ("single", "central", "fedavg")] == [0, 6, 18]
    assert {metrics[method]["updates_per_node"] for method in TRAINERS} == {3}
    assert sorted(path.name for path in run[1].iterdir()) == [
        "data.csv",
        "forecasts.csv",
        "metrics.json",
        "report.html",
    ]


@pytest.mark.parametrize("method", METHODS)
def test_the_metrics_are_those_of_the_forecasts_file(run, method):
    result, out = run
    forecasts = read_forecasts(out).query("method == @method")
    rows, cells = with_actuals(forecasts, out / "data.csv")
    first = rows[rows.horizon == 1]
    assert len(first) == cells == (forecasts.horizon == 1).sum()
    assert np.isfinite(forecasts[["mean", "q10", "q50", "q90"]]).all(axis=None)
    errors = ((first["mean"] - first.value) ** 2).groupby(first.series).mean()
    entry, rows = result.metrics[method], rows.dropna()
    assert (entry["classical"]["mmse"], entry["classical"]["std"]) == pytest.approx(
        (errors.mean(), errors.std(ddof=0))
    )
    assert entry["accuracy"]["mae"] == pytest.approx((rows.q50 - rows.value).abs().mean())
    assert entry["accuracy"]["coverage_80"] == pytest.approx(rows.value.between(rows.q10, rows.q90).mean())


def test_failed_nodes_are_reported_apart(run):
    gossip = run[0].metrics["gossip"]
    assert gossip["groups"]["failed"]["classical"]["mmse"] == gossip["nodes"]["node1"]["classical_mse"]
    assert gossip["groups"]["non_failed"]["count"] == 2


def test_curves_follow_each_trained_method_towards_the_benchmarks(run):
    curves = {method: entry["curve"] for method, entry in run[0].metrics.items()}
    assert all(curves[method][-1]["updates"] == 3 for method in TRAINERS)
    assert (
        curves["central"][-1]["distance_to"]["central"] == 0 < curves["single"][-1]["distance_to"]["central"]
    )
    assert curves["naive"] == []


def test_generalization_is_a_nodes_own_model_on_its_neighbours_series_only():
    sites, settings = Sites.of(generate_waves(), PATH), make_quick_settings()
    training = TRAINERS["single"](sites, settings, 0, lambda share: None)
    everywhere = replace(training, weights=dict.fromkeys(PATH, training.weights["node1"]), checkpoints=())
    metrics = evaluate_trainings(sites, settings, {"own": training, "node1's": everywhere}).metrics
    ends = [metrics["node1's"]["nodes"][node]["classical_mse"] for node in ("node0", "node2")]
    assert metrics["own"]["nodes"]["node1"]["generalization_mse"] == pytest.approx(np.mean(ends), 1e-4)
    assert metrics["own"]["nodes"]["node0"]["classical_mse"] != pytest.approx(ends[0], 1e-4)


def test_naive_errors_are_the_steps_of_the_series_however_the_work_is_divided(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_BLOCK_FORECASTS", 100)
    panel = generate_waves(series=7)
    nodes = simulate(Sites.of(panel, PATH), make_quick_settings(), "naive").metrics["naive"]["nodes"]
    squares = np.diff(panel.values)[:, 191:] ** 2
    assert nodes["node0"]["classical_mse"] == pytest.approx(squares[[0, 3, 6]].mean())
    assert nodes["node1"]["generalization_mse"] == pytest.approx(squares[[0, 3, 6, 2, 5]].mean())


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_changing_later_rows_changes_no_earlier_forecast(tmp_path, profile):
    panel, changed = generate_waves(), generate_waves()
    changed.values[:, 200:] *= 3
    for name, data in (("a", panel), ("b", changed)):
        simulate(
            Sites.of(data, PATH),
            make_quick_settings(profile=profile, sim={"checkpoints": 0}),
            "gossip,naive",
            0,
            tmp_path / name,
        )
    before, after = read_forecasts(tmp_path / "a"), read_forecasts(tmp_path / "b")
    origins = before.timestamp - pd.to_timedelta(before.horizon - 1, "h")
    earlier = origins <= pd.Timestamp(panel.times_s[200], unit="s", tz="UTC")
    pd.testing.assert_frame_equal(before[earlier], after[earlier])
    assert not before[~earlier].equals(after[~earlier])


def test_sharing_features_between_models_changes_no_error(monkeypatch):
    def errors():
        nodes = (
            simulate(Sites.of(generate_waves(6), PATH), make_quick_settings(), "single")
            .metrics["single"]["nodes"]
            .values()
        )
        return [node[key] for node in nodes for key in ("classical_mse", "generalization_mse")]

    shared = errors()
    monkeypatch.setattr(evaluation, "MAX_CACHED_STEPS", 0)
    assert errors() == pytest.approx(shared, 1e-5)


def test_the_seed_decides_the_result():
    sites = Sites.of(generate_waves(), PATH)
    a, again, b = (
        simulate(sites, make_quick_settings(), "gossip", seed).metrics["gossip"]["nodes"]
        for seed in (1, 1, 2)
    )
    assert a == again != b


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_central_training_sees_as_many_examples_as_the_whole_fleet(monkeypatch, profile):
    from glnode.protocol.jobs import Train

    seen, real = [], Train.run

    def count_calls(job, learner):
        result = real(job, learner)
        seen.append(result.model.age - job.local.age)
        return result

    monkeypatch.setattr(Train, "run", count_calls)
    settings = make_quick_settings(profile=profile, protocol={"tolerance": None}, sim={"checkpoints": 0})
    simulate(Sites.of(generate_waves(steps=1000), PATH), settings, "single,central")
    assert sum(seen[9:]) == pytest.approx(sum(seen[:9]), 0.01)


def test_a_late_joiner_trains_and_forecasts_from_its_short_history_only():
    panel, other_past = generate_waves(), generate_waves()
    other_past.values[2, :168] = 1e6
    settings = make_quick_settings(sim={"late_nodes": ["node2"], "late_history_s": "1d"})
    a, b = (
        simulate(Sites.of(data, PATH), settings, "gossip").metrics["gossip"] for data in (panel, other_past)
    )
    assert a["groups"]["late"] == b["groups"]["late"]
    assert a["groups"]["late"]["classical"]["mmse"] == a["nodes"]["node2"]["classical_mse"]


@pytest.mark.parametrize("level", [0, 7])
def test_a_lone_constant_series_of_twenty_rows_gets_finite_metrics(tmp_path, level):
    write_panel(replace(generate_waves(1, 20), values=np.full((1, 20), float(level))), tmp_path / "data.csv")
    result = simulate(
        load_sites(tmp_path / "data.csv", None, make_quick_settings()), make_quick_settings(), out=tmp_path
    )
    for entry in result.metrics.values():
        assert entry["classical"] == pytest.approx({"mmse": 0, "std": 0, "rsd": 0}, abs=1e-6)
        assert entry["generalization"] == {"mmse": None, "std": None, "rsd": None}


def test_a_series_that_begins_in_the_test_rows_is_named_and_the_others_are_scored():
    panel = generate_waves()
    panel.values[1, :210] = np.nan
    result = simulate(Sites.of(panel, PATH), make_quick_settings(), "single,naive")
    assert "single: " in result.notes[0] and "node1" in result.notes[0]
    assert "s1" in result.notes[1] and "no value before the test rows" in result.notes[1]
    assert all(node["classical_mse"] > 0 for node in result.metrics["single"]["nodes"].values())


def test_a_long_files_nodes_keep_their_names_and_series(tmp_path):
    times = pd.date_range("2024-01-01", periods=30, freq="h")
    rows = [(time, node, series, 1) for time in times for node in ("oslo", "rome") for series in ("f", "g")]
    pd.DataFrame(rows, columns=["timestamp", "node", "series", "value"]).to_csv(
        tmp_path / "d.csv", index=False
    )
    sites = load_sites(tmp_path / "d.csv", None, make_quick_settings())
    assert {node: len(panel.names) for node, panel in sites.panels.items()} == {"oslo": 2, "rome": 2}
    assert sites.neighbours("oslo") == ["rome"]


def test_unusable_input_is_refused_before_any_training():
    with pytest.raises(InputError, match="has 19 rows, and a backtest needs at least 20"):
        simulate(Sites.of(generate_waves(steps=19), PATH), make_quick_settings())
    empty_end = generate_waves()
    empty_end.values[:, 190:] = np.nan
    with pytest.raises(InputError, match="no value in the last 20%"):
        simulate(Sites.of(empty_end, PATH), make_quick_settings())
    with pytest.raises(InputError, match="no method 'gosip'"):
        simulate(Sites.of(generate_waves(), PATH), make_quick_settings(), "Centralized, seasonal-naive,gosip")
    with pytest.raises(InputError, match="--nodes is 4, but the topology has 3"):
        load_sites(None, PATH, make_quick_settings(), nodes=4)


def test_an_interrupted_run_leaves_the_earlier_files_as_they_were(run):
    result, out = run
    before = {path: path.read_bytes() for path in out.iterdir()}

    def interrupt(stage, share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(result.sites, make_quick_settings(), "naive", out=out, on_stage=interrupt)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
