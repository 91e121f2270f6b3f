"""The CPU backend, on ONNX Runtime."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.manifest import Graph
from kgrrg_sdk.errors import BundleError
from kgrrg_sdk.runtime.interface import (
    ROW_INPUTS,
    Arrays,
    Candidates,
    FusionInput,
    Rows,
)
from kgrrg_sdk.runtime.onnx_runtime import Session, cpu_session, onnxruntime
from kgrrg_sdk.runtime.parallel import usable_cores

# Every step reads the whole cache, so it grows only as it fills.
_MORE_SLOTS = 48
# Up to this width the decoder's products are so small that waking other threads costs what they save.
_NARROW = 256
# ONNX Runtime keeps the memory of its largest run, and more images at once leave the cache and are slower.
_MOST_IMAGES = 2
_SMALL_GRAPH = 1_000_000  # bytes. Likewise too little work to share.
# Bytes. The layers of such a graph are short, so two graphs at once end sooner than each on all the threads.
_LIGHT_GRAPH = 8_000_000


class CpuBackend:
    """A `Backend` with a session for each graph and number of threads."""

    device = "cpu"
    batch_size = 4

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._bundle, self._threads = bundle, threads or usable_cores()
        self._signature = bundle.manifest.graphs["decoder_step"]
        width = np.prod(self._signature.inputs["cache_keys_0"].sized({"batch": 1, "slots": 1}))
        self._graphs = {name: bundle.graph(name) for name in bundle.manifest.drafting_graphs}
        self._on_one_thread = {name for name, graph in self._graphs.items() if len(graph) < _SMALL_GRAPH}
        self._on_one_thread |= {"fusion", "decoder_step"} if width <= _NARROW else set()
        light = {own for own in bundle.manifest.image_graphs if len(self._graphs[own]) < _LIGHT_GRAPH}
        self._pairable = light - self._on_one_thread
        self._sessions: dict[tuple[str, int, int], Session] = {}
        for name in self._graphs:
            self._load(name)

    @property
    def paired(self) -> Collection[str]:
        """See `Backend`."""
        return self._pairable if self._threads > 1 else ()

    def with_threads(self, threads: int) -> "CpuBackend":
        """See `Backend`. Two threads never finish one graph in half the time, so sharing out does more in all."""
        share = copy.copy(self)
        share._threads = threads
        for name in self._graphs:
            share._load(name)
        return share

    def run(self, graph: str, inputs: Arrays) -> Arrays:
        """See `Backend`."""
        starts = range(0, len(next(iter(inputs.values()))), _MOST_IMAGES)
        parts = ({name: array[at : at + _MOST_IMAGES] for name, array in inputs.items()} for at in starts)
        outputs = map(np.concatenate, zip(*(self._run(graph, part) for part in parts), strict=True))
        return dict(zip(self._bundle.manifest.graphs[graph].outputs, outputs, strict=True))

    def decoding(self, studies: Sequence[FusionInput]) -> AbstractContextManager["CpuDecoding"]:
        """See `Backend`."""
        # One by one, since an int8 product takes its scale from its whole input, and that would change a draft.
        fusion, names = self._session("fusion"), self._bundle.manifest.graphs["fusion"].outputs
        fused = [
            fusion.run(None, {name: part[None] for name, part in own._asdict().items()}) for own in studies
        ]
        memory = dict(
            zip(names, map(np.concatenate, zip(*fused, strict=True)) if fused[1:] else fused[0], strict=True)
        )
        return nullcontext(CpuDecoding(self._session("decoder_step"), self._signature, memory, len(studies)))

    def _load(self, graph: str) -> None:
        self._session(graph)

    def _run(self, graph: str, inputs: Arrays) -> list[Floats]:
        return self._session(graph).run(None, inputs)

    def _threads_for(self, graph: str) -> int:
        return 1 if graph in self._on_one_thread else self._threads // (1 + (graph in self.paired))

    def _session(self, name: str) -> Session:
        threads = self._threads_for(name)
        # A forked child has none of its parent's threads, only their locks, and so needs sessions of its own.
        key = name, threads, os.getpid()
        if key not in self._sessions:
            try:
                self._sessions[key] = cpu_session(self._graphs[name], threads, spin=True)
            except Exception as error:  # ONNX Runtime's errors share no other base.
                path = self._bundle.stored.path
                raise BundleError(f"ONNX Runtime cannot load {name}.onnx of {path}: {error}") from error
        return self._sessions[key]


class CpuDecoding:
    """A `DecodingSession` whose cache is bound as both input and output, so the graph updates it in place."""

    def __init__(self, session: Session, signature: Graph, memory: Arrays, studies: int) -> None:
        self._session, self._signature = session, signature
        self._binding = session.io_binding()
        # Every array is held here, because a binding does not keep its buffer alive.
        self._memory = memory
        self._cache: Arrays = {}
        self._inputs: Arrays = {}
        self._outputs: Arrays = {}
        self._live, self._slots, self._rows = list(range(studies)), 0, np.zeros((0, 0, 0), np.int64)

    def step(self, rows: Mapping[int, Rows]) -> dict[int, Candidates]:
        """See `DecodingSession`."""
        slots = _MORE_SLOTS * (1 + max(own.slots[-1] for own in rows.values()) // _MORE_SLOTS)
        if slots > self._slots or len(rows) < len(self._live):
            self._resize([study for study in self._live if study in rows], max(slots, self._slots))
        counts = [len(rows[study].tokens) for study in self._live]
        if self._rows.shape[1:] != (len(counts), max(counts)):
            self._bind_rows(len(counts), max(counts))
        for place, (study, count) in enumerate(zip(self._live, counts, strict=True)):
            self._rows[:, place, :count] = rows[study][:-1]
            rows[study].write_mask(self._inputs["logit_bias"][place])
            if count < self._rows.shape[2]:
                # Spare rows repeat the last, and so write the same values to its slot.
                self._rows[:, place, count:] = self._rows[:, place, count - 1, None]
        self._session.run_with_iobinding(self._binding)
        tokens, scores = self._outputs["top_tokens"], self._outputs["top_scores"]
        return {
            study: Candidates(tokens[place, :count].tolist(), scores[place, :count].tolist())
            for place, (study, count) in enumerate(zip(self._live, counts, strict=True))
        }

    def _resize(self, live: list[int], slots: int) -> None:
        """Grow the cache, and drop the studies that have finished."""
        kept = [self._live.index(study) for study in live] if live != self._live else slice(None)
        cache = {
            name: np.zeros(tensor.sized({"batch": len(live), "slots": slots}), tensor.dtype)
            for name, tensor in self._signature.carried.items()
        }
        for name, old in self._cache.items():
            cache[name][:, *map(slice, old.shape[1:])] = old[kept]
        self._memory = {name: np.ascontiguousarray(array[kept]) for name, array in self._memory.items()}
        self._cache, self._live, self._slots = cache, live, slots
        self._bind({**self._memory, **cache}, {f"new_{name}": array for name, array in cache.items()})

    def _bind_rows(self, studies: int, count: int) -> None:
        self._rows = np.zeros((len(ROW_INPUTS), studies, count), np.int64)
        axes = {"batch": studies, "rows": count}
        self._inputs = {
            **dict(zip(ROW_INPUTS, self._rows, strict=True)),
            "logit_bias": np.zeros(self._signature.inputs["logit_bias"].sized(axes), np.float32),
        }
        top = self._signature.outputs["top_scores"].sized(axes)
        self._outputs = {"top_scores": np.empty(top, np.float32), "top_tokens": np.empty(top, np.int64)}
        self._bind(self._inputs, self._outputs)

    def _bind(self, inputs: Arrays, outputs: Arrays) -> None:
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            self._binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
