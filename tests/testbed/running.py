"""Start a testbed as a user does, and look at its nodes over HTTP."""

import os
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from glnode.common.errors import InputError
from glnode.daemon.client import Client, build_route
from tests.waiting import wait_until

GLNODE = (sys.executable, "-m", "glnode")


def find_free_ports(count):
    """Return the first of `count` consecutive free ports, below the ephemeral range."""
    for _ in range(100):
        first = random.SystemRandom().randrange(15_000, 32_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise AssertionError(f"no {count} free ports in a row")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class FleetClient:
    """Calls the APIs of a local or Compose testbed. An unreachable node raises OSError."""

    def __init__(self, size, directory: Path):
        self.size, self.directory, self.base_port = size, directory, find_free_ports(size)
        self.environment = os.environ | {"TMPDIR": str(directory)}

    def run_glnode(self, *arguments, check=True):
        result = subprocess.run(
            [*GLNODE, *map(str, arguments)],
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert not (check and result.returncode), result.stderr
        return result

    def get_client(self, index):
        return Client(f"127.0.0.1:{self.base_port + index}")

    def get(self, index, path):
        try:
            return self.get_client(index).get(path)
        except InputError as error:
            raise OSError(str(error)) from None

    def get_state(self, index):
        return self.get(index, "/v1/state")

    def get_states(self):
        return [self.get_state(index) for index in range(self.size)]

    def get_live_peers(self, index):
        return {peer["id"] for peer in self.get(index, "/v1/peers") if peer["alive"]}

    def get_forecast_methods(self, index):
        names = [series["name"] for series in self.get(index, "/v1/series")]
        return {self.get(index, build_route("/v1/forecast", name))["method"] for name in names}

    def has_learned(self, index):
        merged = self.get_state(index)["merges"] >= 3
        return merged and self.get_live_peers(index) and self.get_forecast_methods(index) == {"learned"}

    def wait_until_learned(self, timeout_s=120):
        end_s = time.monotonic() + timeout_s
        for index in range(self.size):
            wait_until(lambda index=index: self.has_learned(index), end_s - time.monotonic())


class LocalRun(FleetClient):
    """`glnode testbed up`, with its output in a file. It leads a process group, as under a shell."""

    def __init__(self, size, directory, *arguments):
        super().__init__(size, directory)
        self._output = directory / f"output-{self.base_port}"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [
                    *GLNODE,
                    "testbed",
                    "up",
                    f"--nodes={size}",
                    f"--base-port={self.base_port}",
                    *map(str, arguments),
                ],
                cwd=directory,
                env=self.environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    @property
    def output(self):
        return self._output.read_text()

    def list_children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def find_node_process(self, index):
        port = self.base_port + index
        (process,) = (
            child
            for child in self.list_children()
            if any(end.status == "LISTEN" and end.laddr.port == port for end in child.net_connections())
        )
        return process
