"""A running node's model: training on the compute thread, gossip, saving, export and import."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.daemon import model_file
from glnode.daemon.forecast_service import ForecastService
from glnode.daemon.gossip import Gossip
from glnode.daemon.gossip_status import GossipStatus, Peer, list_peers
from glnode.daemon.model_file import ModelFile
from glnode.daemon.predictor import RefreshMode
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.settings import NodeSettings
from glnode.daemon.storage.database import StorageError
from glnode.learning.factory import make_forecaster
from glnode.protocol.guards import describe_signature_difference, find_weight_fault
from glnode.protocol.learner import Model
from glnode.series.observations import quote_text
from glnode.series.panel import Panel

log = logging.getLogger(__name__)

T = TypeVar("T")

SAVE_INTERVAL_S = 2.0
_KEY_PREFIX = "model:"


class ModelManager:
    """Call it on the event loop. Only its compute thread uses the learner."""

    def __init__(
        self, node_id: str, settings: NodeSettings, store: SeriesStore, forecasts: ForecastService
    ) -> None:
        self._store, self._forecasts, self._max_weight = store, forecasts, settings.protocol.max_weight
        self._learner = make_forecaster(settings.learning, settings.step, secrets.randbits(32))
        self._initial_state = self._copy_learner_state()
        self._loop, self._compute = asyncio.get_running_loop(), ThreadPoolExecutor(1, "compute")
        self._unsaved = asyncio.Event()
        self.signature = self._learner.signature
        # One entry for each signature, so that returning to an earlier step or model finds its weights.
        self._key = _KEY_PREFIX + self.signature
        saved = self._load_model()
        self.gossip = Gossip(
            node_id,
            protocol=settings.protocol,
            overlay=settings.overlay,
            peers=settings.peers,
            learner=self._learner,
            signature=self.signature,
            compute=self._compute,
            on_update=self._on_update,
            problems=store.problems,
            model=saved.model if saved else None,
            served=saved.served if saved else None,
            counters=saved.counters if saved else None,
        )
        self._publish_model()

    async def start(self) -> None:
        await self.gossip.start()

    async def stop(self) -> None:
        await self.gossip.stop()
        with contextlib.suppress(StorageError):
            await self.save_model()
        self._compute.shutdown(cancel_futures=True)

    def get_status(self) -> GossipStatus:
        self._assert_thread()
        return GossipStatus.from_gossip(self.gossip, self.signature)

    def list_peers(self) -> list[Peer]:
        return list_peers(self.gossip)

    def cut_links(self, peer_ids: Iterable[str]) -> list[str]:
        """Cut the links to `peer_ids`, restore all others, and return the ids that are cut."""
        self.gossip.network.set_cut(peer_ids)
        return sorted(self.gossip.network.cut)

    async def replace_keys(self, keys: list[bytes]) -> None:
        await self.gossip.network.replace_keys(keys)

    async def set_history(self, panel: Panel) -> None:
        await self._run_job(self._learner.set_history, panel)
        self.gossip.data_arrived()

    async def save_model(self) -> None:
        self._unsaved.clear()
        private = await self._run_job(self._copy_learner_state)
        file = replace(self._build_file(), private=private, counters=self.gossip.node.counters)
        if file.model.age:
            try:
                await self._store.run_write_job(
                    self._store.database.write, self._key, model_file.encode(file)
                )
            except StorageError:
                self._unsaved.set()
                raise

    async def run_save_loop(self) -> None:
        while True:
            await self._unsaved.wait()
            with contextlib.suppress(StorageError):  # the store has reported it
                await self.save_model()
            await asyncio.sleep(SAVE_INTERVAL_S)

    def export_model(self) -> bytes:
        return model_file.encode(self._build_file())

    async def import_model(self, body: bytes) -> None:
        """Continue from the model file `body`. At return it is served and on disk."""
        file = model_file.decode(body)
        self._validate_file(file)
        self.gossip.replace(file.model, file.served)
        await self._forecasts.refresh_all(RefreshMode.RESET)
        await self.save_model()
        log.info("Imported a model of age %d.", file.model.age)

    async def drop(self) -> None:
        """Leave the fleet and erase the model from memory, forecasts and disk. `gossip.join` rejoins."""
        self.gossip.leave()
        self._publish_model()
        await self._run_job(self._learner.import_state, self._initial_state)
        await self._forecasts.refresh_all(RefreshMode.RESET)
        await self._store.run_write_job(self._store.database.erase, _KEY_PREFIX)

    def _validate_file(self, file: ModelFile) -> None:
        if file.signature != self.signature:
            difference = describe_signature_difference(self.signature, file.signature)
            raise InputError(
                f"the model file has the signature {quote_text(file.signature)}, and this node has "
                f"{quote_text(self.signature)}: {difference}. "
                "Both nodes need the same profile and step. If an earlier release wrote the file, upgrade "
                "that node, let it retrain on its history, and export again."
            )
        if not file.model.age:
            raise InputError("the model file contains an untrained model")
        expected_count = self.gossip.node.model.weights.size
        for weights in (file.model.weights, file.served):
            if weights.size != expected_count:
                raise InputError(
                    f"the model file has the wrong number of weights: {weights.size:,}, "
                    f"expected {expected_count:,}"
                )
            if fault := find_weight_fault(weights, self._max_weight):
                raise InputError(
                    f"the model file fails the check {fault!r}: weights must be finite and at most "
                    f"protocol.max_weight ({self._max_weight:g}) in magnitude"
                )

    def _load_model(self) -> ModelFile | None:
        database = self._store.database
        if (stored := database.read(self._key)) is None:
            if self._store.names:
                log.info("No saved model has the signature %s, so training starts anew.", self.signature)
            return None
        try:
            saved = model_file.decode(stored)
        except InputError:
            raise database.make_corruption_error("its model is unreadable") from None
        if len(saved.model.weights) != len(self._learner.initial_weights()):
            log.warning("The saved model has another shape, so training starts anew.")
            return None
        self._learner.import_state(saved.private)
        return saved

    def _assert_thread(self) -> None:
        assert asyncio.get_running_loop() is self._loop, "not on the event loop's thread"

    async def _run_job(self, job: Callable[..., T], *arguments: Any) -> T:
        self._assert_thread()
        return await self._loop.run_in_executor(self._compute, job, *arguments)

    def _copy_learner_state(self) -> dict[str, NDArray[Any]]:
        return {name: array.copy() for name, array in self._learner.export_state().items()}

    def _build_file(self) -> ModelFile:
        return ModelFile(self.signature, self.gossip.node.model, self.gossip.node.served)

    def _publish_model(self) -> None:
        self._assert_thread()
        self._forecasts.set_model(Model(self.gossip.node.served, self.gossip.node.model.age))

    def _on_update(self) -> None:
        self._publish_model()
        self._unsaved.set()
