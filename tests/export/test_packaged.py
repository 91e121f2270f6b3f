"""The packaged model's fp16 bundle, made from skeletons and the checkpoint."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

from commands import run, succeed
from kgrrg.export import without_torch
from kgrrg.export.skeleton import hollowed
from kgrrg_sdk import BundleError, Reporter
from kgrrg_sdk.bundle import packaged as skeletons
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, DEFAULT_MODEL, Bundle, exported_default
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.self_check import run_self_check


def test_scaled_joined_and_transposed_weights_leave_a_graph_and_others_stay():
    random = np.random.default_rng(0)
    stored = {name: random.normal(size=(80, 160)).astype("f2") for name in "ab"}
    stored["kernel"] = random.normal(size=(4, 2, 3, 3)).astype("f2")
    kernel = stored["kernel"] * np.float32([-3, 0, 0.1, 7]).reshape(4, 1, 1, 1)
    joined = np.concatenate([stored["b"], random.normal(size=(1, 160)), stored["a"]]).T
    weights = [own.astype("f2") for own in (kernel, joined, random.normal(size=(8, 160)))]
    tensors = [numpy_helper.from_array(own, str(number)) for number, own in enumerate(weights)]
    graph = helper.make_model(helper.make_graph([], "g", [], [], tensors)).SerializeToString()
    rows = skeletons.checkpoint_rows(safetensors.numpy.save(stored))
    parts = hollowed(graph, rows)
    assert (len(parts[1]), parts[0].size < len(graph) / 10) == (2, True)
    made = onnx.load_from_string(bytes(skeletons.filled(*parts, rows))).graph.initializer
    for tensor, weight in zip(made, weights, strict=True):
        np.testing.assert_allclose(numpy_helper.to_array(tensor), weight, rtol=2e-3)


def test_the_skeletons_are_of_the_packaged_model_and_hold_next_to_no_weights(fp16_bundle):
    half, packaged = Bundle(fp16_bundle), Bundle(DEFAULT_BUNDLE)
    assert (half.model, half.manifest.checkpoint_hash) == (packaged.model, packaged.manifest.checkpoint_hash)
    assert run_self_check(CpuBackend(half, 1), half) < 0.02
    graphs = sum(path.stat().st_size for path in fp16_bundle.glob("*.onnx"))
    assert (DEFAULT_MODEL / skeletons.SKELETONS).stat().st_size < graphs / 20


def test_export_goes_on_without_the_knowledge_encoder_unless_it_was_asked_for(tmp_path, monkeypatch, chest):
    monkeypatch.setattr(without_torch, "_downloaded", lambda pinned: None)
    monkeypatch.setattr(without_torch, "build_engines", lambda *_: None)
    assert "Drafting does not need it" in succeed("export", "--fp16", "--output", tmp_path / "half").stderr
    assert Reporter(tmp_path / "half", "cpu").generate(chest).worded_by == "decoder"
    result = run("export", "--fp16", "--encoder", tmp_path, "--output", tmp_path / "other")
    assert (result.exit_code, "knowledge encoder" in result.stderr, (tmp_path / "other").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize("name", [skeletons.WEIGHTS, skeletons.SKELETONS])
@pytest.mark.parametrize("fault", ["missing", "cut", "changed"])
def test_a_damaged_package_makes_no_bundle(tmp_path, monkeypatch, name, fault):
    (tmp_path / "checkpoint").mkdir()
    for own in (skeletons.WEIGHTS, skeletons.SKELETONS):
        data = (DEFAULT_MODEL / own).read_bytes()
        start, end = data[: len(data) // 2], data[len(data) // 2 + 64 :]
        if (
            stored := {"missing": b"", "cut": start, "changed": start + bytes(64) + end}[fault]
            if own == name
            else data
        ):
            (tmp_path / own).write_bytes(stored)
    monkeypatch.setattr(skeletons, "DEFAULT_MODEL", tmp_path)
    with pytest.raises(BundleError, match="missing or damaged; install kgrrg again"):
        skeletons.opened_for_gpu(tmp_path / "half")
    assert not (tmp_path / "half").exists()


def test_a_gpus_folder_is_filled_if_empty_and_names_its_cure_if_not(tmp_path):
    assert Bundle(DEFAULT_BUNDLE).stored.hash[:12] in exported_default("fp16").name
    assert skeletons.opened_for_gpu(tmp_path).manifest.precision == "fp16"
    (tmp_path / "manifest.json").write_text("{")
    with pytest.raises(BundleError, match="delete it"):
        skeletons.opened_for_gpu(tmp_path)
    with pytest.raises(BundleError, match="--output DIR"):
        skeletons.opened_for_gpu(tmp_path / "manifest.json" / "unwritable")


def test_an_export_that_is_told_to_stop_leaves_nothing_behind(tmp_path):
    script = (
        "import signal; from kgrrg import cli; from kgrrg_sdk.bundle import packaged\n"
        "packaged.filled = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        "cli.run_and_exit()"
    )
    options = "--fp16", "--no-encoder", "--output", tmp_path / "bundle"
    ended = subprocess.run([sys.executable, "-c", script, "export", *options], capture_output=True)
    assert (ended.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])
