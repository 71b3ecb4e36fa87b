"""The failure detector of the daemon and the simulator: a peer is dead after consecutive missed probes."""

from dataclasses import dataclass

MISSES_BEFORE_DEAD = 3


@dataclass
class FailureDetector:
    """The liveness of one peer or link. The driver sends the probes and reports their outcome."""

    alive: bool = False
    miss_count: int = 0  # consecutive

    @property
    def is_suspect(self) -> bool:
        """Whether the last probe was missed and the peer is not dead yet, so the next should follow soon."""
        return self.alive and self.miss_count > 0

    def record_probe(self, responded: bool) -> bool:
        """Record a probe's outcome, and return whether it changed `alive`."""
        was_alive = self.alive
        self.miss_count = 0 if responded else self.miss_count + 1
        self.alive = responded or (was_alive and self.miss_count < MISSES_BEFORE_DEAD)
        return self.alive != was_alive
