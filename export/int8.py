"""Int8 graphs.

Weights use 7 bits. Without VNNI, x86 adds pairs of u8 × s8 products in 16 bits, and full-range weights
overflow that: 2 × 255 × 127 does not fit, and 2 × 255 × 64 does.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import kgrrg_sdk.runtime.onnx_runtime  # noqa: F401 (turns telemetry off before the import below)

# isort: split
from onnxruntime import quantization

from kgrrg.export.activations import Activation, find_activations
from kgrrg.export.errors import ParityError
from kgrrg.export.parity import check_parity
from kgrrg.export.samples import Sample
from kgrrg.trainer.model.vision import Ranges, VisionEncoder

logger = logging.getLogger(__name__)

# Gross disease drives the last stage far past its usual range, and coarser steps cost little there.
_LAST_STAGE_ROOM = 3
_VISION_TOLERANCE = 0.15
_RECTIFIERS = ("Relu", "Clip")
# Of ONNX Runtime's MatMulNBits.
_RUNTIMES_OWN, _BLOCKS, _LEVELS, _ZERO, _IN_INT8 = "com.microsoft", (256, 128, 64, 32, 16), 63, 128, 4


class _Part(NamedTuple):
    """Layers of the image encoder that are quantised together, or not at all."""

    stage: int
    kind: str


class _OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: Sample) -> None:
        self._feeds = iter([{name: tensor.numpy() for name, tensor in sample.inputs.items()}])

    def get_next(self) -> object:
        return next(self._feeds, None)


def quantise_vision(graph: Path, vision: VisionEncoder, measured: Ranges, samples: list[Sample]) -> None:
    """Quantise the image encoder in place, with the ranges that training measured on real images.

    Parts that would cost it its parity stay in float. So does the stem, where lung texture is faint beside edges:
    in int8, two files of one picture could differ by over 0.05.
    """
    full = onnx.load(graph)
    activations = find_activations(full, vision, measured, samples[0].inputs["pixels"][:1, :1])
    ranges = _ranges(full.graph, activations, vision.stages - 1)
    layers = _layers(full.graph, activations)
    parts = sorted({part for part in layers.values() if part.stage >= vision.stem_stages}, reverse=True)

    def write(chosen: Sequence[_Part]) -> None:
        onnx.save(full, graph)
        if names := {name for name, part in layers.items() if part in chosen}:
            _quantise_static(graph, _with_followers(full.graph, names, ranges), ranges, samples[0])

    def keeps_parity(chosen: Sequence[_Part]) -> bool:
        write(chosen)
        try:
            check_parity("vision", onnx.load(graph), samples, "int8", _VISION_TOLERANCE)
        except ParityError:
            return False
        return True

    if keeps_parity(parts):
        return
    quantised: list[_Part] = []
    for part in parts:  # from the last stage, which has the most weights
        if keeps_parity([*quantised, part]):
            quantised.append(part)
    write(quantised)
    left = (f"stage {part.stage + 1}'s {part.kind}" for part in sorted(set(parts) - set(quantised)))
    logger.warning(
        "int8 is too coarse for these parts of the image encoder, which stay in fp32: %s", ", ".join(left)
    )


def _layers(graph: onnx.GraphProto, activations: dict[str, Activation]) -> dict[str, _Part]:
    """By name, the nodes with weights whose activations were measured."""
    weights, layers = {tensor.name for tensor in graph.initializer}, {}
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul") and node.input[0] in activations and node.input[1] in weights:
            if node.op_type == "MatMul":
                layers[node.name] = _Part(activations[node.input[0]].stage, "linear layers")
            elif node.output[0] in activations:
                grouped = any(item.name == "group" and item.i > 1 for item in node.attribute)
                kind = "grouped convolutions" if grouped else "convolutions"
                layers[node.name] = _Part(activations[node.output[0]].stage, kind)
    return layers


def _ranges(graph: onnx.GraphProto, activations: dict[str, Activation], last_stage: int) -> Ranges:
    """What the levels of each tensor must span. Values that a rectifier will discard need none."""
    ranges = {}
    for name, (lowest, highest, stage) in activations.items():
        room = _LAST_STAGE_ROOM if stage == last_stage else 1
        ranges[name] = (room * lowest, room * highest)
    readers = Counter(name for node in graph.node for name in node.input)
    rectified = {
        node.input[0]: ranges[node.output[0]]
        for node in graph.node
        if node.op_type in _RECTIFIERS and readers[node.input[0]] == 1 and node.output[0] in ranges
    }
    ranges |= rectified
    for node in graph.node:
        if node.op_type == "Add" and node.output[0] in rectified and ranges.keys() >= set(node.input):
            for term, other in (node.input, node.input[::-1]):
                if readers[term] == 1:  # Any lower, and the other could not lift the sum above the floor.
                    floor = ranges[node.output[0]][0] - ranges[other][1]
                    ranges[term] = (max(ranges[term][0], floor), ranges[term][1])
    return ranges


def _with_followers(graph: onnx.GraphProto, layers: set[str], ranges: Ranges) -> list[str]:
    """`layers`, and the sums and rectifiers of their results, so that tensors stay in int8 between them."""
    names, in_int8 = [], set[str]()
    for node in graph.node:
        terms = node.input if node.op_type == "Add" else node.input[:1]
        follows = node.op_type in ("Add", *_RECTIFIERS) and not in_int8.isdisjoint(terms)
        if node.name in layers or (follows and ranges.keys() >= {*terms, node.output[0]}):
            names.append(node.name)
            if node.op_type != "MatMul":
                in_int8.add(node.output[0])
    return names


def _quantise_static(graph: Path, nodes: list[str], ranges: Ranges, sample: Sample) -> None:
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()
    }
    with _quiet():
        quantization.quantize_static(
            onnx.load(graph),
            graph,
            _OneSample(sample),
            op_types_to_quantize=["Conv", "MatMul", "Add", *_RECTIFIERS],
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={
                "TensorQuantOverrides": overrides,
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
            },
        )


def quantise_products(graph: Path) -> None:
    """Quantise the weights of linear layers in place. Activations are scaled as they come."""
    model = onnx.load(graph)
    weights = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    linear = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    with _quiet():
        quantization.quantize_dynamic(
            model,
            graph,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=linear,
            per_channel=True,
            reduce_range=True,
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser advises, on the root logger, steps that the exporter has already taken."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def quantise_rows(graph: Path) -> None:
    """The same, with a scale for each row of activations, so that no row's result depends on those beside it."""
    model = onnx.load(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2}
    for node in model.graph.node:
        if node.op_type == "MatMul" and (tensor := weights.get(node.input[1])):
            matrix = numpy_helper.to_array(tensor).T
            if block := next((size for size in _BLOCKS if matrix.shape[1] % size == 0), None):
                blocks = matrix.reshape(len(matrix), -1, block)
                scales = np.abs(blocks).max(axis=2).clip(1e-20) / _LEVELS
                levels = (np.rint(blocks / scales[..., None]) + _ZERO).astype(np.uint8)
                tensor.CopyFrom(numpy_helper.from_array(levels, tensor.name))
                model.graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}.scales"))
                node.input.append(f"{tensor.name}.scales")
                node.op_type, node.domain = "MatMulNBits", _RUNTIMES_OWN
                settings = {"N": len(matrix), "K": matrix.shape[1], "bits": 8, "block_size": block}
                settings["accuracy_level"] = _IN_INT8
                node.attribute.extend(helper.make_attribute(*setting) for setting in settings.items())
    model.opset_import.append(helper.make_opsetid(_RUNTIMES_OWN, 1))
    model.graph.ClearField("value_info")
    onnx.save(model, graph)
