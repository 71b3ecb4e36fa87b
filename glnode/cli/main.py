"""The `glnode` command: registers the subcommands, and prints an expected error as one line."""

import os
import sys
from typing import Annotated

import typer

from glnode.cli import (
    client,
    floating,
    node,
    pretrain,
    savings,
    simulate,
    study,
    sweep,
    testbed,
    topology,
    workload,
)
from glnode.common.errors import InputError

app = typer.Typer(
    help="A predictive autoscaler whose nodes learn to forecast edge workloads by gossip.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    savings,
    node,
    client,
    simulate,
    sweep,
    testbed,
    topology,
    workload,
    study,
    floating,
    pretrain,
):
    app.add_typer(module.app)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"glnode {version('glnode')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # The models are small, so more threads only contend for the cores. numpy and torch read this on import.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        app(prog_name="glnode")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {location}{error.strerror or error}")
