"""The real protocol and forecaster, carried by moving nodes."""

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.learning.factory import make_forecaster
from glnode.studies.floating.learning import Experiment, build_floating_settings
from glnode.workloads import demo

SMALL = {"nodes": 30, "radius_m": 35}


def run_experiment(panel, newcomers=6, **changes):
    settings = build_floating_settings({"floating": SMALL | changes})
    return Experiment(settings, panel, 168, 24, newcomers, seed=0).run(lambda *_: None)


@pytest.mark.slow
def test_newcomers_after_the_last_founder_beat_learning_alone():
    # Slow nodes give the founders ten minutes to learn something worth handing on.
    result = run_experiment(demo.load_demo_panel(), nodes=20, radius_m=25, speed_m_s=0.1, merge_s=0.5)
    assert len(result.newcomers) == 6
    assert all(newcomer["entered_s"] > result.founders_gone_s for newcomer in result.newcomers)
    assert (
        result.compute_mean_error("floating")
        < 0.99 * result.compute_mean_error("alone")
        < result.compute_mean_error("naive")
    )


def test_newcomer_that_meets_nobody_does_exactly_as_well_as_its_control_node():
    (newcomer,) = run_experiment(demo.load_demo_panel(), newcomers=1, range_m=0.001, load=1e-6).newcomers
    assert newcomer["merges"] == 0
    assert newcomer["floating"] == newcomer["alone"]


def test_no_node_trains_on_the_rows_that_newcomers_are_scored_on(monkeypatch):
    panel, ends_s = demo.load_demo_panel(weeks=3), []
    forecaster = type(make_forecaster(build_floating_settings().learning, 3600, 0))
    monkeypatch.setattr(forecaster, "set_history", lambda _, history: ends_s.append(history.times_s[-1]))
    run_experiment(panel, load=1)
    assert len(ends_s) > 100
    assert np.max(ends_s) == panel.times_s[int(0.8 * panel.steps) + 23]


@pytest.mark.parametrize(
    ("weeks", "changes", "cause"),
    [
        (1, {}, "--sample-steps is 168"),
        (3, {"models": 2}, "one model"),
        (3, {"duration_s": 30, "warm_up_s": 0}, "longer --duration"),
    ],
)
def test_experiment_with_invalid_input_names_the_cause(weeks, changes, cause):
    with pytest.raises(InputError, match=cause):
        run_experiment(demo.load_demo_panel(weeks=weeks), **changes)
