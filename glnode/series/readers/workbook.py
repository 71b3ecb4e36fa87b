"""Read one worksheet of an Excel or OpenDocument workbook into a raw table."""

import io
import re
import zipfile
from datetime import datetime, time, timedelta

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from glnode.common.errors import InputError
from glnode.series.readers.containers import select_part
from glnode.series.readers.delimited import read_rows
from glnode.series.readers.header import MAX_HEADER_LINES, is_time_cell
from glnode.series.readers.raw_table import RawTable, check_size
from glnode.series.settings import ReadSettings

_ROUNDING_ERROR_US = 5000  # of a time stored as a fraction of a day


def read_workbook(data: bytes, source: str, settings: ReadSettings) -> RawTable:
    """Read `settings.sheet`, or else the only visible worksheet with a column of times."""
    _check_dimensions(data, source)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        rows = {
            sheet.name: _read_sheet(workbook, sheet.name)
            for sheet in sheets
            if sheet.visible == SheetVisibleEnum.Visible and settings.sheet is None
        }
        candidates = [name for name in rows if _has_times(rows[name])] or [
            name for name in rows if rows[name]
        ]
        name = select_part([sheet.name for sheet in sheets], candidates, settings.sheet, source)
        selected_rows = rows.get(name) or _read_sheet(workbook, name)
    except PasswordError:
        raise InputError(f"{source} is protected by a password. Save a copy without one.") from None
    except CalamineError as error:
        raise InputError(f"{source} is a damaged or unsupported workbook: {str(error)[:200]!r}.") from None
    return read_rows(selected_rows, f"{source} ({name})" if len(sheets) > 1 else source, settings)


def _check_dimensions(data: bytes, source: str) -> None:
    """Apply the size limits first: calamine allocates the rectangle that encloses a worksheet's cells."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(source, byte_count=sum(entry.file_size for entry in archive.infolist()))
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            cells = re.findall(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', archive.read(name))
            letters = max({letters for letters, _ in cells}, key=lambda text: (len(text), text), default=b"")
            column_count = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
            check_size(source, max((int(row) for _, row in cells), default=0), column_count)


def _read_sheet(workbook: CalamineWorkbook, name: str) -> list[list[object]]:
    rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    return [
        [_round_time(cell) if isinstance(cell, datetime | time) else cell for cell in row] for row in rows
    ]


def _round_time(value: datetime | time) -> datetime | time:
    """Round away the floating-point error of a spreadsheet's time, such as 00:14:59.999."""
    if isinstance(value, time):
        return _round_time(datetime.combine(datetime.min, value)).time()  # type: ignore[union-attr]
    shifted = value + timedelta(microseconds=_ROUNDING_ERROR_US)
    return shifted.replace(microsecond=0) if shifted.microsecond <= 2 * _ROUNDING_ERROR_US else value


def _has_times(rows: list[list[object]]) -> bool:
    """Return whether most rows contain a time, which distinguishes data from notes and summaries."""
    rows = [row for row in rows[: 2 * MAX_HEADER_LINES] if sum(cell != "" for cell in row) > 1]
    timed_count = sum(any(is_time_cell(str(cell)) for cell in row[:16] + row[-16:]) for row in rows)
    return timed_count > 1 and 2 * timed_count > len(rows)
