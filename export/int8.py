"""Int8 graphs.

Weights use 7 bits. Without VNNI, x86 adds pairs of u8 × s8 products in 16 bits, and full-range weights
overflow that: 2 × 255 × 127 does not fit, and 2 × 255 × 64 does.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from torch import nn

import kgrrg_sdk.backends.runtime  # noqa: F401 (turns telemetry off before the import below)

# isort: split
from onnxruntime import quantization

from kgrrg.export.samples import Sample
from kgrrg.trainer.checkpoint import Checkpoint

# Gross disease drives the last stage far past its usual range, and coarser steps cost little there.
_LAST_STAGE_ROOM = 3
# Lung texture is faint beside edges there. In int8, two files of one picture could differ by over 0.05.
_FLOAT_STAGES = ("stem",)


class _OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: Sample) -> None:
        self._feeds = iter([{name: tensor.numpy() for name, tensor in sample.inputs.items()}])

    def get_next(self) -> object:
        return next(self._feeds, None)


def quantise_vision(graph: Path, checkpoint: Checkpoint, sample: Sample) -> None:
    """Quantise the convolutions in place, with the ranges that training measured on real images."""
    model = onnx.load(graph)
    ranges = checkpoint.record.activation_ranges
    overrides: dict[str, tuple[float, float]] = {}
    last_in_float = ""
    # Each normalisation is folded into its convolution, and both lists are in the order of execution.
    for operator, kind in (("Conv", nn.BatchNorm2d), ("Relu", nn.ReLU)):
        tensors = [node.output[0] for node in model.graph.node if node.op_type == operator]
        layers = [name for name in ranges if isinstance(checkpoint.model.vision.get_submodule(name), kind)]
        for tensor, layer in zip(tensors, layers, strict=True):
            room = _LAST_STAGE_ROOM if layer.startswith("top") else 1
            overrides[tensor] = (room * ranges[layer][0], room * ranges[layer][1])
            last_in_float = tensor if layer.startswith(_FLOAT_STAGES) else last_in_float
    rectified = {node.input[0]: node.output[0] for node in model.graph.node if node.op_type == "Relu"}
    overrides |= {before: overrides[after] for before, after in rectified.items()}
    nodes = list(model.graph.node)
    first = 1 + [node.output[0] for node in nodes].index(last_in_float)
    # A term so low that the other cannot lift the sum above zero needs no levels.
    for node in nodes[first:]:
        if node.op_type == "Add" and node.output[0] in rectified:
            for term, other in (node.input, node.input[::-1]):
                overrides[term] = (max(overrides[term][0], -overrides[other][1]), overrides[term][1])
    with _quiet():
        quantization.quantize_static(
            model,
            graph,
            _OneSample(sample),
            op_types_to_quantize=["Conv", "Relu", "Add"],
            nodes_to_quantize=[
                node.name for node in nodes[first:] if node.op_type != "Add" or node.output[0] in rectified
            ],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={
                "TensorQuantOverrides": {
                    tensor: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
                    for tensor, (low, high) in overrides.items()
                }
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
