"""Run graphs with ONNX Runtime's CUDA provider, on device memory that we own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import starmap

import numpy as np

from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.errors import DeviceError, KgrrgError
from kgrrg_sdk.runtime.gpu.driver import Cuda, device_error
from kgrrg_sdk.runtime.gpu.program import Placed
from kgrrg_sdk.runtime.onnx_runtime import REINSTALL_FOR_CUDA, Session, cuda_session, operators_on_cpu


class OnnxCudaExecutor:
    """See `Executor`."""

    device = "cuda"

    def __init__(self, bundle: Bundle, cuda: Cuda) -> None:
        self._cuda = cuda
        with _as_device_errors():
            self._sessions = {
                name: cuda_session(bundle.graph(name)) for name in bundle.manifest.drafting_graphs
            }

    def bind(self, graph: str, inputs: Mapping[str, Placed], outputs: Mapping[str, Placed]) -> "_Launch":
        """See `Executor`."""
        return _Launch(self._cuda, self._sessions[graph], inputs, outputs)

    def settle(self) -> list[str]:
        """See `Executor`."""
        with _as_device_errors():
            return list(dict.fromkeys(filter(None, starmap(_left_on_cpu, self._sessions.items()))))


def _left_on_cpu(graph: str, session: Session) -> str:
    if (operators := operators_on_cpu(session)) is None:
        return "this ONNX Runtime is too old to say whether it leaves nodes on the CPU"
    kinds = ", ".join(sorted(set(operators)))
    return kinds and f"ONNX Runtime leaves {len(operators)} node(s) of {graph} on the CPU ({kinds})"


class _Launch:
    def __init__(
        self, cuda: Cuda, session: Session, inputs: Mapping[str, Placed], outputs: Mapping[str, Placed]
    ) -> None:
        self._cuda, self._session, self._inputs = cuda, session, inputs
        with _as_device_errors():
            self._binding = session.io_binding()
            for name, tensor in outputs.items():
                self._binding.bind_output(
                    name, "cuda", 0, np.dtype(tensor.dtype).type, tensor.shape, tensor.address
                )

    def enqueue(self) -> None:
        # ONNX Runtime works on a stream of its own, so each side waits for the other.
        self._cuda.synchronise()
        with _as_device_errors():
            # Each time, since binding takes a copy of any input whose operator was placed on the CPU.
            for name, tensor in self._inputs.items():
                self._binding.bind_input(
                    name, "cuda", 0, np.dtype(tensor.dtype).type, tensor.shape, tensor.address
                )
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()

    def can_be_captured(self) -> bool:
        return False


@contextmanager
def _as_device_errors() -> Iterator[None]:
    try:
        yield
    except KgrrgError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base.
        if "cuDNN is unavailable" in str(error):  # It is opened only for the first convolution.
            raise DeviceError(f"ONNX Runtime cannot load cuDNN; run: {REINSTALL_FOR_CUDA}") from error
        raise device_error(f"ONNX Runtime failed on the GPU: {error}") from error
