"""The local testbed: a process for each node on loopback, watched and restarted by this one."""

import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from glnode.common.errors import InputError
from glnode.daemon.peering.settings import generate_key
from glnode.learning.factory import make_forecaster
from glnode.testbed.display import Display
from glnode.testbed.plan import FleetPlan, get_api_ports
from glnode.testbed.processes import STOP_SIGNALS, NodeProcesses
from glnode.testbed.registry import LocalTestbed, register_testbed
from glnode.testbed.shared import SharedDirectory
from glnode.testbed.status import NodeStatus, fetch_fleet_status

START_TIMEOUT_S = 120
_TICK_S = 0.05
_STARTUP_WINDOW_S = 30  # a failure this early is a configuration error, and ends the run
_LOG_TAIL_LINES = 15


class LocalFleet:
    def __init__(self, plan: FleetPlan, testbed: LocalTestbed, display: Display) -> None:
        # Imported here, after the user's input is checked and before the fork, so that the nodes share it.
        from glnode.testbed.node import run_testbed_node

        self.plan, self.testbed = plan, testbed
        self.failed: list[str] = []  # the nodes that ended with an error of their own
        self.interrupted = False
        self._display = display
        shared = None if plan.model_count else SharedDirectory(testbed.directory)
        key, self._started_s = generate_key(), time.time()
        settings = {
            name: plan.build_settings(
                name,
                {
                    "state_dir": testbed.directory / name,
                    "api": {"port": port},
                    "peers": {"host": "127.0.0.1", "port": 0, "keys": [key]},
                    "clock": {"started": self._started_s},
                },
            )
            for name, port in zip(plan.names, get_api_ports(testbed.base_port, testbed.size), strict=True)
        }
        first = settings[plan.names[0]]
        self._round_s, self._timeout_s = first.protocol.interval_s, first.peers.timeout_s
        make_forecaster(first.learning, first.step, seed=0)  # so that the model's imports are shared too
        self.processes = NodeProcesses(
            lambda name: run_testbed_node(settings[name], plan.get_panel(name), shared), testbed.directory
        )

    def fetch_status(self) -> list[NodeStatus]:
        return fetch_fleet_status(
            self.testbed.base_port,
            self.testbed.size,
            self.plan.model_count,
            self.processes.running,
            self._timeout_s,
        )

    def run_until(
        self,
        duration_s: float,
        is_finished: Callable[[list[NodeStatus]], bool],
        on_tick: Callable[[], None] = lambda: None,
    ) -> list[NodeStatus]:
        """Serve requests and show progress until `duration_s` has passed, `is_finished` holds or a signal
        arrives.
        """
        end_s, next_poll_s = time.monotonic() + duration_s, 0.0
        with self._display.show_live():
            while not self.interrupted and time.monotonic() < end_s:
                self._report_exits()
                self._serve_requests()
                on_tick()
                if time.monotonic() >= next_poll_s:
                    fleet = self.fetch_status()
                    self._display.show_progress(fleet)
                    if is_finished(fleet):
                        return fleet
                    next_poll_s = time.monotonic() + min(max(self._round_s, 0.5), 3)
                time.sleep(_TICK_S)
        return self.fetch_status()

    def _serve_requests(self) -> None:
        for action, names in self.testbed.iter_requests():
            if action == "start":
                self.processes.start(names)
            else:
                self.processes.stop(names, kill=action == "kill")
            self._display.print_event(f"{action} {', '.join(names)}")

    def _report_exits(self) -> None:
        for name, code in self.processes.collect_exit_codes().items():
            if code <= 0:
                self._display.print_event(f"{name} has ended. To bring it back: glnode testbed start {name}")
                continue
            log = (
                self.processes.get_log_path(name).read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
            )
            report = "\n  ".join([f"{name} failed. Its log ends:", *log])
            if time.time() < self._started_s + _STARTUP_WINDOW_S:
                raise InputError(report)
            self.failed.append(name)
            self._display.print_event(report)


@contextmanager
def start_local_fleet(plan: FleetPlan, base_port: int, display: Display) -> Iterator[LocalFleet]:
    """Start the nodes. On exit, kill them and delete their state."""
    if plan.build_settings(plan.names[0]).peers.shaping == "netem":
        raise InputError("peers.shaping=netem needs containers: see `glnode testbed compose`.")
    with (
        _reserve_ports(get_api_ports(base_port, len(plan.names))),
        register_testbed(base_port, len(plan.names), plan.model_count) as testbed,
    ):
        fleet = LocalFleet(plan, testbed, display)

        def on_signal(*_: object) -> None:
            fleet.interrupted = True

        # Under nohup, a hang-up stays ignored.
        numbers = [n for n in STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        handlers = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            fleet.processes.start(plan.names)
            yield fleet
        finally:
            fleet.processes.stop(plan.names, kill=True)  # their state is not kept, so they need not save it
            for number, handler in handlers.items():
                signal.signal(number, handler)


@contextmanager
def _reserve_ports(ports: range) -> Iterator[None]:
    """Check that the ports are free, and keep the kernel from giving one away while its node is down."""
    with ExitStack() as sockets:
        for port in ports:
            reservation = sockets.enter_context(socket.socket())
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                reservation.bind(("127.0.0.1", port))
            except OSError as error:
                raise InputError(
                    f"Port {port} cannot be used ({error.strerror}). The testbed needs ports "
                    f"{ports[0]} to {ports[-1]}: stop the process that uses it, or pass another --base-port."
                ) from None
        if sys.platform != "linux":
            sockets.close()  # only Linux lets a node listen on a port that is bound here
        yield
