"""Choose a device, and the bundle to run on it. Each library is imported only when it is tried."""

from pathlib import Path
from typing import NamedTuple

from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle, exported_default
from kgrrg_sdk.errors import BundleError, DeviceError
from kgrrg_sdk.runtime.interface import Backend

GPU_DEVICES = ("tensorrt", "cuda")  # the best first
DEVICES = ("auto", "cpu", "openvino", *GPU_DEVICES)


class Choice(NamedTuple):
    """`reason` is for a person."""

    backend: Backend
    bundle: Bundle
    reason: str


def choose_device(model: Path | None, device: str, threads: int | None) -> Choice:
    """A device that was asked for and cannot be had is an error. Only `auto` goes on to the next."""
    if device not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    bundle = Bundle(model or DEFAULT_BUNDLE)
    if device in GPU_DEVICES:
        return _open_gpu(device, bundle, is_default=model is None)
    if device == "openvino":  # Never `auto`'s choice, since it takes seconds to start.
        return _open_openvino(bundle, threads)
    faults: dict[str, str] = {}
    for gpu_device in GPU_DEVICES if device == "auto" else ():
        if not is_installed(gpu_device):
            continue
        try:
            choice = _open_gpu(gpu_device, bundle, is_default=model is None)
        except (DeviceError, BundleError) as error:
            faults.setdefault(str(error), gpu_device)
        else:
            return choice._replace(reason="; ".join([choice.reason, *_told(faults)]))
    from kgrrg_sdk.runtime.cpu import CpuBackend

    reason = "; ".join(_told(faults)) or ("as asked" if device == "cpu" else "no GPU package is installed")
    return Choice(CpuBackend(bundle, threads), bundle, reason)


def is_installed(gpu_device: str) -> bool:
    """Whether the library for a GPU device is there. That says nothing of a driver or a card."""
    try:
        _require_library(gpu_device)
    except DeviceError:
        return False
    return True


def bundle_for_gpu(bundle: Bundle, is_default: bool) -> Bundle:
    """A GPU runs the packaged model from an fp16 bundle in the user's data folder, which is made if need be."""
    if bundle.manifest.precision != "int8":
        return bundle
    if not is_default:
        raise DeviceError(
            f"the bundle {bundle.stored.path} is int8, for the CPU; export its checkpoint with --fp16"
        )
    from kgrrg_sdk.bundle.packaged import opened_for_gpu

    return opened_for_gpu(exported_default("fp16"))


def _require_library(gpu_device: str) -> None:
    if gpu_device == "tensorrt":
        from kgrrg_sdk.runtime.gpu.library import installed_package

        installed_package()
    else:
        from kgrrg_sdk.runtime.onnx_runtime import require_cuda_provider

        require_cuda_provider()


def _open_openvino(bundle: Bundle, threads: int | None) -> Choice:
    from kgrrg_sdk.runtime.openvino_cpu import OpenVinoBackend
    from kgrrg_sdk.runtime.self_check import run_self_check

    error = run_self_check(backend := OpenVinoBackend(bundle, threads), bundle)
    return Choice(
        backend, bundle, f"as asked; it passed the self-check, with a relative error of {error:.1g}"
    )


def _open_gpu(device: str, bundle: Bundle, is_default: bool) -> Choice:
    from kgrrg_sdk.runtime.gpu.backend import GpuBackend
    from kgrrg_sdk.runtime.gpu.driver import Cuda, find_gpu
    from kgrrg_sdk.runtime.gpu.engines import EngineStore
    from kgrrg_sdk.runtime.gpu.library import check_card
    from kgrrg_sdk.runtime.gpu.onnx_cuda import OnnxCudaExecutor
    from kgrrg_sdk.runtime.gpu.tensorrt_executor import TensorRtExecutor
    from kgrrg_sdk.runtime.self_check import run_self_check

    _require_library(device)
    gpu = find_gpu()
    if device == "tensorrt":  # ONNX Runtime may be built for CUDA 12, which serves older cards.
        check_card(gpu)
    bundle = bundle_for_gpu(bundle, is_default)
    if device == "tensorrt":
        # Now, since a card in exclusive mode admits no builder once this process has it.
        EngineStore.for_gpu(gpu).build_missing(bundle)
    cuda = Cuda()
    try:
        with cuda.current():
            executor = (
                TensorRtExecutor(bundle, cuda) if device == "tensorrt" else OnnxCudaExecutor(bundle, cuda)
            )
            backend = GpuBackend(bundle.manifest, cuda, executor)
        error = run_self_check(backend, bundle)
        with cuda.current():
            notes, taken = executor.settle(), cuda.taken_bytes()
    except BaseException:
        cuda.close()
        raise
    passed = f"{gpu.name} passed the self-check, with a relative error of {error:.1g}"
    memory = f"about {taken / 1e6:.0f} MB of its memory are taken, besides CUDA's own"
    return Choice(backend, bundle, "; ".join([passed, memory, *notes]))


def _told(faults: dict[str, str]) -> list[str]:
    return [f"not {device}, since {fault}" for fault, device in faults.items()]
