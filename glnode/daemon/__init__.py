"""A real node: storage, forecasts, replica counts, peering and the HTTP API."""

DEFAULT_PORT = 8470
