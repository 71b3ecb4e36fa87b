"""Peer daemons that learn to forecast edge workloads by gossip.

`forecast` and `Client` are the pandas interface. They are imported on first use, with pandas.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would take longer than the rest of `import glnode`
if TYPE_CHECKING:
    from glnode.library.client import Client
    from glnode.library.forecasting import forecast

__all__ = ["Client", "forecast"]

_MODULES = {"Client": "glnode.library.client", "forecast": "glnode.library.forecasting"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'glnode' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
