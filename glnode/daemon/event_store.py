"""The operator's events: stored in the state directory, and applied to forecasts when they change."""

import asyncio
import hashlib
import json
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from glnode.common.errors import InputError
from glnode.daemon.forecast_service import ForecastService
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.storage.database import Database
from glnode.scaling.events import Event, EventCalendar
from glnode.scaling.settings import matches_pattern

MAX_EVENTS = 1000
_KEY = "events"
_SCHEMA = TypeAdapter(dict[str, Event])  # by id, in the order of creation


def load_events(database: Database) -> dict[str, Event]:
    try:
        return _SCHEMA.validate_python(database.get_json(_KEY) or {})
    except ValidationError:
        raise database.make_corruption_error("its events are unreadable") from None


class EventStore:
    """Call it on the event loop."""

    def __init__(self, events: Mapping[str, Event], store: SeriesStore, forecasts: ForecastService) -> None:
        self.events = events
        self._store, self._forecasts, self._lock = store, forecasts, asyncio.Lock()

    async def add_event(self, event: Event) -> str:
        """Store `event` and return its id, which is a hash of its content, so that a retry adds nothing."""
        content = json.dumps(event.model_dump(mode="json"), sort_keys=True)
        event_id = hashlib.sha256(content.encode()).hexdigest()[:12]
        async with self._lock:
            if event_id not in self.events:
                if len(self.events) >= MAX_EVENTS:
                    raise InputError(
                        f"this node has {MAX_EVENTS:,} events, the limit; delete past ones first"
                    )
                await self._replace_events({**self.events, event_id: event}, event.series)
        return event_id

    async def delete_event(self, event_id: str) -> bool:
        async with self._lock:
            remaining = dict(self.events)
            if event := remaining.pop(event_id, None):
                await self._replace_events(remaining, event.series)
        return event is not None

    async def _replace_events(self, events: dict[str, Event], pattern: str) -> None:
        await self._store.put_json(_KEY, _SCHEMA.dump_python(events, mode="json"))
        self.events = events
        names = [name for name in list(self._store.names) if matches_pattern(name, pattern)]
        await self._forecasts.set_calendar(EventCalendar(events.values()), names)
