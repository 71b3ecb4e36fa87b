"""Wide and long files, names, and rows that repeat."""

import random

import pytest

from tests.series.reading import capture_input_error, make_hourly_csv, read_content, read_dataset, read_steps


def make_long_csv(header, *rows):
    """Rows whose `{}` becomes each of three hours, and whose `#` its number."""
    lines = [
        row.replace("#", str(hour)).format(f"2026-01-01 0{hour}:00") for hour in (1, 2, 3) for row in rows
    ]
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize(
    "content",
    [
        make_long_csv("timestamp,series,value", "{},b,2#", "{},a,1#"),
        make_long_csv("UNIQUE_ID,DS,Y", "a,{},1#", "b,{},2#"),
        make_long_csv("Anzahl,Funktion,Zeit", "1#,a,{}", "2#,b,{}"),
        make_long_csv("time,series,value,unit,latency", "{},a,1#,req,0.5", "{}, b ,2#,req,0.7"),
        make_long_csv("_start,_time,_value,_field,host", "2026-01-01,{},1#,n,a", "2026-01-01,{},2#,n,b"),
        make_long_csv("time,weekday,a,b", "{},Thursday,1#,2#"),
        make_long_csv("time,node,a,b", "{},porto,1#,2#"),
        make_long_csv("id,time,a,b", "#,{},1#,2#"),
        make_long_csv("time,a,b", "{},1#,", "{},,2#"),
    ],
)
def test_layouts_of_the_same_two_series(content):
    assert read_steps(content) == {"a": [11, 12, 13], "b": [21, 22, 23]}


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (make_long_csv("time,series,value", "{},007,1", "{},7,2"), ["007", "7"]),
        (make_long_csv("time,series,value", "{},NA,1", "{},null,2"), ["NA", "null"]),
        (make_long_csv("time,series,value", "{},API,1", "{},api,2"), ["API", "api"]),
        (make_long_csv("time,function,region,count", "{},f,eu,1", "{},f,us,2"), ["f/eu", "f/us"]),
        (make_long_csv("time,function,ok,failed", "{},f,1,2"), ["f/ok", "f/failed"]),
        (make_long_csv("time,node,value", "{},porto,1", "{},braga,2"), ["braga", "porto"]),
        (make_long_csv("time,node,series,value", "{},1,f,1", "{},2,f,2"), ["1/f", "2/f"]),
        (make_long_csv("time,service,node,count", "{},#,2#,3#"), ["service", "node", "count"]),
        (make_long_csv("time,value", "{},1"), ["value"]),
        (
            make_long_csv("time,a/b.c,=1+1,<b>,größe,'=2", "{},1,1,1,1,1"),
            ["a/b.c", "=1+1", "<b>", "größe", "=2"],
        ),
    ],
)
def test_names(content, names):
    assert list(read_steps(content)) == names


def test_series_sampled_at_their_own_offsets_are_distinguished_and_share_a_grid():
    rows = [
        f"{1_767_225_600 + 60 * i + offset},{name},{i}"
        for i in range(4)
        for name, offset in (("a", 7), ("b", 41))
    ]
    assert read_steps("\n".join(["time,Pfad,Anzahl", *rows])) == {"a": [0, 1, 2, 3], "b": [0, 1, 2, 3]}


def test_numbered_series_under_an_unknown_header_are_not_taken_for_corrections():
    content = make_long_csv("time,cell,calls", "{},17,1#", "{},18,2#")
    assert "--series-column" in capture_input_error(content)
    assert read_steps(content, series_column="CELL") == {"17": [11, 12, 13], "18": [21, 22, 23]}


def test_columns_can_be_chosen():
    content = make_long_csv("made,seen,a,b", "{0},{0},1#,2#")
    assert read_steps(content, time_column="seen", value_column="b") == {"b": [21, 22, 23]}
    assert 'no column "c" for --value-column. It has "made"; "seen"' in capture_input_error(
        content, value_column="c"
    )


def test_one_node_can_be_read_alone_under_plain_names():
    content = make_long_csv("time,node,series,value", "{},porto,f,1#", "{},braga,f,2#", "{},braga,g,-1")
    assert read_dataset(content).owners == ("braga", "braga", "porto")
    assert read_steps(content, node="porto") == {"f": [11, 12, 13]}
    assert read_content(content, node="porto").notes == ()
    assert 'no node "faro". It has "porto"; "braga"' in capture_input_error(content, node="faro")


def test_shuffled_and_doubled_rows_give_the_same_series():
    header, *rows = make_long_csv("time,series,value", "{},b,2#", "{},a,1#").splitlines()
    rows *= 2
    random.Random(0).shuffle(rows)
    assert list(read_steps("\n".join([header, *rows])).items()) == [("a", [11, 12, 13]), ("b", [21, 22, 23])]


def test_a_later_row_corrects_an_earlier_one_but_a_gap_does_not_erase_it():
    content = make_hourly_csv(1, 2, 3) + "2026-01-01T01:00:00,20\n2026-01-01T02:00:00,\n"
    assert read_steps(content) == {"a": [1, 20, 3]}
    assert 'rows 3 and 5 ("a")' in read_content(content).notes[0]


def test_short_series_stay_beside_a_healthy_one():
    content = make_hourly_csv("1,,5,7", "2,,,8", "3,,,9", "4,,,", header="time,healthy,none,one,three")
    assert [len(series.values) for series in read_content(content).series] == [4, 0, 1, 3]
    assert read_content(content).notes == ('Series with no values: "none".',)


def test_a_typo_in_a_name_does_not_split_a_series():
    content = make_hourly_csv(*["api,1"] * 12, "API,1", header="time,series,value")
    assert 'row 14, column "series": "API" is written "api" in other rows' in capture_input_error(content)


def test_a_row_with_no_name_is_named():
    assert 'row 3, column "series": the name is empty' in capture_input_error(
        make_hourly_csv("a,1", ",2", header="time,series,value")
    )


@pytest.mark.parametrize("options", [{}, {"node": "porto"}])
@pytest.mark.parametrize("row", [2, 5, 6])
def test_node_name_in_another_letter_case_is_rejected_in_a_short_file(row, options):
    lines = make_long_csv("time,node,series,value", "{},porto,f,1#", "{},braga,g,2#").splitlines()
    lines[row - 1] = lines[row - 1].replace("porto", "Porto").replace("braga", "BRAGA")
    assert f'row {row}, column "node"' in capture_input_error("\n".join(lines), **options)


@pytest.mark.parametrize(
    ("header", "common", "rare"),
    [
        ("method", "GET", "POST"),
        ("Standort", "Nord", "Süd"),
        ("code", "200", "503"),
        ("shard", "1", "2"),
        ("class", "2xx", "5xx"),
        ("version", "v1", "v2"),
    ],
)
def test_label_value_that_occurs_once_is_a_series_of_its_own(header, common, rare):
    cells = [f"shop,{common},{100 + hour % 3}" for hour in range(12)]
    content = make_hourly_csv(*cells, header=f"time,service,{header},value")
    steps = read_steps(content + f"2026-01-01T05:00:00,shop,{rare},2\n")
    assert steps == {f"shop/{common}": [100, 101, 102] * 4, f"shop/{rare}": [None] * 5 + [2] + [None] * 6}


def test_rare_label_without_a_series_column():
    content = make_hourly_csv(*["200,50"] * 9, header="time,status,requests") + "2026-01-01T01:00:00,500,2\n"
    assert read_steps(content) == {"200": [50] * 9, "500": [None, 2] + [None] * 7}


def test_comment_on_a_correction_is_not_a_label():
    content = make_hourly_csv("5,", "6,", "4,", header="time,a,note") + "2026-01-01T01:00:00,60,corrected\n"
    assert read_steps(content) == {"a": [5, 60, 4]}


@pytest.mark.parametrize(
    ("header", "format_cell"),
    [
        ("timestamp", lambda hour: 1_767_225_600 + 3600 * hour),
        ("bucket", lambda hour: 1000 * (1_767_225_600 + 3600 * hour)),
        ("window_end", lambda hour: 1_767_229_200 + 3600 * hour),
        ("exported_at", lambda hour: 1_768_000_000),
        ("serial", lambda hour: 46_023 + hour / 24),
        ("date_key", lambda hour: 20_260_101),
        ("hour", lambda hour: hour),
    ],
)
def test_second_time_column_is_not_a_series(header, format_cell):
    cells = [f"{format_cell(hour)},{value}" for hour, value in enumerate([5, 9, 4])]
    assert read_steps(make_hourly_csv(*cells, header=f"when,{header},a")) == {"a": [5, 9, 4]}


@pytest.mark.parametrize("values", [[46_023, 46_024, 46_023], [1_767_225_600, 1_500_000_000, 1_800_000_000]])
def test_load_of_the_magnitude_of_a_time_is_a_series(values):
    assert read_steps(make_hourly_csv(*(f"{value},7" for value in values), header="time,a,b"))["a"] == values


@pytest.mark.parametrize(
    ("tables", "names"),
    [
        (["hits,web,a"], ["hits"]),
        (["hits,web,a", "errors,web,a"], ["errors", "hits"]),
        (["hits,web,a", "hits,web,b"], ["a", "b"]),
    ],
)
def test_influxdb_annotated_csv(tables, names):
    annotations = "#group,false,false,true,false,false,true,true,true\n#default,_result,,,,,,,\n"
    header = annotations + ",result,table,_start,_time,_value,_field,_measurement,host"
    content = "\n".join(
        make_long_csv(header, f",,{index},2026-01-01T00:00:00Z,{{}},1#,{tags}")
        for index, tags in enumerate(tables)
    )
    assert read_steps(content) == {name: [11, 12, 13] for name in names}


@pytest.mark.parametrize(("header", "format_cell"), [("cell", lambda hour: 17), ("pod", "web-{}".format)])
def test_conflict_that_an_unused_column_may_explain_is_rejected(header, format_cell):
    cells = [f"shop,{format_cell(hour)},{100 + hour % 3}" for hour in range(12)]
    content = (
        make_hourly_csv(*cells, header=f"time,service,{header},value") + "2026-01-01T05:00:00,shop,18,2\n"
    )
    assert f'They may differ in column "{header}"' in capture_input_error(content)


def test_unix_time_is_preferred_to_a_local_time():
    content = "timestamp,datetime,a\n1767225600,2026-01-01 02:00,5\n1767229200,2026-01-01 03:00,9\n"
    assert read_dataset(content).panel.start_s == 1_767_225_600


def test_series_named_like_a_calendar_field_is_kept():
    assert list(read_steps(make_hourly_csv("3,5", "9,1", "4,7", "8,2", header="time,day,night"))) == [
        "day",
        "night",
    ]
