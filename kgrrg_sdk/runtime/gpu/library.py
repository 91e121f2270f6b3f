"""The TensorRT package that is installed: `tensorrt` 10 or 11, or `tensorrt_rtx`."""

import importlib
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.gpu.driver import Gpu, device_error

STANDARD, RTX = "tensorrt", "tensorrt_rtx"
#: The compute capabilities that TensorRT for RTX serves. The first is Turing's.
RTX_CAPABILITIES = (75, 80, 86, 89, 120, 121)
_STANDARD_CURE = (
    'pip install "kgrrg[tensorrt]", which must reach pypi.nvidia.com; with PyPI alone, use --device cuda'
)
HOW_TO_INSTALL = 'run: pip install "kgrrg[tensorrt-rtx]", or for an H100, H200 or B200 "kgrrg[tensorrt]"'
_OLDEST_STANDARD = 10


def installed_package() -> str:
    """Its name, without importing it. With both, the standard one, which serves every NVIDIA GPU."""
    for name in (STANDARD, RTX):
        if find_spec(name):
            return name
    raise DeviceError(f"no TensorRT package is installed; {HOW_TO_INSTALL}")


def check_card(gpu: Gpu) -> None:
    """Raises `DeviceError`, with the cure, unless the installed TensorRT serves this card and its driver."""
    from importlib.metadata import Distribution  # only now, since every start asks for `installed_package`

    if gpu.age_fault:
        raise DeviceError(gpu.age_fault)
    if (name := installed_package()) == RTX and gpu.capability not in RTX_CAPABILITIES:
        raise DeviceError(f"TensorRT for RTX does not serve the {gpu.name}; run: {_STANDARD_CURE}")
    if gpu.cuda_version < (13, 0) and any(Distribution.discover(name=f"{name}_cu13_libs")):
        raise DeviceError(
            f"the NVIDIA driver is too old: it is for CUDA {gpu.cuda_version[0]}, and this TensorRT needs 13; "
            "install driver 580 or later"
        )


def load_tensorrt() -> ModuleType:
    """The module of `installed_package`."""
    name = installed_package()
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise DeviceError(f"{name} cannot be loaded ({error}); install it again") from error
    if name == STANDARD and int(trt.__version__.partition(".")[0]) < _OLDEST_STANDARD:
        raise DeviceError(f"tensorrt {trt.__version__} is too old; run: pip install --upgrade tensorrt")
    return trt


class Log:
    """TensorRT reports a fault by returning None or False, and tells the cause only to its logger."""

    def __init__(self, trt: ModuleType) -> None:
        self.messages = messages = list[str]()

        class Collector(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.WARNING):
                    messages.append(message)

        self.logger = Collector()

    def checked(self, result: Any, action: str) -> Any:
        """`result`, unless it means that `action` failed."""
        told, self.messages[:] = " ".join(self.messages), []
        if result is None or result is False:
            raise device_error(f"TensorRT could not {action}: {told or 'it gave no cause'}")
        return result


@cache
def process_log(trt: ModuleType) -> Log:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return Log(trt)
