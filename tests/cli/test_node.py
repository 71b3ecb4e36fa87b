"""The node's commands, as a newcomer types them."""

import json
import os
import stat
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from glnode.daemon.client import Client
from glnode.daemon.points import format_timestamp
from tests.prometheus import Prometheus, needs_prometheus
from tests.waiting import find_free_port, wait_until

SOURCE = '[prometheus]\nurl = "http://127.0.0.1:1"\ncounter = "requests_total"\nlabel = "job"\n'


@pytest.fixture
def glnode(tmp_path):
    def run_command(*arguments, fails=False, **environment):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "glnode", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
        )
        assert " torch\n" not in result.stderr and "Traceback" not in result.stderr
        assert result.returncode == fails, result.stderr[-500:]
        errors = [line for line in result.stderr.splitlines() if not line.startswith("import time:")]
        return errors[-1] if fails else result.stdout

    return run_command


def test_init_writes_a_private_config_that_checks_and_runs_and_is_never_overwritten(
    glnode, tmp_path, start_node
):
    glnode("init")
    config = tmp_path / "glnode.toml"
    written = config.read_text()
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    checked = json.loads(glnode("check", "--json", GLNODE_STEP="1h"))
    assert (checked["settings"]["step"], checked["settings"]["peers"]["keys"]) == (3600, ["**********"])
    assert "exists" in glnode("init", fails=True) and config.read_text() == written
    assert start_node("--config", str(config)).get("/v1/state")["peering"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[api]\nprot = 1", "did you mean api.port?"),
        ("[api", "not valid UTF-8 TOML"),
        ('[peers]\nkeys = ["hush"]', "a cluster key is 32 bytes"),
        ('[api]\ntls_cert = "a"\ntls_key = "b"', "No such file"),
        (f'step = "1m"\n{SOURCE}scrape_interval = "1m"', "fewer than two scrapes"),
    ],
)
def test_check_names_what_is_wrong(glnode, tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    message = glnode("check", "--config", "bad.toml", fails=True)
    assert cause in message and "hush" not in message


def test_a_node_computes_on_one_thread_and_never_loads_the_file_readers_libraries(tmp_path):
    port, environment = find_free_port(), {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    command = [sys.executable, "-m", "glnode", "run", "--step", "1h", "--api-port", str(port)]
    process, client = (
        psutil.Popen(command, cwd=tmp_path, env=environment),
        Client(f"127.0.0.1:{port}", None, 120),
    )
    try:
        wait_until(process.net_connections)
        rows = [f"{format_timestamp(1_500_001_200 + 3600 * n)},{n % 24}" for n in range(400)]
        client.send("POST", "/v1/import?timezone=Asia/Tokyo", "\n".join(["time,a", *rows]).encode())
        wait_until(lambda: client.get("/v1/state")["updates"])
        libraries = " ".join(mapping.path for mapping in process.memory_maps())
        assert "numpy" in libraries
        assert not [name for name in ("libtorch", "pandas", "pyarrow", "scipy/") if f"/{name}" in libraries]
        assert process.num_threads() <= 5  # the loop, history, compute, and up to two for blocking calls
    finally:
        process.terminate()
    assert process.wait() == 0


@needs_prometheus
def test_check_connect_finds_a_misspelt_label_and_an_unreachable_server(glnode, tmp_path):
    times_s = int(time.time()) - np.arange(7200, 0, -60)
    server = Prometheus(tmp_path / "prometheus").load(times_s, {'requests_total{job="shop"}': times_s * 1.0})
    (tmp_path / "glnode.toml").write_text(SOURCE.replace("http://127.0.0.1:1", server.url))
    with server:
        assert "1 series: shop" in glnode("check", "--connect")
        assert "label 'jbo'" in glnode("check", "--connect", "--set", "prometheus.label=jbo", fails=True)
    assert "Connection refused" in glnode("check", "--connect", fails=True)
