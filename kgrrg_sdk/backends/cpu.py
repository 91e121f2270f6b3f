"""The CPU backend, on ONNX Runtime."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import MOST_ROWS, Candidates, FusionInput, Rows, ViewFeatures
from kgrrg_sdk.backends.runtime import Session, cpu_session
from kgrrg_sdk.bundle import RETRIEVER_GRAPH, Bundle, Signature
from kgrrg_sdk.errors import BundleError

Arrays = Mapping[str, NDArray[Any]]

# Every step reads the whole cache, so it grows only as it fills.
_MORE_SLOTS = 48
# Up to this width the decoder's products are so small that waking other threads costs what they save.
_NARROW = 256


class CpuBackend:
    """See `Backend`."""

    device = "cpu"

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._bundle, self._signature = bundle, bundle.manifest.graphs["decoder_step"]
        self._memory_names = list(bundle.manifest.graphs["fusion"].outputs)
        width = np.prod(self._signature.inputs["cache_keys_0"].sized({"batch": 1, "slots": 1}))
        text_threads = 1 if width <= _NARROW else threads
        fewer = {"fusion": text_threads, "decoder_step": text_threads, "inspector": 1}
        self._threads = {name: fewer.get(name, threads) for name in bundle.manifest.drafting_graphs}
        self._graphs = {name: bundle.graph(name) for name in self._threads}
        self._sessions = {name: self._load(name, count) for name, count in self._threads.items()}
        self._single: CpuBackend | None = None

    def single_threaded(self) -> "CpuBackend":
        """See `Backend`. Two threads never finish one graph in half the time, so this does more in all."""
        if self._single is None:
            single = copy.copy(self)
            single._sessions = self._sessions | {
                name: self._load(name, 1) for name, count in self._threads.items() if count != 1
            }
            self._single = single
        return self._single

    def inspect(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        return self._sessions["inspector"].run(None, {"pixels": pixels[None]})[0][0]

    def query(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        return self._sessions[RETRIEVER_GRAPH].run(None, {"pixels": pixels[None]})[0][0]

    def encode(self, pixels: Pixels) -> ViewFeatures:
        """See `Backend`."""
        return ViewFeatures(
            *(output[:, 0] for output in self._sessions["vision"].run(None, {"pixels": pixels[:, None]}))
        )

    def decoding(self, study: FusionInput, logit_bias: Floats) -> AbstractContextManager["CpuDecoding"]:
        """See `Backend`."""
        inputs = {name: value[None] for name, value in study._asdict().items()}
        memory = dict(
            zip(self._memory_names, self._sessions["fusion"].run(self._memory_names, inputs), strict=True)
        )
        return nullcontext(CpuDecoding(self._sessions["decoder_step"], self._signature, memory, logit_bias))

    def _load(self, name: str, threads: int | None) -> Session:
        try:
            return cpu_session(self._graphs[name], threads, spin=name == "decoder_step")
        except Exception as error:  # ONNX Runtime's errors share no other base.
            path = self._bundle.stored.path
            raise BundleError(f"ONNX Runtime cannot load {name}.onnx of {path}: {error}") from error


class CpuDecoding:
    """The cache is bound as both input and output, so the graph updates it in place."""

    def __init__(self, session: Session, signature: Signature, memory: Arrays, logit_bias: Floats) -> None:
        self._session, self._signature = session, signature
        self._binding = session.io_binding()
        # Every array is held here, because a binding does not keep its buffer alive.
        self._memory = memory
        self._rows = np.zeros((len(Rows._fields), 1, MOST_ROWS), np.int64)
        self._logit_bias = np.tile(logit_bias, (1, MOST_ROWS, 1))
        top = signature.outputs["top_scores"].sized({"batch": 1, "rows": MOST_ROWS})
        self._top_scores, self._top_tokens = np.empty(top, np.float32), np.empty(top, np.int64)
        self._cache: Arrays = {}
        self._slots = self._bound_rows = 0
        self._bind(memory, {})

    def step(self, rows: Rows) -> Candidates:
        """See `DecodingSession`."""
        count = len(rows.tokens)
        if rows.slots[-1] >= self._slots:
            self._grow(_MORE_SLOTS * (1 + rows.slots[-1] // _MORE_SLOTS))
        if count != self._bound_rows:
            self._bind_rows(count)
        self._rows[:, 0, :count] = rows
        self._session.run_with_iobinding(self._binding)
        return Candidates(self._top_tokens[0, :count].tolist(), self._top_scores[0, :count].tolist())

    def _grow(self, slots: int) -> None:
        cache = {
            name: np.zeros(tensor.sized({"batch": 1, "slots": slots}), tensor.dtype)
            for name, tensor in self._signature.carried.items()
        }
        for name, old in self._cache.items():
            cache[name][tuple(map(slice, old.shape))] = old
        self._cache, self._slots = cache, slots
        self._bind(cache, {f"new_{name}": array for name, array in cache.items()})

    def _bind_rows(self, count: int) -> None:
        self._bound_rows = count
        inputs: Arrays = dict(zip(Rows._fields, self._rows[..., :count], strict=True))
        self._bind(
            {**inputs, "logit_bias": self._logit_bias[:, :count]},
            {"top_scores": self._top_scores[:, :count], "top_tokens": self._top_tokens[:, :count]},
        )

    def _bind(self, inputs: Arrays, outputs: Arrays) -> None:
        for arrays, bind in ((inputs, self._binding.bind_input), (outputs, self._binding.bind_output)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
