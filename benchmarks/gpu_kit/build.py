"""Make the kit's folder. This is `make gpu-kit`, and it needs the `bench` extra and a package index."""

import argparse
import fnmatch
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image

from gpu_kit.torch_executor import missing_operators
from kgrrg_sdk import KgrrgError, __version__
from kgrrg_sdk.bundle.atomic import replacing
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.packaged import fill_for_gpu
from kgrrg_sdk.imaging.reading import read_image
from radiographs import CHEST

ROOT = Path(__file__).resolve().parents[2]

#: The checkout's code and weights, by their place on the kit's import path.
LINKS = {
    "kgrrg_sdk": "kgrrg_sdk",
    "kgrrg/export": "export",
    "gpu_kit": "benchmarks/gpu_kit",
    "gpu_double": "tests/support/gpu_double",
}
#: What the runner and drafting need, and a machine for deep learning may lack.
SMALL_WHEELS = ("msgspec", "packaging", "pillow", "platformdirs", "pydicom", "safetensors")
_BASE = ["numpy", "onnx", "cuda-bindings", "imagecodecs"]
#: With these, the machine needs only Python and NVIDIA's driver.
BACKENDS = {
    "tensorrt-rtx": [*_BASE, "tensorrt-rtx-cu13-bindings", "tensorrt-rtx-cu13-libs"],
    "onnxruntime-gpu": [*_BASE, "onnxruntime-gpu[cuda,cudnn]"],
}
# AVIF, WebP, fonts and colour management are most of Pillow's wheel, and the codes of SR a third of pydicom's.
# Drafting uses none.
_UNUSED = (
    "pydicom/sr/*",
    *(f"PIL/_{n}.*.so" for n in ("avif", "imagingft", "webp", "imagingcms")),
    *(
        f"pillow.libs/lib{n}*"
        for n in ("avif", "harfbuzz", "freetype", "brotli", "png", "webp", "sharpyuv", "lcms")
    ),
)
_CHEST_SIDE = 512


def build(folder: Path, python: str, backends: Sequence[str] = (), standalone: bool = False) -> None:
    """Write the kit whole, in place of an earlier one. Unless `standalone`, it links to the checkout."""
    folder = folder.resolve()
    if folder.exists() and any(folder.iterdir()) and not (folder / "kit.json").is_file():
        raise KgrrgError(f"{folder} holds something other than a kit; choose another place")
    with replacing(folder) as kit, tempfile.TemporaryDirectory() as work:
        (kit / "lib" / "kgrrg").mkdir(parents=True)
        (kit / "lib" / "kgrrg" / "__init__.py").touch()
        for place, source in LINKS.items():
            link = kit / "lib" / place
            if standalone:
                shutil.copytree(ROOT / source, link, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                link.symlink_to(os.path.relpath(ROOT / source, link.parent), target_is_directory=True)
        shutil.copyfile(Path(__file__).with_name("launcher.py"), kit / "run.py")
        _fetch_wheels(kit / "wheels", python, backends)
        _save_chest(kit / "chest.png")
        fill_for_gpu(Path(work))
        bundle = Bundle(Path(work))
        _check_operators(bundle)
        made = {"sdk_version": __version__, "model": bundle.model.name, "for_python": python}
        (kit / "kit.json").write_text(json.dumps(made | {"checkpoint_hash": bundle.manifest.checkpoint_hash}))


def _fetch_wheels(folder: Path, python: str, backends: Sequence[str]) -> None:
    wanted = [f"{name}=={metadata.version(name)}" for name in SMALL_WHEELS]
    wanted += [name for backend in backends for name in BACKENDS[backend]]
    if backends and "onnxruntime-gpu" not in backends:
        wanted.append("onnxruntime")
    # pip takes no older glibc than those that are named.
    systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    target = [f"--python-version={python}", *(f"--platform={name}_{platform.machine()}" for name in systems)]
    _pip("download", "--only-binary=:all:", f"--dest={folder}", *target, *wanted)
    if "tensorrt-rtx" in backends:  # Its pure Python part is published only as source.
        _pip("wheel", "--no-deps", f"--wheel-dir={folder}", "tensorrt-rtx-cu13")
    for wheel in (*folder.glob("pillow-*.whl"), *folder.glob("pydicom-*.whl")):
        with replacing(wheel) as slim, zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(slim, "w") as kept:
            for member in whole.infolist():
                if not any(fnmatch.fnmatch(member.filename, pattern) for pattern in _UNUSED):
                    kept.writestr(member, whole.read(member))


def _pip(*arguments: str) -> None:
    result = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise KgrrgError(f"pip could not fetch the kit's wheels: {result.stderr.strip()}")


def _save_chest(path: Path) -> None:
    small = Image.fromarray(read_image(CHEST)).resize((_CHEST_SIDE, _CHEST_SIDE), Image.Resampling.BOX)
    values = np.asarray(small)
    Image.fromarray((255 * (values - values.min()) / np.ptp(values)).round().astype(np.uint8)).save(path)


def _check_operators(bundle: Bundle) -> None:
    """Here, where one can be added, and not on the machine with the GPU."""
    if missing := missing_operators(bundle):
        raise KgrrgError(f"benchmarks/gpu_kit/operators.py lacks {', '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version; default: %(default)s")
    parser.add_argument("--standalone", action="store_true", help="copy the code and weights into the kit")
    parser.add_argument(
        "--with", dest="backends", choices=BACKENDS, action="append", default=[], help="add its wheels"
    )
    options = parser.parse_args()
    try:
        build(options.folder, options.python, options.backends, options.standalone)
    except (KgrrgError, OSError) as error:
        sys.exit(f"error: {error}")
    carried = "it" if options.standalone else "a copy made by `cp -rL`"
    print(
        f"The kit is {options.folder}. Carry {carried}, and there run: python3 {options.folder.name}/run.py"
    )


if __name__ == "__main__":
    main()
