"""Drafting on a GPU, whichever library runs the graphs."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from kgrrg_sdk.arrays import MASKED
from kgrrg_sdk.bundle.manifest import Manifest
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.gpu.axes import axis_ranges
from kgrrg_sdk.runtime.gpu.driver import Cuda
from kgrrg_sdk.runtime.gpu.program import Block, Executor, Program
from kgrrg_sdk.runtime.interface import (
    MOST_STUDIES,
    ROW_INPUTS,
    Arrays,
    Candidates,
    FusionInput,
    Rows,
)

# A CUDA graph has fixed shapes, so each graph is bound at a few sizes, and a batch is padded to the next.
_STUDIES = (1, MOST_STUDIES)
_IMAGES = (2, MOST_STUDIES)


class _Decoder(NamedTuple):
    """Fusion and the step for one number of studies and of views, with what they keep on the device."""

    fusion: Program
    step: Program


class GpuBackend:
    """A `Backend` whose memory is all allocated here, once. Threads share it, and take turns by the batch."""

    batch_size = MOST_STUDIES
    paired = ()

    def __init__(self, manifest: Manifest, cuda: Cuda, executor: Executor) -> None:
        self.device = executor.device
        self._cuda, self._lock, self._process = cuda, threading.Lock(), os.getpid()
        ranges = axis_ranges(manifest)
        usual = {name: lengths.usual for name, lengths in ranges.items()}
        least = {name: lengths.least for name, lengths in ranges.items()}
        self._spare_slot = usual["slots"] - 1
        self._programs = {
            name: {
                size: Program(cuda, executor, name, manifest.graphs[name], least | {"batch": size})
                for size in _IMAGES
            }
            for name in manifest.image_graphs
        }
        self._decoders = {
            studies: _bind_decoders(manifest, cuda, executor, usual | {"batch": studies})
            for studies in _STUDIES
        }

    def with_threads(self, threads: int) -> "GpuBackend":
        """See `Backend`. A GPU needs none."""
        return self

    def run(self, graph: str, inputs: Arrays) -> Arrays:
        """See `Backend`."""
        total, results = len(next(iter(inputs.values()))), []
        with self._turn():
            for start in range(0, total, _IMAGES[-1]):
                count = min(_IMAGES[-1], total - start)
                program = self._programs[graph][min(size for size in _IMAGES if size >= count)]
                for name, slots in program.inputs.items():
                    slots[:count], slots[count:] = inputs[name][start : start + count], 0
                program.run()
                results.append({name: array[:count].copy() for name, array in program.outputs.items()})
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    @contextmanager
    def decoding(self, studies: Sequence[FusionInput]) -> Iterator["GpuDecoding"]:
        """See `Backend`."""
        size = min(size for size in _STUDIES if size >= len(studies))
        fusion, step = self._decoders[size][len(studies[0].visual_tokens)]
        with self._turn():
            for name, array in fusion.inputs.items():
                array[:] = MASKED if name == "entity_bias" else 0
            for place, study in enumerate(studies):
                for name, value in study._asdict().items():
                    fusion.inputs[name][place, : len(value)] = value
            session = GpuDecoding(step, self._spare_slot)
            try:
                fusion.start()  # Its results stay on the device, so the first step's wait serves both.
                yield session
            finally:
                if not session.has_waited:
                    self._cuda.synchronise()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError("CUDA does not survive a fork; make the Reporter in the process that uses it")
        with self._lock, self._cuda.current():
            yield


class GpuDecoding:
    """A `DecodingSession` whose step always has one shape. Spare rows write to a slot that no other row sees."""

    def __init__(self, program: Program, spare_slot: int) -> None:
        self._program, self._spare = program, (0, 0, spare_slot, spare_slot, spare_slot)
        self.has_waited = False

    def step(self, rows: Mapping[int, Rows]) -> dict[int, Candidates]:
        """See `DecodingSession`."""
        inputs, outputs = self._program.inputs, self._program.outputs
        for field, (name, spare) in enumerate(zip(ROW_INPUTS, self._spare, strict=True)):
            inputs[name][:] = spare
            for study, own in rows.items():
                inputs[name][study, : len(own.tokens)] = own[field]
        for study, own in rows.items():
            own.write_mask(inputs["logit_bias"][study])
        self._program.run()
        self.has_waited = True
        return {
            study: Candidates(
                *(outputs[name][study, : len(own.tokens)].tolist() for name in ("top_tokens", "top_scores"))
            )
            for study, own in rows.items()
        }


def _bind_decoders(
    manifest: Manifest, cuda: Cuda, executor: Executor, axes: dict[str, int]
) -> dict[int, _Decoder]:
    """One for each number of views. They share a cache."""
    fusion, step = manifest.graphs["fusion"], manifest.graphs["decoder_step"]
    # Only ops that TensorRT itself aliases may write over their input, so the cache is copied back.
    cache = Block(cuda, step.carried, axes)
    updated = Block(cuda, {f"new_{name}": tensor for name, tensor in step.carried.items()}, axes)
    copy_back = partial(cuda.copy, cache.address, updated.address, updated.size)
    unread = Block(cuda, {"log_probs": step.outputs["log_probs"]}, axes)
    state = cache.tensors | updated.tensors | unread.tensors
    decoders = {}
    for views, length in enumerate(manifest.memory_lengths, start=1):
        sized = axes | {"views": views, "memory": length}
        memory = Block(cuda, fusion.outputs, sized).tensors
        decoders[views] = _Decoder(
            Program(cuda, executor, "fusion", fusion, sized, memory, cache.clear),
            Program(cuda, executor, "decoder_step", step, sized, memory | state, copy_back),
        )
    return decoders
