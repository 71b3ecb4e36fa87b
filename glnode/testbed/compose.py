"""Write the Compose file of a testbed: a container for each node, Prometheus and Grafana."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from glnode.common.errors import InputError
from glnode.common.plugins import find_plugin_root, find_plugin_sources, is_plugin
from glnode.daemon import DEFAULT_PORT
from glnode.learning.settings import LearningSettings
from glnode.profiles import Settings
from glnode.testbed.docker import BASE_PORT_LABEL, SIZE_LABEL
from glnode.testbed.shared import CONTAINER_DIRECTORY, list_node_names

_PLUGIN_DIRECTORY = "/input/plugins"

_FILE = """\
# Written by `glnode testbed compose`; docs/testbed.md explains it. Start it with `docker compose up`.

x-shared: &shared shared:{shared}  # the cluster key, made at the first start, and the cut links
{inputs}x-node: &node
  image: ${{GLNODE_IMAGE:-{image}}}
  pull_policy: never  # node0 builds it
  entrypoint: {entrypoint}
  environment: [{environment}]  # GLNODE_PEERS_SHAPING=netem fails on a kernel without netem
  # A container starts as root to shape its links. The daemon then runs as glnode, with no capability.
  user: root
  cap_add: [NET_ADMIN]
  security_opt: ["no-new-privileges:true"]
  labels: {{{size_label}: "{size}", {base_port_label}: "{base_port}"}}

services:
{nodes}
  prometheus:
    image: ${{PROMETHEUS_IMAGE:-prom/prometheus:v3.13.2}}
    entrypoint:
      - sh
      - -c
      - |
        echo '[{{"targets": {targets}}}]' > /etc/glnode/targets.json
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    tmpfs: ["/etc/glnode:mode=1777"]
    ports: ["127.0.0.1:${{PROMETHEUS_PORT:-9090}}:9090"]
    volumes: [{prometheus}, "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:13.4.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/glnode.json
    ports: ["127.0.0.1:${{GRAFANA_PORT:-3000}}:3000"]
    volumes:
      - {provisioning}
      - {dashboards}

volumes: {{{volumes}}}
"""

_NODE = """\
  {name}:
    <<: *node
{build}    command: [{name}]
    ports: ["127.0.0.1:{port}:{api_port}"]
    volumes: ["{name}:/var/lib/glnode", *shared{inputs}]
"""

# Several services that build one tag collide, so only the first does.
_BUILD = """\
    build: {{context: {context}, dockerfile: deploy/Dockerfile, args: [BASE_IMAGE, TORCH_INDEX, {torch}]}}
"""


def find_checkout() -> Path:
    """Return the source tree that the image is built from."""
    for directory in (Path.cwd(), Path(__file__).parents[2]):
        if (directory / "deploy/Dockerfile").is_file() and (directory / "glnode").is_dir():
            return directory.resolve()
    raise InputError("The Compose file builds its image from glnode's source. Run this in a clone of it.")


def render_compose_file(
    ports: range, arguments: Sequence[str], inputs: Mapping[str, Path], settings: Settings, directory: Path
) -> str:
    """Return the text of a Compose file that will be saved in `directory`.

    Each node gets `arguments`, each of `inputs` as the value of the flag that is its key, and the source
    files of the plug-ins in `settings`.
    """
    checkout, directory = find_checkout(), directory.resolve()

    def format_host_path(path: Path) -> str:
        if not (path.is_relative_to(directory) or all(p.is_relative_to(checkout) for p in (path, directory))):
            return str(path)
        relative = os.path.relpath(path, directory)
        return relative if relative.split("/")[0] in (".", "..") else f"./{relative}"

    def format_mount(path: Path, target: str) -> str:
        source = format_host_path(path.resolve())
        if ":" in source + target:
            return _quote_yaml({"type": "bind", "source": source, "target": target, "read_only": True})
        return _quote_yaml(f"{source}:{target}:ro")

    targets = {flag: f"/input/{flag}/{path.name}" for flag, path in inputs.items()}
    flags = [f"--{flag}={target}" for flag, target in targets.items()]
    mounts = {flag: format_mount(path, targets[flag]) for flag, path in inputs.items()}
    plugin_files, plugin_flags = _locate_plugins(settings)
    mounts |= {
        f"plugin{i}": format_mount(path, target) for i, (target, path) in enumerate(plugin_files.items())
    }
    needs_torch = settings.learning.model != LearningSettings().model
    build = _BUILD.format(
        context=_quote_yaml(format_host_path(checkout)), torch="TORCH=true" if needs_torch else "TORCH"
    )
    names = list_node_names(len(ports))
    nodes = (
        _NODE.format(
            name=name,
            build="" if index else build,
            port=ports[index],
            api_port=DEFAULT_PORT,
            inputs="".join(f", *{anchor}" for anchor in mounts),
        )
        for index, name in enumerate(names)
    )
    return _FILE.format(
        shared=CONTAINER_DIRECTORY,
        inputs="".join(f"x-{anchor}: &{anchor} {mount}\n" for anchor, mount in mounts.items()),
        image="glnode-torch" if needs_torch else "glnode",
        entrypoint=_quote_yaml(["glnode", "testbed", "node", *flags, *arguments, *plugin_flags]),
        environment="GLNODE_PEERS_SHAPING" + (f", PYTHONPATH={_PLUGIN_DIRECTORY}" if plugin_files else ""),
        size_label=SIZE_LABEL,
        size=len(ports),
        base_port_label=BASE_PORT_LABEL,
        base_port=ports[0],
        nodes="".join(nodes),
        targets=json.dumps([f"{name}:{DEFAULT_PORT}" for name in names]),
        prometheus=format_mount(checkout / "deploy/prometheus", "/etc/prometheus"),
        provisioning=format_mount(checkout / "deploy/grafana/provisioning", "/etc/grafana/provisioning"),
        dashboards=format_mount(checkout / "deploy/grafana/dashboards", "/etc/grafana/dashboards"),
        volumes=", ".join(f"{name}: {{}}" for name in ("shared", "prometheus", *names)),
    )


def _locate_plugins(settings: Settings) -> tuple[dict[str, Path], list[str]]:
    """Return the plug-ins' source files by their path in a container, and the flags that name them there."""
    files, flags = {}, []
    references = {"learning.model": settings.learning.model, "protocol.merge": settings.protocol.merge}
    for setting, reference in references.items():
        if is_plugin(reference) and not reference.startswith("glnode."):
            root, relative_reference = find_plugin_root(reference)
            flags.append(f"--set={setting}={relative_reference}")
            for path in find_plugin_sources(reference):
                if (relative := path.relative_to(root)).parts[0] != "glnode":  # the image has its own
                    files[f"{_PLUGIN_DIRECTORY}/{relative}"] = path
    return files, flags


def _quote_yaml(value: object) -> str:
    """Return YAML that Compose parses as exactly `value`, with no variable interpolation."""
    return json.dumps(value, ensure_ascii=False).replace("$", "$$")
