"""Export the packaged model for a GPU, with neither torch nor a network."""

import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kgrrg.export.engines import Engines, build_engines, check_engines
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.bundle.description import Retrieval
from kgrrg_sdk.bundle.manifest import ENCODER_GRAPH
from kgrrg_sdk.bundle.packaged import fill_for_gpu
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.self_check import run_self_check

logger = logging.getLogger(__name__)

_FILES = "model.safetensors", "config.json", "tokenizer.json"


def export_packaged(output: Path, with_encoder: bool, encoder_folder: Path | None, engines: Engines) -> None:
    """As `export_bundle` does in fp16. The knowledge encoder is left out, unless it is on this machine."""
    check_engines(engines)
    with BUNDLE.create(output) as folder:
        fill_for_gpu(folder)
        bundle = Bundle(folder)
        run_self_check(CpuBackend(bundle, None), bundle)
        manifest, pinned = bundle.manifest, bundle.model.retrieval
        if with_encoder and (source := encoder_folder or _downloaded(pinned)):
            from kgrrg.export.bundle import save_encoder  # which needs torch
            from kgrrg.export.encoder import export_encoder

            saved = save_encoder(export_encoder(pinned, KnowledgeBase.of(bundle), source), "fp16", folder)
            BUNDLE.seal(
                folder, manifest := replace(manifest, graphs=manifest.graphs | {ENCODER_GRAPH: saved})
            )
        elif with_encoder:
            logger.info(
                "the knowledge encoder, %s, is left out, since it or the export extra is not on this machine. "
                "Drafting does not need it",
                pinned.encoder,
            )
        build_engines(Bundle(folder), engines)
        BUNDLE.seal(folder, manifest)


def _downloaded(pinned: Retrieval) -> Path | None:
    """Its folder in Hugging Face's cache, if the libraries that convert it are here too."""
    if not all(map(find_spec, ("torch", "transformers", "onnxscript", "timm"))):
        return None
    from huggingface_hub import try_to_load_from_cache

    found = [
        try_to_load_from_cache(pinned.encoder, name, revision=pinned.encoder_revision) for name in _FILES
    ]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None
