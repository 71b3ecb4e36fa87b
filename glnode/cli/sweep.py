"""`glnode sweep`: many simulations in parallel."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from glnode.cli.options import AsJson, Overrides, print_json
from glnode.common.errors import InputError

app = typer.Typer()

MAX_DISPLAYED_FAILURES = 5


@app.command("sweep")
def run_sweep(
    file: Annotated[Path, typer.Argument(help="A TOML file of settings, cases and grids.")],
    out: Annotated[Path, typer.Option(help="Directory for the results. Runs found there are not repeated.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="URL", help="A Dask scheduler. By default, local processes.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Local workers. By default, one a core.")] = None,
    data: Annotated[Path | None, typer.Option(help="A data file for every run.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="The number of seeds, replacing the file's.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run many simulations in parallel, and report means with 95% intervals over seeds."""
    from glnode.cli.display import print_table, show_progress
    from glnode.common.files import replace_text
    from glnode.common.settings import merge_layers, parse_overrides
    from glnode.sim.output import prepare_output
    from glnode.sim.sweep import summary
    from glnode.sim.sweep.plan import read_plan
    from glnode.sim.sweep.runner import run_plan

    plan = read_plan(
        file, merge_layers({"run": {"data": data}} if data else {}, parse_overrides(overrides)), seeds
    )
    prepare_output(out)
    from glnode.sim.report.sweep import render_report

    with show_progress() as on_progress:
        result = run_plan(plan, out, scheduler, workers, on_progress)
    if rows := summary.summarize_results(plan, result.results):
        replace_text(out / "summary.csv", summary.format_csv(rows))
        replace_text(out / "report.html", render_report(plan, rows))
        for note in summary.iter_notes(plan, rows):
            print(f"note: {note}", file=sys.stderr)
        if as_json:
            print_json(summary.build_json(rows))
        else:
            print(plan.title, end="\n\n")
            print_table(*summary.build_table(plan, rows), labels=2)
            print(f"\nRuns: {len(result.results) - result.reused:,} new, {result.reused:,} found in {out}")
            print(f"Wrote summary.csv and report.html in {out}")
    if failures := sorted(result.failures):
        heading = f"{len(failures):,} of the runs failed. The same command tries only those again."
        raise InputError("\n".join([heading, *failures[:MAX_DISPLAYED_FAILURES]]))
