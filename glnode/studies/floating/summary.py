"""Floating Gossip's results as paragraphs and tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Final, NamedTuple

from glnode.studies.floating.capacity import Assessment
from glnode.studies.floating.comparison import Comparison
from glnode.studies.floating.performance import LABELS, Performance
from glnode.studies.floating.rates import compute_rates
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.theory import find_unstable_load, is_stable, solve_fixed_point, solve_scenario

if TYPE_CHECKING:
    from glnode.studies.floating.learning import LearningResult

Cell = str | float | None


class Table(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]


Blocks = Iterator[str | Table]


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.5 <= value < 1e12 else f"{value:.3g}"


def _build_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    return Table(headings, [[c if isinstance(c, str) else _format_number(c) for c in row] for row in rows])


def _describe_stability(scenario: Scenario) -> str:
    rate, limit = compute_rates(scenario), find_unstable_load(scenario)
    exchanges = solve_fixed_point(rate).exchange_rate / rate.exit
    visit = f"a node completes {_format_number(exchanges)} exchanges in a visit"
    survival = f"The model floats: {visit}."
    if exchanges <= 1:
        survival = f"The model does not float: {visit}, and needs more than 1. Only observations revive it."
    if limit is None:
        return f"{survival}\nThe compute queue is stable at any load."
    if limit == 0:
        return f"{survival}\nUNSTABLE at any load: merging alone overloads the nodes."
    state = (
        "The compute queue is stable"
        if is_stable(scenario)
        else "UNSTABLE: jobs arrive faster than nodes can run them"
    )
    return (
        f"{survival}\n{state}. Instability starts at a load of {_format_number(limit)} observations a second."
    )


def describe_theory(scenario: Scenario, result: Performance) -> Blocks:
    yield _describe_stability(scenario)
    yield _build_table(
        ["", "theory"], ([LABELS[name], value] for name, value in result.get_metrics().items())
    )
    if is_stable(scenario):
        yield (
            "The mean-field equations ignore distance, so the last four metrics are optimistic by a factor\n"
            "of up to three. `glnode floating simulate` measures them."
        )


def describe_simulation(scenario: Scenario, result: Performance) -> Blocks:
    theory = solve_scenario(scenario, curves=False).get_metrics()
    rows = ([LABELS[name], value, theory[name]] for name, value in result.get_metrics().items())
    yield _build_table(["", "simulation", "theory"], rows)
    yield f"In theory:\n{_describe_stability(scenario)}"


def describe_capacity(scenario: Scenario, assessment: Assessment) -> Blocks:
    plan = assessment.plan
    if plan.best is None:
        yield f"No M and L store anything at this load: the system is {plan.regime}."
        yield _describe_stability(scenario)
    else:
        best = {"theory": plan.best, "simulation": assessment.best_in_simulation}
        yield _build_table(
            [f"best at a load of {_format_number(scenario.load)}", "M", "L (bits)", "observations per node"],
            ([source, *astuple(choice)] for source, choice in best.items() if choice),
        )
        yield (
            f"The system is {plan.regime}. In theory, twice the computing speed stores "
            f"{plan.gain_from_computing:.2f} times as much;\ntwice the model size and bit rate, "
            f"{plan.gain_from_models:.2f} times."
        )
    for curve in assessment.curves:
        rows: list[list[Cell]] = []
        for load, run in curve.simulation.items():
            theory = curve.theory[load]
            stored = "unstable" if theory.stored_observations is None else theory.stored_observations
            rows.append([load, stored, run.stored_observations, theory.staleness_s, run.staleness_s])
        headings = ["stored: theory", "simulation", "staleness (s): theory", "simulation"]
        yield _build_table([f"load, M = {curve.models}", *headings], rows)


def describe_comparisons(comparisons: Sequence[Comparison]) -> Blocks:
    def get_cell(comparison: Comparison, source: str, name: str) -> Cell:
        if source != "error":
            return comparison.metrics[source][name]
        return None if (error := comparison.compute_error(name)) is None else f"{error:+.1%}"

    def build_table(headings: list[str], columns: list[tuple[str, str]]) -> Table:
        rows = (
            [entry.scenario.nodes, entry.scenario.load, *(get_cell(entry, *column) for column in columns)]
            for entry in comparisons
        )
        return _build_table(["nodes", "load", *headings], rows)

    for metrics in (
        {"a": "model_availability", "b": "busy_fraction"},
        {"g": "contact_rate", "alpha": "exit_rate"},
    ):
        yield build_table(
            [heading for symbol in metrics for heading in (f"{symbol}: theory", "simulation", "error")],
            [(source, name) for name in metrics.values() for source in ("theory", "simulation", "error")],
        )
    yield build_table(
        ["integral of o: theory", "random start", "without space", "simulation", "error"],
        [
            (source, "observation_integral_s")
            for source in ("theory", "random_start", "mixed", "simulation", "error")
        ],
    )


def describe_learning(result: "LearningResult") -> Blocks:
    errors: Final = ("floating", "alone", "naive")
    rows: list[list[Cell]] = [
        [
            entry["series"],
            entry["entered_s"],
            entry["stayed_s"],
            entry["merges"],
            *(entry[name] for name in errors),
        ]
        for entry in result.newcomers
    ]
    rows.append(["mean", "", "", "", *(result.compute_mean_error(name) for name in errors)])
    yield (
        f"The last of {result.founders} founders left at {_format_number(result.founders_gone_s)} s; "
        f"{result.visits:,} visits in all."
    )
    headings = [
        "newcomer's series",
        "entered (s)",
        "stayed (s)",
        "merges",
        "error: floating",
        "alone",
        "naive",
    ]
    yield _build_table(headings, rows)
    yield f"The floating model beat learning alone for {result.wins} of {len(result.newcomers)} newcomers."
