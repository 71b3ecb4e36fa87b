"""Write forecasts.csv one block at a time, so that memory does not grow with the data."""

from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from glnode.learning.distribution import DEFAULT_LEVELS, Distribution, format_quantile_name
from glnode.series.cells import escape_cell
from glnode.series.observations import format_times
from glnode.series.panel import Panel

HEADER = ("method", "series", "timestamp", "horizon", "mean", *map(format_quantile_name, DEFAULT_LEVELS))


class ForecastFile:
    def __init__(self, file: BinaryIO, origins: NDArray[np.int64]) -> None:
        self._file = file
        self._origins = origins
        self._times = pa.array([], pa.string())
        file.write(",".join(HEADER).encode() + b"\n")

    def write(self, method: str, panel: Panel, forecasts: Distribution) -> None:
        """`forecasts` is (series, origins, horizon). NaN is written as an empty cell."""
        series, origins, horizon = forecasts.mean.shape
        first = self._origins[0]
        if len(self._times) < panel.steps + horizon - first:
            steps = np.arange(first, panel.steps + horizon)
            self._times = pa.array(format_times(panel.start_s + panel.step_s * steps))
        targets = (self._origins - first)[:, None] + np.arange(horizon)
        names = [escape_cell(name) for name in panel.names]
        columns = [
            pa.repeat(method, series * origins * horizon),
            pa.array(names).take(np.repeat(np.arange(series), origins * horizon)),
            self._times.take(np.tile(targets.ravel(), series)),
            np.tile(np.arange(1, horizon + 1), series * origins),
            *(pa.array(column.ravel(), from_pandas=True) for column in forecasts.get_columns().values()),
        ]
        # Arrow quotes every text cell or none.
        quoting = "needed" if set("".join(names)) & set(',"\r\n') else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting, batch_size=16_384)
        pyarrow.csv.write_csv(pa.table(columns, names=HEADER), self._file, options)
