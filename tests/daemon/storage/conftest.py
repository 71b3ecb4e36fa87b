import subprocess
from contextlib import suppress

import pytest


class SmallDisk:
    """A tmpfs that a test can fill and enlarge."""

    def __init__(self, path):
        self.path = path

    def fill(self, free_bytes=0):
        ballast = self.path / "ballast"
        with ballast.open("ab", buffering=0) as file:
            with suppress(OSError):
                for _ in range(1000):
                    file.write(bytes(2**16))
            file.truncate(max(ballast.stat().st_size - free_bytes, 0))

    def enlarge(self):
        subprocess.run(["mount", "-o", "remount,size=64m", self.path], check=True)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield SmallDisk(tmp_path)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)
