"""Numbers in any format, gaps, and values that are no load."""

import pytest

from tests.series.reading import capture_input_error, make_hourly_csv, read_content, read_steps


def make_csv(*cells, separator=";"):
    return make_hourly_csv(*(f'"{cell}"' for cell in cells), header=f"time{separator}a", separator=separator)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1 234,5", "1\u00a0234", "1\u202f234"], [1234.5, 1234, 1234]),
        (["1'234.5", "12,34,567"], [1234.5, 1_234_567]),
        (["1.234.567", "1.234"], [1_234_567, 1234]),
        (["0,125", "1,125"], [0.125, 1.125]),
        (["1,5E+03", "+2", ",5"], [1500, 2, 0.5]),
        (["\uff11\uff12", "12.0"], [12, 12]),
        (["1.23 K", "987", "2.5 Mil"], [1230, 987, 2_500_000]),
        (["1.1K req/s", "12 req/s"], [1100, 12]),
        (["0", "0"], [0, 0]),
        (["100000000.25", "1e15"], [100_000_000.25, 1e15]),
    ],
)
def test_formats(cells, values):
    assert read_steps(make_csv(*cells)) == {"a": values}


@pytest.mark.parametrize(
    "gap", ["", "NaN", "+Inf", "-Inf", "1e999", "null", "N/A", "-", "#DIV/0!", "undefined"]
)
def test_a_cell_with_no_number_is_a_gap_and_never_a_zero(gap):
    assert read_steps(make_csv("1", gap, "3")) == {"a": [1, None, 3]}


def test_a_number_that_could_mean_two_things_names_the_row_the_value_and_the_fix():
    assert capture_input_error(make_csv("7", "1,234")) == (
        'load.csv, row 3, column "a": "1,234" could be 1234 or a number with three decimals. '
        "Pass --decimal point for the first, or --decimal comma for the second."
    )
    assert "--decimal comma for the first" in capture_input_error(make_csv("7", "1.234"))
    assert read_steps(make_csv("7", "1,234"), decimal="point") == {"a": [7, 1234]}
    assert read_steps(make_csv("7", "1,234"), decimal="comma") == {"a": [7, 1.234]}


def test_between_commas_a_point_is_decimal_unless_the_column_looks_like_thousands():
    marked = [f"1.{number}" for number in range(230, 242)]
    assert read_steps(make_hourly_csv(*(f"7,{cell}" for cell in marked), header="time,a,b"))["b"][0] == 1.23
    assert "--decimal" in capture_input_error(make_csv("987", *marked, separator=","))
    assert read_steps(make_csv("987", *(cell.replace(".", ",") for cell in marked), separator=","))["a"][
        :2
    ] == [
        987,
        1230,
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "about 2", "3"], 'row 3, column "a": "about 2" is not a number'),
        (["1", "1,23,4"], '"1,23,4" is not a number'),
        (["1.5", "2,5"], '"2,5" has a decimal comma, but "1.5" in row 2'),
        (["900 ms", "1.2 s"], '"1.2 s" has another unit'),
        (["1", "1e20"], '"1e+20" is above the limit of 1e+15'),
    ],
)
def test_rejections(cells, message):
    assert message in capture_input_error(make_csv(*cells))


def test_negative_values_are_gaps_with_a_note_of_count_and_location():
    content = make_csv("5", "-1", "-1", "6", "-1", "\u22122")
    assert read_steps(content) == {"a": [5, None, None, 6, None, None]}
    (note,) = read_content(content).notes
    assert note.startswith('4 negative values are gaps, not load: -1 in row 3, column "a"; -1 in row 4')
