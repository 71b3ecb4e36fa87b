"""Read a table written in a test, and return the result as built-in values."""

from datetime import UTC, datetime

import pytest

from glnode.common.errors import InputError
from glnode.series.dataset import on_grid
from glnode.series.files import read_table
from glnode.series.settings import ReadSettings


def read_content(content, step_s=None, **settings):
    return read_table(
        content.encode() if isinstance(content, str) else content,
        ReadSettings(**settings),
        "load.csv",
        step_s,
    )


def read_points(content, **settings):
    """`{name: [(UTC time, value)]}`."""
    return {
        series.name: [
            (datetime.fromtimestamp(time / 1e6, UTC).replace(tzinfo=None).isoformat(" "), value)
            for time, value in zip(series.times_us.tolist(), series.values.tolist(), strict=True)
        ]
        for series in read_content(content, **settings).series
    }


def read_dataset(content, step_s=None, **settings):
    return on_grid(read_content(content, step_s, **settings), ReadSettings(**settings), step_s)


def read_steps(content, step_s=None, **settings):
    """`{name: [value or None]}`."""
    panel = read_dataset(content, step_s, **settings).panel
    rows = [[None if value != value else value for value in row] for row in panel.values.tolist()]
    return dict(zip(panel.names, rows, strict=True))


def capture_input_error(content, **settings):
    with pytest.raises(InputError) as caught:
        read_content(content, **settings)
    return str(caught.value)


def make_hourly_csv(*cells, header="time,a", separator=","):
    """A file with a row an hour from the start of 2026."""
    rows = [
        f"2026-01-{1 + hour // 24:02}T{hour % 24:02}:00:00{separator}{cell}"
        for hour, cell in enumerate(cells)
    ]
    return "\n".join([header, *rows, ""])
