"""The settings of a model and of its training, and the two presets."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kgrrg_sdk.bundle.description import Decoding
from kgrrg_sdk.bundle.manifest import ImageInput

GraphMethod = Literal["rotate", "transe", "transr"]
Optimiser = Literal["adamw", "adam"]


@dataclass(frozen=True)
class VisionConfig:
    """The image encoder: any network that timm names, or a `transformers` vision model."""

    backbone: str = "resnet18.a1_in1k"
    image_size: int = 192
    token_pool: int = 2  # side of the square of feature cells that makes one token
    places: bool = False  # a map of each finding, whose peaks give its logit; else the mean over the image
    # Above 1, one network sees the image so much smaller, and a second sees every pixel.
    low_res_shrink: int = 1
    gate_stride: int = 8  # of the feature map that the gate reads
    # For a `transformers` model: its settings and grey scale, as JSON. Its input is not equalised.
    transformers: str | None = None
    hidden_share: float = 1.0  # of each block's hidden channels, that pruning has left

    @property
    def image(self) -> ImageInput:
        """What the encoder takes."""
        return ImageInput(self.image_size, normalisation="linear" if self.transformers else "equalised")


@dataclass(frozen=True)
class KnowledgeConfig:
    """Both kinds of knowledge."""

    encoder: str = "google-bert/bert-base-cased"
    encoder_revision: str | None = "cd5ef92a9fb2f889e972770a36d4ed042daf221e"
    retriever: str | None = None  # torchxrayvision's name for a model, or a folder; else the finding head
    entities: str | None = None  # "stanza", or Stanza's folder; else the built-in extractor
    radgraph: str | None = None  # RadGraph's folder; else both graphs are mined from the reports
    graph_method: GraphMethod = "rotate"
    graph_width: int = 400
    graph_steps: int = 300
    least_triplet_count: int = 3  # reports that must state a triplet for it to be general knowledge
    neighbours: int = 10
    most_entities: int = 64
    share_bias: bool = True  # False keeps the zero bias of equation 12


@dataclass(frozen=True)
class DecoderConfig:
    """The fusion layers and the Transformer decoder."""

    width: int = 256
    layers: int = 3
    heads: int = 4
    feed_forward: int = 512
    dropout: float = 0.1
    max_tokens: int = 60
    # Each of these can be switched off, for ablation.
    finding_tokens: bool = True
    general_knowledge: bool = True
    relation_bias: bool = True  # without it, KEMHA is plain multi-head attention
    specific_knowledge: bool = True
    plain_style: bool = False  # it also learns to write from facts, which needs finding tokens

    @property
    def learns_plain_style(self) -> bool:
        """Whether it does."""
        return self.plain_style and self.finding_tokens


@dataclass(frozen=True)
class VisionTraining:
    """Fine-tuning the image encoder on findings."""

    epochs: int = 10
    batch_size: int = 24
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    pretrained: bool = True
    weights: str | None = None  # a file of the backbone's, in place of the hub's
    lateral_share: float = 0.35  # of the laterals, drawn anew each epoch: they cost as much and show less
    least_code_count: int = 20
    normal_share: float = 1.0  # of the films without a finding, drawn likewise
    high_res_epochs: int = 6  # of the network that sees the image at its full size
    backbone_rate: float = 1.0  # of `learning_rate`, which is the heads'
    frozen: bool = False  # only the heads learn
    distil: str | None = None  # a bundle's folder; see `kgrrg.trainer.stages.distillation`


@dataclass(frozen=True)
class CrossValidation:
    """See `kgrrg.trainer.stages.folds`."""

    folds: int = 0
    epochs: int = 9
    teacher_share: float = 0.4  # of each target of the final encoder


@dataclass(frozen=True)
class DecoderTraining:
    """Training fusion and decoder, on the frozen encoder's features unless `end_to_end`."""

    epochs: int = 8
    batch_size: int = 24
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    optimiser: Optimiser = "adamw"
    end_to_end: bool = False
    encoder_learning_rate: float = 5e-5
    keep_best_bleu: bool = False  # the epoch with the best validation BLEU-4, in place of the last
    least_word_count: int = 3
    clean_text: bool = True  # see `kgrrg.trainer.targets.sentences`
    consensus: bool = True  # see `kgrrg.trainer.targets.consensus`
    least_mixes: int = 600  # random mixes of findings that a consensus decoder practises stating
    frontal_only_share: float = 0.3  # of studies in each epoch, so that one view works as well as two
    updates_a_new_finding: int = 36  # at the least: `epochs` is raised until a site's statements are learnt


@dataclass(frozen=True)
class GateTraining:
    """Fitting the check that an image is an upright, positive chest."""

    epochs: int = 24
    steps_per_epoch: int = 100
    prototypes: int = 256  # of each projection
    distance_margin: float = (
        1.05  # times the distance that holds 99% of validation frontals, as bedside films
    )


@dataclass(frozen=True)
class SegmenterTraining:
    """Fitting the network that outlines lungs and heart, and sees a film's faults. Without epochs there is none."""

    epochs: int = 0
    steps_per_epoch: int = 120
    batch_size: int = 24
    learning_rate: float = 2e-3


@dataclass(frozen=True)
class Config:
    """Everything that decides a run, apart from the data."""

    preset: str = "compact"
    seed: int = 0
    batches_a_step: int = 1  # averaged in each update; rounded up to a multiple of the processes
    vision: VisionConfig = field(default_factory=VisionConfig)
    knowledge: KnowledgeConfig = field(default_factory=KnowledgeConfig)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    vision_training: VisionTraining = field(default_factory=VisionTraining)
    cross_validation: CrossValidation = field(default_factory=CrossValidation)
    decoder_training: DecoderTraining = field(default_factory=DecoderTraining)
    gate_training: GateTraining = field(default_factory=GateTraining)
    decoding: Decoding = field(default_factory=lambda: Decoding(beam=3, keep_findings=True))
    segmenter_training: SegmenterTraining = field(default_factory=SegmenterTraining)

    def with_epochs(self, epochs: int) -> "Config":
        """The same settings with `epochs` passes for the image encoder and for the decoder."""
        return replace(
            self,
            vision_training=replace(
                self.vision_training,
                epochs=epochs,
                high_res_epochs=min(epochs, self.vision_training.high_res_epochs),
            ),
            cross_validation=replace(self.cross_validation, epochs=min(epochs, self.cross_validation.epochs)),
            decoder_training=replace(self.decoder_training, epochs=epochs),
        )

    def thorough(self) -> "Config":
        """The same settings with cross-validation, and the longer fine-tuning that its soft targets allow."""
        return replace(
            self,
            cross_validation=replace(self.cross_validation, folds=4),
            vision_training=replace(self.vision_training, epochs=24),
        )

    def with_encoder(self, name_or_folder: str) -> "Config":
        """The same settings with another knowledge encoder."""
        return replace(self, knowledge=replace(self.knowledge, encoder=name_or_folder, encoder_revision=None))


PAPERS_ADAM: dict[str, Any] = {"optimiser": "adam", "learning_rate": 1e-4, "weight_decay": 5e-5}

PRESETS = {
    "compact": Config(
        vision=VisionConfig(
            "mobilenetv3_large_100.ra_in1k", 320, places=True, low_res_shrink=2, gate_stride=16
        ),
        vision_training=VisionTraining(
            epochs=14, batch_size=24, learning_rate=1.5e-3, normal_share=0.6, high_res_epochs=9
        ),
        decoder=DecoderConfig(plain_style=True),
        segmenter_training=SegmenterTraining(epochs=8),
    ),
    "paper": Config(
        preset="paper",
        vision=VisionConfig(backbone="resnet101.tv_in1k", image_size=224, token_pool=1),
        knowledge=KnowledgeConfig(
            encoder="emilyalsentzer/Bio_ClinicalBERT",
            encoder_revision=None,
            retriever="densenet121-res224-mimic_ch",
            entities="stanza",
            radgraph="radgraph",
            graph_steps=2000,
            share_bias=False,
        ),
        decoder=DecoderConfig(width=512, heads=8, finding_tokens=False),
        vision_training=VisionTraining(lateral_share=1.0),
        decoder_training=DecoderTraining(
            epochs=50,
            batch_size=16,
            **PAPERS_ADAM,
            end_to_end=True,
            keep_best_bleu=True,
            clean_text=False,
            consensus=False,
            frontal_only_share=0,
        ),
        decoding=Decoding(beam=3),
    ),
}
