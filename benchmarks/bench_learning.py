"""Updates and forecasts of both models, beside the paper's model in plain torch. Times are CPU time."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import Row, measure_min_seconds
from glnode.learning.factory import make_forecaster
from glnode.learning.forecaster import Forecaster
from glnode.learning.monitor import Monitor
from glnode.learning.settings import PAPER, LearningSettings
from glnode.protocol.learner import Model
from glnode.series.panel import Panel

DEFAULT = LearningSettings()
PLAIN = "plain torch with a DataLoader, 4,096 windows"
STEPS_FOR_4096_WINDOWS = 4556  # the first four start no window, and a tenth of the windows validate


class PlainLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, 50, num_layers=2, batch_first=True)
        self.head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(50, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1)
        )

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(windows)[0][:, -1])


def run_reference_update(windows: int, model: PlainLstm) -> Callable[[], None]:
    data = TensorDataset(torch.rand(windows, 4, 1), torch.rand(windows, 1))

    def run_update() -> None:
        optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
        for inputs, targets in DataLoader(data, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    return run_update


def generate_counts(series: int, steps: int, step_s: int = 900) -> Panel:
    """Synthetic Poisson counts with a daily cycle."""
    rate = 50 + 40 * np.sin(2 * np.pi * np.arange(steps) * step_s / 86_400)
    values = np.random.default_rng(0).poisson(rate, (series, steps)).astype(float)
    return Panel(tuple(map(str, range(series))), 1_767_225_600, step_s, values)


def train_once(settings: LearningSettings, panel: Panel) -> tuple[Forecaster, Model]:
    forecaster = make_forecaster(settings, panel.step_s, seed=0)
    forecaster.set_history(panel)
    return forecaster, forecaster.train(Model(forecaster.initial_weights()))


def measure_cpu_ms(work: Callable[[], object], repeats: int = 7) -> float:
    return 1000 * measure_min_seconds(work, repeats, time.process_time)


def measure_update_ms(settings: LearningSettings, panel: Panel) -> float:
    forecaster, model = train_once(settings, panel)
    return measure_cpu_ms(lambda: forecaster.train(model))


def time_updates() -> Iterable[Row]:
    paper, plain_ms = LearningSettings(**PAPER), measure_cpu_ms(run_reference_update(4096, PlainLstm()))
    elapsed_ms = measure_update_ms(paper, generate_counts(1, STEPS_FOR_4096_WINDOWS))
    yield Row("Update, paper's model", "library", "4,096 windows", elapsed_ms, "ms", PLAIN, plain_ms)
    elapsed_ms, long_ms = (
        measure_update_ms(paper, generate_counts(10, STEPS_FOR_4096_WINDOWS)),
        measure_cpu_ms(run_reference_update(40_960, PlainLstm()), 2),
    )
    yield Row("Update, paper's model", "library", "40,960 windows", elapsed_ms, "ms", "plain torch", long_ms)
    for series, steps in ((1, STEPS_FOR_4096_WINDOWS), (1, 45_560), (2000, 2688)):
        elapsed_ms, size = (
            measure_update_ms(DEFAULT, generate_counts(series, steps)),
            f"{series:,} x {steps:,} steps",
        )
        yield Row("Update, default model", "library", size, elapsed_ms, "ms", PLAIN, plain_ms)


def time_forecast(batch: int) -> Row:
    panel = generate_counts(10, 6000)
    forecaster, model = train_once(DEFAULT, panel)
    rows, origins = np.arange(batch) % 10, panel.steps - np.arange(batch) // 10
    each_us = (
        1000
        * measure_cpu_ms(lambda: forecaster.predict_distribution(model.weights, panel, rows, origins, 12))
        / batch
    )
    return Row("One forecast, features included", "library", f"in a batch of {batch:,}", each_us, "µs")


def time_refreshes(series: int, steps: int, step_s: int) -> Iterable[Row]:
    panel, size = generate_counts(series, steps + 3, step_s), f"{series:,} x {steps:,} steps"
    forecaster, model = train_once(DEFAULT, panel.window(0, steps))
    monitor, stops = Monitor(forecaster, DEFAULT), iter(range(steps, steps + 4))

    def refresh() -> None:
        monitor.refresh(model, panel.window(0, next(stops)))

    yield Row("All forecasts after a start", "library", size, measure_cpu_ms(refresh, 1), "ms")
    yield Row("All forecasts when a step closes", "library", size, measure_cpu_ms(refresh, 3), "ms")


def run(data_dir: Path | None) -> Iterable[Row]:
    yield from time_updates()
    yield from map(time_forecast, (200, 2000))
    for site in ((200, 2688, 900), (2000, 2688, 900), (1000, 40_320, 60)):
        yield from time_refreshes(*site)
