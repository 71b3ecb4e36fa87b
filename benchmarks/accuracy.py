"""The accuracy tables of docs/forecasting.md. Run `python -m benchmarks.accuracy --help`."""

import argparse
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pandas as pd

from glnode.common.settings import expand_dotted_keys
from glnode.learning.distribution import DEFAULT_LEVELS, Distribution, Floats
from glnode.learning.monitor import run_backtest
from glnode.learning.seasonal.adapter import ADAPTER_SIZE
from glnode.learning.windows import read_windows
from glnode.protocol.learner import Weights
from glnode.sim.evaluation import make_caching_forecaster
from glnode.sim.methods import TRAINERS
from glnode.sim.settings import simulation_settings
from glnode.sim.sites import load_sites

HOSTILE_NODES = ["node1", "node7"]
ATTACKS = ("random", "sign_flip", "inflated_age", "flood")

NodeWeights = Mapping[str, Weights | None]


@dataclass
class ScoredSet:
    """One entry of cases.json: a file, its settings, and the origins on which Chronos-2 was scored."""

    entry: dict[str, Any]
    data_directory: Path

    def __post_init__(self) -> None:
        pairs = (setting.split("=") for setting in self.entry["settings"])
        self.layer = expand_dotted_keys(
            {key: json.loads(text) if text[0] == "[" else text for key, text in pairs}
        )
        self.settings = simulation_settings({"sim": {"checkpoints": 0}}, self.layer)
        table = pd.read_csv(self.data_directory / self.entry["file"], nrows=self.entry.get("row_count"))
        self.sites = load_sites(table.to_csv(index=False).encode(), None, self.settings)
        self.scales = table.iloc[:, 1:].diff().abs().mean()
        if history_s := self.settings.sim.late_history_s:
            self.sites = self.sites.truncate_history(self.settings.sim.late_nodes, history_s)
        self.forecaster = make_caching_forecaster(self.settings.learning, self.sites.step_s)

    def train_nodes(self, method: str, *layers: dict[str, Any]) -> NodeWeights:
        settings = simulation_settings({"sim": {"checkpoints": 0}}, self.layer, *layers)
        return TRAINERS[method](self.sites, settings, 0, lambda fraction: None).weights

    def compute_loss_ratios(
        self, variants: Mapping[str, NodeWeights], excluded: list[str]
    ) -> dict[str, float]:
        """Return each variant's pinball loss over Chronos-2's, with no calibration or fallback."""
        columns, all_origins = np.array(self.entry["cases"]).T
        losses: dict[str, list[Floats]] = {name: [] for name in variants}
        for node, panel in self.sites.panels.items():
            for row, series in enumerate(panel.names):
                origins = all_origins[columns == self.scales.index.get_loc(series)]
                if node in excluded or not len(origins):
                    continue
                rows, horizon = np.full(len(origins), row), self.entry["horizon"]
                outcomes = read_windows(panel.values, rows, origins, horizon)
                for name, by_node in variants.items():
                    weights = by_node.get(node)
                    weights = self.forecaster.initial_weights() if weights is None else weights
                    forecasts = self.forecaster.predict_distribution(weights, panel, rows, origins, horizon)
                    losses[name].append(compute_pinball_loss(forecasts, outcomes) / self.scales[series])
        return {
            name: np.nanmean(np.concatenate(each)) / self.entry["chronos_2_loss"]
            for name, each in losses.items()
        }


def compute_pinball_loss(forecasts: Distribution, outcomes: Floats) -> Floats:
    errors = [(level, outcomes - forecasts.get_quantile(level)) for level in DEFAULT_LEVELS]
    return np.mean([np.maximum(level * error, (level - 1) * error) for level, error in errors], axis=0)


def measure_ablation(scored: ScoredSet) -> dict[str, float]:
    gossiped, flat_prior = scored.train_nodes("gossip"), scored.forecaster.initial_weights()[ADAPTER_SIZE:]
    no_prior = {
        node: np.concatenate([weights[:ADAPTER_SIZE], flat_prior])
        for node, weights in gossiped.items()
        if weights is not None
    }
    variants = {
        "backbone": {},
        "local training": scored.train_nodes("single"),
        "gossip": no_prior,
        "prior": gossiped,
    }
    return scored.compute_loss_ratios(variants, [])


def measure_attacks(scored: ScoredSet) -> dict[str, float]:
    """Return the honest nodes' loss under each attack, over their loss with no attack."""
    variants = {
        attack: scored.train_nodes("gossip", {"hostile": {"nodes": HOSTILE_NODES, "attack": attack}})
        for attack in ("none", *ATTACKS)
    }
    ratios = scored.compute_loss_ratios(variants, HOSTILE_NODES)
    return {attack: ratios[attack] / ratios["none"] for attack in ATTACKS}


def measure_calibration(scored: ScoredSet) -> dict[str, float]:
    """Return the percentage of all test steps above each served quantile, and the mean's ratio to the load.

    An outcome equal to a quantile counts as above it in proportion to the levels that share its value.
    """
    sites, weights = scored.sites, scored.train_nodes("gossip")
    levels = np.concatenate([np.arange(0.005, 0.9, 0.01), np.arange(0.9005, 0.999, 0.001)])
    ranks, mean_ratios = [], []
    for node, panel in sites.panels.items():
        forecasts = run_backtest(
            scored.forecaster, scored.settings.learning, weights[node], panel, sites.first
        )
        rows, origins = np.arange(len(panel.names))[:, None], np.arange(sites.first, panel.steps)
        outcomes = read_windows(panel.values, rows, origins, scored.entry["horizon"])
        is_scored = ~np.isnan(outcomes + forecasts.mean)
        forecasts, outcomes = forecasts[is_scored], outcomes[is_scored]
        quantiles = np.stack([forecasts.get_quantile(level) for level in levels], axis=1)
        edges = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]])
        low, high = (
            edges[compare(quantiles, outcomes[:, None]).sum(axis=1)] for compare in (np.less, np.less_equal)
        )
        ranks.append(np.random.default_rng(0).uniform(low, high))
        mean_ratios += [forecasts.mean.sum() / outcomes.sum()] if outcomes.sum() else []
    rates = {
        f"above q{100 * level:g}, %": 100 * np.mean(np.concatenate(ranks) > level) for level in (0.9, 0.99)
    }
    return rates | {"mean / load": float(np.median(mean_ratios))}


TABLES = {"ablation": measure_ablation, "calibration": measure_calibration, "attacks": measure_attacks}


def format_row(name: str, values: Iterable[float]) -> str:
    return f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |"


def iter_table_lines(table: str, entries: list[dict[str, Any]], data_directory: Path) -> Iterator[str]:
    rows = []
    for entry in entries:
        rows.append(TABLES[table](ScoredSet(entry, data_directory)))
        if len(rows) == 1:
            yield f"| Set | {' | '.join(rows[0])} |\n{'|---' * (len(rows[0]) + 1)}|"
        yield format_row(Path(entry["file"]).name.split(".")[0], rows[-1].values())
    yield format_row("geometric mean", np.exp(np.log(pd.DataFrame(rows)).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("suites", nargs="+", help="keys of cases.json, such as mature or new_site")
    parser.add_argument("--data", type=Path, required=True, help="the directory of public data sets")
    arguments = parser.parse_args()
    suites = json.loads((arguments.data / "cases.json").read_text())
    for suite in arguments.suites:
        print(f"\n{suite}\n")
        for line in iter_table_lines(arguments.table, suites[suite], arguments.data):
            print(line, flush=True)


if __name__ == "__main__":
    main()
