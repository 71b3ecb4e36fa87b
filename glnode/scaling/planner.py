"""The replica policy and its dry-run account for a running node, advanced as forecasts arrive.

The state of a series advances in data time. When a forecast replaces an earlier one, the ticks between their
starts are replayed with the earlier one, as a backtest does, and added to the account. A decision replays
the ticks since then and changes nothing, so counts do not depend on when or how often they are read.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from glnode.learning.distribution import Distribution, Floats, Indices, format_quantile_name
from glnode.scaling.account import Account, Usage, count_history_ticks, measure_usage, prepend_history
from glnode.scaling.policy import STATE_SIZE, Cause, Plan, PolicyInput, ReplicaPolicy, compute_idle_thresholds
from glnode.scaling.reactive import HpaRule
from glnode.scaling.settings import PolicySettings, SeriesPolicy
from glnode.scaling.ticks import MAX_LOAD_AGE, Bounds, get_tick_seconds, sample_load
from glnode.series.settings import Rule

DRY_RUN_POLICIES = ("glnode", "hpa")


@dataclass(frozen=True, eq=False, slots=True)
class SeriesLoad:
    """One series' forecast and recent load. A `sum` series has counts per step or interval, not rates."""

    rule: Rule
    forecast: Distribution  # (horizon,): each step's peak
    forecast_start_s: int
    history: Floats  # the closed steps' peaks, which the forecast was made from
    recent: Floats  # the load by minute if that is finer than the step, else by step; NaN is a gap
    recent_start_s: int
    recent_interval_s: int
    open_value: float = 0  # the load so far in the open interval of `recent`


@dataclass(frozen=True, slots=True)
class Decision:
    replicas: int
    load: float  # the requests a second that were planned for
    capacity: float
    cause: Cause
    peak_time_s: int  # when the forecast expects `load`
    level: float
    is_stale: bool  # the source is late, so the forecast is an earlier one
    valid_until_s: int  # the next tick; a write may change the decision sooner
    timezone: str

    @property
    def reason(self) -> str:
        rate = f"{self.load:,.0f}" if self.load >= 100 else f"{self.load:.3g}"
        time = datetime.fromtimestamp(self.peak_time_s, ZoneInfo(self.timezone))
        basis = f"{rate} requests/s at {time:%H:%M} ({format_quantile_name(round(self.level, 5))})"
        explanation = {
            Cause.FORECAST: f"for {basis}" if self.replicas else "as no load is forecast",
            Cause.PRESENT_LOAD: f"for the present load of {rate} requests/s",
            Cause.NO_FORECAST: f"for the present load of {rate} requests/s with headroom, without a forecast",
            Cause.STABILIZATION: f"about to fall, for {basis}",
            Cause.MIN_REPLICAS: f"the minimum, for {basis}",
            Cause.MAX_REPLICAS: f"the maximum, which is too few for {rate} requests/s",
        }[self.cause]
        return f"{self.replicas}, {explanation}" + ("; the data is late" if self.is_stale else "")


@dataclass(eq=False, slots=True)
class _Record:
    settings: SeriesPolicy
    policy: ReplicaPolicy
    load: SeriesLoad | None = None
    state: Floats | None = None  # at the start of `load.forecast`: see `_get_state_sizes`
    state_time_s: int = 0
    usage: Floats = field(default_factory=lambda: np.zeros((len(DRY_RUN_POLICIES), len(Usage._fields))))
    accounted_until_s: int = 0


class ReplicaPlanner:
    """Use it from one thread."""

    def __init__(self, settings: PolicySettings, step_s: int, timezone: str = "UTC") -> None:
        self.settings, self.step_s, self.tick_s = settings, step_s, get_tick_seconds(step_s)
        self.since_s: int | None = None  # the first tick in the account
        self._timezone, self._baseline = timezone, HpaRule(settings.baseline_utilization)
        self._records: dict[str, _Record | None] = {}

    def get_series_policy(self, name: str) -> SeriesPolicy | None:
        """Return the settings of a stored series, or None if it has no capacity. The result is cached."""
        record = self._get_record(name)
        return record.settings if record else None

    def _get_record(self, name: str) -> _Record | None:
        if name not in self._records:
            settings = self.settings.resolve_series(name)
            if settings is None:
                self._records[name] = None
            else:
                policy = ReplicaPolicy(self.step_s, settings.startup_s, settings.unserved_penalty)
                self._records[name] = _Record(settings, policy)
        return self._records[name]

    def delete_series(self, name: str) -> None:
        self._records.pop(name, None)

    def update_loads(self, loads: Mapping[str, SeriesLoad]) -> None:
        """Take the series' latest forecasts and loads, and account for the steps that have closed."""
        updates = [(record, load) for name, load in loads.items() if (record := self._get_record(name))]
        groups = defaultdict(list)
        for record, load in updates:
            elapsed_s = load.forecast_start_s - record.state_time_s
            if elapsed_s and record.load and 0 < elapsed_s <= _get_replay_limit_s(record):
                groups[_get_group_key(record, load), elapsed_s // self.tick_s].append((record, load))
            elif elapsed_s:
                record.state = None
        for (_, tick_count), members in groups.items():
            records, new_loads = zip(*members, strict=True)
            self._advance_records(records, new_loads, tick_count)
        for record, load in updates:
            record.load, record.state_time_s = load, load.forecast_start_s

    def decide_replicas(self, names: Iterable[str], now_s: float) -> dict[str, Decision]:
        """Return the decisions at `now_s`. A series with no capacity, or no usable data, is left out."""
        tick_start_s = int(now_s // self.tick_s) * self.tick_s
        groups = defaultdict(list)
        for name in names:
            if (record := self._records.get(name)) and record.load:
                elapsed_s = tick_start_s - record.state_time_s
                tick_count = (
                    elapsed_s // self.tick_s + 1 if 0 <= elapsed_s <= _get_replay_limit_s(record) else 1
                )
                groups[_get_group_key(record, record.load), tick_count].append((name, record, record.load))
        decisions = {}
        for (_, tick_count), members in groups.items():
            group_names, records, loads = zip(*members, strict=True)
            policy = records[0].policy
            first_s = np.full(len(records), tick_start_s - (tick_count - 1) * self.tick_s)
            known, load = self._build_input(records, loads, first_s, tick_count)
            open_loads = np.array([load.open_value for load in loads]) / _get_units(records, loads)
            open_loads = np.fmax(open_loads, load[-1])
            known.present[-1] = np.fmax(known.present[-1], np.where(open_loads > 0, open_loads, np.nan))
            bounds = Bounds.from_policies([record.settings for record in records])
            plan = policy.plan_replicas(known, bounds, self._load_states(records)[0])
            rates, levels, leads = _explain_last_tick(policy, known, plan)
            columns = (array.tolist() for array in (plan.replicas[-1], rates, plan.cause[-1], levels, leads))
            for name, record, replicas, rate, cause, level, lead in zip(
                group_names, records, *columns, strict=True
            ):
                if cause != Cause.UNAVAILABLE:
                    decisions[name] = Decision(
                        replicas=int(replicas),
                        load=rate * record.settings.capacity,
                        capacity=record.settings.capacity,
                        cause=Cause(cause),
                        peak_time_s=max(record.state_time_s + lead * self.step_s, tick_start_s),
                        level=level,
                        is_stale=tick_start_s > record.state_time_s + self.step_s
                        and cause != Cause.NO_FORECAST,
                        valid_until_s=tick_start_s + self.tick_s,
                        timezone=self._timezone,
                    )
        return decisions

    def _advance_records(
        self, records: Sequence[_Record], loads: Sequence[SeriesLoad], tick_count: int
    ) -> None:
        policy, bounds = records[0].policy, Bounds.from_policies([record.settings for record in records])
        first_s = np.array([record.state_time_s for record in records])
        known, load = self._build_input(records, loads, first_s, tick_count)
        policy_state, baseline_state, *earlier_requests = self._load_states(records)
        plan = policy.plan_replicas(known, bounds, policy_state)
        baseline, baseline_state = self._baseline.simulate(known.present, bounds, self.tick_s, baseline_state)
        # A tick is accounted once, even if its steps are rewritten or ignored later.
        times_s = first_s + self.tick_s * np.arange(tick_count)[:, None]
        load = np.where(times_s >= [record.accounted_until_s for record in records], load, np.nan)
        states, usages = [plan.state, baseline_state], []
        for replicas, earlier in zip((plan.replicas, baseline), earlier_requests, strict=True):
            requests = prepend_history(replicas, policy.startup_s, self.tick_s, earlier)
            usages.append(measure_usage(requests, load, known.present, policy.startup_s, self.tick_s))
            states.append(requests[tick_count:])
        rows = np.concatenate(states).T, np.moveaxis(np.array(usages), -1, 0)
        for record, state, usage in zip(records, *rows, strict=True):
            record.state, record.usage = state.copy(), record.usage + usage
            record.accounted_until_s = max(
                record.accounted_until_s, record.state_time_s + tick_count * self.tick_s
            )
        self.since_s = min(int(first_s.min()), self.since_s or 2**62)

    def _get_state_sizes(self, policy: ReplicaPolicy) -> list[int]:
        """Return the rows of each part of a state: the policy's, the baseline's, and the requests of each."""
        history_count = count_history_ticks(policy.startup_s, self.tick_s)
        baseline_size = len(self._baseline.create_state(np.zeros(0), self.tick_s))
        return [STATE_SIZE, baseline_size, history_count, history_count]

    def _load_states(self, records: Sequence[_Record]) -> list[Floats]:
        sizes = self._get_state_sizes(records[0].policy)
        blank = np.full(sum(sizes), np.nan)
        states = np.array([blank if record.state is None else record.state for record in records])
        return np.split(states.T, np.cumsum(sizes[:-1]))

    def _build_input(
        self, records: Sequence[_Record], loads: Sequence[SeriesLoad], first_s: Indices, tick_count: int
    ) -> tuple[PolicyInput, Floats]:
        """Return the input from the stored forecasts and the values in `loads`, and the load of each tick."""
        interval_s = loads[0].recent_interval_s
        times_s = first_s + self.tick_s * np.arange(tick_count)[:, None]
        window_start_s = (first_s // interval_s - MAX_LOAD_AGE) * interval_s
        width = MAX_LOAD_AGE + math.ceil(tick_count * self.tick_s / interval_s) + 1
        recent = np.full((len(loads), width), np.nan)
        for values_row, load, start_s in zip(recent, loads, window_start_s.tolist(), strict=True):
            offset = (start_s - load.recent_start_s) // interval_s
            values = load.recent[max(offset, 0) : max(offset + width, 0)]
            values_row[max(-offset, 0) : max(-offset, 0) + len(values)] = values
        actual, present = sample_load(
            recent.T / _get_units(records, loads), interval_s, times_s - window_start_s
        )

        sources = [record.load for record in records if record.load]
        units = _get_units(records, sources, self.step_s)
        forecasts = Distribution(
            np.array([source.forecast.mean for source in sources]) / units[:, None],
            np.array([source.forecast.knots for source in sources]) / units[:, None, None],
        )
        thresholds = np.zeros(len(records))
        for row, (record, source) in enumerate(zip(records, sources, strict=True)):
            if not record.settings.min_replicas and len(source.history):
                thresholds[row] = compute_idle_thresholds(source.history / units[row], self.step_s)[-1]
        ages_s = times_s - [record.state_time_s for record in records]
        return PolicyInput(forecasts, np.arange(len(records)), ages_s, present, thresholds), actual

    def get_accounts(self) -> dict[str, dict[str, Account]]:
        """Return each series' account for each of `DRY_RUN_POLICIES`."""
        return {
            name: {
                policy: Account.from_usage(usage, record.settings)
                for policy, usage in zip(DRY_RUN_POLICIES, record.usage.tolist(), strict=True)
            }
            for name, record in self._records.items()
            if record and record.accounted_until_s
        }

    def export_state(self) -> dict[str, Any]:
        """Return the accounts and the policy's state as JSON values."""
        series = {
            name: {
                "capacity": record.settings.capacity,
                "startup_s": record.settings.startup_s,
                "usage": record.usage.tolist(),
                "accounted_until_s": record.accounted_until_s,
                "state": None if record.state is None else record.state.tolist(),
                "state_time_s": record.state_time_s,
            }
            for name, record in self._records.items()
            if record and record.accounted_until_s
        }
        return {"since_s": self.since_s, "baseline": self._get_baseline_key(), "series": series}

    def import_state(self, exported: Mapping[str, Any]) -> None:
        """Restore `export_state`. An account restarts if its capacity, start-up time or baseline changed."""
        if exported["baseline"] != self._get_baseline_key():
            return
        for name, saved in exported["series"].items():
            record = self._get_record(name)
            if record and (record.settings.capacity, record.settings.startup_s) == (
                saved["capacity"],
                saved["startup_s"],
            ):
                record.usage, record.accounted_until_s = np.array(saved["usage"]), saved["accounted_until_s"]
                self.since_s = exported["since_s"]
                if len(saved["state"] or ()) == sum(self._get_state_sizes(record.policy)):
                    record.state, record.state_time_s = np.array(saved["state"]), saved["state_time_s"]

    def _get_baseline_key(self) -> list[float]:
        return [self.settings.baseline_utilization, self.tick_s]


def _explain_last_tick(
    policy: ReplicaPolicy, known: PolicyInput, plan: Plan
) -> tuple[Floats, Floats, Indices]:
    """Return the load that each count is for, with its quantile level and its lead in the forecast."""
    cause, present = plan.cause[-1], known.present[-1]
    is_capped = cause == Cause.MAX_REPLICAS
    latest = replace(known, forecast_age_s=known.forecast_age_s[-1:])
    [levels], [loads], [leads] = policy.find_covered_peaks(
        latest, np.where(is_capped, np.inf, plan.replicas[-1:])
    )
    loads = np.where(is_capped, np.fmax(loads, present), loads)
    return (
        np.where((cause == Cause.PRESENT_LOAD) | (cause == Cause.NO_FORECAST), present, loads),
        levels,
        leads,
    )


def _get_replay_limit_s(record: _Record) -> int:
    assert record.load
    return record.policy.get_validity_seconds(len(record.load.forecast.mean))


def _get_group_key(record: _Record, load: SeriesLoad) -> tuple[float, ...]:
    """Return what the series of one batch share."""
    assert record.load
    settings = record.settings
    return (
        settings.startup_s,
        settings.unserved_penalty,
        len(record.load.forecast.mean),
        load.recent_interval_s,
    )


def _get_units(
    records: Sequence[_Record], loads: Sequence[SeriesLoad], interval_s: int | None = None
) -> Floats:
    """Return the value that one replica serves in `interval_s`, by default in an interval of `recent`."""
    return np.array(
        [
            record.settings.capacity * ((interval_s or load.recent_interval_s) if load.rule == "sum" else 1)
            for record, load in zip(records, loads, strict=True)
        ]
    )
