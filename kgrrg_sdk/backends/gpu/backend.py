"""Drafting on a GPU, whichever library runs the graphs."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np

from kgrrg_sdk.arrays import MASKED, Floats, Pixels
from kgrrg_sdk.backends.gpu.axes import axis_ranges
from kgrrg_sdk.backends.gpu.driver import Cuda
from kgrrg_sdk.backends.gpu.program import Block, Executor, MirroredBlock, Program
from kgrrg_sdk.backends.interface import VISION_OUTPUTS, Candidates, FusionInput, Rows, ViewFeatures
from kgrrg_sdk.bundle import RETRIEVER_GRAPH, Manifest


class GpuBackend:
    """See `Backend`. All memory is allocated here, once. Threads share it, and so take turns."""

    def __init__(self, manifest: Manifest, cuda: Cuda, executor: Executor) -> None:
        self.device = executor.device
        self._cuda, self._turn = cuda, threading.Lock()
        graphs, step = manifest.graphs, manifest.graphs["decoder_step"]
        usual = {name: lengths.usual for name, lengths in axis_ranges(manifest).items()}
        self._spare_slot = usual["slots"] - 1

        # Only ops that TensorRT itself aliases may write over their input, so the cache is copied back.
        self._cache = Block(cuda, step.carried, usual)
        updated = Block(cuda, {f"new_{name}": tensor for name, tensor in step.carried.items()}, usual)
        copy_back = partial(cuda.copy, self._cache.address, updated.address, updated.size)
        self._mask = MirroredBlock(cuda, {"logit_bias": step.inputs["logit_bias"]}, usual)
        unread = Block(cuda, {"log_probs": step.outputs["log_probs"]}, usual)
        state = self._cache.tensors | updated.tensors | self._mask.tensors | unread.tensors

        self._classifiers = {
            name: Program(cuda, executor, name, graphs[name], usual)
            for name in ("inspector", RETRIEVER_GRAPH)
            if name in graphs
        }
        self._vision: dict[int, Program] = {}
        self._fusion: dict[int, Program] = {}
        self._step: dict[int, Program] = {}
        for views, length in enumerate(manifest.memory_lengths, start=1):
            axes = usual | {"views": views, "memory": length}
            memory = Block(cuda, graphs["fusion"].outputs, axes).tensors
            self._vision[views] = Program(cuda, executor, "vision", graphs["vision"], axes)
            self._fusion[views] = Program(cuda, executor, "fusion", graphs["fusion"], axes, memory)
            self._step[views] = Program(cuda, executor, "decoder_step", step, axes, memory | state, copy_back)

    def single_threaded(self) -> "GpuBackend":
        """See `Backend`."""
        return self

    def inspect(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        return self._classify("inspector", pixels)

    def query(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        return self._classify(RETRIEVER_GRAPH, pixels)

    def encode(self, pixels: Pixels) -> ViewFeatures:
        """See `Backend`."""
        pairs = (pixels[start : start + 2] for start in range(0, len(pixels), 2))
        with self._turn, self._cuda.current():
            results = [_run_on(self._vision[len(pair)], pair) for pair in pairs]
        return ViewFeatures(
            *(np.concatenate([result[name] for result in results]) for name in VISION_OUTPUTS)
        )

    @contextmanager
    def decoding(self, study: FusionInput, logit_bias: Floats) -> Iterator["GpuDecoding"]:
        """See `Backend`."""
        views = len(study.visual_tokens)
        fusion = self._fusion[views]
        with self._turn, self._cuda.current():
            fusion.inputs["entity_vectors"][:], fusion.inputs["entity_bias"][:] = 0, MASKED
            for name, value in study._asdict().items():
                fusion.inputs[name][0, : len(value)] = value
            self._cache.clear()
            self._mask.arrays["logit_bias"][:] = logit_bias
            self._mask.upload()
            fusion.run()
            yield GpuDecoding(self._step[views], self._spare_slot)

    def _classify(self, graph: str, pixels: Pixels) -> Floats:
        with self._turn, self._cuda.current():
            return _run_on(self._classifiers[graph], pixels)["probabilities"]


class GpuDecoding:
    """A step always has the same shape, so spare rows write to a slot that no other row sees."""

    def __init__(self, program: Program, spare_slot: int) -> None:
        self._program, self._spare = program, (0, 0, spare_slot, spare_slot, spare_slot)

    def step(self, rows: Rows) -> Candidates:
        """See `DecodingSession`."""
        count, inputs, outputs = len(rows.tokens), self._program.inputs, self._program.outputs
        for name, values, spare in zip(Rows._fields, rows, self._spare, strict=True):
            inputs[name][0, :count], inputs[name][0, count:] = values, spare
        self._program.run()
        return Candidates(
            outputs["top_tokens"][0, :count].tolist(), outputs["top_scores"][0, :count].tolist()
        )


def _run_on(program: Program, pixels: Pixels) -> Mapping[str, Floats]:
    program.inputs["pixels"][0] = pixels
    program.run()
    return {name: array[0].copy() for name, array in program.outputs.items()}
