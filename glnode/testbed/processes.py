"""Run nodes as children of this process. They are forked, so they share the memory of its imports."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.process import BaseProcess
from pathlib import Path

from glnode.common.errors import InputError

STOP_GRACE_S = 10.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_FORK = multiprocessing.get_context("fork")


class NodeProcesses:
    """Each child runs `run(name)`. The parent must have no active thread when it forks one."""

    def __init__(self, run: Callable[[str], None], directory: Path) -> None:
        self._run = run
        self._directory = directory
        self._children: dict[str, BaseProcess] = {}

    def get_log_path(self, name: str) -> Path:
        return self._directory / f"{name}.log"

    @property
    def running(self) -> list[str]:
        return list(self._children)

    def start(self, names: Iterable[str]) -> None:
        # The collector writes to each object that it visits, which would copy every shared page.
        gc.freeze()
        # A signal must not reach a child while it still has the parent's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            for name in names:
                if name not in self._children:
                    child = _FORK.Process(target=self._run_child, args=(name, os.getpid()))
                    child.start()
                    self._children[name] = child
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def stop(self, names: Iterable[str], *, kill: bool) -> None:
        """Send SIGTERM, then SIGKILL after STOP_GRACE_S. With `kill`, send SIGKILL at once."""
        children = [self._children.pop(name) for name in names if name in self._children]
        for child in children:
            child.kill() if kill else child.terminate()
        deadline = time.monotonic() + STOP_GRACE_S
        for child in children:
            child.join(max(deadline - time.monotonic(), 0))
            child.kill()
            child.join()

    def collect_exit_codes(self) -> dict[str, int]:
        """Return the codes of nodes that exited by themselves since the last call; negative for a signal."""
        codes = {name: child.exitcode for name, child in self._children.items() if child.exitcode is not None}
        for name in codes:
            del self._children[name]
        return codes

    def _run_child(self, name: str, parent: int) -> None:
        os.setpgid(0, 0)  # Ctrl-C goes to the parent alone, which has work to do before the nodes stop
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        (self._directory / f"{name}.pid").write_text(str(os.getpid()))
        log = os.open(self.get_log_path(name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(log, stream)
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
        try:
            self._run(name)
        except InputError as error:
            sys.exit(f"error: {error}")


def _exit_with_parent(parent: int) -> None:
    """Exit when the parent does: after SIGKILL it cannot stop its children."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
