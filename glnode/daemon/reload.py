"""Reload the cluster keys, the API tokens and the API's certificate on SIGHUP."""

import asyncio
import logging
import signal
import ssl
from collections.abc import Awaitable, Callable

from glnode.common.errors import InputError
from glnode.daemon.api.auth import AuthMiddleware
from glnode.daemon.settings import NodeSettings

log = logging.getLogger(__name__)


async def reload_on_sighup(
    load_settings: Callable[[], NodeSettings],
    app: AuthMiddleware,
    tls: ssl.SSLContext | None,
    replace_keys: Callable[[list[bytes]], Awaitable[None]],
) -> None:
    """Run until cancelled. Invalid settings are logged, and change nothing."""
    requested = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, requested.set)
    while True:
        await requested.wait()
        requested.clear()
        try:
            settings = await asyncio.to_thread(load_settings)
            api, keys = settings.api, settings.peers.load_keys()
            app.validate_tokens(api)
            api.create_tls_context()  # a failed load would leave `tls` without a key
            await replace_keys(keys)
            app.replace_tokens(api)
            if tls and api.tls_cert:
                tls.load_cert_chain(api.tls_cert, api.tls_key, password="")
        except (InputError, OSError) as error:
            log.error("SIGHUP: the settings were not reloaded: %s", error)
        else:
            log.info(
                "SIGHUP: reloaded %d cluster key(s), the API tokens and any API certificate. "
                "Other settings need a restart.",
                len(keys),
            )
