"""The names of a testbed's nodes, and the directory through which they share keys, cuts and addresses."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from glnode.common.files import replace_text

Link = tuple[str, str]

CONTAINER_DIRECTORY = Path("/var/lib/glnode-testbed")


def list_node_names(count: int) -> list[str]:
    """Return names by index in the topology, whose own ids may be any text."""
    return [f"node{index}" for index in range(count)]


@dataclass(frozen=True)
class SharedDirectory:
    """A temporary directory for local nodes, and a volume for containers."""

    path: Path

    def get_or_create(self, name: str, create_value: Callable[[], object]) -> str:
        """Return the value stored under `name`, creating it atomically with mode 0600 if it is absent."""
        with tempfile.NamedTemporaryFile("w", dir=self.path) as staging, suppress(FileExistsError):
            print(create_value(), file=staging, flush=True)
            os.fsync(staging.fileno())
            os.link(staging.name, self.path / name)
        return (self.path / name).read_text().strip()

    def get_cut_files(self, links: Iterable[Link]) -> list[Path]:
        """Return each link's marker file. A link is cut while that exists, so cuts survive restarts."""
        return [self.path / ".".join(("cut", *sorted(link))) for link in links]

    def read_cuts(self) -> defaultdict[str, set[str]]:
        """Return the peers that each node is cut from."""
        cuts = defaultdict(set)
        for file in self.path.glob("cut.*"):
            _, a, b = file.name.split(".")
            cuts[a].add(b)
            cuts[b].add(a)
        return cuts

    def publish_address(self, name: str, address: str) -> None:
        replace_text(self.path / f"address.{name}", address)

    def read_addresses(self) -> dict[str, IPv4Address]:
        """Return each node's address. A reused address belongs to the node that published it last."""
        files = sorted(self.path.glob("address.*"), key=lambda file: file.stat().st_mtime_ns)
        names_by_address = {IPv4Address(file.read_text()): file.suffix[1:] for file in files}
        return {name: address for address, name in names_by_address.items()}
