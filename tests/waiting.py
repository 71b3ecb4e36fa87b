"""Wait for a condition, and find ports, in tests that use real processes and sockets."""

import asyncio
import socket
import time


def wait_until(condition, timeout_s=90):
    """The condition's first true value. A refused connection counts as not yet."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if value := condition():
                return value
        except OSError as error:
            value = error
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        time.sleep(0.05)


async def wait_until_async(condition, timeout_s=60):
    """`until`, for a test that shares its event loop with the code under test."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        await asyncio.sleep(0.01)
    return value


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
