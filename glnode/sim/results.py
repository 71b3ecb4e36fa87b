"""The result of a backtest, and its summary table."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from glnode.learning.distribution import Distribution
from glnode.profiles import Settings
from glnode.series.panel import Panel
from glnode.sim.sites import Sites
from glnode.sim.training import select_monitored_nodes

EXAMPLE_SERIES = 4
EXAMPLE_ROWS = 240

# Heading, and the path to the value in a method's metrics.
SUMMARY = (
    ("MMSE", "classical.mmse"),
    ("RSD", "classical.rsd"),
    ("Gen. MMSE", "generalization.mmse"),
    ("Gen. RSD", "generalization.rsd"),
    ("Messages", "messages_sent"),
    ("Discarded", "messages_discarded"),
    ("Bytes", "bytes_sent"),
    ("CPU s", "cpu_seconds"),
)


@dataclass(eq=False)
class Backtest:
    sites: Sites
    settings: Settings
    seed: int | None  # None when real nodes did the training
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)  # the content of metrics.json
    notes: list[str] = field(default_factory=list)
    examples: dict[str, dict[str, Distribution]] = field(default_factory=dict)  # by series and method

    @property
    def description(self) -> str:
        sites = self.sites
        series = sum(len(panel.names) for panel in sites.panels.values())
        return (
            f"{series:,} series on {len(sites.panels):,} nodes, "
            f"{len(sites.rows) - len(sites.origins):,} rows to train and {len(sites.origins):,} to test, "
            f"{self.settings.profile} profile"
        )

    @cached_property
    def example_series(self) -> dict[str, Panel]:
        """The series that the report draws: the busiest of each of a few nodes."""
        busiest = []
        for node in select_monitored_nodes(list(self.sites.panels)):
            panel = self.sites.panels[node]
            loads = np.nansum(panel.values[:, self.sites.first :], axis=1)
            busiest.append((loads.max(), panel.select([int(loads.argmax())])))
        busiest.sort(key=lambda pair: -pair[0])
        indices = np.unique(np.linspace(0, len(busiest) - 1, EXAMPLE_SERIES).astype(int))
        return {busiest[index][1].names[0]: busiest[index][1] for index in indices}

    def record_examples(self, method: str, panel: Panel, forecasts: Distribution) -> None:
        """Retain the last one-step forecasts of the series that the report draws."""
        for row, name in enumerate(panel.names):
            if name in self.example_series:
                self.examples.setdefault(name, {})[method] = copy.deepcopy(forecasts[row, -EXAMPLE_ROWS:, 0])

    def summary(self) -> list[list[str]]:
        """Return a row of text for each method: its name, then SUMMARY."""
        return [
            [method, *(format_metric(get_by_path(entry, path), path) for _, path in SUMMARY)]
            for method, entry in self.metrics.items()
        ]


def get_by_path(entry: Any, path: str) -> Any:
    """Return the value at a dotted path, or None."""
    for key in path.split("."):
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def format_metric(value: float | None, name: str = "") -> str:
    """Return `value` for display, with a unit if `name` contains `bytes`."""
    if value is None:
        return "-"
    if "bytes" in name:
        power = min(3, int(np.log10(max(value, 1))) // 3)
        return f"{format_metric(value / 1000**power)} {('B', 'kB', 'MB', 'GB')[power]}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
