"""A running node's HTTP API, with pandas frames in and out."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from glnode.daemon import DEFAULT_PORT
from glnode.daemon.client import Client as HttpClient
from glnode.daemon.client import build_route
from glnode.learning.distribution import format_quantile_name
from glnode.library.forecasting import parse_levels
from glnode.library.frames import FrameError, FrameRows, parse_frame
from glnode.library.time_grid import Frequency, parse_frequency
from glnode.series.cadence import detect_cadence_us
from glnode.series.observations import SECOND_US
from glnode.series.settings import Rule

_BATCH_ROWS = 50_000
_MIN_SPACING_EVIDENCE = 8  # rows

Time = date | str


@dataclass(frozen=True)
class WriteSummary:
    accepted: int
    """The number of points that the node stored."""
    skipped: int
    """The number of points that it did not store, for the reasons in `notes`."""
    notes: tuple[str, ...]


class Client:
    """A connection to one node. Times in results are in UTC.

    `url`, `token` and `ca_file` default to `GLNODE_URL`, `GLNODE_TOKEN` and `GLNODE_CA_FILE`. An error
    response raises `glnode.daemon.client.ApiError`, and an unreachable node its base class `InputError`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | Path | None = None,
        timeout_s: float = 120,
    ) -> None:
        url = url or os.environ.get("GLNODE_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        ca_file = ca_file or os.environ.get("GLNODE_CA_FILE")
        token = token or os.environ.get("GLNODE_TOKEN")
        self._http = HttpClient(url, token, timeout_s, Path(ca_file) if ca_file else None)

    def __repr__(self) -> str:
        return f"Client({self._http.url!r})"

    def add_observations(
        self,
        frame: pd.DataFrame | pd.Series,
        *,
        rule: Rule | None = None,
        interval: Frequency | None = None,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
    ) -> WriteSummary:
        """Store a wide or long frame. NaN is not sent, and repeating a call changes nothing.

        `rule` is `"sum"` for counts or `"mean"` for rates per second. `interval` is the time that each row
        covers, such as `"h"`. Times with no zone are in the node's `data.timezone`.
        """
        rows = parse_frame(frame, id_col, time_col, target_col)
        times = rows.times.to_timestamp() if isinstance(rows.times, pd.PeriodIndex) else rows.times
        if not isinstance(times, pd.DatetimeIndex):
            raise FrameError("the times are integers. Convert them with pandas.to_datetime.")
        options: dict[str, Any] = {"rule": rule} if rule else {}
        if interval is not None:
            options["interval"] = parse_frequency(interval, "interval")
        else:
            self._check_spacing(rows, times)
        names = np.array([str(name) for name in rows.ids], object)
        instants = times.as_unit("us").asi8.astype("datetime64[us]")
        observed, responses = np.flatnonzero(rows.values >= 0), []
        for start in range(0, len(observed), _BATCH_ROWS):
            batch = observed[start : start + _BATCH_ROWS]
            texts = np.datetime_as_string(instants[batch], timezone="UTC" if times.tz else "naive")
            columns = names[rows.codes[batch]], texts.tolist(), rows.values[batch].tolist()
            observations = [
                {"series": name, "timestamp": time, "value": value}
                for name, time, value in zip(*columns, strict=True)
            ]
            responses.append(
                self._http.send("POST", "/v1/observations", {"observations": observations, **options})
            )
        return _summarize_writes(responses)

    def import_file(self, path: str | Path, **options: Any) -> WriteSummary:
        """Upload a data file. `options` are those of `glnode ingest`, such as `timezone="Europe/Lisbon"`."""
        route = build_route("/v1/import", query={"name": Path(path).name[-255:], **options})
        with Path(path).open("rb") as file:
            return _summarize_writes([self._http.send("POST", route, file)])

    def list_series(self) -> pd.DataFrame:
        """Return one row for each series, with its rule, range, forecast method and recent error."""
        columns = [
            "name",
            "rule",
            "steps",
            "first",
            "last",
            "last_value",
            "method",
            "stale",
            "error",
            "naive_error",
        ]
        return _build_frame(self._http.get("/v1/series"), columns, {"name": "unique_id"}, ["first", "last"])

    def delete_series(self, series: Hashable, *, start: Time | None = None, end: Time | None = None) -> None:
        """Delete a series, or only its observations from `start` and before `end`."""
        query = {"from": _format_time(start), "to": _format_time(end)}
        self._http.send("DELETE", build_route("/v1/series", str(series), query))

    def get_history(self, series: Hashable | None = None, steps: int = 168) -> pd.DataFrame:
        """Return the last `steps` closed steps of one series, or of all, as `unique_id`, `ds` and `y`."""
        names = self.list_series()["unique_id"] if series is None else [series]
        histories = [
            self._http.get(build_route("/v1/history", str(name), {"steps": steps})) for name in names
        ]
        return _build_point_frame(histories, ["value"], []).rename(columns={"value": "y"})

    def get_forecast(
        self,
        series: Hashable | None = None,
        horizon: int | None = None,
        quantiles: Iterable[float] | float | None = None,
    ) -> pd.DataFrame:
        """Return the forecast of one series, or of all: the columns of `forecast`, `method` and `stale`."""
        levels = parse_levels(quantiles)
        query = {"horizon": horizon, "quantiles": ",".join(map(str, levels))}
        if series is None:
            forecasts = self._http.get(build_route("/v1/forecasts", query=query))
        else:
            forecasts = [self._http.get(build_route("/v1/forecast", str(series), query))]
        return _build_point_frame(
            forecasts, ["mean", *map(format_quantile_name, levels)], ["method", "stale"]
        )

    def get_replicas(self, series: Hashable | None = None) -> pd.DataFrame:
        """Return the replica count of one series, or of all. If it is missing, `reason` says why."""
        if series is None:
            response = self._http.get("/v1/replicas")
            unavailable = [
                {"series": name, "reason": cause} for name, cause in response["unavailable"].items()
            ]
            records = sorted(response["replicas"] + unavailable, key=lambda record: record["series"])
        else:
            records = [self._http.get(build_route("/v1/replicas", str(series)))]
        columns = ["series", "replicas", "load", "capacity", "stale", "reason"]
        frame = _build_frame(records, columns, {"series": "unique_id"}, [])
        return frame.astype({"replicas": "Int64", "load": float, "capacity": float, "stale": "boolean"})

    def get_savings(self) -> dict[str, Any]:
        """Return the response of `/v1/savings`: the dry-run account of the policy and its baseline."""
        return dict(self._http.get("/v1/savings"))

    def add_event(self, kind: Literal["ignore", "planned", "holidays"], **fields: Any) -> str:
        """Store an event and return its id. `fields` are those of `POST /v1/events`, such as `start`."""
        body = {
            key: _format_time(value) if isinstance(value, date) else value for key, value in fields.items()
        }
        return str(self._http.send("POST", "/v1/events", {"kind": kind, **body})["id"])

    def list_events(self) -> pd.DataFrame:
        columns = [
            "id",
            "kind",
            "series",
            "start",
            "end",
            "factor",
            "floor",
            "country",
            "subdivision",
            "note",
        ]
        return _build_frame(self._http.get("/v1/events"), columns, {}, ["start", "end"])

    def delete_event(self, event_id: str) -> None:
        self._http.send("DELETE", build_route("/v1/events", event_id))

    def get_status(self) -> dict[str, Any]:
        """Return the response of `/v1/state`: the node's step, model, gossip and open errors."""
        return dict(self._http.get("/v1/state"))

    def _check_spacing(self, rows: FrameRows, times: pd.DatetimeIndex) -> None:
        """Reject rows that are further apart than the node's step: each would be one step's load."""
        times_us = np.unique(times.as_unit("us").asi8[rows.codes == np.bincount(rows.codes).argmax()])
        if len(times_us) >= _MIN_SPACING_EVIDENCE:
            spacing_s, step_s = detect_cadence_us(times_us) // SECOND_US, self.get_status()["step_seconds"]
            if spacing_s > step_s:
                raise FrameError(
                    f"frame has a row every {spacing_s} s, but the node's step is {step_s} s. "
                    f"Pass the time that each row covers, such as interval='{spacing_s}s'."
                )


def _format_time(time: Time | None) -> str | None:
    return time.isoformat() if isinstance(time, date) else time


def _summarize_writes(responses: list[dict[str, Any]]) -> WriteSummary:
    accepted, skipped = (sum(response[key] for response in responses) for key in ("accepted", "skipped"))
    notes = dict.fromkeys(note for response in responses for note in response["notes"])
    return WriteSummary(accepted, skipped, tuple(notes))


def _build_frame(
    records: list[dict[str, Any]], columns: list[str], new_names: dict[str, str], time_columns: list[str]
) -> pd.DataFrame:
    frame = pd.DataFrame(records, columns=columns)
    times = {name: pd.to_datetime(frame[name], format="ISO8601", utc=True) for name in time_columns}
    return frame.assign(**times).rename(columns=new_names)


def _build_point_frame(
    responses: list[dict[str, Any]], numbers: list[str], fields: list[str]
) -> pd.DataFrame:
    """Return one row for each of the responses' points, with its `numbers` and its response's `fields`."""
    records = [{**response, **point} for response in responses for point in response["points"]]
    columns = ["series", "timestamp", *numbers, *fields]
    frame = _build_frame(records, columns, {"series": "unique_id", "timestamp": "ds"}, ["timestamp"])
    return frame.astype(dict.fromkeys(numbers, float))
