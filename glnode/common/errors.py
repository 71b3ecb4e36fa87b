"""Expected errors, caused by the user or by a peer. Any other exception is a bug."""

import shlex
import sys
from importlib.util import find_spec


class InputError(Exception):
    """A setting, file, request or environment is invalid. The message gives location, cause and fix."""


class PeerError(Exception):
    """A peer's message is rejected. `reason` is a short, fixed word that can label a metric."""

    def __init__(self, reason: str, explanation: str) -> None:
        super().__init__(explanation)
        self.reason = reason


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError with an install command if one of `modules`, which `extra` provides, is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"This needs {module}, from the extra glnode[{extra}]. Install it with:\n"
                f"  {_build_install_command(extra)}"
            )


def _build_install_command(extra: str) -> str:
    """Name the extra's libraries and not glnode itself, which a package index may not have."""
    from importlib.metadata import distributions  # 20 ms, which only this error pays

    for distribution in distributions(name="glnode"):
        entries = (entry.partition(";") for entry in distribution.requires or ())
        requirements = [
            name.strip() for name, _, marker in entries if f"'{extra}'" in marker.replace('"', "'")
        ]
        if requirements and find_spec("pip"):
            return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
        if requirements:  # uv creates environments without pip
            return shlex.join(["uv", "pip", "install", "--python", sys.executable, *requirements])
    return f"pip install '.[{extra}]'  # in the glnode checkout"
