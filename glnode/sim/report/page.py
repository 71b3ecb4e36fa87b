"""What all reports share: template rendering, and charts encoded as data URLs."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
import matplotlib
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from glnode.sim.results import format_metric

TEXT_COLOUR, LABEL_COLOUR, GRID_COLOUR = "#1c2733", "#5f6f7f", "#e2e7ec"
# Okabe and Ito's palette, which stays distinct under colour blindness.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#8894a0", "#56b4e9", "#d55e00")
PAGE_WIDTH_INCHES = 10.5

_STYLE: Any = {
    "font.size": 9.5,
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # a series may be called "$x$"
    "axes.edgecolor": GRID_COLOUR,
    "axes.labelcolor": LABEL_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOUR,
    "grid.linewidth": 0.6,
    "xtick.color": LABEL_COLOUR,
    "ytick.color": LABEL_COLOUR,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "glnode",
}


def render_template(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["metric"] = format_metric
    return environment.get_template(template).render(context)


def render_chart(
    draw: Callable[..., object], *arguments: Any, height: float, width: float = PAGE_WIDTH_INCHES
) -> str:
    """Call `draw(figure, *arguments)` and return the figure as an SVG data URL. Sizes are in inches."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((width, height), layout="constrained")
        draw(figure, *arguments)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def format_axis(axis: Axis, values: list[float], name: str = "") -> None:
    """Label `axis` with `format_metric`, and make it logarithmic if `values` span more than 10x."""
    if values and 0 < 10 * min(values) < max(values):
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3) if max(values) < 1000 * min(values) else (1,)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_metric(value, name)))


def format_time_axis(axis: Axis, timezone: str = "UTC") -> None:
    locator = AutoDateLocator(ZoneInfo(timezone), minticks=3)
    axis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, ZoneInfo(timezone)))


def truncate_title(text: str, max_length: int = 90) -> str:
    return text if len(text) <= max_length else text[:max_length] + "…"
