"""Fp16 graphs and real TensorRT for RTX engines, neither of which needs a GPU."""

import importlib.util
import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto

from commands import run
from kgrrg.export.bundle import export_bundle
from kgrrg.export.errors import ParityError
from kgrrg.export.fp16 import to_half, with_rounding
from kgrrg.export.graphs import graph_specs, to_onnx
from kgrrg.export.parity import check_parity
from kgrrg.export.samples import Sample, make_samples
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg_sdk import DeviceError, Reporter
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.runtime.gpu import engines, library
from kgrrg_sdk.runtime.gpu.engines import EngineStore
from kgrrg_sdk.runtime.onnx_runtime import cpu_session
from machine import has_gpu
from parity import DRAFTING_GRAPHS

needs_rtx = pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")
without_gpu = pytest.mark.skipif(has_gpu(), reason="is about a machine without a GPU")


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')


@needs_rtx
def test_every_graph_of_the_default_model_gets_an_engine(fp16_bundle, reporter, chest):
    assert sorted(path.name.split(".")[0] for path in fp16_bundle.glob("*.engine")) == sorted(
        DRAFTING_GRAPHS * (2 - has_gpu())
    )
    assert Reporter(fp16_bundle, "cpu").generate(chest).text == reporter.generate(chest).text


def test_norms_and_scores_stay_in_fp32_and_products_do_not(fp16_bundle):
    seen = set()
    for name in DRAFTING_GRAPHS:
        graph = onnx.shape_inference.infer_shapes(onnx.load(fp16_bundle / f"{name}.onnx")).graph
        types = {item.name: item.type.tensor_type.elem_type for item in (*graph.value_info, *graph.output)}
        seen |= {(node.op_type, types[node.output[0]]) for node in graph.node}
    full, half = (
        {op for op, kind in seen if kind == wanted} for wanted in (TensorProto.FLOAT, TensorProto.FLOAT16)
    )
    assert {"LayerNormalization", "LogSoftmax", "TopK", "ReduceMean"} <= full - half
    assert {"Conv", "Gemm", "MatMul", "Softmax", "ScatterND"} <= half - full


def test_overflow_fails_the_export_though_a_cpu_would_hide_it():
    half = to_half(parsed("g (float[n, 1] x) => (float[n, 1] y) { s = Mul(x, x) y = Div(s, x) }"))
    x = np.full((1, 1), 300, np.float32)
    assert np.isinf(cpu_session(with_rounding(half).SerializeToString()).run(None, {"x": x})[0])
    with pytest.raises(ParityError, match="in fp16"):
        check_parity("g", half, [Sample({"x": torch.tensor(x)}, {"y": torch.tensor(x)})], "fp16")


def test_the_relation_bias_is_a_constant_between_product_and_softmax(fp16_bundle):
    graph = onnx.load(fp16_bundle / "fusion.onnx").graph
    made_by, constants = {n.output[0]: n for n in graph.node}, {t.name: t for t in graph.initializer}
    add = made_by[next(node for node in graph.node if node.op_type == "Softmax").input[0]]
    assert (add.op_type, made_by[add.input[0]].op_type) == ("Add", "MatMul")
    _, _, bias = load_checkpoint().model.fusion.general.constants()
    np.testing.assert_allclose(
        onnx.numpy_helper.to_array(constants[add.input[1]]), bias, rtol=2e-3, atol=1e-6
    )


def test_the_relation_bias_changes_the_graphs_output_as_it_does_pytorchs():
    checkpoint, results = load_checkpoint(), []
    general = checkpoint.model.fusion.general
    for scale in (3 / general.constants()[2].std(), 0):
        general.relation_bias.weight.mul_(scale)
        inputs, expected = make_samples(checkpoint, 3, 2, 5)["fusion"]
        full = to_onnx(next(spec for spec in graph_specs(checkpoint.model) if spec.name == "fusion"), inputs)
        feed = {name: tensor.numpy() for name, tensor in inputs.items()}
        sessions = (cpu_session(graph.SerializeToString()) for graph in (full, with_rounding(to_half(full))))
        results.append([expected["memory_keys_0"], *(s.run(["memory_keys_0"], feed)[0] for s in sessions)])
    pytorch, fp32, fp16 = np.array(results[0], "f4") - np.array(results[1], "f4")
    assert np.abs(pytorch).max() > 0.1
    assert np.linalg.norm(fp32 - pytorch) < 1e-3 * np.linalg.norm(pytorch)
    assert np.linalg.norm(fp16 - pytorch) < 0.05 * np.linalg.norm(pytorch)


@needs_rtx
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("q, s, z = DynamicQuantizeLinear(pixels) y = Cast<to = 1>(q)", "cannot parse"),
        ("shape = Constant<value_ints = [1, 102400]>() y = Reshape(pixels, shape)", "shapes"),
    ],
    ids=["parser error", "baked batch size"],
)
def test_a_graph_that_tensorrt_doubts_gets_no_engine(fp16_bundle, tmp_path, body, words, monkeypatch):
    shutil.copy(fp16_bundle / "manifest.json", tmp_path)
    onnx.save(
        parsed(f"g (float[batch, 320, 320] pixels) => (float[] y) {{ {body} }}"),
        tmp_path / "orientation.onnx",
    )
    BUNDLE.seal(tmp_path, Bundle(fp16_bundle).manifest)
    with pytest.raises(DeviceError, match=f"orientation.onnx: .*{words}"):
        EngineStore.for_export().build(Bundle(tmp_path), "orientation", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.json", "orientation.onnx"]
    if words == "shapes":
        monkeypatch.delenv(engines.STRICT)
        monkeypatch.setattr(engines.logger, "warning", lambda *parts: warnings.append(parts))
        warnings = []
        assert EngineStore.for_export().build(Bundle(tmp_path), "orientation", tmp_path / "Röntgen").is_file()
        assert len(warnings) == 1


@needs_rtx
@without_gpu
def test_engines_are_built_for_turing_apart_which_takes_no_fp32_product(fp16_bundle, tmp_path):
    bundle, store = Bundle(fp16_bundle), EngineStore.for_export()
    later, store = store.for_each_family(bundle)
    assert (later.capabilities, store.capabilities) == ((80, 86, 89, 120, 121), (75,))
    onnx.save(
        parsed("g (float[batch, 320, 320] pixels) => (float[] y) { y = MatMul(pixels, pixels) }"),
        tmp_path / "orientation.onnx",
    )
    BUNDLE.seal(tmp_path, bundle.manifest)
    with pytest.raises(DeviceError, match=r"FP32 GEMM.*--fp16"):
        store.build(Bundle(tmp_path), "orientation", tmp_path)


def test_tensorrt_as_a_requirement_fails_at_once_without_it(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    with pytest.raises(DeviceError, match="pip install"):
        export_bundle(tmp_path / "not even read", tmp_path / "bundle", "fp16", engines="required")


@without_gpu
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_gpu_that_is_not_there_is_an_error_with_its_cure(device, tmp_path):
    result = run("generate", tmp_path, "--device", device)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "pip install" in result.stderr or "nvidia-smi" in result.stderr


@needs_rtx
@without_gpu
def test_without_a_driver_auto_and_doctor_say_so(reporter):
    assert (reporter.device, "no NVIDIA driver" in reporter.device_reason) == ("cpu", True)
    result = run("doctor", "--format", "json")
    checks = {check["name"]: check for check in map(json.loads, result.stdout.splitlines())}
    assert (result.exit_code, checks["cpu"]["status"], checks["driver"]["status"]) == (1, "ok", "fault")
    assert "nvidia-smi" in checks["driver"]["detail"]


def test_doctor_reads_the_files_that_drafting_does_not(tiny_bundle, tmp_path):
    (shutil.copytree(tiny_bundle, tmp_path / "bundle") / "tokenizer.json").write_text("{}")
    result = run("doctor", "--model", tmp_path / "bundle")
    assert (result.exit_code, "tokenizer.json does not match" in result.stdout) == (1, True)
