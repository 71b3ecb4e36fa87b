"""Discover local testbeds and send them requests, through files in their temporary directories."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from glnode.common.errors import InputError
from glnode.common.files import replace_text
from glnode.testbed.shared import Link, SharedDirectory, list_node_names

_PREFIX = "glnode-testbed-"
_MANIFEST = "testbed.json"
_REQUEST_TIMEOUT_S = 60


class _Manifest(TypedDict):
    started_in: str
    base_port: int
    size: int
    model_count: int


@dataclass(frozen=True)
class LocalTestbed:
    directory: Path
    started_in: Path
    base_port: int
    size: int
    model_count: int  # per moving device; 0 if the nodes do not move

    kind = "local"

    def stop(self, names: Iterable[str], *, kill: bool) -> None:
        self._send_request("kill" if kill else "stop", names)

    def start(self, names: Iterable[str]) -> None:
        self._send_request("start", names)

    def set_cut(self, links: Iterable[Link], *, cut: bool) -> None:
        for file in SharedDirectory(self.directory).get_cut_files(links):
            file.touch() if cut else file.unlink(missing_ok=True)

    def iter_requests(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each pending action and its nodes. Resuming the iterator acknowledges the previous one."""
        for file in sorted(self.directory.glob("request.*")):
            action, *names = file.read_text().split()
            yield action, [name for name in names if name in list_node_names(self.size)]
            file.unlink()

    def _send_request(self, action: str, names: Iterable[str]) -> None:
        request = self.directory / f"request.{time.time_ns()}.{os.getpid()}"
        replace_text(request, " ".join((action, *names)))
        deadline = time.monotonic() + _REQUEST_TIMEOUT_S
        while request.exists():
            if time.monotonic() > deadline:
                raise InputError(
                    f"The testbed on port {self.base_port} did not respond within {_REQUEST_TIMEOUT_S} s."
                )
            time.sleep(0.05)


@contextmanager
def register_testbed(base_port: int, size: int, model_count: int) -> Iterator[LocalTestbed]:
    """Create a private directory that `find_local_testbeds` lists while this process lives."""
    find_local_testbeds()
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name:
        staging = Path(name, "draft")
        with staging.open("w") as manifest:
            # Unlike flock, this lock is not inherited by the nodes.
            fcntl.lockf(manifest, fcntl.LOCK_EX)
            json.dump(
                _Manifest(
                    started_in=str(Path.cwd()), base_port=base_port, size=size, model_count=model_count
                ),
                manifest,
            )
            manifest.flush()
            staging.replace(Path(name, _MANIFEST))
            yield LocalTestbed(Path(name), Path.cwd(), base_port, size, model_count)


def find_local_testbeds() -> list[LocalTestbed]:
    """Return this user's running testbeds, and remove the directories of those that were killed."""
    running = []
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError, NotADirectoryError):  # starting or ending just now, or not a testbed
            if directory.lstat().st_uid != os.getuid():
                continue
            with (directory / _MANIFEST).open() as manifest:
                try:
                    fcntl.lockf(manifest, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    entry: _Manifest = json.load(manifest)
                    running.append(
                        LocalTestbed(
                            directory,
                            Path(entry["started_in"]),
                            entry["base_port"],
                            entry["size"],
                            entry["model_count"],
                        )
                    )
                else:
                    shutil.rmtree(directory, ignore_errors=True)
    return running
