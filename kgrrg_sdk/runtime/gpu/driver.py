"""The CUDA driver, through NVIDIA's `cuda-bindings`."""

import ctypes
import importlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.errors import DeviceError, DeviceLostError, DeviceMemoryError

_NO_DRIVER = (
    "no NVIDIA driver was found; install one for CUDA 13 (version 580 or later), and check `nvidia-smi`"
)
_CURES = {
    "CUDA_ERROR_NO_DEVICE": "the NVIDIA driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_STUB_LIBRARY": _NO_DRIVER,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "the NVIDIA driver was upgraded while loaded; restart the machine",
}
# These leave the context dead until the process ends. The last is also what a card that has gone gives.
_FATAL = {
    f"CUDA_ERROR_{name}"
    for name in (
        "ASSERT",
        "CONTAINED",
        "ECC_UNCORRECTABLE",
        "EXTERNAL_DEVICE",
        "HARDWARE_STACK_ERROR",
        "ILLEGAL_ADDRESS",
        "ILLEGAL_INSTRUCTION",
        "INVALID_ADDRESS_SPACE",
        "INVALID_PC",
        "LAUNCH_FAILED",
        "LAUNCH_TIMEOUT",
        "MISALIGNED_ADDRESS",
        "NVLINK_UNCORRECTABLE",
        "TENSOR_MEMORY_LEAK",
        "UNKNOWN",
    )
}
_OLDEST_CAPABILITY = 75
_OUT_OF_MEMORY = ("outofmemory", "out of memory", "out_of_memory", "alloc_failed", "failed to allocate")


class Gpu(NamedTuple):
    """The first GPU that CUDA_VISIBLE_DEVICES leaves."""

    name: str
    capability: int  # 86 for compute capability 8.6
    cuda_version: tuple[int, int]  # the newest that the driver supports

    @property
    def age_fault(self) -> str | None:
        """Why it is too old for TensorRT and CUDA 13, if it is."""
        if self.capability >= _OLDEST_CAPABILITY:
            return None
        return (
            f"{self.name} is too old: it has compute capability {self.capability / 10}, and "
            f"{_OLDEST_CAPABILITY / 10} (Turing) is needed; use --device cpu"
        )


def load_bindings() -> ModuleType:
    """`cuda.bindings.driver`."""
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise DeviceError("the package cuda-bindings is missing; run: pip install cuda-bindings") from None


def find_gpu() -> Gpu:
    """Raises `DeviceError`, with the cure, if there is no driver or no GPU."""
    api = load_bindings()
    try:
        _call(api, "cuInit", 0)
    except RuntimeError:  # The bindings could not load the driver's library.
        raise DeviceError(_NO_DRIVER) from None
    device, attributes = _call(api, "cuDeviceGet", 0), api.CUdevice_attribute
    major = _call(
        api, "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
    )
    minor = _call(
        api, "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
    )
    name = _call(api, "cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
    version = _call(api, "cuDriverGetVersion")
    return Gpu(name, 10 * major + minor, (version // 1000, version % 1000 // 10))


def device_error(message: str) -> DeviceError:
    """The error for a fault that CUDA, TensorRT or ONNX Runtime describes only in words."""
    if any(words in message.lower() for words in _OUT_OF_MEMORY):
        return DeviceMemoryError(
            f"the GPU is out of memory; close what else uses it, or use the CPU ({message})"
        )
    return DeviceError(message)


class Cuda:
    """One stream, with its memory and CUDA graphs. All are freed by `close`, or with this object.

    Calls need `current`. The context is the device's primary one, which TensorRT and ONNX Runtime use too and
    hold until the process ends.
    """

    def __init__(self) -> None:
        self.gpu = find_gpu()
        self._api = api = load_bindings()
        self._context = _call(api, "cuDevicePrimaryCtxRetain", _call(api, "cuDeviceGet", 0))
        self._owned = ExitStack()
        self.close = weakref.finalize(self, _release, api, self._context, self._owned)
        with self.current():
            self._free_at_first = _call(api, "cuMemGetInfo")
            self._stream = self._own(
                "cuStreamDestroy", "cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING
            )

    @property
    def stream(self) -> int:
        """The stream's handle."""
        return int(self._stream)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context the calling thread's, and give the host's own back afterwards."""
        _call(self._api, "cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def taken_bytes(self) -> int:
        """How far the card's free memory has fallen since this was made, by any library's doing."""
        return int(self._free_at_first - _call(self._api, "cuMemGetInfo"))

    def allocate(self, size: int) -> int:
        """The address of `size` bytes on the device."""
        return int(self._own("cuMemFree", "cuMemAlloc", size))

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        """Host memory that copies can use without waiting. It must not be touched after `close`."""
        address = int(self._own("cuMemFreeHost", "cuMemAllocHost", size))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def upload(self, address: int, pinned: NDArray[np.uint8]) -> None:
        """Enqueue a copy to the device."""
        _call(self._api, "cuMemcpyHtoDAsync", address, pinned.ctypes.data, pinned.nbytes, self._stream)

    def download(self, pinned: NDArray[np.uint8], address: int) -> None:
        """Enqueue a copy from the device."""
        _call(self._api, "cuMemcpyDtoHAsync", pinned.ctypes.data, address, pinned.nbytes, self._stream)

    def copy(self, target: int, source: int, size: int) -> None:
        """Enqueue a copy within the device."""
        _call(self._api, "cuMemcpyDtoDAsync", target, source, size, self._stream)

    def clear(self, address: int, size: int) -> None:
        """Enqueue filling device memory with zeros."""
        _call(self._api, "cuMemsetD8Async", address, 0, size, self._stream)

    def synchronise(self) -> None:
        """Wait for all that is enqueued."""
        _call(self._api, "cuStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """Record what `enqueue` does as a CUDA graph, without running it."""
        # Thread-local, so that the host's other threads may go on using CUDA meanwhile.
        mode = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(self._api, "cuStreamBeginCapture", self._stream, mode)
        try:
            enqueue()
        finally:
            graph = self._own("cuGraphDestroy", "cuStreamEndCapture", self._stream)
        return self._own("cuGraphExecDestroy", "cuGraphInstantiate", graph, 0)

    def replay(self, graph: Any) -> None:
        """Enqueue what `capture` recorded."""
        _call(self._api, "cuGraphLaunch", graph, self._stream)

    def _own(self, destroy: str, create: str, *arguments: object) -> Any:
        handle = _call(self._api, create, *arguments)
        self._owned.callback(getattr(self._api, destroy), handle)
        return handle


def _call(api: ModuleType, function: str, *arguments: object) -> Any:
    status, *results = getattr(api, function)(*arguments)
    if status != api.CUresult.CUDA_SUCCESS:
        if status.name in _FATAL and function != "cuInit":
            raise DeviceLostError(f"the GPU has failed ({status.name}), and this process must be restarted")
        raise device_error(_CURES.get(status.name, f"{function} failed with {status.name}"))
    return results[0] if results else None


def _release(api: ModuleType, context: Any, owned: ExitStack) -> None:
    # Statuses are not checked: after a fault that broke the context, there is nothing left to do.
    api.cuCtxPushCurrent(context)
    owned.close()
    api.cuCtxPopCurrent()
