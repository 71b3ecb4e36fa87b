"""The in-memory copy of the journal table, indexed by series."""

import numpy as np
from numpy.typing import NDArray

from glnode.series.intervals import Observations
from glnode.series.overlaps import Integers

SERIES_ROW, BATCH_ROW = 4, 5  # rows that follow those of `Observations.columns`
_MAX_UNINDEXED = 4096  # records that a read scans before the index is rebuilt


class Journal:
    def __init__(self) -> None:
        self._records = np.empty((BATCH_ROW + 1, 0), np.int64)
        self.clear()

    def clear(self) -> None:
        self.record_count = 0
        self._order = self._sorted_ids = np.empty(0, np.int64)

    @property
    def records(self) -> Integers:
        return self._records[:, : self.record_count]

    def append(self, records: Integers, batch_ids: Integers | int) -> None:
        """Append `records`, which belong to the table rows `batch_ids`."""
        columns = slice(self.record_count, self.record_count + records.shape[1])
        if columns.stop > self._records.shape[1]:
            resized = np.empty((BATCH_ROW + 1, columns.stop * 3 // 2), np.int64)
            resized[:, : self.record_count] = self.records
            self._records = resized
        self._records[:BATCH_ROW, columns], self._records[BATCH_ROW, columns] = records, batch_ids
        self.record_count = columns.stop

    def delete_records(self, mask: NDArray[np.bool_]) -> None:
        retained = self.records[:, ~mask]
        self.clear()
        self.append(retained[:BATCH_ROW], retained[BATCH_ROW])

    def read(self, series_id: int) -> Observations:
        """Return the records of `series_id` in the order of writing."""
        ids = self._records[SERIES_ROW, : self.record_count]
        if self.record_count - len(self._order) > _MAX_UNINDEXED:
            self._order = np.argsort(ids, kind="stable")
            self._sorted_ids = ids[self._order]
        first, stop = self._sorted_ids.searchsorted((series_id, series_id + 1)).tolist()
        unindexed = (ids[len(self._order) :] == series_id).nonzero()[0] + len(self._order)
        indices = np.concatenate([self._order[first:stop], unindexed])
        return Observations(self._records[:SERIES_ROW].take(indices, axis=1))
