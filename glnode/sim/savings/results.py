"""The result of a replay: the schema of savings.json, its wording, and replicas.csv."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from glnode.common.files import write_atomically
from glnode.learning.distribution import Floats, Indices
from glnode.scaling.account import Account
from glnode.scaling.settings import PolicySettings
from glnode.series.cells import escape_cell
from glnode.series.observations import format_times

POLICY_LABELS = {
    "glnode": "glnode",
    "hpa": "HPA",
    "hpa_tuned": "HPA, tuned in hindsight",
    "keda": "KEDA",
    "keda_tuned": "KEDA, tuned in hindsight",
    "knative": "Knative",
    "knative_tuned": "Knative, tuned in hindsight",
}
MIN_GAIN = 0.01  # a smaller relative difference is reported as none

Verdict = Literal["cheaper", "more_reliable", "no_gain"]


class CurvePoint(BaseModel):
    setting: float = Field(description="glnode's `unserved_penalty`, or an autoscaler's utilization target.")
    account: Account


class SeriesSavings(BaseModel):
    capacity: float
    startup_seconds: float
    min_replicas: int
    max_replicas: int | None
    unserved_penalty: float
    saving: float = Field(description="The fraction of the baseline's replica-hours that glnode saves.")
    verdict: Verdict
    explanation: str
    policies: dict[str, Account]
    tuned_settings: dict[str, dict[str, float]] = Field(description="Each autoscaler's best, in hindsight.")


class Savings(BaseModel):
    """savings.json."""

    summary: str
    source: str
    start: str
    end: str
    step_seconds: int
    row_seconds: int
    currency: str
    baseline: str = Field(description="The policy that `saving` and `verdict` compare glnode with.")
    baseline_utilization: float
    saving: float
    total: dict[str, Account]
    series: dict[str, SeriesSavings]
    curves: dict[str, list[CurvePoint]] = Field(description="Totals as one setting varies for all series.")
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Replay:
    """The savings, and the (ticks, series) arrays behind them."""

    savings: Savings
    settings: PolicySettings
    timezone: str
    tick_s: int
    times_s: Indices
    load: Floats  # in replicas
    replicas: dict[str, Floats]


def select_distinct_policies(savings: Savings) -> list[str]:
    """Leave out KEDA where it equals the HPA, as it does when no series may scale to zero."""
    has_keda = savings.baseline == "keda" or savings.total["keda"] != savings.total["hpa"]
    return [name for name in POLICY_LABELS if has_keda or not name.startswith("keda")]


def compute_saving(account: Account, baseline: Account) -> float:
    return 1 - account.replica_hours / baseline.replica_hours if baseline.replica_hours else 0.0


def format_percentage(fraction: float) -> str:
    """Format a fraction with two significant digits, never as 0% unless it is 0."""
    if 0 < fraction < 1e-5:
        return "<0.001%"
    return (
        f"{np.format_float_positional(100 * fraction, 2, fractional=False, trim='-')}%"
        if fraction < 0.1
        else f"{fraction:.0%}"
    )


def format_amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:,.2f}"


def describe_duration(duration_s: float) -> str:
    unit_s, unit = next(
        (
            pair
            for pair in ((86_400, "day"), (3600, "hour"), (60, "minute"))
            if duration_s >= 2 * pair[0] or duration_s == pair[0]
        ),
        (1, "second"),
    )
    count = round(duration_s / unit_s, 1)
    return f"{count:g} {unit}{'s' * (count != 1)}"


def describe_baseline(baseline: str, utilization: float) -> str:
    return f"{'the ' * (baseline == 'hpa')}{POLICY_LABELS[baseline]} at a {utilization:.0%} target"


def assess_series(
    policies: dict[str, Account], baseline: str, penalty: float, capacity: float, is_at_minimum: bool
) -> tuple[Verdict, str]:
    """Return whether glnode beats `baseline` once unserved load is priced at `penalty`, and why."""

    def compute_total_cost(policy: str) -> float:
        account = policies[policy]
        return account.replica_hours + penalty * account.unserved_requests / capacity / 3600

    def is_beaten(policy: str) -> bool:
        return compute_total_cost("glnode") < (1 - MIN_GAIN) * compute_total_cost(policy)

    label, saving = POLICY_LABELS[baseline], compute_saving(policies["glnode"], policies[baseline])
    if not is_beaten(baseline):
        if is_at_minimum:
            return "no_gain", "No gain. The minimum count serves all of the load."
        if saving >= MIN_GAIN:
            return "no_gain", "No gain. The added unserved load cancels the saving."
        return "no_gain", f"No gain. {label} does as well or better, so keep it."
    caveat = "" if is_beaten(f"{baseline}_tuned") else f" A tuned {label} does as well."
    if saving >= MIN_GAIN:
        return "cheaper", "Cheaper." + caveat
    return "more_reliable", "More reliable, not cheaper." + caveat


def summarize_totals(
    total: dict[str, Account], baseline: str, settings: PolicySettings, duration_s: int
) -> str:
    """Return the result in one sentence."""
    account, reference = total["glnode"], total[baseline]
    saving, name = (
        compute_saving(account, reference),
        describe_baseline(baseline, settings.baseline_utilization),
    )
    if abs(saving) < MIN_GAIN:
        comparison = f"as many replica-hours as {name}"
    else:
        comparison = f"{abs(saving):.0%} {'fewer' if saving > 0 else 'more'} replica-hours than {name}"
        if account.cost is not None and reference.cost is not None:
            amount = f"{format_amount(abs(reference.cost - account.cost))} {settings.currency}"
            comparison += f", {'saving' if reference.cost > account.cost else 'for an extra'} {amount}"
    unserved, reference_unserved = (
        format_percentage(each.unserved_fraction) for each in (account, reference)
    )
    reliability = f"{unserved} of requests unserved" + (
        ", the same share" if unserved == reference_unserved else f" instead of {reference_unserved}"
    )
    return (
        f"Over {describe_duration(duration_s)}, glnode would have used {comparison}, and left {reliability}."
    )


def write_replicas(replay: Replay, path: Path) -> None:
    timestamps = format_times(replay.times_s)
    with write_atomically(path) as staging, staging.open("w", encoding="utf-8", newline="") as file:
        file.write("policy,series,timestamp,replicas\n")
        for policy, replicas in replay.replicas.items():
            for name, counts in zip(replay.savings.series, replicas.T.astype(np.int64), strict=True):
                cells = io.StringIO()
                csv.writer(cells).writerow([policy, escape_cell(name), ""])
                prefix = cells.getvalue().removesuffix("\r\n")
                rows = zip(timestamps, counts.tolist(), strict=True)
                file.write("".join([f"{prefix}{timestamp},{count}\n" for timestamp, count in rows]))
