import sys
from pathlib import Path

import pytest

from glnode.common.errors import InputError
from glnode.sim.sweep.plan import read_plan
from glnode.sim.sweep.summary import Estimate, summarize_results

SHIPPED = sorted((Path(__file__).parents[3] / "sweeps").glob("*.toml"))


def write_plan(tmp_path, text, overrides=None):
    (tmp_path / "sweep.toml").write_text(text)
    return read_plan(tmp_path / "sweep.toml", overrides)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_each_shipped_sweep_is_valid_and_repeats_no_run(path):
    runs = read_plan(path, seeds=1).runs
    assert len({run.key for run in runs}) == len(runs) >= 3


def test_cases_grids_methods_and_seeds_multiply_and_the_narrower_layer_wins(tmp_path):
    text = """
        seeds = 2
        settings = { profile = "paper", network.loss = 0.1 }
        grid."protocol.tolerance" = [2, "null"]
        [[case]]
        name = "a"
        [[case]]
        name = "b"
        settings = { network.loss = 0.2, run.methods = ["single", "central"] }
    """
    runs = write_plan(tmp_path, text).runs
    assert len(runs) == 2 * 2 * (1 + 2)
    assert {
        (run.point.label, run.settings.network.loss, run.settings.protocol.tolerance) for run in runs
    } == {
        ("a, tolerance=2", 0.1, 2),
        ("a, tolerance=null", 0.1, None),
        ("b, tolerance=2", 0.2, 2),
        ("b, tolerance=null", 0.2, None),
    }
    assert {run.settings.learning.model for run in runs} == {"lstm"}
    assert {
        run.settings.protocol.tolerance
        for run in write_plan(tmp_path, text, {"protocol": {"tolerance": 3}}).runs
    } == {3}


def test_a_runs_key_follows_the_datas_content_and_not_its_name(tmp_path):
    def compute_key(name, content):
        (tmp_path / name).write_text(content)
        return write_plan(tmp_path, f'settings.run.data = "{name}"').runs[0].key

    assert compute_key("a.csv", "one") == compute_key("b.csv", "one") != compute_key("a.csv", "two")


def test_a_runs_key_follows_the_code_of_its_plugins_and_of_their_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "keyed_merge.py").write_text("from keyed_rate import RATE\ndef f(local, *_): return local")
    (tmp_path / "keyed_rate.py").write_text("RATE = 1")
    keys = []
    for changed in ("unrelated.py", "unrelated.py", "keyed_merge.py", "keyed_rate.py"):
        with (tmp_path / changed).open("a") as file:
            file.write("\nx = 1")
        keys.append(
            write_plan(tmp_path, f'settings.protocol.merge = "{tmp_path}/keyed_merge.py:f"').runs[0].key
        )
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_a_runs_key_follows_glnodes_own_code(tmp_path, monkeypatch):
    source = tmp_path / "glnode/sim/sweep/plan.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr("glnode.sim.sweep.plan.__file__", str(source))
    keys = set()
    for code in ("x = 1", "x = 2"):
        (tmp_path / "glnode/model.py").write_text(code)
        keys.add(write_plan(tmp_path, "seeds = 1").runs[0].key)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid.protocol.merg = [1]", "did you mean protocol.merge"),
        ("grid.protocol.subsample = [0.5, 2]", "protocol.subsample: Input should be less"),
        ("grid.protocol.subsample = 0.5", "must be a list"),
        ("settings.run.methods = ['gosip']", "no method 'gosip'"),
        ("settings.run = { learn = false, methods = ['single'] }", "gossip is the only method"),
        ("seed = 3", "did you mean seeds"),
        ("seeds = 100000\ngrid.run.nodes = [1, 2]", "more than 100,000 runs"),
        ("[[case]]\n[[case]]\nsettings.network.loss = 0.5", "Name each one"),
        ("", "it is empty"),
        ("case = []", "case: "),
        ("seeds = ", "not valid UTF-8 TOML"),
    ],
)
def test_a_wrong_file_is_rejected_with_its_name_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"sweep\.toml.*{message}"):
        write_plan(tmp_path, text)


def test_the_interval_is_students_and_a_reason_that_never_occurred_counts_as_zero(tmp_path):
    sweep = write_plan(tmp_path, "seeds = 3")
    results = [{"x": {"y": 1}}, {"x": {"y": 2}, "z": 5}, {"x": {"y": 3}, "discarded_by_reason": {"busy": 6}}]
    [row] = summarize_results(
        sweep, {run.key: result for run, result in zip(sweep.runs, results, strict=True)}
    )
    assert row.figures["x.y"] == Estimate(2, pytest.approx(4.303 / 3**0.5, 1e-3), 3)
    assert row.figures["z"] == Estimate(5, None, 1)
    assert row.figures["discarded_by_reason.busy"].mean == 2
