"""Build one TensorRT engine. This runs as a process of its own, since a graph can crash the builder.

It reads a `Job` as MessagePack from standard input. Doubts go to standard output, and a fault is the last line on
standard error.
"""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.gpu.library import RTX, Log, load_tensorrt

#: Starts the line that tells of warnings about shapes. Those may mean that the engine is right for only some.
DOUBT = "TensorRT warns of the graph's shapes: "

_SHAPE_WORDS = ("self-consistent", "shape", "profile")
_WORKSPACE_BYTES = 1 << 30  # The default is the whole card, which a viewer shares.


class Job(msgspec.Struct):
    """`profile` has each input's least, usual and greatest shape."""

    graph: bytes  # since TensorRT cannot open a path outside ASCII on Windows
    engine: str
    name: str
    profile: dict[str, list[tuple[int, ...]]]
    capabilities: tuple[int, ...]  # of the cards that TensorRT for RTX builds for


def build(job: Job) -> list[str]:
    """Write the engine and return the doubts about it, or raise `DeviceError`."""
    trt = load_tensorrt()
    log = Log(trt)
    try:
        builder = trt.Builder(log.logger)
    except TypeError:  # How the bindings tell of a constructor that failed.
        builder = None
    log.checked(builder, "start")
    # Precision comes from the graph. Version 11 has no other kind of network, and may drop the flag.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, log.logger)
    if not parser.parse(job.graph):
        errors = "; ".join(str(parser.get_error(number)) for number in range(parser.num_errors))
        raise DeviceError(f"TensorRT cannot parse the graph: {errors or ' '.join(log.messages)}")
    network.name = job.name
    plan = builder.build_serialized_network(network, _configuration(trt, builder, job))
    doubts = [text for text in log.messages if any(word in text.lower() for word in _SHAPE_WORDS)]
    log.checked(plan, "build the engine")
    Path(job.engine).write_bytes(plan)
    return doubts


def _configuration(trt: ModuleType, builder: Any, job: Job) -> Any:
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name, shapes in job.profile.items():
        profile.set_shape(name, *shapes)
    config.add_optimization_profile(profile)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    if trt.__name__ == RTX:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or the engine cannot be a CUDA graph
        targets = [f"SM{capability}" for capability in job.capabilities]
        config.num_compute_capabilities = len(targets)
        for place, target in enumerate(targets):
            config.set_compute_capability(getattr(trt.ComputeCapability, target), place)
    return config


if __name__ == "__main__":
    try:
        if doubts := build(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Job)):
            sys.stdout.write(f"\n{DOUBT}{' '.join(' '.join(doubts).split())}\n")
    except DeviceError as error:
        sys.exit(" ".join(str(error).split()))
