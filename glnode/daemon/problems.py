"""Persistent errors, such as a full disk: logged once, and reported until they are cleared."""

import logging
import time

from pydantic import BaseModel

from glnode.daemon.points import format_timestamp

log = logging.getLogger(__name__)


class Problem(BaseModel):
    source: str
    message: str
    since: str


class Problems:
    """At most one open problem for each source. A source is a fixed word, since it labels a metric."""

    def __init__(self) -> None:
        self.open: dict[str, Problem] = {}

    def report(self, source: str, message: str) -> None:
        previous = self.open.get(source)
        if previous is None or previous.message != message:
            log.error("%s: %s", source, message)
            since = previous.since if previous else format_timestamp(time.time())
            self.open[source] = Problem(source=source, message=message, since=since)

    def clear(self, source: str) -> None:
        if self.open.pop(source, None):
            log.info("%s: working again", source)
