"""Real node processes for tests."""

import json
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import pytest
import requests

from tests.waiting import find_free_port, wait_until

# Imports take most of a node's start-up time, so each node is forked from a server that has done them.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["glnode.daemon.node", "glnode.cli.main", "pytest", "requests"])


def _run_command(arguments, directory, environment, clock_offset_s):
    from glnode.cli.main import main
    from glnode.daemon.clock import Clock

    get_time = Clock.now
    Clock.now = lambda clock: get_time(clock) + clock_offset_s.value
    os.chdir(directory)
    os.environ.update(environment)
    with Path("node.log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = ["glnode", "run", *arguments]
    main()


class NodeProcess:
    """`glnode run` in a directory of its own. `settings`, by dotted name, may change between starts."""

    def __init__(self, directory, flags=(), settings=None, environment=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.flags, self.environment = directory, list(flags), environment or {}
        self.settings = {
            "api.port": find_free_port(),
            "peers.host": "127.0.0.1",
            "peers.port": 0,
            **(settings or {}),
        }
        self.state_dir = Path(self.settings.get("state_dir", directory / "glnode-state"))
        self.http = requests.Session()
        self.http.trust_env = False
        if token := self.settings.get("api.write_token"):
            self.http.headers["Authorization"] = f"Bearer {token}"
        self.http.verify = str(self.settings.get("api.tls_cert", "")) or True
        self.process = None
        self._clock_offset_s = _PROCESSES.RawValue("d", 0)

    @property
    def url(self):
        return f"http{'s' * ('api.tls_cert' in self.settings)}://127.0.0.1:{self.settings['api.port']}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        path = self.directory / "node.log"
        return path.read_text() if path.exists() else ""

    def launch(self):
        overrides = [f"--set={key}={json.dumps(value, default=str)}" for key, value in self.settings.items()]
        self._log_offset = len(self.log)
        self.process = _PROCESSES.Process(
            target=_run_command,
            args=([*self.flags, *overrides], self.directory, self.environment, self._clock_offset_s),
        )
        self.process.start()

    def start(self):
        """Launch the node, and wait until it serves."""
        self.launch()
        wait_until(lambda: not self.process.is_alive() or self._is_ready())
        assert self.process.is_alive(), self.log
        return self

    def _is_ready(self):
        return self.request("GET", "/readyz").ok

    def capture_startup_error(self):
        """Launch a node that must not start, and return its output."""
        self.launch()
        self.process.join(90)
        output = self.log[self._log_offset :]
        assert self.process.exitcode == 1 and "Traceback" not in output, output
        return output

    def stop(self, number=signal.SIGTERM):
        """Send the signal `number`, and return the exit code."""
        if self.process.is_alive():
            os.kill(self.pid, number)
        self.process.join(60)
        self.http.close()
        return self.process.exitcode

    def kill(self):
        self.stop(signal.SIGKILL)

    def advance_clock(self, duration_s):
        """Move the node's data clock forward at once. The offset persists across restarts."""
        self._clock_offset_s.value += duration_s

    def request(self, method, path, **options):
        return self.http.request(method, self.url + path, timeout=120, **options)

    def get(self, path):
        """Return the JSON of a response that must be successful."""
        return _parse_json(self.request("GET", path))

    def post(self, path, json=None, **options):
        return _parse_json(self.request("POST", path, json=json, **options))

    def observe(self, series, values, step_s=3600, end_s=None):
        """Post a value for each step up to `end_s`: by default, up to the last closed step."""
        end_s = time.time() // step_s * step_s if end_s is None else end_s
        rows = [
            {"series": series, "timestamp": int(end_s) - step_s * (len(values) - index), "value": value}
            for index, value in enumerate(values)
        ]
        return self.post("/v1/observations", {"observations": rows})

    def history(self, series, steps=50_400):
        path = f"/v1/history/{requests.utils.quote(series, safe='')}?steps={steps}"
        return [point["value"] for point in self.get(path)["points"]]


def _parse_json(response):
    assert response.ok, f"{response.status_code} {response.text}"
    return response.json()


def _create_node_factory(tmp_path_factory):
    nodes = []

    def start(*flags, settings=None, environment=None, started=True):
        nodes.append(NodeProcess(tmp_path_factory.mktemp("node"), flags, settings, environment))
        return nodes[-1].start() if started else nodes[-1]

    yield start
    for node in nodes:
        if node.process:
            node.kill()
    for node in nodes:
        assert "Traceback" not in node.log and "could not be refreshed" not in node.log, node.log


@pytest.fixture
def start_node(tmp_path_factory):
    """`start_node("--step", "1h", settings={"api.faults": True})`. A logged traceback fails the test."""
    yield from _create_node_factory(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_node(tmp_path_factory):
    """`start_node`, for a node that a module's tests share."""
    yield from _create_node_factory(tmp_path_factory)
