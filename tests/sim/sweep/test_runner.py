import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from distributed import Client

from glnode.common.errors import InputError
from glnode.sim.sweep import backends
from glnode.sim.sweep.plan import read_plan
from glnode.sim.sweep.runner import run_plan
from glnode.sim.sweep.worker import execute_run
from tests.waiting import find_free_port, wait_until

COUNTING = """
seeds = 4
settings = { profile = "paper", run.learn = false, protocol.max_updates = 10 }
grid.protocol.send_probability = [0.5, 1.0]
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "sweep.toml").write_text(COUNTING)
    return read_plan(tmp_path / "sweep.toml")


def execute_directly(plan):
    return {run.key: execute_run(run.settings, run.method, run.seed, None, None) for run in plan.runs}


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler's address, and its two worker processes by name."""
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        port = find_free_port()
        address = f"tcp://127.0.0.1:{port}"
        start_dask("scheduler", "--port", str(port), "--dashboard-address", "127.0.0.1:0")
        options = ["--no-nanny", "--nthreads", "1", "--local-directory", str(tmp_path)]
        options += ["--dashboard-address", "127.0.0.1:0"]
        yield (
            address,
            {name: start_dask("worker", address, "--name", name, *options) for name in ("doomed", "spared")},
        )


@pytest.mark.slow
def test_a_sweep_on_a_real_scheduler_survives_the_death_of_one_of_two_workers(plan, cluster, tmp_path):
    address, workers = cluster
    with Client(address, timeout=90) as client, ThreadPoolExecutor() as pool:
        client.wait_for_workers(2, timeout=90)
        [doomed] = [at for at, info in client.scheduler_info()["workers"].items() if info["name"] == "doomed"]
        # Suspended, it is certain to have a task when it is killed.
        workers["doomed"].send_signal(signal.SIGSTOP)
        sweep = pool.submit(run_plan, plan, tmp_path, address)
        try:
            wait_until(lambda: client.processing()[doomed] and list(tmp_path.glob("runs/*.json")))
            assert not sweep.done()
        finally:
            workers["doomed"].kill()
        outcome = sweep.result(timeout=120)
    assert outcome.failures == []
    assert outcome.results == execute_directly(plan)


def test_an_interrupted_sweep_resumes_and_its_local_workers_open_no_port_and_end(plan, tmp_path):
    listening = set()

    def raise_interrupt(stage, share):
        if stage.startswith("3 of"):
            for process in (psutil.Process(child.pid) for child in multiprocessing.active_children()):
                listening.update(
                    each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"
                )
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_plan(plan, tmp_path, workers=1, on_progress=raise_interrupt)
    assert not listening and not multiprocessing.active_children()
    damaged, *retained = (tmp_path / "runs").iterdir()
    damaged.write_text('{"metr')
    written = [path.stat().st_mtime_ns for path in retained]

    outcome = run_plan(plan, tmp_path, workers=1)
    assert outcome.reused == 2
    assert outcome.results == execute_directly(plan)
    assert [path.stat().st_mtime_ns for path in retained] == written


def test_a_worker_that_dies_fails_only_its_own_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "fatal_merge.py").write_text("import os\ndef f(*_): os._exit(1)")
    merges = ["fatal_merge.py:f", "average"]
    (tmp_path / "sweep.toml").write_text(
        f"seeds = 1\nsettings.run.learn = false\ngrid.protocol.merge = {merges}"
    )
    monkeypatch.chdir(tmp_path)
    outcome = run_plan(read_plan(tmp_path / "sweep.toml"), tmp_path, workers=1)
    [failure] = outcome.failures
    assert "fatal_merge.py:f" in failure and "died" in failure
    assert len(outcome.results) == 1


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_a_scheduler_that_is_not_there_is_named(plan, tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(backends, "CONNECT_TIMEOUT_S", 0.2)
    with pytest.raises(InputError, match="no Dask scheduler answers"):
        run_plan(plan, tmp_path, f"{scheme}://127.0.0.1:{find_free_port()}")
