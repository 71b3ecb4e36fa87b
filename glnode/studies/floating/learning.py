"""Run the protocol core and the forecaster in a floating scenario, and measure what late newcomers gain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.common.settings import Layer
from glnode.learning.baselines import forecast_naive
from glnode.learning.factory import make_forecaster
from glnode.learning.forecaster import Forecaster
from glnode.learning.monitor import run_backtest
from glnode.learning.windows import read_windows
from glnode.profiles import resolve_settings
from glnode.protocol.learner import Weights
from glnode.series.panel import Panel
from glnode.sim.fleet import Fleet
from glnode.sim.metrics import Means, add_accuracy
from glnode.sim.settings import SimSettings
from glnode.sim.sites import TRAINING_SHARE
from glnode.studies.floating.contacts import generate_trace
from glnode.studies.floating.scenario import Scenario

MIN_STAY_S = 60.0
TEST_STEPS = 48


class FloatingSettings(SimSettings):
    floating: Scenario = Scenario()


def build_floating_settings(*layers: Layer) -> FloatingSettings:
    """Return simulator settings with the scenario's bit rate and computing times."""
    scenario = resolve_settings(FloatingSettings, *layers).floating
    if scenario.models != 1:
        raise InputError("floating.models: a real node carries one model")
    scenario_layer = {
        "sim": {"training_s": scenario.train_s, "scoring_s": scenario.merge_s},
        "network": {"upload_mbps": scenario.bit_rate / 1e6},
    }
    return resolve_settings(FloatingSettings, scenario_layer, *layers)


class Newcomer(TypedDict):
    """An entry of `newcomers` in `--json`. Errors are mean absolute errors on held-out rows."""

    series: str
    entered_s: float
    stayed_s: float
    merges: int
    floating: float
    alone: float
    naive: float


@dataclass(frozen=True)
class LearningResult:
    founders: int
    founders_gone_s: float
    visits: int
    newcomers: list[Newcomer]

    def compute_mean_error(self, error: Literal["floating", "alone", "naive"]) -> float:
        return float(np.mean([newcomer[error] for newcomer in self.newcomers]))

    @property
    def wins(self) -> int:
        return sum(newcomer["floating"] < newcomer["alone"] for newcomer in self.newcomers)

    def to_json(self) -> dict[str, Any]:
        return {
            "error": {name: self.compute_mean_error(name) for name in ("floating", "alone", "naive")},
            "wins": self.wins,
            "founders": self.founders,
            "founders_gone_s": self.founders_gone_s,
            "visits": self.visits,
            "newcomers": self.newcomers,
        }


class Experiment:
    """An observation is `sample_steps` of one series, which one node holds until it expires.

    After the last founder has left, some newcomers enter with `newcomer_steps` of the held-out rows. Each
    has an isolated control node with the same data and time, and both are scored when the newcomer leaves.
    """

    def __init__(
        self,
        settings: FloatingSettings,
        panel: Panel,
        sample_steps: int,
        newcomer_steps: int,
        newcomers: int,
        seed: int,
    ) -> None:
        self._settings, self._panel = settings, panel
        self._sample_steps, self._newcomer_steps = sample_steps, newcomer_steps
        self._held_out = int(TRAINING_SHARE * panel.steps)
        tested = panel.values[:, self._held_out + newcomer_steps :][:, :TEST_STEPS]
        sampled = panel.values[:, self._held_out :][:, :newcomer_steps]
        self._scorable = np.flatnonzero(np.isfinite(tested).any(axis=1) & np.isfinite(sampled).any(axis=1))
        if not len(self._scorable):
            raise InputError(
                f"No series has data both in and after the first {newcomer_steps} of the last "
                f"{panel.steps - self._held_out} rows, which are held out. "
                "Use more data or a smaller --newcomer-steps."
            )
        if sample_steps > self._held_out:
            raise InputError(
                f"--sample-steps is {sample_steps}, but the data has {self._held_out} training rows."
            )
        mobility_rng, self._rng = np.random.default_rng(seed).spawn(2)
        self._trace = trace = generate_trace(settings.floating, mobility_rng)
        self._founders_gone_s = float(trace.leave_s[trace.enter_s == 0].max(initial=0))
        is_eligible = (trace.enter_s > self._founders_gone_s) & (trace.leave_s - trace.enter_s >= MIN_STAY_S)
        self._scored = np.flatnonzero(is_eligible)[:newcomers].tolist()
        if not self._scored:
            raise InputError(
                f"No node enters after the last founder has left and then stays for {MIN_STAY_S:g} s. "
                "Use a longer --duration, or slower nodes."
            )
        self._fleet = Fleet(nx.Graph(), {}, settings, seed)
        self._learners: dict[str, Forecaster] = {}
        self._samples: dict[str, tuple[int, list[int]]] = {}  # ordinary nodes: first step, and series held
        self._results: list[Newcomer] = []

    def run(self, progress: Callable[[str, float], None]) -> LearningResult:
        trace, scenario, at = self._trace, self._settings.floating, self._fleet.queue.at
        end_s = float(trace.leave_s[self._scored].max())
        for visit, enter_s in enumerate(trace.enter_s.tolist()):
            at(enter_s, self._on_newcomer_enter if visit in self._scored else self._on_enter, visit)
        for (a, b), start_s, stop_s in zip(trace.pair.tolist(), trace.start_s, trace.end_s, strict=True):
            if start_s + scenario.setup_s < stop_s:
                at(start_s + scenario.setup_s, self._update_link, self._fleet.connect, str(a), str(b))
                at(stop_s, self._update_link, self._fleet.disconnect, str(a), str(b))
        for time_s in self._rng.uniform(0, end_s, self._rng.poisson(scenario.load * end_s)):
            at(time_s, self._on_observation)
        for visit, leave_s in enumerate(trace.leave_s.tolist()):
            at(leave_s, self._on_leave, visit)
        self._fleet.queue.every(end_s / 200, lambda: progress("floating", self._fleet.queue.now / end_s))
        self._fleet.run(end_s)
        founders, visits = int((trace.enter_s == 0).sum()), int((trace.enter_s <= end_s).sum())
        return LearningResult(
            founders, self._founders_gone_s, visits, sorted(self._results, key=lambda n: n["entered_s"])
        )

    def _add_node(self, name: str, seed: int) -> None:
        self._learners[name] = make_forecaster(self._settings.learning, self._panel.step_s, seed)
        self._fleet.add_node(name, self._learners[name])

    def _remove_node(self, name: str) -> None:
        self._fleet.remove_node(name)
        del self._learners[name]
        self._samples.pop(name, None)

    def _update_link(self, update: Callable[[str, str], None], a: str, b: str) -> None:
        if a in self._learners and b in self._learners:
            update(a, b)

    def _set_history(self, name: str, first: int, rows: list[int], step_count: int) -> None:
        sample = self._panel.window(first, first + step_count).select(rows)
        self._learners[name].set_history(replace(sample, names=tuple(map(str, range(len(rows))))))
        self._fleet.data_arrived(name)

    def _on_enter(self, visit: int) -> None:
        self._add_node(str(visit), visit)
        self._samples[str(visit)] = int(self._rng.integers(self._held_out - self._sample_steps + 1)), []

    def _on_observation(self) -> None:
        if self._samples:
            name = list(self._samples)[self._rng.integers(len(self._samples))]
            self._samples[name][1].append(int(self._rng.integers(len(self._panel.names))))
            self._set_history(name, *self._samples[name], self._sample_steps)
            self._fleet.queue.after(self._settings.floating.lifetime_s, self._on_expiry, name)

    def _on_expiry(self, name: str) -> None:
        if name in self._samples:
            del self._samples[name][1][0]
            self._set_history(name, *self._samples[name], self._sample_steps)

    def _get_series_index(self, visit: int) -> int:
        return int(self._scorable[self._scored.index(visit) % len(self._scorable)])

    def _on_newcomer_enter(self, visit: int) -> None:
        for name in (str(visit), f"{visit} alone"):
            self._add_node(name, visit)
            self._set_history(name, self._held_out, [self._get_series_index(visit)], self._newcomer_steps)

    def _on_leave(self, visit: int) -> None:
        if visit in self._scored:
            self._results.append(self._score_newcomer(visit))
            self._remove_node(f"{visit} alone")
        self._remove_node(str(visit))

    def _score_newcomer(self, visit: int) -> Newcomer:
        stop = self._held_out + self._newcomer_steps + TEST_STEPS
        panel = self._panel.window(self._held_out, stop).select([self._get_series_index(visit)])
        forecaster, node = self._learners[str(visit)], self._fleet.nodes[str(visit)]
        origins = np.arange(self._newcomer_steps, panel.steps)
        rows = np.zeros_like(origins)
        actual = read_windows(panel.values, rows, origins, forecaster.horizon)[None]

        def compute_mae(weights: Weights) -> float:
            means = Means()
            add_accuracy(
                means,
                run_backtest(forecaster, self._settings.learning, weights, panel, self._newcomer_steps),
                actual,
            )
            return means["mae"] or 0.0

        entered_s = float(self._trace.enter_s[visit])
        return Newcomer(
            series=panel.names[0],
            entered_s=entered_s,
            stayed_s=self._fleet.queue.now - entered_s,
            merges=node.counters.merges,
            floating=compute_mae(node.served),
            alone=compute_mae(self._fleet.nodes[f"{visit} alone"].served),
            naive=float(
                np.nanmean(np.abs(forecast_naive(panel, rows, origins, forecaster.horizon) - actual))
            ),
        )
