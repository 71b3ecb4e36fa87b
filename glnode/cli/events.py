"""`glnode events`: tell a running node about outages, holidays and planned load."""

from pathlib import Path
from typing import Annotated, Any

import typer

from glnode.cli.connection import DEFAULT_URL, CaFile, Token, Url, create_client, format_cell, print_records
from glnode.cli.options import AsJson, print_json

app = typer.Typer(help="Tell a running node about outages, holidays and planned load.", no_args_is_help=True)

_TIMEOUT_S = 300  # a change refreshes every matching forecast before it responds

Start = Annotated[
    str,
    typer.Option("--from", metavar="TIME", help="The start. With no offset, it is in the node's time zone."),
]
End = Annotated[str, typer.Option("--to", metavar="TIME", help="The end, which is excluded.")]
Pattern = Annotated[
    str, typer.Option("--series", metavar="PATTERN", help="A series' name, or a pattern such as 'shop-*'.")
]
Note = Annotated[str, typer.Option("--note", metavar="TEXT", help="A description.")]


def _describe_effect(event: dict[str, Any]) -> str:
    templates = {
        "factor": "load x {}",
        "floor": "at least {} requests/s",
        "country": "{}",
        "subdivision": "{}",
    }
    parts = [text.format(format_cell(event[key])) for key, text in templates.items() if event.get(key)]
    return ", ".join(parts) or "treated as a gap"


def _print_events(events: list[dict[str, Any]]) -> None:
    records = [{**event, "effect": _describe_effect(event)} for event in events]
    print_records(records, ("id", "kind", "series", "start", "end", "effect", "note"))


def _post_event(url: str, token: str | None, ca_file: Path | None, as_json: bool, **fields: Any) -> None:
    event = create_client(url, token, ca_file, _TIMEOUT_S).send("POST", "/v1/events", fields)
    print_json(event) if as_json else _print_events([event])


@app.command("list")
def list_events(
    url: Url = DEFAULT_URL, token: Token = None, ca_file: CaFile = None, as_json: AsJson = False
) -> None:
    """Show the node's events."""
    events = create_client(url, token, ca_file).get("/v1/events")
    if as_json:
        return print_json(events)
    return _print_events(events) if events else print("No events. See `glnode events --help`.")


@app.command("ignore")
def add_ignore_event(
    start: Start,
    end: End,
    series: Pattern = "*",
    note: Note = "",
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Exclude an outage or a load test from forecasts and training. The history stays stored."""
    _post_event(url, token, ca_file, as_json, kind="ignore", start=start, end=end, series=series, note=note)


@app.command("plan")
def add_planned_event(
    start: Start,
    end: End,
    factor: Annotated[float | None, typer.Option(metavar="NUMBER", help="Multiplies the forecast.")] = None,
    floor: Annotated[
        float | None, typer.Option(metavar="RATE", help="The minimum forecast, in requests a second.")
    ] = None,
    series: Pattern = "*",
    note: Note = "",
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Announce load, such as a sale, as a factor or a floor."""
    fields = {"start": start, "end": end, "factor": factor, "floor": floor, "series": series, "note": note}
    _post_event(url, token, ca_file, as_json, kind="planned", **fields)


@app.command("holidays")
def add_holidays_event(
    country: Annotated[str, typer.Argument(help="An ISO 3166-1 code, such as PT.")],
    subdivision: Annotated[
        str | None, typer.Option(metavar="CODE", help="A state or region, such as BY for Bavaria.")
    ] = None,
    series: Pattern = "*",
    note: Note = "",
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Forecast a country's public holidays like recent days of rest."""
    fields = {"country": country, "subdivision": subdivision, "series": series, "note": note}
    _post_event(url, token, ca_file, as_json, kind="holidays", **fields)


@app.command("delete")
def delete_event(
    event_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `glnode events list`.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete an event, and undo its effect."""
    from glnode.daemon.client import build_route

    create_client(url, token, ca_file, _TIMEOUT_S).send("DELETE", build_route("/v1/events", event_id))
    print_json({"deleted": event_id}) if as_json else print(f"Deleted event {format_cell(event_id)}.")
