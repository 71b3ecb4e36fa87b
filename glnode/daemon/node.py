"""Assemble a node and run it until a signal. Importing this starts nothing, so a testbed may fork after."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial

import uvloop
from pydantic import BaseModel

from glnode.daemon.api.app import make_app
from glnode.daemon.api.cache import CachingHttpProtocol
from glnode.daemon.api.context import Node
from glnode.daemon.api.server import open_listener, serve_app
from glnode.daemon.clock import Clock
from glnode.daemon.event_store import EventStore, load_events
from glnode.daemon.forecast_service import ForecastService
from glnode.daemon.memory import limit_malloc_arenas, run_trim_loop
from glnode.daemon.model_manager import ModelManager
from glnode.daemon.points import format_duration
from glnode.daemon.problems import Problems
from glnode.daemon.reload import reload_on_sighup
from glnode.daemon.replica_service import ReplicaService
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.settings import NodeSettings
from glnode.daemon.sources.promql import list_sources
from glnode.daemon.sources.replay import Replay
from glnode.daemon.storage.database import Database
from glnode.daemon.zone import Zone
from glnode.scaling.events import EventCalendar
from glnode.series.panel import Panel

log = logging.getLogger(__name__)

BackgroundTask = Callable[[], Awaitable[object]]


class Identity(BaseModel):
    """The state directory's `identity` entry."""

    id: str
    first_start_s: float


def run_node(
    settings: NodeSettings,
    replay: Panel | None = None,
    load_settings: Callable[[], NodeSettings] | None = None,
) -> None:
    """Block until SIGTERM or SIGINT.

    `replay` replaces the file of `settings.replay`. `load_settings` is called on SIGHUP.
    """
    logging.basicConfig(
        format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", force=True
    )
    logging.getLogger("glnode").setLevel(settings.log_level.upper())
    limit_malloc_arenas()
    # The longest that the event loop waits for the GIL while another thread computes.
    sys.setswitchinterval(0.0005)
    replay = replay or settings.replay.read(settings.data, settings.step)
    uvloop.run(_serve_node(settings, replay, load_settings or (lambda: settings)))


async def _serve_node(
    settings: NodeSettings, replay: Panel | None, load_settings: Callable[[], NodeSettings]
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until `reload_on_sighup` runs
    tls = settings.api.create_tls_context()
    async with AsyncExitStack() as stack:
        database = stack.enter_context(closing(Database(settings.state_dir)))
        listener = stack.enter_context(open_listener(settings.api))
        node = _build_node(settings, database, stack)
        app = make_app(node)
        tasks: list[BackgroundTask] = [
            lambda: reload_on_sighup(load_settings, app, tls, node.model.replace_keys),
            lambda: node.forecasts.run_refresh_loop(node.model.set_history),
            node.model.run_save_loop,
            node.replicas.run_save_loop,
            run_trim_loop,
            *await _start_sources(settings, node.store, replay),
        ]
        if settings.kubernetes.port:
            from glnode.daemon.kubernetes.external_metrics import serve_external_metrics

            tasks.append(lambda: serve_external_metrics(settings.kubernetes, node.store, node.replicas))
        await node.zone.move_to(settings.position)
        await node.forecasts.refresh_all()  # ready means that every series is served
        stack.push_async_callback(node.replicas.stop)
        await node.model.start()
        stack.push_async_callback(node.model.stop)
        await stack.enter_async_context(
            serve_app(app, listener, tls, partial(CachingHttpProtocol, node, app))
        )
        log.info("Serving the API and the status page on %s", settings.api.url)
        # Collections would otherwise traverse every imported object, and delay requests.
        gc.freeze()
        await _run_until_first_exit([*tasks, stop.wait])
    log.info("Stopped.")


def _build_node(settings: NodeSettings, database: Database, stack: AsyncExitStack) -> Node:
    identity = _load_identity(database)
    node_id = settings.name or identity.id
    clock, problems = Clock(settings.clock, identity.first_start_s), Problems()
    store = SeriesStore(settings.history, settings.step, settings.data.rule, database, clock, problems)
    stack.callback(store.close)
    events = load_events(database)
    forecasts = ForecastService(settings, store, EventCalendar(events.values()))
    settings.scale.validate_lookahead(forecasts.max_horizon, settings.step, "scale.lookahead")
    model = ModelManager(node_id, settings, store, forecasts)
    # The models are too small to gain from more threads, and an edge node shares its cores.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    log.info(
        "Node %s: %s profile, %s step, %d series, a model of age %d. State is in %s.",
        *(node_id, settings.profile, format_duration(settings.step), len(store.names)),
        *(model.get_status().model_age, database.path.parent),
    )
    return Node(
        id=node_id,
        settings=settings,
        clock=clock,
        problems=problems,
        store=store,
        forecasts=forecasts,
        replicas=ReplicaService(settings, store, forecasts),
        events=EventStore(events, store, forecasts),
        model=model,
        zone=Zone(settings.zone, model),
    )


async def _start_sources(
    settings: NodeSettings, store: SeriesStore, replay: Panel | None
) -> list[BackgroundTask]:
    tasks: list[BackgroundTask] = []
    if list_sources(settings.prometheus):
        from glnode.daemon.sources.prometheus import PrometheusSource  # a node without it needs no aiohttp

        tasks.append(PrometheusSource(settings.prometheus, store).follow)
    if replay:
        source = Replay(replay, store)
        await source.write_closed_steps()
        tasks.append(source.follow)
    return tasks


async def _run_until_first_exit(functions: list[BackgroundTask]) -> None:
    tasks = [asyncio.ensure_future(function()) for function in functions]
    finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    log.info("Stopping.")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    finished.pop().result()  # a background task ends only through a bug, so raise its exception


def _load_identity(database: Database) -> Identity:
    if stored := database.get_json("identity"):
        return Identity.model_validate(stored)
    host = socket.gethostname().partition(".")[0][:40]
    identity = Identity(id=f"{host}-{secrets.token_hex(3)}", first_start_s=time.time())
    database.put_json("identity", identity.model_dump())
    return identity
