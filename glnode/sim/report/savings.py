"""The report.html of `glnode savings`, written for a reader who decides and does not operate."""

import json
from collections import Counter
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from glnode.learning.distribution import Floats
from glnode.scaling.account import Account
from glnode.scaling.settings import PolicySettings
from glnode.sim.report.page import (
    PALETTE,
    format_axis,
    format_time_axis,
    render_chart,
    render_template,
    truncate_title,
)
from glnode.sim.savings.results import (
    MIN_GAIN,
    POLICY_LABELS,
    CurvePoint,
    Replay,
    Savings,
    compute_saving,
    describe_duration,
    format_amount,
    format_percentage,
    select_distinct_policies,
)

MAX_CHART_SERIES, MAX_CHART_POINTS = 8, 480
_COLOURS = {"glnode": PALETTE[0], "hpa": PALETTE[1], "keda": PALETTE[3], "knative": PALETTE[2]}
_LOAD_COLOUR, _SAVING_COLOUR = "#c3ccd5", "#fbe9c6"
_MIN_UNSERVED_FRACTION = 1e-5  # where the logarithmic axis puts 0


def render_report(replay: Replay) -> str:
    savings = replay.savings
    names = list(savings.series)
    by_size = sorted(names, key=lambda name: -savings.series[name].policies[savings.baseline].replica_hours)
    chart_columns = [names.index(name) for name in by_size[:MAX_CHART_SERIES]]
    duration_s = len(replay.times_s) * replay.tick_s
    start, end = (
        datetime.fromtimestamp(time_s, UTC).astimezone(ZoneInfo(replay.timezone))
        for time_s in (int(replay.times_s[0]), int(replay.times_s[0]) + duration_s)
    )
    series_height = 0.5 + 1.7 * ((len(chart_columns) + 1) // 2)
    return render_template(
        "savings.html",
        savings=savings,
        account=savings.total["glnode"],
        reference=savings.total[savings.baseline],
        baseline_label=POLICY_LABELS[savings.baseline],
        labels={name: POLICY_LABELS[name] for name in select_distinct_policies(savings)},
        series={name: savings.series[name] for name in by_size},
        period=f"{start.day} {start:%b %Y %H:%M} to {end.day} {end:%b %Y %H:%M} {replay.timezone}",
        months=duration_s / (30 * 86_400),
        min_gain=MIN_GAIN,
        verdicts=_summarize_verdicts(savings),
        equivalent=_find_equivalent_target(savings),
        alternative=_find_matching_penalty(savings),
        total_chart=render_chart(_draw_total, replay, height=3.0),
        tradeoff_chart=render_chart(_draw_tradeoff, savings, height=3.4),
        series_chart=len(names) > 1
        and render_chart(_draw_series, replay, chart_columns, height=series_height),
        chart_count=len(chart_columns),
        config=format_config(replay.settings, savings.step_seconds),
        get_colour=_get_colour,
        compute_saving=compute_saving,
        percentage=format_percentage,
        amount=format_amount,
        duration=describe_duration,
    )


def _get_colour(policy: str) -> str:
    return _COLOURS[policy.removesuffix("_tuned")]


def _summarize_verdicts(savings: Savings) -> str:
    counts = Counter[str](entry.verdict for entry in savings.series.values())
    labels = {"cheaper": "cheaper", "more_reliable": "more reliable", "no_gain": "with no gain"}
    return ", ".join(f"{counts[verdict]:,} {label}" for verdict, label in labels.items() if counts[verdict])


def _find_equivalent_target(savings: Savings) -> tuple[float, float] | None:
    """Return the baseline's utilization target with glnode's unserved load, and the saving against it."""
    account, points = savings.total["glnode"], savings.curves[savings.baseline]  # by falling target
    unserved = np.array([point.account.unserved_requests for point in points])
    if not len(matches := np.flatnonzero(unserved <= account.unserved_requests)):
        return None
    # Interpolate, since the next target on the grid would overstate the saving.
    indices = [matches[0], max(matches[0] - 1, 0)]
    target, hours = (
        float(np.interp(np.log1p(account.unserved_requests), np.log1p(unserved[indices]), values))
        for values in zip(
            *((points[i].setting, points[i].account.replica_hours) for i in indices), strict=True
        )
    )
    return target, 1 - account.replica_hours / hours if hours else 0


def _find_matching_penalty(savings: Savings) -> CurvePoint | None:
    """Return the cheapest penalty that is as reliable as the baseline, if that is worth suggesting."""
    account, reference = savings.total["glnode"], savings.total[savings.baseline]
    points = [
        point
        for point in savings.curves["glnode"]
        if point.account.unserved_requests <= reference.unserved_requests
    ]
    best = min(points, key=lambda point: point.account.replica_hours, default=None)
    if best is None or compute_saving(best.account, reference) < MIN_GAIN:
        return None
    is_less_reliable = account.unserved_requests > reference.unserved_requests
    return best if is_less_reliable or compute_saving(best.account, account) > 3 * MIN_GAIN else None


def format_config(settings: PolicySettings, step_s: int) -> str:
    """Return the TOML that makes a node decide as the replay did."""

    def format_table(heading: str, values: dict[str, Any]) -> list[str]:
        if "startup" in values:
            values["startup"] = _format_seconds(values["startup"])
        return ["", f"[{heading}]", *(f"{key} = {_format_toml(value)}" for key, value in values.items())]

    is_default = settings.baseline_utilization == PolicySettings().baseline_utilization
    excluded = {"series", *["currency"] * (settings.price is None), *["baseline_utilization"] * is_default}
    lines = [f'step = "{_format_seconds(step_s)}"']
    lines += format_table("policy", settings.model_dump(exclude=excluded, exclude_none=True))
    for pattern, override in settings.series.items():
        lines += format_table(
            f"policy.series.{_format_toml(pattern)}", override.model_dump(exclude_none=True)
        )
    return "\n".join(lines)


def _format_seconds(duration_s: float) -> str:
    return f"{duration_s:g}s" if duration_s % 60 else f"{duration_s / 60:g}m"


def _format_toml(value: Any) -> str:
    return json.dumps(
        int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False
    )


def _average_buckets(values: Floats) -> Floats:
    """Return at most MAX_CHART_POINTS means of consecutive ticks. The mean preserves the cost."""
    starts = np.arange(0, len(values), -(-len(values) // MAX_CHART_POINTS))
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=float)
    return np.add.reduceat(np.nan_to_num(values), starts, dtype=float) / np.where(counts, counts, np.nan)


def _draw_replicas(axis: Axes, replay: Replay, columns: list[int], ticks: slice) -> None:
    is_known = ~np.isnan(replay.load[ticks][:, columns])

    def average_total(values: Floats) -> Floats:
        totals = np.where(is_known, values[ticks][:, columns], 0).sum(1)
        return _average_buckets(np.where(is_known.any(1), totals, np.nan))

    baseline = replay.savings.baseline
    times: Any = _average_buckets(replay.times_s[ticks].astype(float)).astype("datetime64[s]")
    planned, reactive = average_total(replay.replicas["glnode"]), average_total(replay.replicas[baseline])
    axis.fill_between(times, average_total(replay.load), color=_LOAD_COLOUR, lw=0, label="load, in replicas")
    axis.fill_between(times, planned, np.fmax(planned, reactive), color=_SAVING_COLOUR, lw=0, label="saved")
    axis.plot(times, reactive, color=_COLOURS[baseline], linewidth=1.1, label=POLICY_LABELS[baseline])
    axis.plot(times, planned, color=_COLOURS["glnode"], linewidth=1.3, label="glnode")
    axis.margins(x=0)
    axis.set_ylim(bottom=0)
    format_axis(axis.yaxis, [])
    format_time_axis(axis.xaxis, replay.timezone)


def _draw_total(figure: Figure, replay: Replay) -> None:
    axis = figure.subplots()
    _draw_replicas(axis, replay, list(range(replay.load.shape[1])), slice(None))
    axis.set_ylabel("Replicas")
    figure.legend(loc="outside upper right", ncols=4, reverse=True)


def _draw_series(figure: Figure, replay: Replay, columns: list[int]) -> None:
    names, half_day = list(replay.savings.series), max(43_200 // replay.tick_s, 1)
    axes = figure.subplots((len(columns) + 1) // 2, 2, squeeze=False).ravel()
    for axis, column in zip(axes, columns, strict=False):
        first = int(np.nanargmax(replay.load[:, column])) - half_day
        first = max(min(first, len(replay.load) - 2 * half_day), 0)
        _draw_replicas(axis, replay, [column], slice(first, first + 2 * half_day))
        axis.set_title(truncate_title(names[column], 45))
        axis.xaxis.get_offset_text().set_fontsize(8)
    for axis in axes[len(columns) :]:
        axis.set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, reverse=True)


def _draw_tradeoff(figure: Figure, savings: Savings) -> None:
    has_price = all(entry.policies["glnode"].cost is not None for entry in savings.series.values())

    def locate_accounts(*accounts: Account) -> Floats:
        return np.array(
            [
                (
                    max(each.unserved_fraction, _MIN_UNSERVED_FRACTION),
                    each.cost if has_price else each.replica_hours,
                )
                for each in accounts
            ]
        ).T

    axis, policies = figure.subplots(), select_distinct_policies(savings)
    for name in policies:
        colour, is_tuned = _get_colour(name), name.endswith("_tuned")
        if not is_tuned:
            curve = locate_accounts(*(point.account for point in savings.curves[name]))
            axis.plot(*curve, color=colour, linewidth=2 if name == "glnode" else 1.2, alpha=0.6)
        axis.plot(
            *locate_accounts(savings.total[name]),
            "D" if is_tuned else "o",
            color=colour,
            markerfacecolor="white" if is_tuned else colour,
            markersize=12 if name == "glnode" else 7 if is_tuned else 9,
            markeredgewidth=1.6,
            label=POLICY_LABELS[name],
            zorder=4 if name == "glnode" else 3,
        )
    fractions, costs = locate_accounts(*(savings.total[name] for name in policies))
    axis.set(xscale="log", xlim=(fractions.min() / 4, min(fractions.max() * 4, 1.5)))
    axis.set_ylim(costs.min() * 0.6, max(costs.max() * 1.3, 1e-9))
    axis.set_xlabel("Requests unserved (further left is more reliable)")
    axis.set_ylabel(f"Cost, {savings.currency}" if has_price else "Replica-hours")
    axis.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if fractions.max() < 30 * fractions.min() else (1,))
    )
    axis.xaxis.set_major_formatter(FuncFormatter(lambda fraction, _: format_percentage(fraction)))
    axis.xaxis.set_minor_formatter(NullFormatter())
    format_axis(axis.yaxis, [])
    figure.legend(loc="outside right upper", labelspacing=1)
