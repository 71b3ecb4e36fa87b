"""Compressed files, zip archives and workbooks."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date, datetime, time

import openpyxl
import pyarrow as pa
import pytest

from glnode.series.readers import raw_table
from tests.series.reading import capture_input_error, make_hourly_csv, read_points, read_steps

CSV = make_hourly_csv(7, 1.125, 30).encode()
ROWS = [["time", "a"], *([datetime(2026, 1, 1, hour), value] for hour, value in enumerate([7, 1.125, 30]))]


def make_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def make_workbook(sheets, cells=None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    for address, value in (cells or {}).items():
        sheet[address] = value
    workbook.save(file := io.BytesIO())
    return file.getvalue()


FILES = {
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": make_zip({"load.csv": CSV}),
    "macOS zip": make_zip({"x/load.csv": CSV, "__MACOSX/x/._load.csv": b"\0\5", "README.txt": b"Load"}),
    "gzip in zip": make_zip({"load.csv.gz": gzip.compress(CSV)}),
    "workbook": make_workbook({"Load": ROWS}),
    "workbook in zip": make_zip({"load.xlsx": make_workbook({"Load": ROWS})}),
    "notes and a hidden copy": make_workbook(
        {"Notes": [["Made", date(2026, 2, 1)]], "hidden": ROWS, "Load": ROWS}
    ),
    "title and total": make_workbook(
        {"Load": [["Requests"], [], *([None, *row] for row in [*ROWS, ["Total", 38]])]}
    ),
    "date and time cells": make_workbook(
        {"Load": [["Date", "Time", "a"], *([moment.date(), time(moment.hour), a] for moment, a in ROWS[1:])]}
    ),
    "rounding error": make_workbook({"Load": ROWS}, {"A3": datetime(2026, 1, 1, 0, 59, 59, 999_000)}),
    "number as text": make_workbook({"Load": ROWS}, {"B4": " 30"}),
}


@pytest.mark.parametrize("name", FILES)
def test_container_gives_the_same_points_as_its_csv(name):
    assert read_points(FILES[name]) == read_points(CSV)


@pytest.mark.parametrize("name", ["bzip2", "xz", "zstd", "zip", "workbook"])
def test_truncated_file_is_rejected(name):
    assert "damaged or incomplete" in capture_input_error(FILES[name][:-12])


@pytest.mark.parametrize(
    "content",
    [
        make_zip({"north.csv": CSV.replace(b",a", b",b"), "south.csv": CSV}),
        make_workbook({"north.csv": [["time", "b"], *ROWS[1:]], "south.csv": ROWS}),
    ],
    ids=["zip", "workbook"],
)
def test_several_tables_need_the_sheet_option(content):
    assert '"north.csv"; "south.csv". Pass one as --sheet' in capture_input_error(content)
    assert list(read_steps(content, sheet="South.csv")) == ["a"]
    assert 'no "east" for --sheet' in capture_input_error(content, sheet="east")


def test_workbook_error_names_the_spreadsheet_row():
    content = make_workbook({"Load": [[], [], *ROWS]}, {"B5": "many"})
    assert 'row 5, column "a": "many" is not a number' in capture_input_error(content)


def test_distant_cell_is_rejected_before_the_worksheet_is_allocated():
    assert "limit of 100,000,000 cells" in capture_input_error(
        make_workbook({"Load": ROWS}, {"XFD1048576": 1})
    )


@pytest.mark.parametrize("name", ["zip", "workbook"])
def test_size_limit_applies_to_the_uncompressed_content(name, monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_BYTES", 50)
    assert "limit of 50 bytes" in capture_input_error(FILES[name])
