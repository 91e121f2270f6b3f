"""Put TensorRT engines in a bundle that is being written."""

import logging
from typing import Literal

from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.gpu.engines import EngineStore
from kgrrg_sdk.runtime.parallel import parallel_map, worker_count

logger = logging.getLogger(__name__)

Engines = Literal["none", "if_possible", "required"]


def check_engines(engines: Engines) -> None:
    """Tell what is missing before the long work."""
    if engines == "required":
        EngineStore.for_export()


def build_engines(bundle: Bundle, engines: Engines) -> None:
    """For this machine's card; or without one, for Turing and for all later ones."""
    if engines == "none":
        return
    try:
        stores = EngineStore.for_export().for_each_family(bundle)
        jobs = [(store, graph) for store in stores for graph in bundle.manifest.graphs]
        # On a card, builders time their kernels, so they take turns.
        workers = 1 if stores[0].gpu else worker_count()
        list(parallel_map(lambda job: job[0].build(bundle, job[1], bundle.stored.path), jobs, workers))
    except DeviceError as error:
        if engines == "required":
            raise
        logger.warning("TensorRT engines were not built: %s", error)
