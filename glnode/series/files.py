"""Read and write data files. Arrow is imported on first use, so a node that reads none does not load it."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np

from glnode.common.files import write_atomically
from glnode.series.cells import escape_cell
from glnode.series.dataset import Dataset, on_grid
from glnode.series.observations import format_times
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings
from glnode.series.table import Table

_DEFAULTS = ReadSettings()


def read_table(
    source: Path | str | bytes,
    settings: ReadSettings = _DEFAULTS,
    name: str = "upload",
    step_s: int | None = None,
) -> Table:
    """Read the series of a file, or of its bytes, which messages then call `name`.

    `step_s` is the step that the series will be resampled to. It determines whether absent rows matter.
    """
    from glnode.series.readers.extract import extract_table
    from glnode.series.readers.formats import read_raw_table

    if isinstance(source, bytes):
        raw = read_raw_table(io.BufferedReader(io.BytesIO(source)), name, settings)
    else:
        with Path(source).open("rb") as file:
            raw = read_raw_table(file, str(source), settings)
    return extract_table(raw, settings, step_s)


def read_panel(path: Path | str, settings: ReadSettings = _DEFAULTS, step_s: int | None = None) -> Dataset:
    """Read a file's series onto one grid: steps of `step_s`, or by default the spacing of its rows."""
    return on_grid(read_table(path, settings, step_s=step_s), settings, step_s)


def write_panel(panel: Panel, path: Path) -> None:
    """Write a wide file in the format of the suffix: .csv, .tsv, either with .gz, or .parquet."""
    name = path.name.lower()
    with write_atomically(path) as partial_path:
        if name.endswith(".parquet"):
            _write_parquet(panel, partial_path)
        else:
            with (
                gzip.open(partial_path, "wb", 4) if name.endswith(".gz") else partial_path.open("wb") as file
            ):
                _write_text(panel, file, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")


def _write_parquet(panel: Panel, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    times = pa.array(panel.times_s, pa.timestamp("s", "UTC"))
    pq.write_table(
        pa.table([times, *panel.values], names=["timestamp", *map(escape_cell, panel.names)]), path
    )


def _write_text(panel: Panel, file: io.BufferedIOBase, separator: str) -> None:
    import pyarrow as pa
    import pyarrow.csv

    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(
        ["timestamp", *map(escape_cell, panel.names)]
    )
    file.write(header.getvalue().encode())
    columns = [
        pa.array(format_times(panel.times_s)),
        *(pa.array(row, mask=np.isnan(row)) for row in panel.values),
    ]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns, names=["", *panel.names]), file, options)
