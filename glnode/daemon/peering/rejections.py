"""Counts rejected exchanges, and logs each reason once for each host."""

import logging
from collections import Counter

from glnode.common.errors import PeerError

MAX_LOGGED = 1024

log = logging.getLogger(__name__)


class RejectionLog:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._logged: dict[tuple[str, str], None] = {}

    def record_rejection(self, error: PeerError, host: str) -> None:
        self.counts[error.reason] += 1
        if (error.reason, host) in self._logged:
            return
        if len(self._logged) >= MAX_LOGGED:
            del self._logged[next(iter(self._logged))]
        self._logged[error.reason, host] = None
        # After any restart a few messages are still addressed to the previous session.
        level = logging.DEBUG if error.reason == "session" else logging.WARNING
        log.log(level, "Rejected an exchange with %s: %s.", host, error)
