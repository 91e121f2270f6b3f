"""The model in eager PyTorch without a cache: the reference for the SDK's results and speed."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kgrrg.trainer.model.network import ReportModel
from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import TOP_K, Candidates, FusionInput, Rows, ViewFeatures


class EagerBackend:
    """Has the interface of `kgrrg_sdk.backends.interface.Backend`."""

    device = "pytorch"

    def __init__(self, model: ReportModel) -> None:
        self._model = model

    def single_threaded(self) -> "EagerBackend":
        """See `Backend`. PyTorch's threads are set for the whole process."""
        return self

    @torch.inference_mode()
    def inspect(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        return self._model.inspector.probabilities(torch.tensor(pixels)[None])[0].numpy()

    @torch.inference_mode()
    def query(self, pixels: Pixels) -> Floats:
        """See `Backend`."""
        assert self._model.retriever
        return self._model.retriever(torch.tensor(pixels)[None])[0].numpy()

    @torch.inference_mode()
    def encode(self, pixels: Pixels) -> ViewFeatures:
        """See `Backend`."""
        return ViewFeatures(*(output[0].numpy() for output in self._model.vision(torch.tensor(pixels)[None])))

    @torch.inference_mode()
    def decoding(self, study: FusionInput, logit_bias: Floats) -> AbstractContextManager["EagerDecoding"]:
        """See `Backend`."""
        memory = self._model.fusion(*(torch.tensor(array)[None] for array in study))
        return nullcontext(EagerDecoding(self._model.decoder, memory, torch.tensor(logit_bias)))


class EagerDecoding:
    """Runs the whole decoder over every row's whole history at each step."""

    def __init__(self, decoder: torch.nn.Module, memory: Tensor, logit_bias: Tensor) -> None:
        self._decoder, self._memory, self._logit_bias = decoder, memory, logit_bias
        self._histories: dict[int, tuple[int, ...]] = {}

    @torch.inference_mode()
    def step(self, rows: Rows) -> Candidates:
        """See `DecodingSession`."""
        for token, _, slot, start, parent in zip(*rows, strict=True):
            self._histories[slot] = (*self._histories.get(parent if slot == start else slot - 1, ()), token)
        tokens = pad_sequence([torch.tensor(self._histories[slot]) for slot in rows.slots], batch_first=True)
        logits = self._decoder(tokens.to(self._memory.device), self._memory.expand(len(tokens), -1, -1))
        scores = logits[range(len(tokens)), rows.positions].log_softmax(-1) + self._logit_bias
        best = scores.topk(min(TOP_K, scores.shape[-1]))
        return Candidates(best.indices.tolist(), best.values.tolist())
