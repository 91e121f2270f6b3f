"""Stands in for `cuda.bindings.driver`.

Work on a stream runs only when the stream is synchronised, and new memory is full of NaNs, so a missing wait
or a read of what was never written gives a wrong result. Each call is also made to the real bindings, which
check its arguments before they find that there is no driver.
"""

import ctypes
import gc
import itertools
import threading
from functools import partial

import numpy as np
from cuda.bindings import driver as real

SUCCESS, OUT_OF_MEMORY = real.CUresult.CUDA_SUCCESS, real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush")
_NOT_WHILE_CAPTURING = ("cuMemAlloc", "cuMemFree", "cuStreamSynchronize", "cuGraphLaunch")


class Violation(BaseException):
    """A misuse of the device. No `except Exception` of the SDK can swallow it."""


def require(condition, message):
    if not condition:
        raise Violation(message)


class Driver:
    CUresult, CUdevice_attribute = real.CUresult, real.CUdevice_attribute
    CUstream_flags, CUstreamCaptureMode = real.CUstream_flags, real.CUstreamCaptureMode

    def __init__(self):
        self.name, self.free_bytes = b"NVIDIA RTX A4000", 2**30
        self.device_memory, self.pinned, self.streams, self.graphs, self.captures = {}, {}, {}, {}, {}
        self.calls, self.bus_bytes, self.fail_next = [], 0, {}
        self.version = 13000
        self.capability, self.lost = {"MAJOR": 8, "MINOR": 6}, False
        self._handles, self._thread = itertools.count(2**40, 2**30), threading.local()

    def __getattr__(self, function):
        if not function.startswith("cu"):
            raise AttributeError(function)
        return partial(self._call, function)

    def _call(self, function, *arguments):
        # Without a driver the bindings take a lock at each call, which a collected `Cuda` would wait on for ever.
        collects = gc.isenabled()
        gc.disable()
        try:
            getattr(real, function)(*arguments)
        except RuntimeError:
            pass  # The arguments were accepted, and then no driver was found.
        except (TypeError, AttributeError) as error:
            raise Violation(f"the real bindings refuse this call of {function}: {error}") from error
        finally:
            if collects:
                gc.enable()
        if not function.startswith(_NEED_NO_CONTEXT):
            self.require_context()
        require(not (self.captures and function.startswith(_NOT_WHILE_CAPTURING)), f"{function} in a capture")
        self.calls.append(function)
        if self.lost and not function.startswith(("cuCtx", "cuInit")):
            return (real.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS, None)
        if function in self.fail_next:
            return (self.fail_next.pop(function), None)
        result = getattr(self, f"_{function}")(*arguments)
        return (
            (result, None) if result is OUT_OF_MEMORY else (SUCCESS,) if result is None else (SUCCESS, result)
        )

    def require_context(self):
        require(getattr(self._thread, "depth", 0) > 0, "the thread has no current context")

    def array(self, address, shape, dtype, memory=None):
        """A view of live memory, which must lie within one allocation."""
        memory = self.device_memory if memory is None else memory
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        for start, block in memory.items():
            if start <= address and address + size <= start + block.size:
                return block[address - start :][:size].view(dtype).reshape(shape)
        raise Violation(f"{size} bytes at {address:#x} are not allocated")

    def enqueue(self, stream, work):
        require(int(stream) in self.streams, "no such stream")
        self.captures.get(int(stream), self.streams[int(stream)]).append(work)

    @property
    def idle(self):
        return not any(self.streams.values())

    def _cuInit(self, flags):
        require(flags == 0, "flags must be 0")

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal)

    def _cuDeviceGetName(self, length, device):
        return (self.name + b"\0").ljust(length, b" ")

    def _cuDeviceGetAttribute(self, attribute, device):
        return self.capability[attribute.name.rpartition("COMPUTE_CAPABILITY_")[2]]

    def _cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(1)

    def _cuCtxPushCurrent(self, context):
        self._thread.depth = getattr(self._thread, "depth", 0) + 1

    def _cuCtxPopCurrent(self):
        self._thread.depth -= 1

    def _cuStreamCreate(self, flags):
        self.streams[handle := next(self._handles)] = []
        return real.CUstream(handle)

    def _cuStreamDestroy(self, stream):
        del self.streams[int(stream)]

    def _cuStreamSynchronize(self, stream):
        queue = self.streams[int(stream)]
        while queue:
            queue.pop(0)()

    def _cuMemAlloc(self, size):
        require(size > 0, "nothing to allocate")
        if size > self.free_bytes:
            return OUT_OF_MEMORY
        self.free_bytes -= size
        self.device_memory[address := next(self._handles)] = np.full(size, 0xFF, np.uint8)
        return real.CUdeviceptr(address)

    def _cuMemGetInfo(self):
        return self.free_bytes

    def _cuMemFree(self, address):
        self.free_bytes += self.device_memory.pop(int(address)).size

    def _cuMemAllocHost(self, size):
        block = np.full(size, 0xFF, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemFreeHost(self, address):
        ctypes.memset(address, 0xFF, self.pinned[address].size)
        del self.pinned[address]

    def _copy(self, target_memory, source_memory, target, source, size, stream):
        def work():
            self.array(target, size, "u1", target_memory)[:] = self.array(source, size, "u1", source_memory)
            self.bus_bytes += size * (target_memory is not source_memory)

        self.enqueue(stream, work)

    def _cuMemcpyHtoDAsync(self, *arguments):
        self._copy(self.device_memory, self.pinned, *arguments)

    def _cuMemcpyDtoHAsync(self, *arguments):
        self._copy(self.pinned, self.device_memory, *arguments)

    def _cuMemcpyDtoDAsync(self, *arguments):
        self._copy(self.device_memory, self.device_memory, *arguments)

    def _cuMemsetD8Async(self, address, value, size, stream):
        self.enqueue(stream, lambda: self.array(address, size, "u1").fill(value))

    def _cuStreamBeginCapture(self, stream, mode):
        require(int(stream) not in self.captures, "the stream is capturing already")
        self.captures[int(stream)] = []

    def _cuStreamEndCapture(self, stream):
        self.graphs[handle := next(self._handles)] = self.captures.pop(int(stream))
        return real.CUgraph(handle)

    def _cuGraphInstantiate(self, graph, flags):
        self.graphs[handle := next(self._handles)] = list(self.graphs[int(graph)])
        return real.CUgraphExec(handle)

    def _cuGraphLaunch(self, graph, stream):
        for work in self.graphs[int(graph)]:
            self.enqueue(stream, work)

    def _cuGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    _cuGraphExecDestroy = _cuGraphDestroy
