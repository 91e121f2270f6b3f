"""Unpack the kit's wheels for a run, ahead of the machine's packages. Nothing is installed."""

import sys
import zipfile
from importlib import metadata
from pathlib import Path

# What the machine's PyTorch or GPU ONNX Runtime is built against, by the start of its name.
_BUILT_AGAINST = ("numpy", "cuda-", "nvidia-")


def installed_version(distribution: str) -> str | None:
    """That of the machine's own copy."""
    return next((found.version for found in metadata.distributions(name=distribution)), None)


def unpack_wheels(wheels: Path, site: Path) -> dict[str, str]:
    """Those that fit this Python, with their versions. The machine's copy may be too old for the SDK."""
    sys.path.insert(0, str(next(wheels.glob("packaging-*.whl"))))
    from packaging.tags import sys_tags
    from packaging.utils import parse_wheel_filename

    del sys.path[0]
    fitting, unpacked = set(sys_tags()), dict[str, str]()
    for wheel in sorted(wheels.glob("*.whl")):
        name, version, _, tags = parse_wheel_filename(wheel.name)
        if tags & fitting and not _machine_must_win(name):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            unpacked[name] = str(version)
    return unpacked


def _machine_must_win(name: str) -> bool:
    gpu_runtime = installed_version("onnxruntime-gpu")
    if name.startswith("onnxruntime"):
        return bool(gpu_runtime)
    has_gpu_build = gpu_runtime or installed_version("torch")
    return bool(has_gpu_build and name.startswith(_BUILT_AGAINST) and installed_version(name))
