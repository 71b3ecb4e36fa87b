"""Load a node's settings from its file, its environment and its flags; each overrides the one before."""

import difflib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from glnode.common.settings import (
    Layer,
    expand_dotted_keys,
    iter_fields,
    merge_layers,
    parse_value,
    read_toml,
)
from glnode.daemon.api.settings import create_server_context
from glnode.daemon.settings import NodeSettings
from glnode.daemon.sources.promql import list_sources
from glnode.profiles import resolve_settings

DEFAULT_FILE = Path("glnode.toml")
_PREFIX = "GLNODE_"
# These two follow the names of their flags.
_ALIASES = {"GLNODE_PEER_PORT": "peers.port", "GLNODE_SEED_PEER": "peers.seeds"}
_NOT_SETTINGS = ("GLNODE_CONFIG", "GLNODE_URL", "GLNODE_TOKEN", "GLNODE_CA_FILE")
# Kubernetes injects these for a Service whose name starts with glnode, such as GLNODE_API_PORT=tcp://...
_SERVICE_LINK = re.compile(r"\w+_PORT=(tcp|udp|sctp)://|\w+_SERVICE_(HOST|PORT)|\w+_PORT_\d+_(TCP|UDP|SCTP)")


def format_variable_name(path: str) -> str:
    return _PREFIX + path.upper().replace(".", "_")


def find_config_file(path: Path | None) -> Path | None:
    return path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)


def load_settings(
    file: Path | None, *flags: Layer, environment: Mapping[str, str] = os.environ
) -> NodeSettings:
    file_layer = read_toml(file) if file else {}
    return resolve_settings(NodeSettings, file_layer, _read_variables(environment), *flags)


def check_files(settings: NodeSettings) -> None:
    """Read the files that `settings` name, as a start would, with no network and no state directory."""
    from glnode.daemon.sources.prometheus_client import PrometheusClient  # aiohttp is slow to import

    settings.peers.load_keys()
    settings.api.create_tls_context()
    if settings.kubernetes.tls_cert:
        create_server_context(settings.kubernetes.tls_cert, settings.kubernetes.tls_key, "kubernetes")
    settings.replay.read(settings.data, settings.step)
    for source in list_sources(settings.prometheus):
        PrometheusClient(source)


def _read_variables(environment: Mapping[str, str]) -> Layer:
    """Return the layer of GLNODE_* variables. `_` is ambiguous in a name, so each is looked up."""
    paths = _ALIASES | {format_variable_name(path): path for path, _ in iter_fields(NodeSettings)}
    texts = {}
    for name, text in sorted(environment.items()):
        is_setting = name.startswith(_PREFIX) and name not in _NOT_SETTINGS
        if not (is_setting and text) or _SERVICE_LINK.match(f"{name}={text}"):
            continue
        index = re.search(r"_(\d+)_", name)  # of one table in an array
        if path := paths.get(re.sub(r"_+(\d+_+)?", "_", name)):
            texts[path.replace(".", f".{index[1]}.") if index else path] = text
        elif matches := difflib.get_close_matches(name, paths, n=1, cutoff=0.85):
            print(f"warning: {name} is not a setting; did you mean {matches[0]}?", file=sys.stderr)
    unset = {path: None for path, text in texts.items() if text == "null"}
    return merge_layers(_parse_variables(texts), expand_dotted_keys(unset)) if texts else {}


def _parse_variables(texts: dict[str, str]) -> Layer:
    from pydantic_settings import EnvSettingsSource  # a node without variables saves its import time

    class VariableSource(EnvSettingsSource):
        def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
            """Parse a TOML array or table, or else a comma-separated list."""
            parsed = parse_value(value)
            return parsed if isinstance(parsed, list | dict) else [item.strip() for item in value.split(",")]

    source = VariableSource(NodeSettings, env_nested_delimiter=".")  # type: ignore[arg-type]
    source.env_vars = texts
    return source()
