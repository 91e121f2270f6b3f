"""Write a bundle from a checkpoint."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from kgrrg.export.encoder import ExportedEncoder, export_encoder
from kgrrg.export.engines import Engines, build_engines, check_engines
from kgrrg.export.errors import ParityError
from kgrrg.export.fp16 import to_half, with_half_weights
from kgrrg.export.graphs import graph_specs, signature_of, to_onnx
from kgrrg.export.int8 import quantise_products, quantise_rows, quantise_vision
from kgrrg.export.parity import check_parity
from kgrrg.export.samples import Sample, make_samples, make_self_check
from kgrrg.export.speculation import learn_speculation
from kgrrg.trainer.checkpoint import Checkpoint, load_checkpoint
from kgrrg.trainer.errors import MissingModelError
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.bundle.description import Retrieval
from kgrrg_sdk.bundle.manifest import (
    ENCODER_GRAPH,
    GATE_FILE,
    HIGH_RES_GRAPH,
    KNOWLEDGE_FILE,
    RETRIEVER_GRAPH,
    SEGMENTER_GRAPH,
    SELF_CHECK_FILE,
    SPECULATION_FILE,
    TOKENIZER_FILE,
    Graph,
    Manifest,
    Precision,
)
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.self_check import run_self_check

logger = logging.getLogger(__name__)

# The orientation network is too small to gain. What the other two give is stored in the index, and int8 would blur it.
_KEPT_IN_FP32 = {"fp16": set(), "int8": {"orientation", RETRIEVER_GRAPH, ENCODER_GRAPH}}


def export_bundle(
    checkpoint_folder: Path,
    output: Path,
    precision: Precision = "int8",
    with_encoder: bool = True,
    encoder_folder: Path | None = None,
    engines: Engines = "none",
) -> None:
    """Export every graph and check it against PyTorch. On any fault, `output` is left as it was.

    `engines` says whether to build TensorRT engines for this machine too.
    """
    if precision == "int8" and engines != "none":
        raise ValueError("TensorRT engines need fp16 or fp32 graphs")
    BUNDLE.check_writable(output)
    check_engines(engines)
    checkpoint = load_checkpoint(checkpoint_folder)
    pinned = checkpoint.record.description.retrieval
    encoder = _encoder(pinned, checkpoint, encoder_folder) if with_encoder else None
    # The first is traced. The others differ in every dynamic axis, so a size baked into a graph shows.
    samples = [make_samples(checkpoint, *sizes) for sizes in ((3, 2, 5), (1, 1, 1), (2, 1, 8), (1, 2, 3))]

    with BUNDLE.create(output) as folder:
        signatures = {}
        for spec in graph_specs(checkpoint.model):
            own_samples = [sample[spec.name] for sample in samples]
            graph = to_onnx(spec, own_samples[0].inputs)
            saved = _save_graph(spec.name, graph, own_samples, precision, folder, checkpoint)
            signatures[spec.name] = replace(saved, image=spec.image)
        if encoder:
            signatures[ENCODER_GRAPH] = save_encoder(encoder, precision, folder)
        np.savez_compressed(folder / KNOWLEDGE_FILE, allow_pickle=False, **checkpoint.knowledge.to_arrays())
        np.savez_compressed(folder / GATE_FILE, prototypes=checkpoint.model.prototypes.half().numpy())
        np.savez_compressed(folder / SELF_CHECK_FILE, allow_pickle=False, **make_self_check(checkpoint))
        one, two = (sample["decoder_step"].inputs["memory_keys_0"].shape[2] for sample in samples[1::-1])
        vision, description = checkpoint.model.vision, checkpoint.record.description
        shares = tuple(round(share, 3) for share in vision.high_res_share.tolist()) if vision.high_res else ()
        manifest = Manifest(description, precision, signatures, (one, two), checkpoint.hash, shares)
        # Sealed once already, so that the SDK can run what is there so far.
        BUNDLE.seal(folder, manifest)
        bundle = Bundle(folder)
        backend = CpuBackend(bundle, None)
        try:
            run_self_check(backend, bundle)
        except DeviceError as error:
            raise ParityError(str(error)) from None
        speculation = learn_speculation(bundle, backend, samples[0]["fusion"].inputs["visual_tokens"].numpy())
        np.savez_compressed(folder / SPECULATION_FILE, allow_pickle=False, **speculation.to_arrays())
        build_engines(bundle, engines)
        BUNDLE.seal(folder, manifest)


def save_encoder(encoder: ExportedEncoder, precision: Precision, folder: Path) -> Graph:
    """With its tokenizer."""
    encoder.tokenizer.save(str(folder / TOKENIZER_FILE))
    return _save_graph(ENCODER_GRAPH, encoder.graph, encoder.samples, precision, folder)


def _encoder(pinned: Retrieval, checkpoint: Checkpoint, folder: Path | None) -> ExportedEncoder | None:
    """Only one that was asked for by its folder must be there."""
    try:
        return export_encoder(pinned, checkpoint.knowledge, folder)
    except MissingModelError as error:
        if folder:
            raise
        logger.warning("the bundle drafts without its knowledge encoder, which is left out: %s", error)
        return None


def _save_graph(
    name: str,
    graph: onnx.ModelProto,
    samples: list[Sample],
    precision: Precision,
    folder: Path,
    checkpoint: Checkpoint | None = None,
) -> Graph:
    path, signature = folder / f"{name}.onnx", signature_of(graph)
    error = check_parity(name, graph, samples, "fp32")
    onnx.save(graph, path)
    if precision != "fp32" and name not in _KEPT_IN_FP32[precision]:
        if precision == "fp16":
            onnx.save(half := to_half(graph), path)
            signature = signature_of(half)
        elif name in (SEGMENTER_GRAPH, HIGH_RES_GRAPH) or (
            name == "vision" and checkpoint and checkpoint.record.config.vision.places
        ):
            # Rounded activations would move a map's peak, and a probability with each small change to the file.
            onnx.save(with_half_weights(graph), path)
        elif name == "vision" and checkpoint:
            quantise_vision(path, checkpoint.model.vision, checkpoint.record.activation_ranges, samples)
        elif name == "decoder_step":
            quantise_rows(path)
        else:
            quantise_products(path)
        error = check_parity(name, onnx.load(path), samples, precision)
    logger.info("%s: relative error against PyTorch %.2g", path.name, error)
    return signature
