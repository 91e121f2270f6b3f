"""The whole model. Both presets are this class."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kgrrg.trainer.config import Config
from kgrrg.trainer.model.decoder import Decoder
from kgrrg.trainer.model.fusion import Fusion
from kgrrg.trainer.model.inspector import Inspector
from kgrrg.trainer.model.knowledge import GeneralKnowledge, SpecificKnowledge
from kgrrg.trainer.model.retriever import Retriever
from kgrrg.trainer.model.surveyor import Surveyor
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg_sdk.findings.schema import STANDARD
from kgrrg_sdk.imaging.gate import PROJECTIONS


@dataclass(frozen=True)
class Sizes:
    """The dimensions that come from the data, not from the settings."""

    vocabulary: int
    general_entities: int
    encoder_width: int
    prototypes: int  # of each projection
    retriever_outputs: int = 0
    labels: int = len(STANDARD)


class ReportModel(nn.Module):
    """Vision encoder, knowledge fusion and decoder, with the gate that guards them."""

    prototypes: Tensor

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        width, heads = config.decoder.width, config.decoder.heads
        self.vision = VisionEncoder(config.vision, sizes.labels)
        self.fusion = Fusion(
            config.decoder,
            self.vision.channels,
            self.vision.tokens_per_view,
            sizes.labels,
            GeneralKnowledge(sizes.general_entities, config.knowledge.graph_width, width, heads),
            SpecificKnowledge(sizes.encoder_width, width, heads),
        )
        self.decoder = Decoder(config.decoder, sizes.vocabulary)
        self.inspector = Inspector(config.vision.image_size)
        self.surveyor = Surveyor(config.vision) if config.survey_training.epochs else None
        self.retriever = Retriever(sizes.retriever_outputs) if sizes.retriever_outputs else None
        self.register_buffer(
            "prototypes", torch.zeros(len(PROJECTIONS), sizes.prototypes, self.vision.embedding_width)
        )
