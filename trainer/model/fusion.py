"""The decoder's memory: concat(I, C_g, C_s), and in the `compact` preset a token for each finding."""

import torch
from torch import Tensor, nn

from kgrrg.trainer.config import DecoderConfig
from kgrrg.trainer.model.knowledge import GeneralKnowledge, SpecificKnowledge
from kgrrg_sdk.writing.plan import STATES

MOST_VIEWS = 2


class Fusion(nn.Module):
    """Joins the tokens of one or two views with both kinds of knowledge."""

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
        self.states = STATES if config.learns_plain_style else 2
        self.findings = nn.Embedding(self.states * labels, config.width) if config.finding_tokens else None

    def forward(self, tokens: Tensor, vectors: Tensor, bias: Tensor, findings: Tensor) -> Tensor:
        """The memory, [batch, length, width].

        `tokens` is [batch, views, tokens, channels], and `findings` is [batch, labels] of states: see `states_of`.
        """
        visual = self.norms[0]((self.project(tokens) + self.places[: tokens.shape[1]]).flatten(1, 2))
        parts = [visual]
        if self.config.general_knowledge:
            parts.append(self.norms[1](self.general(visual)))
        if self.config.specific_knowledge:
            parts.append(self.norms[2](self.specific(visual, vectors, bias)))
        if self.findings is not None:
            absent = torch.arange(0, self.findings.num_embeddings, self.states, device=findings.device)
            parts.append(self.findings(findings + absent))
        return torch.cat(parts, dim=1)
