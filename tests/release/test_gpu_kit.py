"""The GPU kit, made as `make gpu-kit` makes it, and rehearsed in an environment like a bare GPU machine's."""

import json
import math
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from gpu_kit import parts, runner, wheels
from gpu_kit.build import build
from gpu_kit.runner import PARTS
from kgrrg_sdk import Finding, KgrrgError
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE
from machine import OFFLINE, has_gpu

pytestmark = [
    pytest.mark.installs,
    pytest.mark.skipif(sys.platform != "linux", reason="the kit's wheels are for Linux"),
]
no_gpu = pytest.mark.skipif(has_gpu(), reason="this machine can run the kit itself")

ROOT = Path(__file__).parents[2]
BARE = ("torch", "onnx", "onnxruntime", "cuda-bindings")


@pytest.fixture(scope="module")
def kit(tmp_path_factory, fp16_bundle):
    """After `fp16_bundle`, so that one worker has every test of either."""
    folder = tmp_path_factory.mktemp("kit")
    build(folder, "{}.{}".format(*sys.version_info))
    return folder


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """It has links to our copies of `BARE` and of what those require, nothing else, and no network."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    site, wanted = next(folder.glob("lib/*/site-packages")), list(BARE)
    for name in wanted:
        package = metadata.distribution(name)
        needs = map(Requirement, package.requires or ())
        wanted += [n.name for n in needs if n.name not in wanted and (not n.marker or n.marker.evaluate())]
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__", *os.listdir(site)}:  # noqa: PTH208
            (site / top).symlink_to(package.locate_file(top))
    (site / "offline.py").write_text(OFFLINE)
    (site / "offline.pth").write_text("import offline")
    return folder / "bin" / "python"


def run(python, kit, folder, *arguments):
    command = [python, kit / "run.py", "--studies", "2", "--batch-sizes", "1", *arguments]
    environment = {"PATH": os.defpath, "HOME": str(folder), "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(folder / "old")
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert not ended.stderr
    return ended, json.loads((folder / "gpu-record.json").read_text())


def test_the_checkout_and_the_kit_leave_room_for_the_weights(kit):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listing = ["git", "ls-files", "-z", "--cached", "--", ".", ":!kgrrg_sdk/default_model"]
    checkout = [ROOT / name for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")]
    carried = [Path(folder, name) for folder, _, names in os.walk(kit) for name in names]
    weights = sum(path.stat().st_size for path in (ROOT / "kgrrg_sdk" / "default_model").rglob("*"))
    assert weights <= 55e6
    assert sum(path.stat().st_size for path in checkout + carried if path.is_file()) + weights < 64 * 2**20


@no_gpu
def test_a_rehearsal_on_a_bare_machine(kit, bare_python, tmp_path):
    for module in ("pydicom", "msgspec", "PIL", "timm", "tensorrt_rtx", "kgrrg_sdk"):
        assert subprocess.run([bare_python, "-I", "-c", f"import {module}"], capture_output=True).returncode
    (old := tmp_path / "old" / "pydicom-2.4.4.dist-info").mkdir(parents=True)
    (old / "METADATA").write_text("Name: pydicom\nVersion: 2.4.4\n")
    (old.parent / "pydicom.py").write_text("raise ImportError('too old')")
    chosen = ["driver", "torch-fp16", "tensorrt-fp16", "cuda-fp16"]
    ended, record = run(bare_python, kit, tmp_path, "--rehearse", "--parts", *chosen)
    assert (ended.returncode, record["failed"]) == (0, {}), record["parts"]
    assert "This is a rehearsal: no GPU was used" in record["rehearsal"]
    assert (record["drafted_on_a_gpu"], record["card"]["name"]) == (False, "test double (no GPU)")
    assert record["skipped"] == {
        "tensorrt-fp16": "TensorRT is not installed",
        "cuda-fp16": "onnxruntime-gpu is not installed",
        "torch-fp16-uncaptured": "it is not among --parts",
        "cpu-int8": "it is not among --parts",
    }
    assert (record["proved"], list(record["not_proved"])) == ([], ["tensorrt", "cuda"])
    assert list(record["parts"]).index("cuda-fp16") < list(record["parts"]).index("torch-fp16")
    half = record["parts"]["torch-fp16"]
    assert 0 < half["parity"]["cpu-fp16"]["probability_gap"] <= 0.02
    assert "warnings" not in half  # so each graph was captured
    assert half["two_view_studies"] == 1
    assert {"read", "vision", "decode", "total"} <= set(half["latency_ms"])
    assert half["throughput_by_batch_size"]["1"]["against_one_by_one"]["same_text"] == 1


@no_gpu
def test_a_broken_part_and_a_missing_gpu_are_recorded_and_end_nothing(kit, bare_python, tmp_path):
    broken = shutil.copytree(kit, kit.with_name("broken-kit"), symlinks=True)
    (broken / "chest.png").write_text("no picture")
    ended, record = run(bare_python, broken, tmp_path, "--parts", "torch-fp16")
    assert (ended.returncode, list(record["failed"]), list(record["parts"])) == (1, ["bundles"], list(PARTS))
    assert "Traceback" in "".join(record["parts"]["bundles"]["log"])
    assert "no NVIDIA driver was found" in record["skipped"]["torch-fp16"]
    assert record["skipped"]["cpu-fp16"] == "the part `bundles` failed"
    assert (record["rehearsal"], record["drafted_on_a_gpu"], record["card"]) == (False, False, None)
    assert "No GPU drafted" in ended.stdout


def test_a_sites_bundle_is_its_own_reference(kit, fp16_bundle, tmp_path):
    chosen = runner._parts_for(fp16_bundle)[3:]
    assert chosen == ("cpu-fp16", "tensorrt-fp16", "cuda-fp16", "torch-fp16", "torch-fp16-uncaptured")
    job = parts.Job(chosen[0], str(kit), str(tmp_path), str(fp16_bundle), None, 1, [], rehearse=True)
    assert dict(parts.bundles(job))["studies"] == 1
    assert dict(parts.drafting(job))["parity"] == {}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cpu-fp16.drafts", "images", "studies.json"]
    for folder, cause in ((DEFAULT_BUNDLE, "is int8"), (tmp_path, "not a bundle")):
        with pytest.raises(ValueError, match=cause):
            runner._parts_for(folder)


@pytest.mark.parametrize(
    ("tensorrt", "status", "verdict"),
    [
        ({"status": "passed", "parity": {"cpu-fp32": {}}}, 0, "Proved on this GPU: tensorrt."),
        ({"status": "passed", "parity": {}}, 3, "No shipped backend was proved."),
        (
            {"status": "failed", "parity": {"cpu-fp32": {}}, "reason": "far"},
            1,
            "No shipped backend was proved.",
        ),
        ({"status": "skipped", "reason": "no time"}, 3, "Only the PyTorch stand-in drafted on the GPU."),
    ],
)
def test_only_a_shipped_backend_that_agrees_with_the_cpu_is_proved(
    kit, tmp_path, monkeypatch, capsys, tensorrt, status, verdict
):
    results = {"tensorrt-fp16": tensorrt, "torch-fp16": {"status": "passed", "parity": {"cpu-fp32": {}}}}
    monkeypatch.setattr(runner, "_run_part", lambda part, *_: results.get(part, {"status": "passed"}))
    monkeypatch.setattr(runner, "unpack_wheels", lambda *_: {})
    monkeypatch.setattr(sys, "argv", ["run.py", "--output", str(tmp_path / "r.json"), "--parts", *results])
    assert runner.main(kit) == status
    assert capsys.readouterr().out.splitlines()[-2].endswith(verdict)
    assert json.loads((tmp_path / "r.json").read_text())["proved"] == ([] if status else ["tensorrt"])


@pytest.mark.parametrize(
    ("installed", "kept"),
    [
        ({"pydicom", "numpy", "onnxruntime", "cuda-bindings"}, set()),
        ({"torch", "pydicom", "numpy", "onnxruntime", "nvidia-cublas"}, {"numpy", "nvidia-cublas"}),
        ({"onnxruntime-gpu", "cuda-bindings"}, {"onnxruntime", "cuda-bindings"}),
    ],
)
def test_a_wheel_that_fits_wins_unless_a_gpu_build_needs_the_machines(tmp_path, monkeypatch, installed, kept):
    fitting = {"pydicom", "numpy", "onnxruntime", "cuda-bindings", "nvidia-cublas"}
    names = [f"{name.replace('-', '_')}-1-py3-none-any" for name in fitting]
    for name in (*names, "packaging-1-py3-none-any", "msgspec-1-cp27-cp27m-manylinux2014_x86_64"):
        zipfile.ZipFile(tmp_path / f"{name}.whl", "w").close()
    monkeypatch.setattr(wheels, "installed_version", lambda name: "0" if name in installed else None)
    assert set(wheels.unpack_wheels(tmp_path, tmp_path / "site")) == {"packaging", *fitting} - kept


def test_a_kit_without_its_checkout_says_so(tmp_path):
    launcher = shutil.copy(ROOT / "benchmarks" / "gpu_kit" / "launcher.py", tmp_path)
    assert "cp -rL" in subprocess.run([sys.executable, launcher], capture_output=True, text=True).stderr


def test_another_folder_is_not_replaced_by_a_kit(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(KgrrgError, match="something other than a kit"):
        build(tmp_path, "3.12")


@pytest.mark.parametrize(
    ("text", "probability", "near"),
    [("a", 0.51, True), ("a", 0.53, False), ("b", 0.5, False), ("a", math.nan, False)],
)
def test_parity_has_limits(text, probability, near):
    def report(text, probability):
        return SimpleNamespace(text=text, findings=[Finding("effusion", "present", probability)])

    assert parts.judged_parity([report(text, probability)], [report("a", 0.5)])["within_limits"] is near
