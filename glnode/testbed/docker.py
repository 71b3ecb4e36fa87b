"""Find a Compose testbed by its containers' labels, and inject faults through the docker command."""

import json
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from glnode.common.errors import InputError
from glnode.testbed.shared import CONTAINER_DIRECTORY, Link, SharedDirectory

BASE_PORT_LABEL = "glnode.testbed.base-port"
SIZE_LABEL = "glnode.testbed.nodes"
_COMPOSE = "com.docker.compose"


@dataclass(frozen=True)
class ComposeTestbed:
    started_in: Path
    base_port: int
    size: int
    containers: dict[str, str]  # by node name
    running: list[str]

    kind = "Compose"
    model_count = 0  # containers do not move

    def stop(self, names: Iterable[str], *, kill: bool) -> None:
        if containers := [
            container for container in self._get_container_ids(names) if container in self.running
        ]:
            _run_docker("kill" if kill else "stop", *containers)

    def start(self, names: Iterable[str]) -> None:
        _run_docker("start", *self._get_container_ids(names))

    def set_cut(self, links: Iterable[Link], *, cut: bool) -> None:
        if not self.running:
            raise InputError("Every node is stopped. Start one first: glnode testbed start node0")
        files = map(str, SharedDirectory(CONTAINER_DIRECTORY).get_cut_files(links))
        _run_docker(
            "exec", "--user", "glnode", self.running[0], *(["touch"] if cut else ["rm", "-f"]), *files
        )

    def _get_container_ids(self, names: Iterable[str]) -> list[str]:
        try:
            return [self.containers[name] for name in names]
        except KeyError as error:
            name = error.args[0]
            raise InputError(f"{name} has no container. Make one: docker compose up -d {name}") from None


def find_compose_testbeds() -> list[ComposeTestbed]:
    """Return the testbeds that have containers, running or not; none if no Docker engine responds."""
    if shutil.which("docker") is None:
        return []
    try:
        ids = _run_docker("ps", "--all", "--quiet", "--filter", f"label={SIZE_LABEL}").split()
        containers = json.loads(_run_docker("inspect", *ids)) if ids else []
    except InputError:
        return []
    projects: dict[str, ComposeTestbed] = {}
    for container in containers:
        labels = container["Config"]["Labels"]
        if labels.get(f"{_COMPOSE}.oneoff") != "False":
            continue
        started_in = Path(labels[f"{_COMPOSE}.project.working_dir"])
        found = ComposeTestbed(started_in, int(labels[BASE_PORT_LABEL]), int(labels[SIZE_LABEL]), {}, [])
        testbed = projects.setdefault(labels[f"{_COMPOSE}.project"], found)
        testbed.containers[labels[f"{_COMPOSE}.service"]] = container["Id"]
        if container["State"]["Running"]:
            testbed.running.append(container["Id"])
    return list(projects.values())


def _run_docker(*arguments: str) -> str:
    try:
        result = subprocess.run(
            ["docker", *arguments], capture_output=True, text=True, timeout=120, check=True
        )
    except subprocess.CalledProcessError as error:
        raise InputError(f"docker {arguments[0]} failed: {error.stderr.strip()}") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"docker {arguments[0]} did not end in two minutes") from None
    return result.stdout
