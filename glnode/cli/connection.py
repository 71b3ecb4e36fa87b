"""The options and output formatting shared by the commands that call a running node."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glnode.daemon import DEFAULT_PORT

if TYPE_CHECKING:
    from glnode.daemon.client import Client

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

Url = Annotated[str, typer.Option("--url", envvar="GLNODE_URL", metavar="URL", help="The node's API.")]
Token = Annotated[
    str | None,
    typer.Option(
        "--token", envvar="GLNODE_TOKEN", metavar="TOKEN", help="An API token, if the node has one."
    ),
]
CaFile = Annotated[
    Path | None,
    typer.Option(
        "--ca-file", envvar="GLNODE_CA_FILE", metavar="FILE", help="Certificates to trust for https."
    ),
]


def create_client(url: str, token: str | None, ca_file: Path | None, timeout_s: float = 30) -> "Client":
    from glnode.daemon.client import Client

    return Client(url, token, timeout_s, ca_file)


def format_cell(value: Any) -> str:
    """Format a JSON value for a terminal. Control characters are replaced."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "".join(character if character.isprintable() else "?" for character in str(value))


def print_records(
    records: Sequence[Mapping[str, Any]], text_keys: Sequence[str], number_keys: Sequence[str] = ()
) -> None:
    """Print JSON objects as a table with one column for each key."""
    from glnode.cli.display import print_table

    keys = [*text_keys, *number_keys]
    rows = ([format_cell(record.get(key)) for key in keys] for record in records)
    print_table([key.replace("_", " ") for key in keys], rows, len(text_keys))
