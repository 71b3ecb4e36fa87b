"""The PENS cache: received models ranked by their loss on local data (Tundo et al., Algorithm 2)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from glnode.protocol.merges import Received


@dataclass(frozen=True, eq=False)
class CacheEntry:
    peer: str
    model: Received
    loss: float  # NaN on a node with no data
    is_replacement: bool = False  # a requested full model that will replace the local one


class PensCache:
    """Stores at most one model from each peer."""

    def __init__(self) -> None:
        self._entries: dict[str, CacheEntry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[CacheEntry]:
        """Iterate by ascending loss, and by descending age among entries with no loss."""
        return iter(sorted(self._entries.values(), key=_get_sort_key))

    def put(self, entry: CacheEntry) -> None:
        previous = self._entries.get(entry.peer)
        if entry.is_replacement or not (previous and previous.is_replacement):
            self._entries[entry.peer] = entry

    @property
    def has_replacement(self) -> bool:
        return bool(self._entries) and any(entry.is_replacement for entry in self._entries.values())

    def clear(self) -> None:
        self._entries.clear()

    def pop_best(self, count: int) -> list[CacheEntry]:
        """Return the replacement if there is one, else the best `count` entries, and clear the cache."""
        ranked = list(self)
        self.clear()
        return [entry for entry in ranked if entry.is_replacement][:1] or ranked[:count]


def _get_sort_key(entry: CacheEntry) -> tuple[float, int]:
    return math.inf if math.isnan(entry.loss) else entry.loss, -entry.model.age
