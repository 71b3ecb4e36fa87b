"""A real Prometheus or VictoriaMetrics on loopback, loaded with counters whose true increases are known."""

import json
import os
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from tests.waiting import find_free_port, wait_until

CACHE = Path.home() / ".cache" / "glnode-ci"  # where .ci/install unpacks programs
VICTORIA_METRICS = shutil.which(
    "victoria-metrics", path=f"{CACHE}/victoria-metrics/usr/bin{os.pathsep}{os.environ['PATH']}"
)

needs_victoria_metrics = pytest.mark.skipif(not VICTORIA_METRICS, reason="needs victoria-metrics")
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool"
)


def accumulate_counter(increases):
    """Return a counter's samples: 0, then the running total after each interval."""
    return np.concatenate([[0.0], np.cumsum(increases)])


def _format_samples(times, series):
    return "".join(
        f"{name} {value} {time}\n"
        for name, values in series.items()
        for time, value in zip(times.tolist(), values.tolist(), strict=True)
        if value == value
    )


class Prometheus:
    """One server and its storage. It can be stopped and started again on the same port."""

    def __init__(self, directory: Path, config: str = "{}", flags=()):
        self.directory, self.port, self.process = directory, find_free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.flags = flags
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "prometheus.yml").write_text(config)

    def load(self, times_s, series):
        """Store `{'name{label="x"}': samples}` at the given times. A NaN sample is a missed scrape."""
        text = self.directory / "samples.txt"
        text.write_text(_format_samples(times_s, series) + "# EOF\n", encoding="utf-8")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=744h"]
        subprocess.run([*command, text, self.directory / "data"], check=True, capture_output=True)
        return self

    def start(self):
        log = self.directory / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [
                    "prometheus",
                    f"--config.file={self.directory}/prometheus.yml",
                    f"--storage.tsdb.path={self.directory}/data",
                    "--storage.tsdb.retention.time=100y",
                    f"--web.listen-address=127.0.0.1:{self.port}",
                    *self.flags,
                ],
                stderr=output,
            )
        wait_until(lambda: "Server is ready" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def get(self, route, **parameters):
        with urllib.request.urlopen(
            f"{self.url}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        ) as response:
            return json.load(response)["data"]

    def query(self, expression, **parameters):
        return self.get("query", query=expression, **parameters)["result"]


class VictoriaMetrics(Prometheus):
    """A single-node VictoriaMetrics, which imports the loaded samples when it starts."""

    def load(self, times_s, series):
        self._samples = _format_samples(times_s * 1000, series)
        return self

    def start(self):
        options = [f"-storageDataPath={self.directory}/data", f"-httpListenAddr=127.0.0.1:{self.port}"]
        with (self.directory / "log").open("w") as output:
            command = [VICTORIA_METRICS, "-retentionPeriod=50y", *options, *self.flags]
            self.process = subprocess.Popen(command, stderr=output)
        wait_until(lambda: urllib.request.urlopen(f"{self.url}/health").read())
        urllib.request.urlopen(f"{self.url}/api/v1/import/prometheus", self._samples.encode()).close()

        def count_samples():
            urllib.request.urlopen(f"{self.url}/internal/force_flush").close()
            route = "api/v1/export?" + urllib.parse.urlencode({"match[]": '{__name__!=""}'})
            with urllib.request.urlopen(f"{self.url}/{route}") as lines:
                return sum(len(json.loads(line)["values"]) for line in lines)

        wait_until(lambda: count_samples() == self._samples.count("\n"), 30)
        return self
