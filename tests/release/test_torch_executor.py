"""The GPU kit's ONNX operators against ONNX Runtime's, on what another encoder may bring."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from gpu_kit.operators import OPERATORS
from gpu_kit.torch_executor import plan, run
from kgrrg_sdk.runtime.onnx_runtime import cpu_session

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 6, 6)).astype("f4")


def floats(*shape):
    return RANDOM.uniform(0.5, 2, shape).astype("f4")


def model_of(operator, constants, attributes, results=1):
    weights = [numpy_helper.from_array(np.asarray(value), f"c{n}") for n, value in enumerate(constants)]
    outputs = [f"y{n}" for n in range(results)]
    node = helper.make_node(operator, ["x", *(weight.name for weight in weights)], outputs, **attributes)
    given = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, X.shape)]
    graph = helper.make_graph(
        [node], "one", given, list(map(helper.make_empty_tensor_value_info, outputs)), weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def case(operator, *constants, results=1, **attributes):
    return pytest.param(model_of(operator, constants, attributes, results), id=operator)


@pytest.mark.parametrize(
    "model",
    [
        *map(
            case, ["Abs", "Erf", "Exp", "Gelu", "GlobalAveragePool", "HardSigmoid", "HardSwish", "Identity"]
        ),
        *map(case, ["LeakyRelu", "Log", "Neg", "Reciprocal", "Sigmoid", "Sqrt", "Tanh"]),
        *(case(name, floats(6)) for name in ("Div", "Equal", "Greater", "Less", "Min")),
        case("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2], ceil_mode=0),
        case("BatchNormalization", floats(4), floats(4), floats(4), floats(4), epsilon=0.1),
        case("Clip", np.float32(0), np.float32(1)),
        case("Conv", floats(4, 1, 3, 3), floats(4), group=4, pads=[0, 0, 1, 1], strides=[2, 2]),
        case("Expand", [3, 1, 1, 1, 6]),
        case("Flatten", axis=2),
        case("Gather", -1, axis=-2),
        case("GatherND", [[[1, -1]], [[0, 2]]]),
        case("Gelu", approximate="tanh"),
        case("LayerNormalization", floats(6), floats(6), epsilon=0.1),
        case("Pad", [0, 0, 1, 2, 0, 0, 3, 0], np.float32(7)),
        case("Pow", np.float32(2)),
        *(case(f"Reduce{name}", [-1, 2], keepdims=0) for name in ("L2", "Max", "Mean", "Sum")),
        case("Reshape", [0, -1, 3]),
        case("ScatterND", [[1, 2], [0, -1]], floats(2, 6, 6)),
        case("Slice", [-4, 1], [2**63 - 1, 3], [-1, 1], [2, 1]),
        case("Split", axis=1, num_outputs=2, results=2),
        case("Tile", [1, 2, 1, 3]),
        case("TopK", [2], largest=0, results=2),
        case("Unsqueeze", [-1, 0]),
    ],
)
def test_an_operator_gives_what_onnx_runtime_does(model):
    names = [output.name for output in model.graph.output]
    expected = cpu_session(model.SerializeToString(), 1).run(names, {"x": X})
    weights = {item.name: torch.tensor(numpy_helper.to_array(item)) for item in model.graph.initializer}
    inputs = {"x": torch.from_numpy(X)}
    outputs = {name: torch.tensor(np.zeros_like(array)) for name, array in zip(names, expected, strict=True)}
    run(plan(model.graph, weights, inputs, outputs, lambda constant: constant), inputs, outputs)
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_an_operator_that_reads_the_device_is_refused_before_any_capture(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Abs", lambda x: x * x.max().item())
    with pytest.raises(RuntimeError, match="meta"):
        plan(model_of("Abs", [], {}).graph, {}, {"x": torch.from_numpy(X)}, {}, lambda constant: constant)
