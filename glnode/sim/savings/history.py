"""The recorded load to replay, from a file, a Prometheus server or a running node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from glnode.common.errors import InputError
from glnode.daemon.client import Client, build_route
from glnode.daemon.history import MAX_WINDOW_STEPS
from glnode.daemon.sources.prometheus_client import fetch_panel
from glnode.daemon.sources.promql import PrometheusSettings
from glnode.scaling.events import Event
from glnode.series.files import read_panel
from glnode.series.observations import SECOND_US, parse_timestamp
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings, Rule
from glnode.series.table import MAX_CELLS

ProgressCallback = Callable[[str, float], None]
MINUTE_S = 60


@dataclass(frozen=True, eq=False)
class LoadHistory:
    source: str
    rows: Panel  # at the finest resolution available, down to one minute
    rules: tuple[Rule, ...]
    events: tuple[Event, ...] = ()
    notes: tuple[str, ...] = ()


def get_row_seconds(step_s: int | None) -> int:
    """Return the resolution to read for a replay at `step_s`."""
    return step_s if step_s and step_s % MINUTE_S else MINUTE_S


def read_file_history(path: Path, settings: ReadSettings, step_s: int | None) -> LoadHistory:
    row_s = get_row_seconds(step_s)
    try:
        dataset = read_panel(path, settings)
    except InputError as error:
        # Irregular rows, such as one for each request, have no step of their own.
        try:
            dataset = read_panel(path, settings, row_s)
        except InputError:
            raise error from None
    if dataset.panel.step_s < row_s:
        dataset = read_panel(path, settings, row_s)
    return LoadHistory(path.name, dataset.panel, dataset.rules, notes=dataset.notes)


def read_prometheus_history(
    sources: Sequence[PrometheusSettings], duration_s: int, end_s: int, step_s: int | None, timezone: str
) -> LoadHistory:
    """Read counters by the minute. A query is read at `step_s`, since it may depend on the step."""
    uses_queries = any(source.query for source in sources)
    row_s = step_s if step_s and uses_queries else get_row_seconds(step_s)
    end_s, duration_s = end_s // row_s * row_s, max(duration_s // row_s, 1) * row_s
    panels, rules, seen_names = [], [], set[str]()
    for source in sources:
        panel = fetch_panel(source, end_s - duration_s, end_s, row_s)
        panel = panel.select([row for row, name in enumerate(panel.names) if name not in seen_names])
        seen_names.update(panel.names)
        panels.append(panel)
        rules += [source.series_rule] * len(panel.names)
    description = ", ".join(source.counter or source.query or "" for source in sources)
    return LoadHistory(f"Prometheus: {description}", join_panels(panels, duration_s, timezone), tuple(rules))


def read_node_settings(client: Client) -> dict[str, Any]:
    """Return the node's step, time zone and policy as a settings layer."""
    state = client.get("/v1/state")
    policy = client.get("/v1/savings")["policy"]
    return {"step": state["step_seconds"], "data": {"timezone": state["timezone"]}, "policy": policy}


def read_node_history(client: Client, duration_s: int, on_progress: ProgressCallback) -> LoadHistory:
    """Read up to `duration_s` of each series, and the node's events."""
    state, summaries = client.get("/v1/state"), client.get("/v1/series")
    step_s = state["step_seconds"]
    row_s, panels, rules = get_row_seconds(step_s), [], []
    for index, summary in enumerate(summaries):
        on_progress(f"reading {summary['name']}", index / len(summaries))
        query = {"steps": min(max(duration_s // row_s, 1), MAX_WINDOW_STEPS), "step": row_s}
        history = client.get(build_route("/v1/history", summary["name"], query))
        if points := history["points"]:
            start_s = parse_timestamp(points[0]["timestamp"]) // SECOND_US
            values = np.array([[point["value"] for point in points]], float)
            panels.append(Panel((summary["name"],), start_s, history["step_seconds"], values))
            rules.append(summary["rule"])
    if not panels:
        raise InputError(f"{client.url} has no history yet. Pass --data or --prometheus instead of --url.")
    rows = _merge_uniform_steps(join_panels(panels, duration_s, state["timezone"]), step_s, rules)
    events = parse_events(client.get("/v1/events"), client.url)
    return LoadHistory(f"node {state['id']}", rows, tuple(rules), events)


def _merge_uniform_steps(rows: Panel, step_s: int, rules: Sequence[Rule]) -> Panel:
    """Return whole steps if the node has no finer data, in which case it spreads each step evenly."""
    row_count = step_s // rows.step_s
    first = -rows.start_s % step_s // rows.step_s
    aligned = rows.window(first, first + max(rows.steps - first, 0) // row_count * row_count)
    steps = aligned.values.reshape(len(rules), -1, row_count)
    if not steps.size or not np.allclose(steps, steps[..., :1], atol=0, equal_nan=True):
        return rows
    factors = np.where(np.array(rules) == "sum", row_count, 1)
    return replace(aligned, step_s=step_s, values=steps[..., 0] * factors[:, None])


def join_panels(panels: Sequence[Panel], duration_s: int, timezone: str) -> Panel:
    """Put panels of one step on a common grid, which covers at most the last `duration_s`."""
    step_s, names = panels[0].step_s, tuple(name for panel in panels for name in panel.names)
    end_s = max(panel.start_s + panel.steps * step_s for panel in panels)
    step_count = min(end_s - min(panel.start_s for panel in panels), duration_s) // step_s
    if step_count * len(names) > MAX_CELLS:
        raise InputError(f"{len(names):,} series exceed {MAX_CELLS:,} values. Pass a shorter --history.")
    start_s, row = end_s - step_count * step_s, 0
    values = np.full((len(names), step_count), np.nan)
    for panel in panels:
        offset = (panel.start_s - start_s) // step_s
        part = panel.values[:, max(-offset, 0) :]
        values[row : row + len(part), max(offset, 0) : max(offset, 0) + part.shape[1]] = part
        row += len(part)
    return Panel(names, start_s, step_s, values, timezone)


def parse_events(document: Any, source: str) -> tuple[Event, ...]:
    """Parse a list as `GET /v1/events` returns it. An `id` is optional."""
    if not isinstance(document, list) or not all(isinstance(event, dict) for event in document):
        raise InputError(f"{source}: expected a JSON array of events")
    try:
        events = [{key: value for key, value in event.items() if key != "id"} for event in document]
        return tuple(TypeAdapter(list[Event]).validate_python(events))
    except ValidationError as error:
        index, *path = error.errors()[0]["loc"]
        location = " ".join([f"event {int(index) + 1}", *map(str, path[1:])])
        raise InputError(
            f"{source}, {location}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None
