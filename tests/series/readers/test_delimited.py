"""A text file gives the same series however it was saved, or a message that names the cause."""

import gzip
import subprocess
import sys

import pytest

from glnode.series.readers import delimited, raw_table
from tests.series.reading import capture_input_error, make_hourly_csv, read_content, read_points, read_steps

CLEAN = "time,a,größe\n2026-01-13 00:00,1,2.5\n2026-01-13 01:00,3,4\n"
HEADER, FIRST, SECOND = CLEAN.splitlines(True)
EXPECTED = {
    "a": [("2026-01-13 00:00:00", 1), ("2026-01-13 01:00:00", 3)],
    "größe": [("2026-01-13 00:00:00", 2.5), ("2026-01-13 01:00:00", 4)],
}
VARIANTS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "semicolons and a decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": "time   a größe\n2026-01-13T00:00   1 2.5\n2026-01-13T01:00 3   4\n",
    "spaces and quotes": '"time", "a", "größe"\n"2026-01-13 00:00", "1", "2,5"\n'
    '"2026-01-13 01:00", "3", "4"\n',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Requests, by hour\n\n" + CLEAN,
    "padded title": "Requests,,\n2026-02-01,,\n,,\n" + CLEAN,
    "export details": "Exported,2026-02-01 09:00\nRows,2\nTime zone,UTC\n\n" + CLEAN,
    "comments": "# made by a script, on 2026-02-01, v2\n" + HEADER + FIRST + "# restart, 3, 4\n" + SECOND,
    "header as a comment": "# " + CLEAN,
    "groups above the header": ",Site,Site\n" + CLEAN,
    "units below the header": HEADER + "UTC,req,ms\n" + FIRST + SECOND,
    "empty rows": "\n" + HEADER + "\n" + FIRST + "  \n,,\n" + SECOND + ",,\n\n",
    "two files joined": HEADER + FIRST + HEADER + SECOND,
    "total and footer": CLEAN + "Total,4,6.5\nSource: our gateway, with thanks, and so, on\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows only": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "pandas index": f",{HEADER}0,{FIRST}1,{SECOND}",
    "time last": "a,größe,When\n1,2.5,2026-01-13 00:00\n3,4,2026-01-13 01:00\n",
    "time with no header": CLEAN.removeprefix("time"),
    "date and clock apart": "Date,Time,a,größe\n13/01/2026,0:00,1,2.5\n13/01/2026,1:00,3,4\n",
    "date and hour apart": "date,hour,a,größe\n2026-01-13,0,1,2.5\n2026-01-13,1,3,4\n",
    "date and range of hours": "day,hours,a,größe\n20260113,0:00-0:59,1,2.5\n20260113,1:00-1:59,3,4\n",
    "free text": 'time,a,größe,note\n2026-01-13 00:00,1,2.5,"two,\nlines"\n2026-01-13 01:00,3,4,5" disk\n',
    "Markdown": "|time|a|größe|\n|---|---|---|\n"
    "| 2026-01-13 00:00 | 1 | 2.5 |\n| 2026-01-13 01:00 | 3 | 4 |\n",
    "decomposed accent": CLEAN.replace("ö", "o\u0308"),
    "Grafana": '"Time","a","größe"\r\n1768262400000,1,2.5\r\n1768266000000,3,4',
    "Grafana, formatted": 'sep=,\n"Time","a","größe"\n2026-01-13 00:00:00,1 req/s,2.50 req/s\n'
    "2026-01-13 01:00:00,3 req/s,4 req/s",
    "Grafana, as rows": 'sep=;\nSeries;Time;Value\n"a";"2026-01-13T01:00:00+01:00";1\n'
    '"a";"2026-01-13T02:00:00+01:00";3\n'
    '"a";"2026-01-13T03:00:00+01:00";null\n'
    '"größe";"2026-01-13T01:00:00+01:00";2.5\n"größe";"2026-01-13T02:00:00+01:00";4',
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_way_of_saving_gives_the_same_points(variant):
    assert read_points(VARIANTS[variant]) == EXPECTED


def test_another_encoding_is_named_and_then_read():
    assert "--encoding" in capture_input_error(CLEAN.encode("cp1252"))
    assert read_points(CLEAN.encode("cp1252"), encoding="cp1252") == EXPECTED


def test_a_file_with_no_header_loses_no_row():
    assert read_steps(FIRST + SECOND) == {"column 2": [1, 3], "column 3": [2.5, 4]}


def test_numbers_as_headers_are_names():
    assert read_steps("time,20000589,40000\n1768262400,1,2\n1768266000,3,4\n") == {
        "20000589": [1, 3],
        "40000": [2, 4],
    }


def test_a_short_row_has_gaps_at_its_end_with_a_note():
    content = HEADER + "2026-01-13 00:00,1\n" + SECOND
    assert read_steps(content) == {"a": [1, 3], "größe": [None, 4]}
    assert "row 2" in read_content(content).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "load.csv is empty"),
        (HEADER, "no rows of data"),
        (HEADER + ",,\n", "no rows of data"),
        (CLEAN + "2026-01-13 02:00,1", "row 4: the file ends in the middle"),
        (CLEAN + "2026-01-13 02:00,1,2,5\n", "row 4: there are 4 cells under a header of 3"),
        (make_hourly_csv("1,5", "2,5"), 'row 2, column 3: "5" has no header'),
        (make_hourly_csv('1,"oops', "2,", "3,", header="time,a,note"), "row 2: a quote is never closed"),
        ("Title\n\n" + HEADER + FIRST + "\n,3,4\n", 'row 6, column "time": the time is missing'),
        (CLEAN + "yesterday,3,4\n", 'row 4, column "time": "yesterday" is not a time'),
        (CLEAN + "time,größe,a\n2026-01-13 02:00,5,6\n", "row 4: another table begins here"),
        ("date,time,a\n2026-01-01,6:00,1\n2026-01-01,,2\n", 'row 3, column "date": "2026-01-01 ??:??"'),
        ("When,a\n2026-13-45,1\n2026-01-13,2\n", 'row 2, column "When": "2026-13-45" is not a time'),
        (
            make_hourly_csv("1,err", "2,err", "3,4", header="time,a,b"),
            'row 2, column "b": "err" is not a number',
        ),
        (make_hourly_csv("1,5 GB", "2,6 GB", header="time,a,b"), '"5 GB" is not a number'),
        ("a,b\n1,2\n3,4\n", "no column of times"),
        ("name,2026-01-01,2026-01-02\na,1,2\n", "times in the header"),
        (make_hourly_csv("up", "down"), 'no column of numbers beside its times (column "a" contains "up")'),
        (make_hourly_csv("", ""), "no values"),
        (make_hourly_csv("1,2", header="time,a,a"), 'two series named "a"'),
        (make_hourly_csv("1", header="time," + "x" * 513), "limit of 512 characters"),
        (gzip.compress(CLEAN.encode())[:-9], "incomplete gzip"),
        (b"PK\x03\x04....", "incomplete zip file"),
        ('{"observations": []}', "JSON"),
        ("<!DOCTYPE html><html>", "a web page"),
        (b"%PDF-1.7\n", "is a .pdf file"),
    ],
)
def test_an_unusable_file_gets_its_cause(content, message):
    assert message in capture_input_error(content)


def test_rows_and_their_numbers_carry_across_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", 300)
    monkeypatch.setattr(delimited, "_BLOCK_SIZE_PER_COLUMN", 1)
    cells = [f'{hour},"two\nlines"' if hour % 3 else f"{hour}," for hour in range(400)]
    assert read_steps(make_hourly_csv(*cells, header="time,a,note")) == {"a": list(range(400))}
    assert 'row 402, column "a": "x1"' in capture_input_error(
        make_hourly_csv(*cells, "x1,", header="time,a,note")
    )


def test_a_small_gzip_that_decompresses_past_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_BYTES", 2**20)
    assert "limit of 1,048,576 bytes" in capture_input_error(
        gzip.compress((HEADER + FIRST * 100_000).encode())
    )


def test_other_limits_are_named():
    wide = make_hourly_csv(",".join("1" * 1000), header="time," + ",".join(f"s{i}" for i in range(1000)))
    assert "limit of 100,000,000 cells" in capture_input_error(wide + "\n" * 200_000)
    assert "limit of 20,000 columns" in capture_input_error(
        make_hourly_csv(",".join("1" * 20_000), header="time" + ",a" * 20_000)
    )
    assert "line over the limit" in capture_input_error(gzip.compress(b"0" * 2**25, 1))


def test_arrow_and_pandas_load_only_when_a_file_is_read():
    code = "import sys, glnode.series.files, glnode.workloads.demo; "
    code += "print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
