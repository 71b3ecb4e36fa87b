"""How a data file is read, and how points become steps."""

import io
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import field_validator

from glnode.common.settings import Section

Rule = Literal["sum", "mean"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


class ReadSettings(Section):
    """Properties of a data file that its content does not determine."""

    timezone: str = "UTC"
    """The site's time zone, such as Europe/Lisbon. Times with no offset are in it, and days begin in it."""
    rule: Rule = "sum"
    """How the points inside one step combine: `sum` for counts, `mean` for rates and gauges."""
    date_order: DateOrder | None = None
    """How to read a date like 03/04/2026. Needed only when every date in the file is ambiguous."""
    decimal: DecimalMark | None = None
    """The decimal mark, `point` or `comma`. Needed only when every number in the file is ambiguous."""
    encoding: str | None = None
    """The encoding of a text file that is not Unicode, such as cp1252."""
    time_column: str | None = None
    """The header of the time column. By default it is the first column that holds times."""
    series_column: str | None = None
    """The header of a long file's series column, or several with commas between them."""
    value_column: str | None = None
    """The header of the one column to read values from."""
    node: str | None = None
    """Read only this node's rows of a file that has a node column."""
    sheet: str | None = None
    """The worksheet of a workbook, or the file in a zip archive. Needed only when several contain data."""
    absent_rows: Literal["gap", "zero"] | None = None
    """What a time with no row means: `gap` (not measured) or `zero` (no requests). Inferred by default."""
    repeated_rows: Literal["last", "sum"] | None = None
    """How rows with the same series and time combine: keep the `last`, or `sum` them. Inferred by default."""
    cumulative: bool | None = None
    """Whether the values are cumulative counters, whose differences are the load. Inferred by default."""

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("no such time zone; use an IANA name such as Europe/Lisbon") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), name or "utf-8")
        except LookupError:
            raise ValueError("no such text encoding; use a name such as cp1252 or shift_jis") from None
        return name
