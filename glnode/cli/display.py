"""Progress bars and tables in the terminal. rich is slow to load, so commands import this as they run."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from glnode.cli.options import print_json

if TYPE_CHECKING:
    from glnode.sim.results import Backtest


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback of a stage's name and completed fraction. The bar needs a terminal on stderr."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("starting", total=1.0)
        # rich stops the clock of a task that reaches its total.
        yield lambda stage, fraction: progress.update(task, description=stage, completed=min(fraction, 0.999))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> None:
    """The first `labels` columns are text, and the others are numbers. No cell is truncated."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def print_backtest(result: "Backtest", out: Path, as_json: bool) -> None:
    from glnode.sim.results import SUMMARY

    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)
    if as_json:
        print_json(result.metrics)
        return
    print(f"{result.sites.source}: {result.description}\n{result.sites.credit}".strip(), end="\n\n")
    print_table(["Method", *(heading for heading, _ in SUMMARY)], result.summary())
    print(f"\nWrote metrics.json, forecasts.csv and report.html in {out}")
