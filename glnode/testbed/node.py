"""One node of a testbed: the ordinary daemon, and a thread that applies link cuts through its API."""

import threading
import time
from contextlib import suppress

from glnode.common.errors import InputError
from glnode.daemon.client import Client
from glnode.daemon.node import run_node
from glnode.daemon.settings import NodeSettings
from glnode.series.panel import Panel
from glnode.testbed.shared import SharedDirectory

_POLL_INTERVAL_S = 0.25


def run_testbed_node(settings: NodeSettings, panel: Panel | None, shared: SharedDirectory | None) -> None:
    """`shared` is None if the parent process sets the node's cuts."""
    if shared:
        threading.Thread(target=_apply_cuts_forever, args=(settings, shared), daemon=True).start()
    run_node(settings, panel)


def _apply_cuts_forever(settings: NodeSettings, shared: SharedDirectory) -> None:
    token = settings.api.write_token
    api = Client(settings.api.url, token.get_secret_value() if token else None)
    applied: set[str] = set()
    while True:
        cut = shared.read_cuts()[str(settings.name)]
        if cut != applied:
            with suppress(InputError):  # the API is not up yet
                api.send("PUT", "/v1/faults/links", {"cut": sorted(cut)})
                applied = cut
        time.sleep(_POLL_INTERVAL_S)
