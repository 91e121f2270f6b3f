"""Check the libraries, the bundle and each device, and give the cure for each fault."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.errors import DeviceError, KgrrgError
from kgrrg_sdk.runtime.choice import GPU_DEVICES, bundle_for_gpu, choose_device, is_installed
from kgrrg_sdk.runtime.gpu.driver import Gpu, find_gpu
from kgrrg_sdk.runtime.gpu.engines import EngineStore, cache_folder
from kgrrg_sdk.runtime.gpu.library import HOW_TO_INSTALL
from kgrrg_sdk.runtime.self_check import run_self_check
from kgrrg_sdk.version import __version__

_RUNTIME_WHEELS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
_CUDA_MAJOR = 13


@dataclass(frozen=True)
class Check:
    """One line of the result. A `note` needs no action unless you want what it speaks of."""

    name: str
    status: Literal["ok", "note", "fault"]
    detail: str


def examine(model: Path | None = None) -> Iterator[Check]:
    """A GPU's absence is a fault only if a GPU package is installed. Missing or stale engines get built."""
    yield Check("kgrrg", "ok", f"{__version__}, on Python {platform.python_version()}, {platform.platform()}")
    yield _check_runtime_wheels()
    try:
        bundle = Bundle(model or DEFAULT_BUNDLE)
        for name in bundle.stored.files:
            bundle.stored.read(name)
    except KgrrgError as error:
        yield Check("bundle", "fault", str(error))
        return
    described = f"{bundle.model.name} in {bundle.manifest.precision}, {bundle.stored.hash[:12]}"
    yield Check("bundle", "ok", f"{described}, at {bundle.stored.path}")
    try:
        error_size = run_self_check(choose_device(model, "cpu", None).backend, bundle)
        yield Check("cpu", "ok", f"passed the self-check, with a relative error of {error_size:.1g}")
    except KgrrgError as error:
        yield Check("cpu", "fault", str(error))
    if find_spec("openvino"):
        try:
            yield Check(
                "openvino", "ok", choose_device(model, "openvino", None).reason.removeprefix("as asked; it ")
            )
        except KgrrgError as error:
            yield Check("openvino", "fault", str(error))
    yield from _check_gpu(model, bundle)


def _check_runtime_wheels() -> Check:
    found = {name: item.version for name in _RUNTIME_WHEELS for item in metadata.distributions(name=name)}
    listed = " and ".join(f"{name} {version}" for name, version in found.items())
    try:
        from kgrrg_sdk.runtime.onnx_runtime import REINSTALL, REINSTALL_FOR_CUDA
    except DeviceError as error:
        return Check("onnxruntime", "fault", str(error))
    if len(found) < 2:
        return Check("onnxruntime", "ok", listed or "from an unknown package")
    others = [name for name in found if name != "onnxruntime"]
    cure = (
        REINSTALL_FOR_CUDA
        if others == ["onnxruntime-gpu"]
        else f"pip uninstall -y {' '.join(others)}; {REINSTALL} {others[0]}"
    )
    return Check("onnxruntime", "fault", f"{listed} have overwritten each other; run: {cure}")


def _check_gpu(model: Path | None, bundle: Bundle) -> Iterator[Check]:
    devices = [device for device in GPU_DEVICES if is_installed(device)]
    if not devices:
        yield Check("gpu", "note", f"no GPU package is installed; for one, {HOW_TO_INSTALL}")
        return
    gpu: Gpu | None = None
    try:
        gpu = find_gpu()
        found = f"{gpu.name}, with a driver for CUDA {gpu.cuda_version[0]}.{gpu.cuda_version[1]}"
        if gpu.cuda_version[0] < _CUDA_MAJOR:
            yield Check("driver", "note", f"{found}; the usual GPU wheels need driver 580 or later")
        else:
            yield Check("driver", "ok", found)
        if gpu.age_fault:
            yield Check("card", "fault", gpu.age_fault)
            return
    except DeviceError as error:
        yield Check("driver", "fault", str(error))
    try:
        bundle = bundle_for_gpu(bundle, is_default=model is None)
    except KgrrgError as error:
        yield Check("gpu bundle", "fault", str(error))
        return
    for device in devices:
        try:
            if device == "tensorrt":
                yield _check_engines(bundle, gpu)
            if gpu:
                yield Check(device, "ok", choose_device(model, device, None).reason)
        except KgrrgError as error:
            advice = f". If that lasts, delete {cache_folder()}" if device == "tensorrt" and gpu else ""
            yield Check(device, "fault", f"{error}{advice}")


def _check_engines(bundle: Bundle, gpu: Gpu | None) -> Check:
    store = EngineStore.for_gpu(gpu)
    library = f"{store.package} {store.version}"
    missing = [graph for graph in bundle.manifest.drafting_graphs if not store.find(bundle, graph)]
    if not missing:
        return Check("engines", "ok", f"all are built for {library}")
    stale = [name for graph in missing for name in store.stale(bundle, graph)]
    state = f"{len(missing)} are stale, such as {stale[0]}" if stale else f"{len(missing)} are not built"
    return Check(
        "engines",
        "note",
        f"{state}. They are built for {library} into {cache_folder()} at the first use of the GPU, as by "
        "this command; `kgrrg export --fp16 --tensorrt` puts new ones in the bundle",
    )
