"""ONNX Runtime, imported with its telemetry off. Nothing else in the project imports it first."""

import contextlib
import ctypes
import io
import os
import weakref
from functools import cache
from typing import TypeAlias

from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.parallel import usable_cores

#: `onnxruntime` and `onnxruntime-gpu` write to the same folder, so one must go before the other comes.
REINSTALL = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install"
REINSTALL_FOR_CUDA = f'{REINSTALL} "onnxruntime-gpu[cuda,cudnn]" cuda-bindings'
CUDA_PROVIDER = "CUDAExecutionProvider"

# It is read once, as the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

try:
    import onnxruntime as onnxruntime

    # Covers Windows, and a host that loaded the library before us.
    onnxruntime.disable_telemetry_events()
except (ImportError, AttributeError) as error:
    raise DeviceError(f"ONNX Runtime is missing or broken ({error}); run: {REINSTALL} onnxruntime") from error

Session: TypeAlias = onnxruntime.InferenceSession

_WARNINGS, _ERRORS_ONLY, _FATAL_ONLY = 2, 3, 4
# The CUDA provider has kernels for these, and leaves one on the CPU only to work out a shape there.
_SHAPE_ARITHMETIC = {
    "Add",
    "Concat",
    "Div",
    "Gather",
    "Mul",
    "Reshape",
    "Slice",
    "Squeeze",
    "Sub",
    "Unsqueeze",
}
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """Freeing one in a forked child would wait for ever for threads that only the parent has."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


def cpu_session(graph: bytes | str, threads: int | None = None, spin: bool = False) -> Session:
    """A quiet CPU session. With `spin`, threads stay awake within a run, which suits many short operators."""
    session = Session(
        graph, _options(threads, spin), providers=["CPUExecutionProvider"], enable_fallback=False
    )
    _sessions.add(session)
    return session


def require_cuda_provider() -> None:
    """Raises `DeviceError` if this is the CPU wheel."""
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError(f"ONNX Runtime is installed without CUDA; run: {REINSTALL_FOR_CUDA}")


def cuda_session(graph: bytes) -> Session:
    """A session on the GPU. ONNX Runtime itself would fall back to the CPU, and say so only in its log."""
    _load_cuda_libraries()
    # The default doubles its arena as it grows, which would take memory from the viewer on the same card.
    provider = (CUDA_PROVIDER, {"device_id": 0, "arena_extend_strategy": "kSameAsRequested"})
    options = _options(1, spin=False)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.log_severity_level = _FATAL_ONLY  # An error is raised too.
    # The process's own logger would warn of each ScatterND, whose indices repeat only with the same values.
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    try:
        session = Session(graph, options, providers=[provider], enable_fallback=False)
    finally:
        onnxruntime.set_default_logger_severity(_WARNINGS)
    if CUDA_PROVIDER not in session.get_providers():
        raise DeviceError(f"ONNX Runtime cannot load CUDA or cuDNN; run: {REINSTALL_FOR_CUDA}")
    return session


def operators_on_cpu(session: Session) -> list[str] | None:
    """The type of each node with real work that a `cuda_session` left on the CPU. None if it is too old to say."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    left = (node.op_type for part in parts if part.ep_name != CUDA_PROVIDER for node in part.get_nodes())
    return [operator for operator in left if operator not in _SHAPE_ARITHMETIC]


@cache
def _load_cuda_libraries() -> None:
    """Those of NVIDIA's wheels are on no search path. It prints what it cannot find."""
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


def _options(threads: int | None, spin: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    # Given no number, it would pin a thread to each core of the machine, outside the CPU mask.
    options.intra_op_num_threads = threads or usable_cores()
    # Between runs, a spinning thread would take the core that the next graph, or the host, needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
