"""`glnode.forecast` on the frames that pandas and statsforecast users have."""

import subprocess
import sys
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import glnode


def compute_load(times, scale=100):
    return scale * (2 + np.sin(2 * np.pi * np.asarray(times.hour) / 24))


def make_long_frame(name="a", scale=100, end="2026-03-22 23:00", periods=336, freq="h", tz=None):
    times = pd.date_range(end=end, periods=periods, freq=freq, tz=tz)
    return pd.DataFrame({"unique_id": name, "ds": times, "y": compute_load(times, scale)})


LONG = pd.concat([make_long_frame("a"), make_long_frame("b", 7)], ignore_index=True)
WIDE = LONG.pivot(index="ds", columns="unique_id", values="y")


def assert_same_forecast(actual, expected):
    assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-4)


def test_import_loads_no_library():
    code = "import sys, glnode; "
    code += "print({'numpy', 'pandas', 'pydantic', 'torch'} & set(sys.modules), glnode.__all__)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "set() ['Client', 'forecast']"


def test_forecast_continues_each_series():
    result = glnode.forecast(LONG, horizon=24, quantiles=[0.999, 0.25])
    assert list(result) == ["unique_id", "ds", "mean", "q10", "q25", "q50", "q90", "q99.9"]
    assert (np.diff(result.iloc[:, 3:], axis=1) >= 0).all()
    times = pd.date_range("2026-03-23", periods=24, freq="h")
    for name, scale in (("a", 100), ("b", 7)):
        rows = result[result.unique_id == name]
        assert rows.ds.tolist() == times.tolist()
        np.testing.assert_allclose(rows["mean"], compute_load(times, scale), atol=0.25 * scale)


@pytest.mark.parametrize(
    "frame",
    [
        WIDE,
        WIDE[::-1],
        WIDE.reset_index(),
        WIDE.rename_axis(index="Timestamp").reset_index(),
        WIDE.set_axis(WIDE.index.astype(str)),
        WIDE.astype("Float64"),
        LONG.sample(frac=1, random_state=0),
        LONG.set_index("unique_id"),
        LONG.set_index(["unique_id", "ds"]),
        LONG.assign(ds=LONG.ds.astype(str), price=3),
        LONG.convert_dtypes(dtype_backend="pyarrow"),
        LONG.assign(ds=LONG.ds + pd.to_timedelta(np.arange(len(LONG)) % 3 * 100, "ms")),
    ],
)
def test_layouts_give_the_same_forecast_and_are_not_modified(frame):
    original = frame.copy()
    assert_same_forecast(glnode.forecast(frame), glnode.forecast(LONG))
    assert_frame_equal(frame, original)


def test_column_names_and_a_single_series():
    expected = glnode.forecast(LONG)
    names = {"unique_id": "item", "ds": "at"}
    result = glnode.forecast(
        LONG.rename(columns={**names, "y": "n"}), id_col="item", time_col="at", target_col="n"
    )
    assert_same_forecast(result, expected.rename(columns=names))
    assert_same_forecast(glnode.forecast(WIDE["a"]), expected[:12])


def test_ids_keep_their_type():
    categories = pd.CategoricalDtype(["unused", "b", "a"])
    result = glnode.forecast(LONG.astype({"unique_id": categories}), 1)
    assert (result.unique_id.dtype, result.unique_id.tolist()) == (categories, ["b", "a"])
    assert glnode.forecast(
        LONG.assign(unique_id=LONG.unique_id.map({"a": 7, "b": 3})), 1
    ).unique_id.tolist() == [3, 7]


@pytest.mark.parametrize("calibrate", [False, True])
def test_forecast_does_not_depend_on_the_other_series(calibrate):
    frames = [
        make_long_frame("a"),
        make_long_frame("b", end="2026-03-20 05:00"),
        make_long_frame("c", end="1996-07-01 11:30"),
        make_long_frame("d", periods=1),
    ]
    result = glnode.forecast(pd.concat(frames), calibrate=calibrate)
    separate = [glnode.forecast(frame, freq="h", calibrate=calibrate) for frame in frames]
    assert_same_forecast(result, pd.concat(separate, ignore_index=True))
    assert result.ds[::12].tolist() == [frame.ds.iloc[-1] + pd.Timedelta("1h") for frame in frames]
    assert (result["mean"] > 0).all()


def test_absent_rows_nan_and_negative_values_are_gaps():
    is_gap = LONG.index.isin(range(280, 310))
    expected = glnode.forecast(LONG[~is_gap])
    assert_same_forecast(glnode.forecast(LONG.assign(y=LONG.y.mask(is_gap))), expected)
    assert_same_forecast(glnode.forecast(LONG.assign(y=LONG.y.mask(is_gap, np.inf))), expected)
    with pytest.warns(UserWarning, match="gaps, not load: 30, the first in series 'a'"):
        assert_same_forecast(glnode.forecast(LONG.assign(y=LONG.y.mask(is_gap, -1))), expected)


def test_column_that_ends_early_or_is_empty():
    with pytest.warns(UserWarning, match="the first is 'c'"):
        result = glnode.forecast(WIDE.assign(b=WIDE.b[:-5], c=np.nan), 1)
    assert result.ds.dt.hour.tolist() == [0, 19, 0]
    assert result["mean"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    "tz", ["Europe/Berlin", "Asia/Kolkata", "dateutil/Asia/Tokyo", timezone(timedelta(hours=-4))]
)
def test_times_keep_their_zone_across_a_clock_change(tz):
    frame = make_long_frame(end="2026-03-28 22:00", tz=tz)
    result = glnode.forecast(frame, 24)
    expected = pd.date_range(frame.ds.iloc[-1], periods=25, freq="h")[1:]
    assert (result.ds.dtype, result.ds.tolist()) == (frame.ds.dtype, expected.tolist())
    np.testing.assert_allclose(result["mean"], compute_load(expected), atol=35)


@pytest.mark.parametrize(("freq", "end"), [("D", "2026-10-22"), ("D", "2026-10-30"), ("W", "2026-10-18")])
def test_days_and_weeks_start_at_local_midnight(freq, end):
    result = glnode.forecast(make_long_frame(end=end, periods=60, freq=freq, tz="Europe/Berlin"), 7)
    assert result.ds.tolist() == pd.date_range(end, periods=8, freq=freq, tz="Europe/Berlin")[1:].tolist()
    np.testing.assert_allclose(result["mean"], 200, rtol=0.05)


def test_periods_and_step_numbers_keep_their_type():
    assert glnode.forecast(WIDE.to_period("h"), 1).ds[0] == pd.Period("2026-03-23 00:00", "h")
    assert glnode.forecast(LONG[:336].assign(ds=range(1, 337)), 2, freq="h").ds.tolist() == [337, 338]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_long_frame(freq="MS", periods=40), {}, "monthly"),
        (make_long_frame(freq="ME", periods=3), {}, "monthly"),
        (LONG, {"freq": "MS"}, "under 28 days"),
        (LONG, {"freq": "D"}, "not on a grid"),
        (LONG[:0], {}, "empty"),
        (LONG[:1], {}, "freq='h'"),
        (LONG.drop(columns="y"), {}, "no column 'y'"),
        (LONG.rename(columns={"unique_id": "shop"}), {}, "pass it as id_col"),
        (LONG.assign(y="many"), {}, "'y' is not numeric"),
        (LONG.assign(y=1e20), {}, "above the limit"),
        (LONG.assign(ds=LONG.ds.dt.strftime("%d/%m/%Y %H:%M")), {}, "not ISO 8601"),
        (LONG.assign(ds=LONG.ds.mask(LONG.index == 5)), {}, "no time in row 5"),
        (LONG.assign(unique_id=LONG.unique_id.mask(LONG.index == 5)), {}, "no value in row 5"),
        (WIDE.reset_index(drop=True), {}, "integers"),
        (pd.concat([LONG, LONG[3:4]]), {}, "two rows for series 'a' at 2026-03-09 03:00"),
        (pd.concat([LONG, make_long_frame("c", freq="D", periods=20)]), {}, "separately"),
        (LONG, {"horizon": 0}, "at least 1"),
        (LONG, {"horizon": 10_000}, "the limit is"),
        (LONG, {"quantiles": [95]}, "the 95% quantile is 0.95"),
    ],
)
def test_invalid_input_raises_with_its_cause(frame, options, message):
    with pytest.raises(ValueError, match=message):
        glnode.forecast(frame, **options)
