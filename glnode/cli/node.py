"""`glnode init`, `check` and `run`."""

import os
import signal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from glnode.cli.options import AsJson, Overrides, print_json
from glnode.common.errors import InputError

app = typer.Typer()

Config = Annotated[
    Path | None,
    typer.Option(
        envvar="GLNODE_CONFIG",
        metavar="FILE",
        help="The TOML config. By default ./glnode.toml, if it exists.",
    ),
]


@app.command("init")
def write_config(
    config: Annotated[Path, typer.Option("--config", "-o", metavar="FILE", help="The file to write.")] = Path(
        "glnode.toml"
    ),
    key_only: Annotated[
        bool, typer.Option("--key-only", help="Print a new cluster key, and write nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a commented config with a new cluster key."""
    from glnode.daemon.peering.settings import generate_key
    from glnode.daemon.reference import build_config_template

    if key_only:
        return print_json({"key": generate_key()}) if as_json else print(generate_key())
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(config, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise InputError(
            f"{config} exists, and may hold a cluster key. Move it, or pass --config FILE."
        ) from None
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(build_config_template(generate_key()))
    if as_json:
        return print_json({"config": str(config)})
    return print(
        f"Wrote {config} with a new cluster key. Give each node of the fleet a copy, and start it with:\n"
        f"  glnode run --config {config}"
    )


@app.command("check")
def check_config(
    config: Config = None,
    overrides: Overrides = None,
    connect: Annotated[
        bool, typer.Option("--connect", help="Also run each Prometheus source's query over the last steps.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Validate a config, the GLNODE_* variables and the files that they name."""
    from glnode.common.settings import parse_overrides
    from glnode.daemon.config import DEFAULT_FILE, check_files, find_config_file, load_settings
    from glnode.daemon.points import format_duration
    from glnode.daemon.sources.prometheus_client import fetch_recent_names
    from glnode.daemon.sources.promql import list_sources

    file = find_config_file(config)
    settings = load_settings(file, parse_overrides(overrides))
    check_files(settings)
    sources = list_sources(settings.prometheus)
    names = [fetch_recent_names(source, settings.step) for source in sources] if connect else []
    if as_json:
        result = {"valid": True, "config": file and str(file), "settings": settings.model_dump(mode="json")}
        return print_json(result | {"series": names} if connect else result)
    source_lines = []
    for index, source in enumerate(sources):
        source_lines.append(
            f"  source    Prometheus: {source.counter or source.build_expression(settings.step)}"
        )
        if connect:
            listed = ", ".join(names[index][:5]) + ", ..." * (len(names[index]) > 5)
            source_lines.append(f"            {len(names[index]):,} series: {listed}")
    key_count = len(settings.peers.load_keys())
    return print(
        f"{file} is valid." if file else f"There is no {DEFAULT_FILE}. The defaults and variables are valid.",
        f"  learning  {settings.profile} profile, {format_duration(settings.step)} step",
        f"  state     {settings.state_dir.absolute()}",
        f"  API       {settings.api.url}, {'with' if settings.api.has_token else 'no'} token",
        *source_lines or ["  source    none: data comes by `glnode ingest` or the API"],
        f"  peers     port {settings.peers.port}, {key_count} key(s), {len(settings.peers.seeds)} seed(s)"
        if key_count
        else "  peers     none: with no cluster key, the node runs alone",
        sep="\n",
    )


@app.command("run")
def start_node(
    config: Config = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where identity, history and model are stored. [default: glnode-state]"
        ),
    ] = None,
    api_port: Annotated[
        int | None, typer.Option(metavar="PORT", help="The HTTP API's port. [default: 8470]")
    ] = None,
    peer_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", help="The port for peers, opened only with a cluster key. [default: 8471]"
        ),
    ] = None,
    seed_peer: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="A member of the fleet. May be repeated.")
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The length of one value, such as 1h. [default: 15m]"),
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="A set of settings: default or paper.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Run one node until Ctrl-C or SIGTERM. SIGHUP reloads its keys and tokens.

    Flags override GLNODE_* variables, which override the config.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the node handles it
    from glnode.common.settings import expand_dotted_keys, parse_overrides
    from glnode.daemon.config import find_config_file, load_settings

    flags = {
        "state_dir": state_dir,
        "api.port": api_port,
        "peers.port": peer_port,
        "peers.seeds": seed_peer or None,
        "step": step,
        "profile": profile,
    }
    flag_layer = expand_dotted_keys({path: value for path, value in flags.items() if value is not None})
    load = partial(load_settings, find_config_file(config), flag_layer, parse_overrides(overrides))
    settings = load()

    from glnode.daemon.node import run_node

    run_node(settings, load_settings=load)
