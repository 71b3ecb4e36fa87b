"""`glnode.forecast` beside statsforecast's MSTL and Chronos-2, in CPU time on one thread.

The peers are installed into a temporary directory, and Chronos-2 is downloaded from Hugging Face. Both take
minutes for 1,000 series, in proportion to their number, so they are timed on the first `PEER_SERIES`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Row, measure_min_seconds

SERIES, PEER_SERIES, STEPS, HORIZON = 1000, 64, 672, 12
PEERS = {"statsforecast MSTL": "statsforecast", "Chronos-2": "chronos-forecasting"}


def generate_frame(series_count: int) -> pd.DataFrame:
    """Return four weeks of hourly Poisson counts with daily and weekly cycles, as a long frame."""
    rng, hours = np.random.default_rng(0), np.arange(STEPS)
    scales, phases = rng.lognormal(4, 1, (SERIES, 1)), rng.uniform(0, 24, (SERIES, 1))
    rates = scales * (1.5 + np.sin(2 * np.pi * (hours + phases) / 24)) * np.where(hours // 24 % 7 < 5, 1, 0.6)
    frame = pd.DataFrame(
        {
            "unique_id": np.repeat([f"series-{index:04}" for index in range(SERIES)], STEPS),
            "ds": np.tile(pd.date_range("2026-01-05", periods=STEPS, freq="h"), SERIES),
            "y": rng.poisson(rates).ravel().astype(float),
        }
    )
    return frame[: series_count * STEPS]


def load_forecaster(package: str) -> Callable[[pd.DataFrame], object]:
    """Return a function from a long frame to a frame of forecasts with an 80% interval."""
    if package == "statsforecast":
        from statsforecast import StatsForecast
        from statsforecast.models import MSTL

        models = StatsForecast([MSTL([24, 168])], freq="h", n_jobs=1)
        return lambda frame: models.forecast(df=frame, h=HORIZON, level=[80])
    if package == "chronos-forecasting":
        from chronos import Chronos2Pipeline

        pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
        columns = {"id_column": "unique_id", "timestamp_column": "ds", "target": "y"}
        return lambda frame: pipeline.predict_df(
            frame, prediction_length=HORIZON, quantile_levels=[0.1, 0.5, 0.9], **columns
        )
    import glnode

    return lambda frame: glnode.forecast(frame, HORIZON)


def measure_series_ms(package: str, series_count: int, directory: str = "") -> float:
    """Return the CPU milliseconds per series, measured in a new process after a warm-up call."""
    environment = os.environ | {
        "PYTHONPATH": directory,
        "OMP_NUM_THREADS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-m", __name__, package, str(series_count)]
    return 1000 * float(subprocess.check_output(command, env=environment).split()[-1]) / series_count


def run(data_dir: Path | None) -> Iterable[Row]:
    for name, package in PEERS.items():
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
            command += ["--target", directory, "--excludes", "-", package]
            subprocess.run(command, input=b"torch\n", check=True)
            peer_ms = measure_series_ms(package, PEER_SERIES, directory)
        glnode_ms, size = measure_series_ms("glnode", SERIES), f"{SERIES:,} series, four weeks of hours"
        baseline = f"{name}, on {PEER_SERIES} of the series"
        yield Row("`glnode.forecast`, CPU per series", "library", size, glnode_ms, "ms", baseline, peer_ms)


if __name__ == "__main__":
    forecast, frame = load_forecaster(sys.argv[1]), generate_frame(int(sys.argv[2]))
    forecast(frame[:STEPS])
    print(
        measure_min_seconds(lambda: forecast(frame), 3 if sys.argv[1] == "glnode" else 1, time.process_time)
    )
