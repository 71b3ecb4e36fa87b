"""Executes a sweep's runs in local worker processes or on a Dask cluster.

Each backend yields a run with its metrics or, if it failed, with the cause as text.
"""

import contextlib
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from glnode.common.errors import InputError, require_extra
from glnode.sim.sweep.plan import Run
from glnode.sim.sweep.worker import execute_run

CONNECT_TIMEOUT_S = 15

Completions = Generator[tuple[Run, dict[str, Any] | str], None, None]


def execute_locally(runs: list[Run], worker_count: int) -> Completions:
    """Give each run to the next idle worker. A worker that dies fails its run, and is replaced."""
    # A fork inherits the imports, which take longer than a short run, but breaks torch's thread pool.
    can_fork = sys.platform == "linux" and "torch" not in sys.modules
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    pending, processes = deque(runs), dict[Connection, BaseProcess]()
    active: dict[Any, Run] = {}

    def submit_next(connection: Connection | None) -> None:
        if connection is None:
            connection, worker_end = context.Pipe()
            processes[connection] = context.Process(target=_serve_runs, args=(worker_end, connection))
            processes[connection].start()
            worker_end.close()
        active[connection] = run = pending.popleft()
        with contextlib.suppress(OSError):  # the worker is dead, which the next read shows
            connection.send(run.arguments)

    try:
        for _ in range(min(worker_count, len(runs))):
            submit_next(None)
        while active:
            connection: Any = wait(list(active))[0]
            run = active.pop(connection)
            try:
                result = connection.recv()
            except (EOFError, OSError):
                result, connection = "its worker process died, perhaps for lack of memory", None
            if pending:
                submit_next(connection)
            yield run, result
    finally:
        for connection, process in processes.items():
            process.kill()
            process.join()
            connection.close()


def _serve_runs(connection: Connection, parent_end: Connection) -> None:
    parent_end.close()  # so that the parent's death ends the loop
    # Ctrl-C reaches every process of the terminal. Only the parent acts on it, by killing the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send(_capture_errors(*connection.recv()))


def execute_on_dask(runs: list[Run], scheduler: str, on_no_workers: Callable[[], object]) -> Completions:
    require_extra("sweep", "dask", "distributed")
    from distributed import Client, KilledWorker, as_completed
    from distributed.client import FutureCancelledError
    from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(scheduler)  # a Client given a bad address hangs as it closes
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {scheduler}: no Dask scheduler answers there ({error}). "
            "Start one with `dask scheduler`, or leave the flag out to run locally."
        ) from None
    with client:
        if not client.nthreads():
            on_no_workers()
        # The scheduler retains a task's arguments. Scattered data would be lost with its worker.
        sources = {run.data for run in runs if run.data}
        shipped = {data: client.submit(_get_argument, data, key=f"data-{data.digest}") for data in sources}
        futures = {}
        for order, run in enumerate(runs):
            arguments = run.settings, run.method, run.seed, run.data and shipped[run.data], run.graph
            futures[client.submit(_capture_errors, *arguments, key=f"run-{run.key}", priority=-order)] = run
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except KilledWorker:
                result = "every worker that tried it died, perhaps for lack of memory"
            except FutureCancelledError:
                result = "the scheduler disconnected, or cancelled it"
            except Exception as error:
                result = _describe_error(error)
            yield futures.pop(future), result


def _get_argument(value: Any) -> Any:
    return value


def _capture_errors(*arguments: Any) -> dict[str, Any] | str:
    try:
        return execute_run(*arguments)
    except Exception as error:
        return _describe_error(error)


def _describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
