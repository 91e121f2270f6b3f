"""The decoder's memory: concat(I, C_g, C_s), and in the `compact` preset a token for each finding."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.config import DecoderConfig
from kgrrg.trainer.model.knowledge import GeneralKnowledge, SpecificKnowledge
from kgrrg_sdk.writing.decoding.facts import BASES

MOST_VIEWS = 2


class Fusion(nn.Module):
    """Joins the tokens of one or two views with both kinds of knowledge."""

    digits: Tensor

    def __init__(
        self,
        config: DecoderConfig,
        channels: int,
        tokens: int,
        labels: int,
        general: GeneralKnowledge,
        specific: SpecificKnowledge,
    ) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(channels, config.width))
        self.places = nn.Parameter(torch.randn(MOST_VIEWS, tokens, config.width) * 0.1)
        self.config, self.general, self.specific = config, general, specific
        if not config.relation_bias:
            general.relation_bias.weight.requires_grad_(False).zero_()
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(3))
        # Each label has a row for each of its states in turn.
        self.states = BASES[0] if config.learns_plain_style else 2
        self.findings = nn.Embedding(self.states * labels, config.width) if config.finding_tokens else None
        # A row for each side, zone and severity, which all labels share. They start silent.
        self.details = (
            nn.Parameter(torch.zeros(sum(BASES[1:]), config.width)) if config.learns_plain_style else None
        )
        self.register_buffer("digits", _digit_rows(), persistent=False)

    def forward(self, tokens: Tensor, vectors: Tensor, bias: Tensor, findings: Tensor) -> Tensor:
        """The memory, [batch, length, width].

        `tokens` is [batch, views, tokens, channels], and `findings` is [batch, labels] of 0 and 1, or of `fact_tokens`.
        """
        visual = self.norms[0]((self.project(tokens) + self.places[: tokens.shape[1]]).flatten(1, 2))
        parts = [visual]
        if self.config.general_knowledge:
            parts.append(self.norms[1](self.general(visual)))
        if self.config.specific_knowledge:
            parts.append(self.norms[2](self.specific(visual, vectors, bias)))
        if self.findings is not None:
            absent = torch.arange(0, self.findings.num_embeddings, self.states, device=findings.device)
            if self.details is None:
                parts.append(self.findings(findings + absent))
            else:
                digits = F.embedding(findings, self.digits)
                parts.append(
                    self.findings(digits[..., 0] + absent) + F.embedding(digits[..., 1:], self.details).sum(2)
                )
        return torch.cat(parts, dim=1)


def _digit_rows() -> Tensor:
    """For each token, its state and its three rows of `details`. Every device can look up, where some cannot divide."""
    tokens, starts = torch.arange(math.prod(BASES)), (0, 0, BASES[1], BASES[1] + BASES[2])
    return torch.stack(
        [tokens // math.prod(BASES[:place]) % base + starts[place] for place, base in enumerate(BASES)], dim=1
    )
