"""Fp16 graphs, and a way to see on a CPU what fp16 does to them.

TensorRT takes each operator's precision from the graph. ONNX Runtime's own converter will not do: it rounds
to fp16 between two operators that it keeps in fp32.
"""

import copy

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

FP32: int = TensorProto.FLOAT
FP16: int = TensorProto.FLOAT16

# Sums of squares and of exponentials can pass 65504, and scores that search adds up need their digits.
# Attention's softmax subtracts its maximum, and stays in fp16 so that TensorRT finds the pattern whole.
# Every product is in fp16, the finding head's too, since Turing cards take none in fp32.
_FP32_OPERATORS = {
    "LayerNormalization",
    "LogSoftmax",
    "TopK",
    "ReduceMean",
    "ReduceL2",
    "ReduceLogSumExp",
    "Pow",
    "Sqrt",
}
_FP32_RESULTS = {"log_probs"}
_TYPED_BY_ATTRIBUTE = {"Cast", "Constant", "ConstantOfShape"}
_DEVICE_STATE = ("memory_", "cache_", "history", "new_")


def to_half(full: onnx.ModelProto) -> onnx.ModelProto:
    """What stays on the device, the memory and the cache, is fp16. What the host reads and writes is fp32."""
    model = onnx.shape_inference.infer_shapes(full)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == FP32}
    floats = _tensors_of_type(graph, FP32)
    ends: dict[str, int] = {}
    for item in (*graph.input, *graph.output):
        if item.name in floats:
            ends[item.name] = FP16 if item.name.startswith(_DEVICE_STATE) else FP32
            item.type.tensor_type.elem_type = ends[item.name]
    # Of each tensor, by type. The first is the one that its operator gives.
    versions = {item.name: {ends[item.name]: item.name} for item in graph.input if item.name in floats}
    versions |= {name: {FP32: name} for name in weights}
    nodes: list[onnx.NodeProto] = []

    def name_as(name: str, kind: int) -> str:
        return name if ends.get(name, FP32) == kind else f"{name}.{'fp16' if kind == FP16 else 'fp32'}"

    def version(name: str, kind: int) -> str:
        if kind not in (known := versions[name]):
            source, known[kind] = next(iter(known.values())), name_as(name, kind)
            if name in weights:
                graph.initializer.append(numpy_helper.from_array(_halved(weights[name]), known[kind]))
            else:
                nodes.append(helper.make_node("Cast", [source], [known[kind]], f"to_{known[kind]}", to=kind))
        return known[kind]

    for node in graph.node:
        precise = node.op_type in _FP32_OPERATORS | _TYPED_BY_ATTRIBUTE or node.output[0] in _FP32_RESULTS
        kind, results = FP32 if precise else FP16, [name for name in node.output if name in floats]
        node.input[:] = [version(name, kind) if name in versions else name for name in node.input]
        node.output[:] = [name_as(name, kind) if name in floats else name for name in node.output]
        nodes.append(node)
        for name in results:
            versions[name] = {kind: name_as(name, kind)}
            if name in ends:
                version(name, ends[name])
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model


def with_half_weights(full: onnx.ModelProto) -> onnx.ModelProto:
    """Half the file, and still fp32 arithmetic: ONNX Runtime widens the weights once, as it loads the graph."""
    model = copy.deepcopy(full)
    graph, casts = model.graph, []
    for tensor in graph.initializer:
        if tensor.data_type == FP32 and len(tensor.dims) > 1:
            casts.append(helper.make_node("Cast", [f"{tensor.name}.fp16"], [tensor.name], to=FP32))
            tensor.CopyFrom(numpy_helper.from_array(_halved(tensor), f"{tensor.name}.fp16"))
    graph.CopyFrom(
        helper.make_graph([*casts, *graph.node], graph.name, graph.input, graph.output, graph.initializer)
    )
    return model


def with_rounding(half: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph, made to round each fp16 tensor on a CPU too.

    ONNX Runtime runs a stretch of fp16 operators in fp32 throughout, which hides both rounding and overflow.
    It cannot see through an optional value, so each tensor is wrapped in one and unwrapped again.
    """
    model = onnx.shape_inference.infer_shapes(half)
    graph, nodes = model.graph, []
    halves = _tensors_of_type(graph, FP16)
    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in halves:
                node.output[place] = f"{name}.exact"
                nodes.append(helper.make_node("Optional", [f"{name}.exact"], [f"{name}.wrapped"]))
                nodes.append(helper.make_node("OptionalGetElement", [f"{name}.wrapped"], [name]))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def _halved(weights: TensorProto) -> NDArray[np.float16]:
    return numpy_helper.to_array(weights).clip(-65504, 65504).astype(np.float16)


def _tensors_of_type(graph: onnx.GraphProto, kind: int) -> set[str]:
    typed = (*graph.input, *graph.value_info, *graph.output)
    return {item.name for item in typed if item.type.tensor_type.elem_type == kind}
