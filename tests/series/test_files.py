"""Writing and reading back, Parquet, the public files, and bytes of any kind."""

import contextlib
import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glnode.common.errors import InputError
from glnode.series.cells import escape_cell, unescape_cell
from glnode.series.files import read_panel, write_panel
from glnode.series.panel import Panel
from tests.series.readers.test_delimited import VARIANTS
from tests.series.reading import capture_input_error, read_dataset, read_points, read_steps

NAMES = ("=1+1", "'=1", "-1", "a/b.c", '<b>, "größe";', "value", "node", "7")


@pytest.mark.parametrize("name", ["a.csv", "a.CSV.gz", "a.tsv", "a.parquet"])
def test_a_written_panel_reads_back_exactly(tmp_path, name):
    values = np.random.default_rng(0).lognormal(0, 8, (len(NAMES), 30)).clip(max=1e15)
    values[1, 3:7] = values[:, -1] = np.nan
    write_panel(Panel(NAMES, 1_767_227_400, 3600, values), tmp_path / name)
    panel = read_panel(tmp_path / name).panel
    assert (panel.names, panel.start_s, panel.step_s) == (NAMES, 1_767_227_400, 3600)
    np.testing.assert_array_equal(panel.values, values)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_no_written_header_is_a_formula(tmp_path):
    write_panel(Panel(("=1+1", "@x", "+1", "a"), 0, 60, np.ones((4, 2))), tmp_path / "a.csv")
    header = next(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert header == ["timestamp", "'=1+1", "'@x", "'+1", "a"]


@given(st.text("'=+-@ a"))
def test_escaping_a_name_is_reversible(name):
    assert unescape_cell(escape_cell(name)) == name
    assert not escape_cell(name).lstrip().startswith(tuple("=+-@"))


def make_parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=1)
    return file.getvalue()


DAYS = [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2)]


@pytest.mark.parametrize(
    "time",
    [
        pa.array(DAYS, pa.timestamp("ns", "Asia/Tokyo")),
        pa.array(DAYS, pa.timestamp("ms")),
        [date(2026, 1, 1), date(2026, 1, 2)],
        ["1 Jan 2026", "2 Jan 2026"],
        [1_767_225_600_000, 1_767_312_000_000],
        [1_767_225_600.0, 1_767_312_000.0],
        [1_767_225_600e3, 1_767_312_000e3],
    ],
)
def test_parquet_times_and_numbers_of_any_type(time):
    content = make_parquet(
        time=time,
        a=[1, None],
        b=[Decimal("1.125"), Decimal(2)],
        c=pa.array([0.5, 1], pa.float32()),
        tags=[[1], []],
    )
    first, second = "2026-01-01 00:00:00", "2026-01-02 00:00:00"
    assert read_points(content) == {
        "a": [(first, 1)],
        "b": [(first, 1.125), (second, 2)],
        "c": [(first, 0.5), (second, 1)],
    }


def test_long_parquet_as_pandas_writes_it():
    frame = pd.DataFrame({"ds": DAYS * 3, "unique_id": pd.Categorical(list("aabbcc")), "y": range(6)})
    assert read_steps(frame.iloc[[3, 0, 1, 2]].to_parquet()) == {"a": [0, 1], "b": [2, 3]}
    assert read_steps(frame[:2].set_index("ds")[["y"]].to_parquet()) == {"y": [0, 1]}


def test_truncated_parquet_file_is_rejected():
    assert "damaged" in capture_input_error(make_parquet(time=DAYS, a=[1, 2])[:-20])


@pytest.mark.parametrize("name", ["bench/auckland", "bench/nyc", "bench/azure", "azure/bursty-1min"])
def test_public_files_read_as_pandas_reads_them(data_dir, name):
    panel = read_panel(data_dir / f"{name}.csv.gz").panel
    frame = pd.read_csv(data_dir / f"{name}.csv.gz", index_col=0, parse_dates=True)
    assert panel.names == tuple(frame)
    np.testing.assert_array_equal(panel.times_s, frame.index.as_unit("s").asi8)
    np.testing.assert_array_equal(panel.values, frame.to_numpy(float).T)


@given(
    values=st.lists(
        st.lists(st.none() | st.integers(0, 10**9), min_size=2, max_size=2), min_size=2, max_size=30
    ),
    separator=st.sampled_from(",;\t|"),
    time_format=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%d.%m.%Y %H:%M"]
    ),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    long=st.booleans(),
    order=st.randoms(),
)
def test_any_mix_of_formats_gives_the_same_series(values, separator, time_format, marks, long, order):
    values = [[1, 2], *values]
    rows = []
    for hour, cents in enumerate(values):
        time = datetime.fromtimestamp(1_768_262_400 + 3600 * hour, UTC).strftime(time_format)
        cells = ["" if c is None else f"{c / 100:,.2f}".translate(str.maketrans(",.", marks)) for c in cents]
        rows += [[time, *pair] for pair in zip("ab", cells, strict=True)] if long else [[time, *cells]]
    order.shuffle(rows)
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows(
        [["Load"], [], ["TIME", *(("Series", "Value") if long else "ab")], *rows]
    )
    assert read_steps(file.getvalue()) == {
        name: [row[i] and row[i] / 100 for row in values] for i, name in enumerate("ab")
    }


SAMPLES = [content.encode() if isinstance(content, str) else content for content in VARIANTS.values()]


@given(
    st.sampled_from([*SAMPLES, make_parquet(time=DAYS, a=[1, 2])]),
    st.integers(0, 500),
    st.integers(0, 9),
    st.text('0129,;."\n\0-: e', max_size=6),
)
def test_a_damaged_file_is_read_or_rejected_and_yields_only_valid_values(content, start, cut, insert):
    start %= len(content)
    with contextlib.suppress(InputError):
        values = read_dataset(content[:start] + insert.encode() + content[start + cut :], 86_400).panel.values
        assert (np.isnan(values) | (np.isfinite(values) & (values >= 0))).all()


@pytest.mark.parametrize(("frequency", "step_s"), [("h", 3600), ("15min", 900), ("D", 86_400)])
@pytest.mark.parametrize("as_index", [False, True])
def test_pandas_period_is_the_start_of_its_interval(frequency, step_s, as_index):
    frame = pd.DataFrame(
        {"timestamp": pd.period_range("2026-01-01", periods=3, freq=frequency), "a": [5, 9, 4]}
    )
    panel = read_dataset((frame.set_index("timestamp") if as_index else frame).to_parquet()).panel
    assert (panel.start_s, panel.step_s, panel.values.tolist()) == (1_767_225_600, step_s, [[5, 9, 4]])


@pytest.mark.parametrize("types", [("int8", "uint64"), ("int32", "float32"), ("float16", "uint16")])
def test_parquet_columns_of_mixed_numeric_types_are_exact(types):
    a, b = (
        pa.array([value, None]).cast(name, safe=False)
        for value, name in zip((100, 60_001), types, strict=True)
    )
    assert read_steps(make_parquet(time=DAYS, a=a, b=b)) == {"a": [100, None], "b": [60_001, None]}


def test_parquet_integer_beside_float32_keeps_its_precision():
    content = make_parquet(time=DAYS, a=pa.array([2**30 + 1, 5], "int32"), b=pa.array([0.5, 1], "float32"))
    assert read_steps(content)["a"] == [2**30 + 1, 5]
