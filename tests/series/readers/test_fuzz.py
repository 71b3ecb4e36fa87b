"""Properties of the parsers on generated and corrupted input."""

from contextlib import suppress
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glnode.common.errors import InputError
from glnode.series.readers import delimited
from tests.series.readers.test_containers import FILES
from tests.series.readers.test_json_exports import EXPORTS
from tests.series.reading import make_hourly_csv, read_dataset, read_steps

SAMPLES = [*FILES.values(), *(content for content, _ in EXPORTS.values())]
FRAGMENTS = ["", "null", "[]", "{}", '"', ",", "-", "1e999", '"\\ud800"', "true", "\0", "9" * 30, ":"]
CELLS = [
    "",
    "0",
    "7",
    "987",
    "1234",
    "-1",
    "1.234",
    "1.000",
    "0.5",
    "2.25",
    "1e3",
    "NaN",
    "n/a",
    "007",
    "0x1F",
    " 5",
]


@given(st.sampled_from(SAMPLES), st.integers(0, 9999), st.integers(0, 12), st.sampled_from(FRAGMENTS))
def test_corrupted_export_is_read_or_rejected(content, start, length, fragment):
    content = content.encode() if isinstance(content, str) else content
    start %= len(content)
    with suppress(InputError):
        values = read_dataset(
            content[:start] + fragment.encode() + content[start + length :], 86_400
        ).panel.values
        assert (np.isnan(values) | (np.isfinite(values) & (values >= 0))).all()


@given(
    st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), min_size=1, max_size=4),
    st.sampled_from(["12", "12.5", "12.345"]),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ",")]),
)
def test_typed_parse_equals_text_parse(rows, first_cell, separators):
    """The first rows, from which the column types are inferred, are plain numbers."""
    separator, mark = separators
    cells = [separator.join(row).replace(".", mark) for row in [(first_cell, first_cell)] * 6 + rows]
    content = make_hourly_csv(*cells, header=separator.join(["time", "a", "b"]), separator=separator)

    def read_outcome():
        try:
            return read_steps(content)
        except InputError as error:
            return str(error)

    typed = read_outcome()
    with mock.patch.object(delimited._Parser, "parse_numbers", return_value=None):
        assert typed == read_outcome()
