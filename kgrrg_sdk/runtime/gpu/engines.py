"""Find a graph's TensorRT engine for this machine, or build it."""

import hashlib
import logging
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import msgspec
from platformdirs import user_cache_path

from kgrrg_sdk.bundle.atomic import replacing
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.gpu.axes import axis_ranges
from kgrrg_sdk.runtime.gpu.driver import Gpu, device_error, find_gpu
from kgrrg_sdk.runtime.gpu.library import RTX, RTX_CAPABILITIES, check_card, load_tensorrt

logger = logging.getLogger(__name__)

#: With this environment variable set, a warning about shapes fails a build.
STRICT = "KGRRG_STRICT_ENGINES"

_TURING = RTX_CAPABILITIES[0]


def cache_folder() -> Path:
    """Where the SDK keeps the engines that it builds, since a bundle may be read-only."""
    return user_cache_path("kgrrg", appauthor=False) / "engines"


@dataclass(frozen=True)
class EngineStore:
    """The engines of one TensorRT version and GPU: `GRAPH.HASH.LIBRARY.GPU.engine`, in a bundle or the cache.

    Without a `gpu`, those that TensorRT for RTX builds for a `family` of its cards. An engine that serves Turing too
    would ask every card for three times the scratch memory, so Turing has its own.
    """

    package: str
    version: str
    gpu: Gpu | None
    family: Literal["turing", "later"] = "later"

    @classmethod
    def for_gpu(cls, gpu: Gpu | None) -> Self:
        """With the installed TensorRT."""
        trt = load_tensorrt()
        return cls(trt.__name__, trt.__version__, gpu)

    @classmethod
    def for_export(cls) -> Self:
        """For this machine's GPU. TensorRT for RTX can do without one."""
        portable = cls.for_gpu(None)
        try:
            gpu = find_gpu()
        except DeviceError as error:
            if portable.package != RTX:
                raise DeviceError(
                    f"tensorrt builds only on the GPU that it will run on, and {error}"
                ) from None
            return portable
        check_card(gpu)
        return cls.for_gpu(gpu)

    def for_each_family(self, bundle: Bundle) -> list[Self]:
        """Those that export builds. Turing takes no product in fp32."""
        has_turing = not self.gpu and bundle.manifest.precision == "fp16"
        return [self, replace(self, family="turing")] if has_turing else [self]

    def build_missing(self, bundle: Bundle) -> None:
        """Into the cache."""
        for graph in bundle.manifest.drafting_graphs:
            if not self.find(bundle, graph):
                if stale := self.stale(bundle, graph):
                    logger.warning(
                        "%s is for another TensorRT version or GPU, so it is built again", stale[0]
                    )
                self.build(bundle, graph, cache_folder())

    def find(self, bundle: Bundle, graph: str) -> list[Path]:
        """The engines that should run here, best first."""
        names = [self.file_name(bundle, graph)]
        if self.package == RTX and self.gpu:
            portable = replace(self, gpu=None, family="turing" if self.gpu.capability == _TURING else "later")
            names.append(portable.file_name(bundle, graph))
        cached = [path for name in names if (path := cache_folder() / name).is_file()]
        return cached + [bundle.stored.path / name for name in names if name in bundle.stored.files]

    def stale(self, bundle: Bundle, graph: str) -> list[str]:
        """The names of this graph's engines for another TensorRT version or GPU."""
        own = ".".join(self.file_name(bundle, graph).split(".")[:2])
        names = {
            name for name in bundle.stored.files if name.startswith(f"{graph}.") and name.endswith(".engine")
        }
        names |= {path.name for path in cache_folder().glob(f"{own}.*.engine")}
        return sorted(names - {path.name for path in self.find(bundle, graph)})

    def build(self, bundle: Bundle, graph: str, folder: Path) -> Path:
        """Build the engine from the graph, and put it in `folder` whole."""
        from kgrrg_sdk.runtime.gpu.builder import DOUBT, Job

        target = folder / self.file_name(bundle, graph)
        logger.info("building %s", target.name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Built beside its target, so that on Windows it takes that folder's permissions.
            with replacing(target) as built:
                key, profile = _graph_key(bundle, graph), _profile(bundle, graph)
                job = Job(bundle.graph(graph), str(built), key, profile, self.capabilities)
                # -P keeps the working folder, where anything may lie, off the import path.
                command = [sys.executable, "-P", "-m", "kgrrg_sdk.runtime.gpu.builder"]
                result = subprocess.run(command, input=msgspec.msgpack.encode(job), capture_output=True)
                if result.returncode:
                    told = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                    cure = "; export the model again, with --fp16" * ("FP32 GEMM" in told)
                    raise device_error(
                        f"{graph}.onnx: {told or f'the builder died ({result.returncode})'}{cure}"
                    )
                if doubts := result.stdout.decode(errors="replace").partition(DOUBT)[2].strip():
                    if os.environ.get(STRICT):
                        raise DeviceError(f"{graph}.onnx: {DOUBT}{doubts}")
                    logger.warning("%s.onnx: %s%s The self-check will judge it.", graph, DOUBT, doubts)
        except OSError as error:
            raise DeviceError(f"cannot write an engine to {folder}: {error.strerror}") from error
        return target

    @property
    def capabilities(self) -> tuple[int, ...]:
        """Those that TensorRT for RTX builds for. Being told them, it needs no card."""
        if self.gpu:
            return (self.gpu.capability,)
        return (_TURING,) if self.family == "turing" else RTX_CAPABILITIES[1:]

    def file_name(self, bundle: Bundle, graph: str) -> str:
        """It holds all that an engine depends on."""
        gpu = f"{self.gpu.name} sm{self.gpu.capability}" if self.gpu else self.family
        parts = (f"{self.package} {self.version}", f"{gpu} {sys.platform} {platform.machine()}")
        library, machine = (re.sub(r"[^a-z0-9_]+", "-", part.lower()) for part in parts)
        return f"{graph}.{_graph_key(bundle, graph)}.{library}.{machine}.engine"


def _profile(bundle: Bundle, graph: str) -> dict[str, list[tuple[int, ...]]]:
    ranges = axis_ranges(bundle.manifest)
    ends = [{name: lengths[end] for name, lengths in ranges.items()} for end in range(3)]
    inputs = bundle.manifest.graphs[graph].inputs
    return {name: [tensor.sized(axes) for axes in ends] for name, tensor in inputs.items()}


def _graph_key(bundle: Bundle, graph: str) -> str:
    described = (bundle.stored.files[f"{graph}.onnx"], _profile(bundle, graph))
    return hashlib.sha256(msgspec.json.encode(described)).hexdigest()[:16]
