"""`glnode replicas`: a running node's replica counts and its dry-run account."""

from typing import Annotated, Any

import typer

from glnode.cli.connection import DEFAULT_URL, CaFile, Token, Url, create_client, format_cell, print_records
from glnode.cli.options import AsJson, print_json
from glnode.common.errors import InputError

app = typer.Typer()

_MAX_UNAVAILABLE_LINES = 5


@app.command("replicas")
def show_replicas(
    series: Annotated[str | None, typer.Argument(help="A series' name. By default, every series.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Show how many replicas to run now and why, and what the dry run has saved so far."""
    from glnode.daemon.client import build_route

    client = create_client(url, token, ca_file)
    response = client.get(build_route("/v1/replicas", series))
    if as_json:
        return print_json(response)
    counts = response["replicas"] if series is None else [response]
    unavailable = list(response.get("unavailable", {}).items())
    lines = [
        f"{format_cell(name)}: {format_cell(cause)}" for name, cause in unavailable[:_MAX_UNAVAILABLE_LINES]
    ]
    if len(unavailable) > len(lines):
        lines.append(f"... and {len(unavailable) - len(lines):,} more at {client.url}/v1/replicas")
    if not counts:
        causes = lines or ["the node has no series yet; load a file with `glnode ingest FILE`"]
        raise InputError("\n  ".join(["no series has a replica count", *causes]))
    print_records(counts, ("series", "reason"), ("replicas",))
    if lines:
        print("\nNo count for:", *lines, sep="\n  ")
    savings = client.get("/v1/savings")
    return print_dry_run(savings, savings["total"] if series is None else savings["series"].get(series))


def print_dry_run(savings: dict[str, Any], accounts: dict[str, Any] | None) -> None:
    if not accounts or not savings["since"]:
        print("\nThe dry run's account starts with the next step that closes.")
        return
    labels = {"glnode": "glnode", "hpa": f"HPA at {savings['baseline_utilization']:.0%}"}
    records = [{**account, "policy": labels.get(policy, policy)} for policy, account in accounts.items()]
    keys = [
        "replica_hours",
        "unserved_requests",
        "underprovisioned_minutes",
        "cold_starts",
        "scaling_actions",
    ]
    has_cost = records[0]["cost"] is not None
    unit = f", with cost in {format_cell(savings['currency'])}" if has_cost else ""
    print(f"\nDry run since {savings['since']}{unit}:")
    print_records(records, ("policy",), ["cost"] * has_cost + keys)
    if baseline_hours := accounts["hpa"]["replica_hours"]:
        saving = 1 - accounts["glnode"]["replica_hours"] / baseline_hours
        comparison = "fewer" if saving >= 0 else "more"
        print(f"glnode would have used {abs(saving):.0%} {comparison} replica-hours than the HPA.")
