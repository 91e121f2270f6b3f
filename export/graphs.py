"""Each graph's inputs, outputs and dynamic axes, and its export to fp32 ONNX."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from kgrrg.export.errors import TracingError
from kgrrg.export.modules import FusionGraph, StepGraph
from kgrrg.trainer.errors import first_line
from kgrrg.trainer.model.network import ReportModel
from kgrrg_sdk.bundle.manifest import (
    VISION_GRAPH,
    Graph,
    ImageInput,
    TensorType,
)
from kgrrg_sdk.runtime.interface import ROW_INPUTS, TOP_K

OPSET = 20  # the newest whose every operator TensorRT builds


@dataclass(frozen=True)
class GraphSpec:
    """`axes` names each input's dynamic axes, in the order of the module's arguments."""

    name: str
    module: nn.Module
    axes: dict[str, dict[int, str]]
    outputs: list[str]
    #: Groups the flat inputs as the module's `forward` takes them.
    arguments: Callable[[list[Any]], tuple[Any, ...]] = tuple
    image: ImageInput | None = None


def graph_specs(model: ReportModel) -> list[GraphSpec]:
    """The graphs that drafting runs."""
    layers = range(len(model.decoder.stack))
    batch, rows = {0: "batch"}, {0: "batch", 1: "rows"}
    parts = [(part, layer) for layer in layers for part in ("keys", "values")]
    state = {
        f"{kind}_{part}_{layer}": batch | {2: length}
        for layer in layers
        for kind, length in (("cache", "slots"), ("memory", "memory"))
        for part in ("keys", "values")
    }
    step_axes = dict.fromkeys((*ROW_INPUTS, "logit_bias"), rows) | {
        "history": batch | {1: "slots", 2: "slots"}
    }
    entities = batch | {1: "entities"}
    return [
        *(
            GraphSpec(
                name,
                graph.module,
                {"pixels": batch | {1: "views"} if name == VISION_GRAPH else batch},
                list(graph.outputs),
                image=graph.image,
            )
            for name, graph in model.image_graphs().items()
        ),
        GraphSpec(
            "fusion",
            FusionGraph(model),
            {
                "visual_tokens": batch | {1: "views"},
                "entity_vectors": entities,
                "entity_bias": entities,
                "findings": batch,
            },
            [f"memory_{part}_{layer}" for part, layer in parts],
        ),
        GraphSpec(
            "decoder_step",
            StepGraph(model.decoder, min(TOP_K, model.decoder.output.out_features)),
            step_axes | state,
            [
                "top_scores",
                "top_tokens",
                "log_probs",
                "new_history",
                *(f"new_cache_{part}_{layer}" for part, layer in parts),
            ],
            lambda inputs: (*inputs[: len(step_axes)], inputs[len(step_axes) :]),
        ),
    ]


def to_onnx(spec: GraphSpec, inputs: dict[str, Tensor]) -> onnx.ModelProto:
    """Trace `spec` on `inputs`, none of whose dynamic axes may have length 1."""
    dims = {
        name: Dim(name, max=2 if name == "views" else 512)
        for axes in spec.axes.values()
        for name in axes.values()
    }
    shapes = [{axis: dims[name] for axis, name in axes.items()} for axes in spec.axes.values()]
    # The exporter reports at length on its own internals. Parity, checked next, is what counts.
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                spec.module.eval(),
                spec.arguments([inputs[name] for name in spec.axes]),
                input_names=list(spec.axes),
                output_names=spec.outputs,
                dynamic_shapes=spec.arguments(shapes),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise TracingError(
            f"{spec.name}.onnx: PyTorch cannot export this network: {first_line(cause)}"
        ) from error
    assert program is not None
    graph = program.model_proto
    strip_metadata(graph)
    return graph


def signature_of(model: onnx.ModelProto) -> Graph:
    """For the manifest. The one axis that is computed from others is the fusion graph's `memory`."""
    given = {axis.dim_param for item in model.graph.input for axis in item.type.tensor_type.shape.dim}

    def described(item: onnx.ValueInfoProto) -> TensorType:
        tensor = item.type.tensor_type
        shape = (a.dim_value or (a.dim_param if a.dim_param in given else "memory") for a in tensor.shape.dim)
        return TensorType(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, tuple(shape))

    inputs, outputs = (
        {item.name: described(item) for item in side} for side in (model.graph.input, model.graph.output)
    )
    return Graph(inputs, outputs)


def strip_metadata(model: onnx.ModelProto) -> None:
    """The exporter's notes hold stack traces, and so this machine's paths."""
    graph = model.graph
    listed = chain(graph.node, graph.input, graph.output, graph.value_info, graph.initializer)
    parts: list[Any] = [model, graph, *listed]
    for part in parts:
        part.ClearField("metadata_props")
