"""Prepares the output directory of a report."""

import tempfile
from pathlib import Path


def prepare_output(out: Path) -> None:
    """Fail before the work, rather than after it, if a report cannot be written in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=out):
        pass
