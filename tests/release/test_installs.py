"""What needs an environment of its own: the recipe for onnxruntime-gpu, PyInstaller, and a real optimum export."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from pydicom import uid

from cuda_stubs import write_cuda_stubs
from dicom_files import REAL_CHEST, dicom_bytes, twelve_bit
from kgrrg.export.bundle import export_bundle
from kgrrg.export.encoder import export_encoder
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.errors import PretrainedModelError
from kgrrg_sdk.bundle.contents import Bundle
from machine import OFFLINE, has_gpu

pytestmark = [pytest.mark.installs, pytest.mark.skipif(sys.platform != "linux", reason="written for Linux")]

ROOT = Path(__file__).parents[2]


def environment(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    variables = os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_COMPILE": "0",
    }

    def shell(command, cwd=folder, check=True):
        result = subprocess.run(
            ["bash", "-ec", command], cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result

    return shell


def test_a_base_install_exports_and_is_frozen_without_flags(reporter, chest, tmp_path):
    checkout = shutil.copytree(
        ROOT,
        tmp_path / "checkout",
        ignore=shutil.ignore_patterns(".*", "build", "*.work", "gpu-kit", "tests"),
    )
    shutil.copy(Path(__file__).with_name("frozen_app.py"), tmp_path / "app.py")
    (tmp_path / "ls.dcm").write_bytes(dicom_bytes(twelve_bit(chest), uid.JPEGLSLossless))
    shutil.copy(REAL_CHEST, tmp_path / "j2k.dcm")
    shell = environment(tmp_path / "venv")
    shell(f"pip install --no-compile {checkout} pyinstaller && pyinstaller app.py", tmp_path)
    # The same base install exports for a GPU, with neither torch nor a network.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "sitecustomize.py").write_text(OFFLINE)
    shutil.rmtree(checkout)
    told = shell("kgrrg export --fp16 --output half && ! python -c 'import torch'", tmp_path).stderr
    assert "Drafting does not need it" in told
    assert Bundle(tmp_path / "half").manifest.precision == "fp16"
    shutil.rmtree(tmp_path / "venv")
    subprocess.run([tmp_path / "dist" / "app" / "app", "ls.dcm", "j2k.dcm"], cwd=tmp_path, check=True)
    for name in ("ls.dcm", "j2k.dcm"):
        assert (
            json.loads((tmp_path / f"{name}.json").read_text())["report"]
            == reporter.generate(tmp_path / name).text
        )


def test_the_recipe_for_onnxruntime_gpu_installs_and_upgrades(tmp_path):
    page = (ROOT / "docs" / "deployment.md").read_text()
    recipe = next(block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "uninstall" in block)
    if not has_gpu():
        recipe = recipe.replace("[cuda,cudnn]", "")  # gigabytes that nothing here could load
    checkout = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "build", "*.work", "gpu-kit")
    )
    recipe = recipe.replace('"kgrrg[', '".[')
    shell = environment(tmp_path / "venv")

    def wheels():
        checks = map(json.loads, shell("kgrrg doctor --format json", check=False).stdout.splitlines())
        return next((check["status"], check["detail"]) for check in checks if check["name"] == "onnxruntime")

    shell(recipe, checkout)
    assert re.fullmatch(r"ok onnxruntime-gpu \S+", " ".join(wheels()))
    # An upgrade's first line brings the CPU wheel back, and pip sees nothing wrong.
    upgrade, rest = recipe.split("\n", 1)
    shell(upgrade, checkout)
    status, detail = wheels()
    assert (status, "overwritten each other" in detail) == ("fault", True)
    shell("pip uninstall -y onnxruntime")
    broken = shell(f"kgrrg generate {REAL_CHEST}", check=False)
    assert (broken.returncode, "missing or broken" in broken.stderr, "Traceback" in broken.stderr) == (
        1,
        True,
        False,
    )
    shell(rest, checkout)
    assert wheels()[0] == "ok"
    assert (
        "CUDAExecutionProvider"
        in shell("python -c 'import onnxruntime as o; print(o.get_available_providers())'").stdout
    )
    assert "UNVERIFIED DRAFT" in shell(f"kgrrg generate {REAL_CHEST}").stdout
    if not has_gpu():
        check_the_cuda_provider(shell, tmp_path)


def check_the_cuda_provider(shell, folder):
    """The real one takes every node with work in it, prints nothing, and tells how to get cuDNN."""
    provider = next(folder.glob("venv/lib/*/site-packages/onnxruntime/capi/libonnxruntime_providers_cuda.so"))
    stubs = write_cuda_stubs(provider, folder / "stubs")
    shell("kgrrg export --fp16 --no-encoder --output half")
    script = Path(__file__).with_name("on_cuda_stubs.py")
    result = shell(f"LD_LIBRARY_PATH={stubs} python -P {script} half")
    left, cure = result.stdout.splitlines()
    assert (left, result.stderr) == ("[]", "")
    assert re.match(r"ONNX Runtime cannot load cuDNN; run: .*\[cuda,cudnn\]", cure)


def test_an_encoder_exported_by_optimum_drops_in(tiny_checkpoint, tiny_config, tmp_path):
    # optimum needs an older transformers. It shadows ours, and torch is borrowed.
    shell = environment(tmp_path / "venv")
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    shell("pip install --quiet optimum-onnx")
    exporting = "optimum-cli export onnx --task feature-extraction --library-name transformers --model"
    shell(f"{exporting} {tiny_config.knowledge.encoder} {tmp_path / 'optimum'}")

    engines = "required" if importlib.util.find_spec("tensorrt_rtx") else "none"
    export_bundle(tiny_checkpoint, tmp_path / "bundle", "fp16", True, tmp_path / "optimum", engines)
    encoder = Bundle(tmp_path / "bundle").manifest.graphs["knowledge_encoder"]
    assert encoder.outputs["last_hidden_state"].shape == ("batch_size", "sequence_length", 32)

    checkpoint = load_checkpoint(tiny_checkpoint)
    checkpoint.knowledge.entity_vectors[:] *= 1.1
    with pytest.raises(PretrainedModelError, match="is not the knowledge encoder"):
        export_encoder(checkpoint.record.description.retrieval, checkpoint.knowledge, tmp_path / "optimum")
    (tmp_path / "optimum" / "tokenizer.json").unlink()
    with pytest.raises(PretrainedModelError, match="not a whole export"):
        export_encoder(checkpoint.record.description.retrieval, checkpoint.knowledge, tmp_path / "optimum")
