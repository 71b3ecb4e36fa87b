"""The demo data is whole, on the right hours, and says what it is."""

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.series.files import read_panel
from glnode.workloads import demo


def test_fifty_series_are_complete_distinct_and_labelled():
    panel = demo.load_demo_panel(50)
    assert np.unique(panel.values, axis=0).shape == (50, 13 * 168)
    assert np.isfinite(panel.values).all()
    assert panel.names[21].endswith("(2024)")
    assert "other years" in demo.get_attribution(50)
    assert "CC BY 4.0" in demo.get_attribution()


def test_hours_before_six_belong_to_the_next_date():
    at_one = demo.load_demo_panel().values.reshape(10, 13, 7, 24)[..., 1].mean(axis=(0, 1))
    assert set(at_one.argsort()[-2:]) == {5, 6}  # Friday's and Saturday's nights out


def test_a_year_has_few_gaps():
    panel = demo.load_demo_panel(10, 52)
    assert panel.names == demo.load_demo_panel().names
    assert 0 < np.isnan(panel.values).mean() < 0.005


def test_too_many_series_point_to_the_synthetic_workload():
    with pytest.raises(InputError, match="workload synthetic"):
        demo.load_demo_panel(100, 1)


def test_it_agrees_with_the_benchmark_file(data_dir):
    actual, expected = demo.load_demo_panel(21), read_panel(data_dir / "bench/auckland.csv.gz").panel
    assert actual.start_s == expected.start_s
    np.testing.assert_array_equal(
        actual.select([*map(actual.names.index, expected.names)]).values, expected.values
    )
