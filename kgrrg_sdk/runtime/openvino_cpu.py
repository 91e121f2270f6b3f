"""The CPU backend with OpenVINO for the large image graphs. Nothing else in the project imports OpenVINO first."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.interface import Arrays

_TELEMETRY = "openvino_telemetry"
_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_PRECISION_HINT": "f32",  # Left to itself it takes bf16, which would move a map's peak.
    "ENABLE_HYPER_THREADING": True,
    "ENABLE_CPU_PINNING": False,  # Two workers would be pinned to one core.
}


@cache
def import_openvino() -> ModuleType:
    """Importing it sends Intel an event, unless its telemetry package is hidden meanwhile."""
    installed = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise DeviceError(
            f'OpenVINO is missing or broken ({error}); run: pip install "kgrrg[openvino]"'
        ) from error
    finally:
        del sys.modules[_TELEMETRY]
        if installed:
            sys.modules[_TELEMETRY] = installed
    return openvino  # type: ignore[no-any-return, unused-ignore]


class OpenVinoBackend(CpuBackend):
    """A `Backend`. A compiled graph serves one caller at a time, so callers that overlap each get their own.

    `settings` are OpenVINO's.
    """

    device = "openvino"

    def __init__(
        self, bundle: Bundle, threads: int | None, settings: Mapping[str, object] = _SETTINGS
    ) -> None:
        self._settings = settings
        with _as_device_error("cannot start"):
            self._core, self._process = import_openvino().Core(), os.getpid()
        self._idle: dict[tuple[object, ...], list[Any]] = defaultdict(list)
        super().__init__(bundle, threads)

    def _is_large(self, graph: str) -> bool:
        return graph in self._bundle.manifest.image_graphs and graph not in self._on_one_thread

    def _load(self, graph: str) -> None:
        if not self._is_large(graph):  # The rest are compiled for each shape, as it comes.
            super()._load(graph)

    def _run(self, graph: str, inputs: Arrays) -> list[Floats]:
        if not self._is_large(graph):
            return super()._run(graph, inputs)
        pixels = inputs["pixels"]
        if os.getpid() != self._process:
            raise DeviceError(
                "OpenVINO does not survive a fork; make the Reporter in the process that uses it"
            )
        idle = self._idle[graph, pixels.shape, self._threads_for(graph)]
        with _as_device_error(f"cannot run {graph}.onnx"):
            try:
                request = idle.pop()
            except IndexError:
                request = self._compiled(graph, pixels.shape)
            outputs = list(request.infer(pixels).to_tuple())
        idle.append(request)
        return outputs

    def _compiled(self, graph: str, shape: tuple[int, ...]) -> Any:
        settings = {**self._settings, "INFERENCE_NUM_THREADS": self._threads_for(graph)}
        model = self._core.read_model(self._graphs[graph])
        model.reshape(list(shape))
        return self._core.compile_model(model, "CPU", settings).create_infer_request()


@contextmanager
def _as_device_error(fault: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DeviceError(f"OpenVINO {fault}; use the device cpu. The cause: {error}") from error
