"""Replace files atomically, so that an interrupted write leaves the earlier file intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` unless the block raises. An OSError names `path`."""
    staging = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield staging
        staging.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        staging.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    with write_atomically(path) as staging:
        staging.write_text(text, encoding="utf-8")
