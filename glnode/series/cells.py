"""Escape user text in CSV output, so that a spreadsheet does not evaluate it as a formula."""

import re

# Leading apostrophes match too, so that a name that starts with one survives a round trip.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def escape_cell(name: str) -> str:
    """Return `name`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{name}" if _FORMULA.match(name) else name


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
