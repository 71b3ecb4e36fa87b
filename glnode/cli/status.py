"""`glnode status`: one node in detail, or several as a table."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glnode.cli.connection import DEFAULT_URL, CaFile, Token, create_client, format_cell, print_records
from glnode.cli.options import AsJson, print_json
from glnode.common.errors import InputError

if TYPE_CHECKING:
    from glnode.daemon.client import Client

app = typer.Typer()

_MAX_SERIES_ROWS = 20
_FLEET_TIMEOUT_S = 10
_MAX_CONCURRENT_REQUESTS = 32


@app.command("status")
def show_status(
    urls: Annotated[
        list[str] | None, typer.Argument(metavar="[URL]...", help="The nodes' APIs, in place of --url.")
    ] = None,
    url: Annotated[
        list[str] | None,
        typer.Option(
            "--url",
            envvar="GLNODE_URL",
            metavar="URL",
            help=f"A node's API. May be repeated. [default: {DEFAULT_URL}]",
        ),
    ] = None,
    token: Token = None,
    ca_file: CaFile = None,
    as_json: AsJson = False,
) -> None:
    """Show a node's state, peers and series, or a table of several nodes."""
    urls = urls or url or [DEFAULT_URL]
    if len(urls) > 1:
        _print_fleet([create_client(item, token, ca_file, _FLEET_TIMEOUT_S) for item in urls], as_json)
    elif as_json:
        print_json(_fetch_state(create_client(urls[0], token, ca_file)))
    else:
        _print_node(create_client(urls[0], token, ca_file))


def _fetch_state(client: "Client") -> dict[str, Any]:
    state = client.get("/v1/state")
    if not isinstance(state, dict) or "model_age" not in state:
        raise InputError(f"{client.url} did not answer with a node's state. Is it a glnode?")
    return state


def _print_node(client: "Client") -> None:
    state = _fetch_state(client)
    cells = {key: format_cell(value) for key, value in state.items()}
    print(
        "{id}: {state}, {profile} profile, {step_seconds} s step\n"
        "model   {updates} updates, {merges} merges, age {model_age}\n"
        "error   {error} one step ahead; the last value's is {naive_error}".format_map(cells)
    )
    gossip = "{peers_alive} peers alive, {messages_sent} models sent in {bytes_sent} bytes".format_map(cells)
    print("gossip ", gossip if state["peering"] else "alone, with no cluster key; `glnode init` makes one")
    if rejections := Counter(state["counters"]["refused"]) + Counter(state["counters"]["rejected"]):
        reasons = (f"{count:,} for {format_cell(reason)}" for reason, count in rejections.most_common())
        print(f"refused {', '.join(reasons)}; see the node's log")
    for problem in state["errors"]:
        print(f"PROBLEM {format_cell(problem['source'])}: {format_cell(problem['message'])}")
    if peers := client.get("/v1/peers"):
        print()
        print_records(peers, ("id", "address", "alive", "neighbour"), ("rtt_ms",))
    print()
    if not (series := client.get("/v1/series")):
        print("No series yet. Load a file with `glnode ingest FILE`.")
        return
    print_records(series[:_MAX_SERIES_ROWS], ("name", "method", "stale", "last"), ("last_value", "steps"))
    if len(series) > _MAX_SERIES_ROWS:
        print(f"... and {len(series) - _MAX_SERIES_ROWS:,} more at {client.url}/v1/series")


def _fetch_fleet_entry(client: "Client") -> dict[str, Any]:
    try:
        return {"url": client.url, "state": _fetch_state(client), "error": None}
    except InputError as error:
        return {"url": client.url, "state": None, "error": str(error)}


def _print_fleet(clients: list["Client"], as_json: bool) -> None:
    """Print every node, then raise InputError if one gave no state."""
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        entries = list(pool.map(_fetch_fleet_entry, clients))
    if as_json:
        print_json(entries)
    else:
        records = [{"url": entry["url"], **(entry["state"] or {"state": "UNAVAILABLE"})} for entry in entries]
        number_keys = ("series", "peers_alive", "updates", "merges", "model_age", "error", "naive_error")
        print_records(records, ("url", "id", "state", "version"), number_keys)
        for record in records:
            for problem in record.get("errors", ()):
                print(
                    "PROBLEM {} {}: {}".format(
                        *map(format_cell, (record["id"], problem["source"], problem["message"]))
                    )
                )
    if errors := [f"{entry['url']}: {format_cell(entry['error'])}" for entry in entries if entry["error"]]:
        raise InputError("\n".join([f"{len(errors)} of {len(entries)} nodes gave no state", *errors]))
