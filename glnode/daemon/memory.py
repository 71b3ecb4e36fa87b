"""Return freed memory to the operating system. glibc would retain each thread's peak indefinitely."""

import asyncio
import ctypes

_M_ARENA_MAX = -8
_TRIM_INTERVAL_S = 3

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def limit_malloc_arenas() -> None:
    """Use one arena, which the GIL leaves almost uncontended. Call this before any thread starts."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def run_trim_loop() -> None:
    while True:
        await asyncio.sleep(_TRIM_INTERVAL_S)
        if _IS_GLIBC:
            await asyncio.to_thread(_libc.malloc_trim, 0)
