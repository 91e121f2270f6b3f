"""Run graphs as TensorRT engines."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kgrrg_sdk.bundle.atomic import replacing
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.errors import DeviceError, DeviceMemoryError
from kgrrg_sdk.runtime.gpu.driver import Cuda
from kgrrg_sdk.runtime.gpu.engines import EngineStore, cache_folder
from kgrrg_sdk.runtime.gpu.library import RTX, Log, load_tensorrt, process_log
from kgrrg_sdk.runtime.gpu.program import Placed

logger = logging.getLogger(__name__)


class TensorRtExecutor:
    """See `Executor`."""

    device = "tensorrt"

    def __init__(self, bundle: Bundle, cuda: Cuda) -> None:
        self._trt, self._cuda = load_tensorrt(), cuda
        self._log = process_log(self._trt)
        try:
            runtime = self._trt.Runtime(self._log.logger)
        except TypeError:  # How the bindings tell of a constructor that failed.
            runtime = None
        self._runtime = self._log.checked(runtime, "start")
        store = EngineStore.for_gpu(cuda.gpu)
        self._engines = {graph: self._load(bundle, graph, store) for graph in bundle.manifest.drafting_graphs}
        # Contexts take turns on one stream, so one scratch buffer serves them all.
        size = max(1, *(engine.device_memory_size_v2 for engine in self._engines.values()))
        self._scratch = cuda.allocate(size), size
        self._kernel_files = {
            graph: cache_folder().with_name("kernels") / f"{store.file_name(bundle, graph)}.kernels"
            for graph in self._engines
        }
        self._kernels: dict[str, Any] = {}

    def bind(self, graph: str, inputs: Mapping[str, Placed], outputs: Mapping[str, Placed]) -> "_Launch":
        """See `Executor`. Each binding has a context of its own, since a CUDA graph freezes its context."""
        trt, engine, checked = self._trt, self._engines[graph], self._log.checked
        ours = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        settings = self._runtime_config(graph, ours) if trt.__name__ == RTX else ours
        context = checked(engine.create_execution_context(settings), f"make a context for {graph}")
        context.set_device_memory(*self._scratch)
        for name, tensor in inputs.items():
            checked(context.set_input_shape(name, tensor.shape), f"set the shape of {name}")
        for name, tensor in {**inputs, **outputs}.items():
            checked(context.set_tensor_address(name, tensor.address), f"set the address of {name}")
            wanted = (
                tuple(context.get_tensor_shape(name)),
                trt.nptype(engine.get_tensor_dtype(name)).__name__,
            )
            if wanted != (tensor.shape, tensor.dtype):
                raise DeviceError(
                    f"the engine of {graph} has {name} as {wanted}, which the manifest does not"
                )
        return _Launch(
            graph, context, self._cuda.stream, self._log, (self._runtime, engine, settings, self._kernels)
        )

    def settle(self) -> list[str]:
        """See `Executor`. It saves what TensorRT for RTX has compiled, for the next start."""
        for graph, kernels in self._kernels.items():
            file = self._kernel_files[graph]
            try:
                content = bytes(self._log.checked(kernels.serialize(), "save its kernels"))
                if not file.is_file() or file.read_bytes() != content:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with replacing(file) as partial:
                        partial.write_bytes(content)
            except (OSError, DeviceError) as error:
                logger.warning("the next start will compile the kernels of %s again: %s", graph, error)
        return []

    def _runtime_config(self, graph: str, allocation: Any) -> Any:
        config = self._engines[graph].create_runtime_config()
        config.set_execution_context_allocation_strategy(allocation)
        # Or a CUDA graph would record the general kernels, before those for these shapes are compiled.
        eager = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        if graph not in self._kernels:
            self._kernels[graph] = self._log.checked(config.create_runtime_cache(), "make a runtime cache")
            with suppress(OSError):  # TensorRT itself turns down one from another card or driver.
                self._kernels[graph].deserialize(self._kernel_files[graph].read_bytes())
        self._log.checked(config.set_runtime_cache(self._kernels[graph]), "use its runtime cache")
        return config

    def _load(self, bundle: Bundle, graph: str, store: EngineStore) -> Any:
        for path in store.find(bundle, graph):
            plan = bundle.stored.read(path.name) if path.parent == bundle.stored.path else path.read_bytes()
            try:
                return self._deserialise(plan, path.name)
            except DeviceMemoryError:
                raise
            except DeviceError as error:
                logger.warning("%s", error)
        built = store.build(bundle, graph, cache_folder())
        return self._deserialise(built.read_bytes(), built.name)

    def _deserialise(self, plan: bytes, name: str) -> Any:
        return self._log.checked(self._runtime.deserialize_cuda_engine(plan), f"load {name}")


class _Launch:
    def __init__(self, graph: str, context: Any, stream: int, log: Log, needed: object) -> None:
        self._graph, self._context, self._stream, self._log = graph, context, stream, log
        self._needed = needed  # what must outlive the context

    def enqueue(self) -> None:
        self._log.checked(self._context.execute_async_v3(self._stream), f"run {self._graph}")

    def can_be_captured(self) -> bool:
        # Only TensorRT for RTX can be asked.
        ask = getattr(self._context, "is_stream_capturable", None)
        if ask and not ask(self._stream):
            raise DeviceError("TensorRT says that the engine cannot be captured")
        return True
