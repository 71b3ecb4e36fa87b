"""A sweep's report.html."""

from dataclasses import replace

from matplotlib.figure import Figure

from glnode.sim.report.page import PALETTE, format_axis, render_chart, render_template
from glnode.sim.sweep.plan import Point, SweepPlan
from glnode.sim.sweep.summary import Row, build_table

MAX_CHART_ROWS = 100


def render_report(plan: SweepPlan, rows: list[Row]) -> str:
    charts = {}
    for name in plan.figures:
        measured = [row for row in rows if name in row.figures]
        if lines := _group_lines(measured):
            charts[name] = render_chart(_draw_lines, lines, measured, name, height=3.4)
        elif 0 < len(measured) <= MAX_CHART_ROWS:
            charts[name] = render_chart(_draw_dots, measured, name, height=0.9 + 0.3 * len(measured))
    headings, cells = build_table(plan, rows)
    return render_template("sweep.html", title=plan.title, headings=headings, cells=cells, charts=charts)


def _group_lines(rows: list[Row]) -> dict[str, list[Row]]:
    """Group rows that differ only in their last setting, if that is the same numeric one in all rows."""
    varied = [row for row in rows if row.point.values]
    last_settings = [list(row.point.values.items())[-1] for row in varied]
    if len({path for path, _ in last_settings}) != 1 or any(
        type(value) not in (int, float) for _, value in last_settings
    ):
        return {}
    lines: dict[str, list[Row]] = {}
    for row in varied:
        rest = replace(row.point, values=dict(list(row.point.values.items())[:-1]))
        lines.setdefault(_format_label(rest, row.method), []).append(row)
    return lines if len(lines) + len(rows) - len(varied) <= len(PALETTE) else {}


def _format_label(point: Point, method: str) -> str:
    return f"{method}: {point.label}" if point.case or point.values else method


def _draw_lines(figure: Figure, lines: dict[str, list[Row]], rows: list[Row], name: str) -> None:
    axis, colours = figure.subplots(), iter(PALETTE)
    for label, line in lines.items():
        path = list(line[0].point.values)[-1]
        line = sorted(line, key=lambda row: row.point.values[path])
        positions = [row.point.values[path] for row in line]
        means, margins = _get_estimates(line, name)
        axis.errorbar(positions, means, margins, fmt="o-", color=next(colours), capsize=3, ms=4, label=label)
        axis.set_xlabel(path)
    for row in rows:
        if not row.point.values:
            label = _format_label(row.point, row.method)
            axis.axhline(row.figures[name].mean, color=next(colours), linestyle="--", label=label)
    axis.set_ylim(bottom=0)  # otherwise a flat line looks like a trend
    format_axis(axis.yaxis, [], name)
    figure.legend(loc="outside right upper")


def _draw_dots(figure: Figure, rows: list[Row], name: str) -> None:
    axis = figure.subplots()
    means, margins = _get_estimates(rows, name)
    axis.errorbar(means, range(len(rows)), xerr=margins, fmt="o", color=PALETTE[0], capsize=3, ms=5)
    axis.set_yticks(range(len(rows)), [_format_label(row.point, row.method) for row in rows])
    axis.set_ylim(len(rows) - 0.5, -0.5)
    format_axis(axis.xaxis, [], name)


def _get_estimates(rows: list[Row], name: str) -> tuple[list[float], list[float]]:
    return [row.figures[name].mean for row in rows], [row.figures[name].margin or 0.0 for row in rows]
