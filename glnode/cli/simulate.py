"""`glnode simulate`: a backtest in virtual time."""

from pathlib import Path
from typing import Annotated

import typer

from glnode.cli.options import AsJson, Overrides, Profile, Seed
from glnode.cli.reading import reading_flags

app = typer.Typer()


@app.command("simulate")
@reading_flags
def run_simulation(
    out: Annotated[Path, typer.Option(help="Directory for metrics.json, forecasts.csv and report.html.")],
    data: Annotated[Path | None, typer.Option(help="A file of series. By default, the demo's.")] = None,
    topology: Annotated[Path | None, typer.Option(help="By default, a 3-edge-connected graph.")] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, help="Distribute the series over this many nodes.")
    ] = None,
    step: Annotated[str | None, typer.Option(help="Combine rows into steps, such as 15m.")] = None,
    profile: Profile = "default",
    methods: Annotated[
        str, typer.Option(help="The methods to compare.")
    ] = "gossip,single,central,fedavg,naive,seasonal_naive",
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, str],
) -> None:
    """Backtest gossip learning and its baselines in virtual time.

    The first 80% of the rows train, and each later row is forecast from those before it.
    """
    from glnode.cli.display import print_backtest, show_progress
    from glnode.common.settings import parse_overrides
    from glnode.sim import backtest
    from glnode.sim.settings import simulation_settings
    from glnode.sim.sites import load_sites

    flags = {"profile": profile, "data": reading, "sim": {"step_s": step}}
    settings = simulation_settings(flags, parse_overrides(overrides))
    sites = load_sites(data, topology, settings, seed, nodes, settings.sim.step_s)
    with show_progress() as on_stage:
        result = backtest.simulate(sites, settings, methods, seed, out, on_stage)
    print_backtest(result, out, as_json)
