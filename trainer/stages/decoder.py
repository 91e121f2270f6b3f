"""Train fusion and decoder, and with `end_to_end` the image encoder, by the likelihood of equation 15."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from kgrrg.trainer.config import Config
from kgrrg.trainer.engine.hardware import accelerator, fast_on_cpu
from kgrrg.trainer.engine.loop import Epoch, Schedule, fit
from kgrrg.trainer.engine.workspace import Slot, Workspace
from kgrrg.trainer.model.network import ReportModel
from kgrrg.trainer.stages.examples import Example, Neighbours

logger = logging.getLogger(__name__)

Keys = tuple[int, list[Example]]  # the number of views to show, and the studies
#: The BLEU-4 of what the decoder writes from each example's memory.
Scorer = Callable[[Iterator[tuple[Example, Tensor]]], float]

_PADDING = -100
_LENGTH_JITTER = 12  # tokens: batches hold similar lengths, yet differ each epoch
_BLEU = "validation BLEU-4"
_LEAST_NEW = 8  # findings: fewer are learnt hardly any sooner


class Batch(NamedTuple):
    """Studies with the same number of views."""

    paths: list[Path]  # each study's views in turn
    entity_vectors: Tensor
    entity_bias: Tensor
    findings: Tensor
    text: Tensor


@dataclass(frozen=True)
class DecoderTrainer:
    """`tokens_of` gives the visual tokens of some files: from the disk, or from the encoder as it learns."""

    model: ReportModel
    config: Config
    tokens_of: Callable[[Sequence[Path]], Tensor]
    neighbours: Neighbours
    entity_vectors: Tensor

    def train(
        self,
        training: Sequence[Example],
        validation: Sequence[Example],
        bleu_of: Scorer,
        workspace: Workspace,
        *depends_on: object,
    ) -> Slot:
        """Train the model in place, and return the slot that later stages depend on."""
        config, settings, model = self.config, self.config.decoder_training, self.model
        # A fixed divisor: a batch's own token count would make the words of short reports count for more.
        divisor = settings.batch_size * _token_count(training) / len(training)

        def validate() -> dict[str, float]:
            scores = {"validation loss a token": self.mean_loss(validation)} if validation else {}
            if validation and settings.keep_best_bleu:
                memories = (self.memory_of([example]) for example in validation)
                scores[_BLEU] = bleu_of(zip(validation, memories, strict=True))
            return scores

        schedule = Schedule(
            stage="decoder",
            seed=config.seed,
            epochs=settings.epochs,
            learning_rate=settings.learning_rate,
            weight_decay=settings.weight_decay,
            batches_a_step=config.batches_a_step,
            optimiser=settings.optimiser,
            other_rates={"vision": settings.encoder_learning_rate},
            keep_best=_BLEU if settings.keep_best_bleu else None,
        )
        texts = (example.text for example in (*training, *validation))
        slot = workspace.slot(
            "decoder", *depends_on, config.decoder, settings, config.decoding, schedule, texts
        )
        learners = ["fusion", "decoder"] + ["vision"] * settings.end_to_end
        fit(
            nn.ModuleDict({name: model.get_submodule(name) for name in learners}),
            schedule,
            slot,
            workspace.curves,
            lambda _: Epoch(_batches(training, settings.batch_size, settings.frontal_only_share), self._load),
            lambda batch: self._summed_loss(batch) / divisor,
            validate,
        )
        return slot

    @torch.no_grad()
    def mean_loss(self, examples: Sequence[Example]) -> float:
        """Of a token."""
        batches = map(self._load, _batches(examples, self.config.decoder_training.batch_size, 0))
        return sum(self._summed_loss(batch).item() for batch in batches) / _token_count(examples)

    def memory_of(self, examples: Sequence[Example]) -> Tensor:
        """From as many views as they all have."""
        return self._memory(
            self._load((min(len(example.study.views) for example in examples), list(examples)))
        )

    def _load(self, keys: Keys) -> Batch:
        views, examples = keys
        studies = [example.study for example in examples]
        ids, bias = self.neighbours.entities(studies, views)
        return Batch(
            [path for study in studies for path in study.views[:views]],
            self.entity_vectors[ids],
            bias,
            torch.from_numpy(np.stack([example.findings for example in examples])).long(),
            pad_sequence([torch.from_numpy(example.text).long() for example in examples], True, _PADDING),
        )

    def _memory(self, batch: Batch) -> Tensor:
        tokens = self.tokens_of(batch.paths).unflatten(0, (len(batch.text), -1))
        inputs = (tokens, batch.entity_vectors, batch.entity_bias, batch.findings)
        return self.model.fusion(*(tensor.to(accelerator().device) for tensor in inputs))

    def _summed_loss(self, batch: Batch) -> Tensor:
        text = batch.text.to(accelerator().device)
        with fast_on_cpu(self.model.decoder):
            logits = self.model.decoder(text[:, :-1].clamp(min=0), self._memory(batch))
        return F.cross_entropy(
            logits.float().flatten(0, 1), text[:, 1:].flatten(), ignore_index=_PADDING, reduction="sum"
        )


def with_enough_epochs(config: Config, texts: int, new_findings: int) -> Config:
    """`config`, with as many passes over `texts` as the decoder needs to learn the statements of `new_findings`."""
    settings = config.decoder_training
    if not (new_findings and config.decoder.finding_tokens):
        return config
    updates = settings.updates_a_new_finding * max(new_findings, _LEAST_NEW)
    epochs = math.ceil(updates / math.ceil(texts / (settings.batch_size * config.batches_a_step)))
    if epochs <= settings.epochs:
        return config
    logger.info("the decoder gets %d epochs, to learn to state the new findings", epochs)
    return replace(config, decoder_training=replace(settings, epochs=epochs))


def _token_count(examples: Sequence[Example]) -> int:
    return sum(len(example.text) - 1 for example in examples)


def _batches(examples: Sequence[Example], size: int, frontal_only_share: float) -> list[Keys]:
    shown = [1 if torch.rand(()) < frontal_only_share else len(example.study.views) for example in examples]
    batches = []
    for views in (1, 2):
        group = [example for example, count in zip(examples, shown, strict=True) if count == views]
        group.sort(key=lambda example: len(example.text) + _LENGTH_JITTER * torch.rand(()).item())
        batches += [(views, group[start : start + size]) for start in range(0, len(group), size)]
    return [batches[row] for row in torch.randperm(len(batches))]
