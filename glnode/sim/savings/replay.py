"""Replay a load history under every policy, a few series at a time, and total the accounts."""

import multiprocessing
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glnode.common.errors import InputError
from glnode.learning.distribution import Floats, Indices
from glnode.learning.factory import make_forecaster
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Weights
from glnode.scaling.account import Account, Usage, sum_accounts
from glnode.scaling.events import EventCalendar, IgnoreEvent
from glnode.scaling.policy import ReplicaPolicy
from glnode.scaling.settings import MAX_REPLICAS, PolicySettings, SeriesPolicy
from glnode.scaling.ticks import Bounds, get_tick_seconds, sample_load
from glnode.series.observations import format_times, quote_text
from glnode.series.panel import Panel
from glnode.sim.savings.baselines import AUTOSCALERS, UTILIZATIONS, RuleSettings, Workload, replay_baselines
from glnode.sim.savings.history import MINUTE_S, LoadHistory, ProgressCallback
from glnode.sim.savings.policy_replay import ForecastReplay, aggregate_steps, train_weights
from glnode.sim.savings.results import (
    POLICY_LABELS,
    CurvePoint,
    Replay,
    Savings,
    SeriesSavings,
    assess_series,
    compute_saving,
    describe_duration,
    summarize_totals,
)

HISTORY_FRACTION = 0.8  # by default, these first rows are only history and the others are scored
DEFAULT_UPDATE_COUNT = 60
PENALTIES = (3, 10, 30, 100, 300, 1000, 3000)
MAX_TICKS, MAX_SERIES_TICKS = 600_000, 20_000_000
_BATCH_TICKS = 120_000  # series times ticks in one batch, which bounds memory


@dataclass(frozen=True)
class ReplayOptions:
    policy: PolicySettings
    learning: LearningSettings = LearningSettings()  # noqa: RUF009 (frozen)
    step_s: int | None = None  # by default, that of the rows
    start_s: int | None = None
    baseline: str | None = None  # by default the HPA, or KEDA if a series may scale to zero
    weights: Weights | None = None  # by default, the pretrained ones after `update_count` updates
    update_count: int = 0  # on the rows before `start_s`
    process_count: int = 1


class _Batch(NamedTuple):
    history: LoadHistory
    policies: list[SeriesPolicy]
    options: ReplayOptions
    times_s: Indices


@dataclass(frozen=True, eq=False)
class _SeriesResult:
    load: Floats
    replicas: dict[str, Floats]
    accounts: dict[str, Account]
    curves: dict[str, list[Account]]
    tuned_settings: dict[str, RuleSettings]


def replay_history(
    history: LoadHistory, options: ReplayOptions, on_progress: ProgressCallback = lambda stage, fraction: None
) -> Replay:
    """Each count depends only on earlier rows. The baselines named `*_tuned` are the exception."""
    rows, settings = history.rows, options.policy
    step_s = options.step_s or rows.step_s
    _validate_step(step_s, rows.step_s)
    tick_s = get_tick_seconds(step_s)
    times_s = _select_ticks(rows, options.start_s, tick_s)
    policies, notes = _select_series(history, settings, int(times_s[0]))
    if len(times_s) > MAX_TICKS or len(times_s) * len(policies) > MAX_SERIES_TICKS:
        raise InputError(
            f"{len(policies):,} series for {len(times_s):,} decisions exceed the limit of {MAX_TICKS:,} "
            f"for a series and {MAX_SERIES_TICKS:,} in all. Pass a later --from."
        )
    if options.weights is None:
        on_progress("training on the earlier rows", 0)
        training_panel = _build_training_panel(history, step_s, int(times_s[0]))
        options = replace(
            options, weights=train_weights(options.learning, training_panel, options.update_count)
        )

    batches = list(_iter_batches(policies, len(times_s)))
    jobs = (
        _Batch(
            replace(history, rows=rows.select(batch), rules=tuple(history.rules[row] for row in batch)),
            [policies[row] for row in batch],
            replace(options, step_s=step_s),
            times_s,
        )
        for batch in batches
    )
    is_large = len(times_s) * len(policies) > _BATCH_TICKS
    results: dict[int, _SeriesResult] = {}
    on_progress(f"replaying {len(policies):,} series", 0)
    with _open_mapper(min(options.process_count, len(batches)) if is_large else 1) as map_jobs:
        for batch, batch_results in zip(batches, map_jobs(_replay_batch, jobs), strict=True):
            results |= zip(batch, batch_results, strict=True)
            on_progress(
                f"replayed {len(results):,} of {len(policies):,} series", len(results) / len(policies)
            )

    ordered = [results[row] for row in policies]
    baseline = options.baseline or ("hpa" if all(each.min_replicas for each in policies.values()) else "keda")
    total = {name: sum_accounts(result.accounts[name] for result in ordered) for name in POLICY_LABELS}
    curves = {
        name: [
            CurvePoint(setting=value, account=sum_accounts(result.curves[name][index] for result in ordered))
            for index, value in enumerate(PENALTIES if name == "glnode" else UTILIZATIONS.tolist())
        ]
        for name in ("glnode", *AUTOSCALERS)
    }
    start, end = format_times([times_s[0], times_s[-1] + tick_s])
    savings = Savings(
        summary=summarize_totals(total, baseline, settings, len(times_s) * tick_s),
        source=history.source,
        start=start,
        end=end,
        step_seconds=step_s,
        row_seconds=rows.step_s,
        currency=settings.currency,
        baseline=baseline,
        baseline_utilization=settings.baseline_utilization,
        saving=compute_saving(total["glnode"], total[baseline]),
        total=total,
        series={
            rows.names[row]: _build_series_savings(results[row], policies[row], baseline) for row in policies
        },
        curves=curves,
        notes=[*history.notes, *notes, *_describe_limits(rows, int(times_s[0]), list(policies.values()))],
    )
    replicas = {name: np.stack([result.replicas[name] for result in ordered], 1) for name in POLICY_LABELS}
    load = np.stack([result.load for result in ordered], 1)
    return Replay(savings, settings, rows.timezone, tick_s, times_s, load, replicas)


def _validate_step(step_s: int, row_s: int) -> None:
    if step_s != row_s and (step_s % row_s or step_s % MINUTE_S):
        raise InputError(
            f"--step is {step_s} s, but the data has a row every {row_s} s. "
            "Pass a whole number of rows and of minutes, or leave --step out."
        )


def _select_ticks(rows: Panel, start_s: int | None, tick_s: int) -> Indices:
    end_s = rows.start_s + rows.steps * rows.step_s
    first_row = (
        int(HISTORY_FRACTION * rows.steps) if start_s is None else -((rows.start_s - start_s) // rows.step_s)
    )
    if not 0 <= first_row < rows.steps:
        requested, first, last = format_times([start_s or 0, rows.start_s, end_s - rows.step_s])
        raise InputError(f"--from {requested} is outside the data, whose rows run from {first} to {last}.")
    return np.arange(rows.start_s + first_row * rows.step_s, end_s, tick_s)


def _select_series(
    history: LoadHistory, settings: PolicySettings, start_s: int
) -> tuple[dict[int, SeriesPolicy], list[str]]:
    """Return the settings of the rows to replay, and notes on the rows that are left out."""
    rows = history.rows
    scored = _mask_ignored(history).values[:, (start_s - rows.start_s) // rows.step_s :]
    policies, skipped = {}, defaultdict(list)
    for row, name in enumerate(rows.names):
        if (policy := settings.resolve_series(name)) is None:
            skipped["with no capacity"].append(name)
        elif np.isnan(scored[row]).all():
            skipped["with no data in the replayed period"].append(name)
        else:
            rate = np.nanmax(scored[row]) / (rows.step_s if history.rules[row] == "sum" else 1)
            if rate > policy.capacity * MAX_REPLICAS:
                raise InputError(
                    f"{quote_text(name)} reaches {rate:.3g} requests/s, or over {MAX_REPLICAS:,} "
                    f"replicas at a capacity of {policy.capacity:g}. Check --capacity and the data's unit."
                )
            policies[row] = policy
    notes = [
        f"Left out {len(names):,} series {cause}, such as {quote_text(names[0])}."
        for cause, names in skipped.items()
    ]
    if not policies:
        raise InputError(" ".join(["There is no series to replay.", *notes]))
    return policies, notes


def _mask_ignored(history: LoadHistory) -> Panel:
    ignored = [event for event in history.events if isinstance(event, IgnoreEvent)]
    return EventCalendar(ignored).adjust_history(history.rows)


def _build_training_panel(history: LoadHistory, step_s: int, start_s: int) -> Panel:
    """Return the steps before `start_s`, in the units that a node stores."""
    rows = history.rows.window(0, (start_s // step_s * step_s - history.rows.start_s) // history.rows.step_s)
    if start_s - rows.start_s < 2 * step_s:
        return rows.window(0, 0)
    steps = aggregate_steps(rows, step_s, use_peaks=False)
    factors = np.where(np.array(history.rules) == "sum", step_s // rows.step_s, 1)
    return EventCalendar(history.events).adjust_history(
        replace(steps, values=steps.values * factors[:, None])
    )


def _iter_batches(policies: dict[int, SeriesPolicy], tick_count: int) -> Iterator[list[int]]:
    groups = defaultdict(list)
    for row, policy in policies.items():
        groups[policy.startup_s, policy.unserved_penalty].append(row)
    # A small file is split too, so that its progress shows.
    size = max(min(_BATCH_TICKS // tick_count, max(len(policies) // 4, 3)), 1)
    for rows in groups.values():
        yield from (rows[first : first + size] for first in range(0, len(rows), size))


@contextmanager
def _open_mapper(process_count: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map` that runs on `process_count` processes."""
    if process_count == 1:
        yield map
        return
    # Ctrl-C ends a worker at once and without a traceback.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(process_count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        yield pool.map
    except BrokenProcessPool:
        raise InputError("A replay process was killed, probably for memory. Pass --processes 1.") from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _replay_batch(batch: _Batch) -> list[_SeriesResult]:
    history, policies, options, times_s = batch
    settings, step_s = options.policy, options.step_s or history.rows.step_s
    learning = options.learning.model_copy(update={"horizon": settings.get_horizon(step_s)})
    forecaster = make_forecaster(learning, step_s, seed=0)
    forecasts = ForecastReplay(forecaster, learning, options.weights, EventCalendar(history.events))
    rows, is_count = history.rows, np.array(history.rules) == "sum"
    capacities, bounds = np.array([policy.capacity for policy in policies]), Bounds.from_policies(policies)
    row_units = np.where(is_count, rows.step_s, 1)
    policy = ReplicaPolicy(step_s, policies[0].startup_s, policies[0].unserved_penalty)

    def sample_rows(panel: Panel, offset_s: int = 0) -> tuple[Floats, Floats]:
        offsets_s = (times_s - offset_s - rows.start_s)[:, None]
        return sample_load(panel.values.T / (row_units * capacities), rows.step_s, offsets_s)

    load, present = sample_rows(_mask_ignored(history))[0], sample_rows(rows)[1]
    # glnode sees a row when it ends. An autoscaler has its own metric, which shows the previous tick.
    previous = present if rows.step_s == policy.tick_s else sample_rows(rows, policy.tick_s)[0]
    workload = Workload(load, previous, bounds, policy.tick_s, policy.startup_s, policy.unserved_penalty)

    peaks = aggregate_steps(replace(rows, values=rows.values / row_units[:, None]), step_s, use_peaks=True)
    known = forecasts.build_policy_input(peaks, np.where(is_count, step_s, 1.0), capacities, times_s, present)
    replicas = {"glnode": policy.plan_replicas(known, bounds).replicas}
    plans = [replace(policy, unserved_penalty=penalty).plan_replicas(known, bounds) for penalty in PENALTIES]
    curves = {"glnode": workload.measure_usage(np.stack([plan.replicas for plan in plans], 1))}
    del known, plans
    runs = replay_baselines(workload, settings.baseline_utilization)
    for name, run in runs.items():
        replicas |= {name: run.configured, f"{name}_tuned": run.tuned}
        curves[name] = run.curve
    usages: dict[str, Usage] = {name: workload.measure_usage(counts) for name, counts in replicas.items()}
    return [
        _SeriesResult(
            load=load[:, column].astype(np.float32),
            replicas={name: counts[:, column].astype(np.float32) for name, counts in replicas.items()},
            accounts={
                name: Account.from_usage(np.array(usage)[:, column].tolist(), series_policy)
                for name, usage in usages.items()
            },
            curves={
                name: [
                    Account.from_usage(point, series_policy)
                    for point in np.array(curve)[..., column].T.tolist()
                ]
                for name, curve in curves.items()
            },
            tuned_settings={name: run.tuned_settings[column] for name, run in runs.items()},
        )
        for column, series_policy in enumerate(policies)
    ]


def _build_series_savings(result: _SeriesResult, policy: SeriesPolicy, baseline: str) -> SeriesSavings:
    is_at_minimum = bool(np.nanmax(result.load) <= policy.min_replicas)
    verdict, explanation = assess_series(
        result.accounts, baseline, policy.unserved_penalty, policy.capacity, is_at_minimum
    )
    return SeriesSavings(
        capacity=policy.capacity,
        startup_seconds=policy.startup_s,
        min_replicas=policy.min_replicas,
        max_replicas=policy.max_replicas if policy.max_replicas < MAX_REPLICAS else None,
        unserved_penalty=policy.unserved_penalty,
        saving=compute_saving(result.accounts["glnode"], result.accounts[baseline]),
        verdict=verdict,
        explanation=explanation,
        policies=result.accounts,
        tuned_settings=result.tuned_settings,
    )


def _describe_limits(rows: Panel, start_s: int, policies: Sequence[SeriesPolicy]) -> Iterator[str]:
    if rows.step_s > MINUTE_S:
        yield (
            f"The data has one row every {describe_duration(rows.step_s)}, so the replay takes the load as "
            "constant within a row. Replay 1-minute data before you rely on these figures."
        )
    if (history_s := start_s - rows.start_s) < 2 * 86_400:
        yield (
            f"Only {describe_duration(history_s)} of history precede the replay, "
            "which is too little for the forecast to use a daily pattern."
        )
    priced_count = sum(policy.price is not None for policy in policies)
    if 0 < priced_count < len(policies):
        yield f"Only {priced_count:,} of {len(policies):,} series have a price; the cost covers only those."
