"""The output of `testbed up`: a live table on a terminal, and a periodic summary line otherwise."""

import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from glnode.testbed.status import NodeStatus, build_table, format_number, format_summary

_LINE_INTERVAL_S = 5


class Display:
    def __init__(self, *, stderr: bool = False, show_progress: bool = True) -> None:
        self._shows_progress = show_progress
        self._console = Console(stderr=stderr, highlight=False)
        # With no thread to refresh it, the process stays safe to fork.
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._started_s = time.monotonic()
        self._next_line_s = float(_LINE_INTERVAL_S)

    @contextmanager
    def show_live(self) -> Iterator[None]:
        self._started_s = time.monotonic()
        if self._shows_progress and self._console.is_interactive:
            with self._live:
                yield
        else:
            yield

    def print_line(self, text: str = "") -> None:
        self._console.print(Text(text), soft_wrap=True)

    def print_field(self, label: str, text: str) -> None:
        line = f"{label:7}{text}"
        if self._console.is_terminal:
            line = textwrap.fill(line, self._console.width, subsequent_indent=7 * " ", break_on_hyphens=False)
        self.print_line(line)

    def print_event(self, text: str) -> None:
        self.print_line(self._prefix_elapsed(text))

    def show_progress(self, fleet: Sequence[NodeStatus]) -> None:
        elapsed_s = time.monotonic() - self._started_s
        if self._live.is_started:
            # The summary comes first, since a large fleet's table is cut off at the foot of the screen.
            self._live.update(
                Group(Text(self._prefix_elapsed(format_summary(fleet))), "", build_table(fleet)), refresh=True
            )
        elif self._shows_progress and elapsed_s >= self._next_line_s:
            self._next_line_s = elapsed_s + _LINE_INTERVAL_S
            self.print_event(format_summary(fleet))

    def print_forecast(self, node: str, forecast: Mapping[str, Any]) -> None:
        self.print_line(f"{node}'s forecast for {forecast['series']} ({forecast['method']}):")
        for point in forecast["points"][:3]:
            band = (
                ""
                if point["q10"] is None
                else f"  (80% band {format_number(point['q10'])} to {format_number(point['q90'])})"
            )
            self.print_line(f"  {point['timestamp']}  {format_number(point['mean']):>8}{band}")
        self.print_line()

    def print_result(self, fleet: Sequence[NodeStatus]) -> None:
        self._console.print(build_table(fleet))
        self.print_line(f"\n{format_summary(fleet)}")
        if fleet[0].model is None:
            self.print_line(
                "Error: recent mean absolute error, one step ahead. Naive: repeat the last value."
            )

    def _prefix_elapsed(self, text: str) -> str:
        return f"{time.monotonic() - self._started_s:4.0f} s  {text}"
