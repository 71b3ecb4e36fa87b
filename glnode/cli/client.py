"""The commands that read or change a running node's history, forecasts and model."""

import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glnode.cli import events, replicas, status
from glnode.cli.connection import DEFAULT_URL, CaFile, Token, Url, create_client, format_cell, print_records
from glnode.cli.options import AsJson, print_json
from glnode.cli.reading import reading_flags
from glnode.common.errors import InputError
from glnode.common.files import write_atomically

if TYPE_CHECKING:
    from glnode.daemon.client import Client

app = typer.Typer()
app.add_typer(status.app)
app.add_typer(replicas.app)
app.add_typer(events.app, name="events")
model = typer.Typer(help="Export or import a running node's model.", no_args_is_help=True)
app.add_typer(model, name="model")

_BULK_TIMEOUT_S = 1800

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]


@app.command("forecast")
def show_forecast(
    series: Annotated[str, typer.Argument(help="The series' name.")],
    horizon: Annotated[
        int | None,
        typer.Option(min=1, metavar="STEPS", help="The number of steps, up to 48 hours. [default: 12]"),
    ] = None,
    quantiles: Annotated[
        str | None, typer.Option(metavar="LEVELS", help="Further quantiles, such as 0.95,0.99.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Show a series' forecast."""
    from glnode.daemon.client import build_route

    route = build_route("/v1/forecast", series, {"horizon": horizon, "quantiles": quantiles})
    forecast = create_client(url, token, ca_file).get(route)
    if as_json:
        return print_json(forecast)
    title = "{method} forecast, {step_seconds:,} s a step.".format_map(forecast)
    print(f"{format_cell(series)}: {title}{' Stale: its data has stopped.' * forecast['stale']}")
    points = forecast["points"]
    return print_records(points, ("timestamp",), [key for key in points[0] if key != "timestamp"])


@app.command("ingest")
@reading_flags
def ingest_file(
    file: Annotated[Path, typer.Argument(help="A data file, wide or long. - is standard input.")],
    sparse: Annotated[
        bool, typer.Option("--sparse", help="Accept rows that are further apart than the node's step.")
    ] = False,
    interval: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="The time that each row covers, such as 1h. By default it is the spacing of the rows.",
        ),
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, str],
) -> None:
    """Load a data file into a node. Loading it again changes nothing."""
    from glnode.daemon.client import build_route

    query = {**reading, "name": file.name[-255:], "sparse": sparse or None, "interval": interval}
    path = build_route("/v1/import", query=query)
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as body:
        result = create_client(url, token, ca_file, _BULK_TIMEOUT_S).send("POST", path, body)
    if as_json:
        print_json(result)
    else:
        print(f"Stored {result['accepted']:,} points of {result['series']:,} series.")
        for note in result["notes"]:
            print(f"note: {format_cell(note)}")
    if not result["accepted"]:
        raise InputError(f"no point of {file} was stored")


@app.command("delete")
def delete_history(
    series: Annotated[str, typer.Argument(help="The series' name.")],
    start: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TIME", help="The start. With no offset, it is in the node's time zone."
        ),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The end, which is excluded.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete the whole series.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Permanently delete a range of a series' history, or the whole series."""
    from glnode.daemon.client import build_route

    if everything == (start is not None or end is not None):
        raise InputError("pass --from, --to or both to delete a range, or else --all to delete the series")
    route = build_route("/v1/series", series, {"from": start, "to": end})
    create_client(url, token, ca_file, _BULK_TIMEOUT_S).send("DELETE", route)
    if as_json:
        return print_json({"series": series, "from": start, "to": end})
    interval = "" if everything else f" from {start or 'its start'} to {end or 'its end'}"
    return print(f"Deleted {format_cell(series)}{interval}.")


def _download_file(client: "Client", path: str, output: Path, as_json: bool) -> None:
    """Write the response to `output`. An existing file is replaced only by a complete download."""
    with (
        write_atomically(output) as partial,
        client.open("GET", path) as response,
        open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        shutil.copyfileobj(response, file)
    size = output.stat().st_size
    print_json({"file": str(output), "bytes": size}) if as_json else print(f"Wrote {output}, {size:,} bytes.")


@app.command("backup")
def download_backup(
    output: Output,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Copy a running node's identity, history and model.

    To restore the copy, put it in an empty state directory as state.sqlite.
    """
    _download_file(create_client(url, token, ca_file, _BULK_TIMEOUT_S), "/v1/backup", output, as_json)


@model.command("export")
def export_model(
    output: Output,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Write the node's model to a file."""
    _download_file(create_client(url, token, ca_file), "/v1/model", output, as_json)


@model.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(help="A file from `glnode model export`.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Replace the node's model. Training continues from it."""
    with file.open("rb") as body:
        state = create_client(url, token, ca_file).send("PUT", "/v1/model", body)
    if as_json:
        return print_json(state)
    return print(f"{format_cell(state['id'])} now has a model of age {state['model_age']:,}.")
