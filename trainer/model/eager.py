"""The model in eager PyTorch without a cache: the reference for the SDK's results and speed."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kgrrg.trainer.model.network import ReportModel
from kgrrg_sdk.runtime.interface import (
    TOP_K,
    Arrays,
    Candidates,
    FusionInput,
    Rows,
)


class EagerBackend:
    """Has the interface of `kgrrg_sdk.runtime.interface.Backend`."""

    device = "pytorch"
    batch_size = 1
    paired = ()

    def __init__(self, model: ReportModel) -> None:
        self._model = model

    def with_threads(self, threads: int) -> "EagerBackend":
        """See `Backend`. PyTorch's threads are set for the whole process."""
        return self

    @torch.inference_mode()
    def run(self, graph: str, inputs: Arrays) -> Arrays:
        """See `Backend`."""
        outputs = self._model.image_graphs()[graph](torch.tensor(inputs["pixels"]))
        return {name: output.numpy() for name, output in outputs.items()}

    @torch.inference_mode()
    def decoding(self, studies: Sequence[FusionInput]) -> AbstractContextManager["EagerDecoding"]:
        """See `Backend`."""
        memories = [self._model.fusion(*(torch.tensor(part)[None] for part in study)) for study in studies]
        return nullcontext(EagerDecoding(self._model.decoder, torch.cat(memories)))


class EagerDecoding:
    """A `DecodingSession` that runs the whole decoder over every row's whole history at each step."""

    def __init__(self, decoder: torch.nn.Module, memory: Tensor) -> None:
        self._decoder, self._memory = decoder, memory
        self._histories: dict[tuple[int, int], tuple[int, ...]] = {}  # by study and slot

    @torch.inference_mode()
    def step(self, rows: Mapping[int, Rows]) -> dict[int, Candidates]:
        """See `DecodingSession`."""
        histories, studies = [], []
        for study, own in rows.items():
            for token, _, slot, start, parent, _ in zip(*own, strict=True):
                history = (*self._histories.get((study, parent if slot == start else slot - 1), ()), token)
                self._histories[study, slot] = history
                histories.append(history)
                studies.append(study)
        tokens = pad_sequence(list(map(torch.tensor, histories)), batch_first=True)
        logits = self._decoder(tokens.to(self._memory.device), self._memory[studies])
        last = [len(history) - 1 for history in histories]
        scores, counts = (
            logits[range(len(tokens)), last].log_softmax(-1).cpu(),
            [len(own.tokens) for own in rows.values()],
        )
        bias = torch.empty(scores.shape)
        for own, part in zip(rows.values(), bias.split(counts), strict=True):
            own.write_mask(part.numpy())
        best = (scores + bias).topk(min(TOP_K, scores.shape[-1]))
        parts = zip(rows, best.indices.split(counts), best.values.split(counts), strict=True)
        return {study: Candidates(tokens.tolist(), values.tolist()) for study, tokens, values in parts}
