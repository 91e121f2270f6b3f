"""What a model says about itself. The trainer writes it, and checkpoints and bundles carry it."""

from dataclasses import dataclass, fields
from functools import cached_property

from kgrrg_sdk.schema import Definition, Schema

#: Names what `imaging.preprocess.prepare` does. Any change to its result needs a new name, with this one kept.
PREPROCESSING = "crop-squash-equalise-1"


@dataclass(frozen=True)
class Scaling:
    """A label's probability is sigmoid(slope × logit + intercept)."""

    slope: float
    intercept: float


@dataclass(frozen=True)
class Label(Definition):
    """One output of the finding head: its definition, its thresholds, and its figures on held-out studies."""

    one_view: Scaling
    two_views: Scaling
    threshold: float | None  # None for `no_finding`, which is present when no pathology is
    sensitive_threshold: float | None
    assessed: bool
    positives: int
    auroc: float | None
    auroc_interval: tuple[float, float] | None
    sensitivity: float | None  # at `threshold`
    # It learnt from marks that mostly lie on one side, so it may be given a side and a zone.
    sided: bool = False
    # Under this it is absent; without one, it is never denied. Over `no_finding`'s, all are absent together.
    rule_out: float | None = None
    ap_threshold: float | None = None  # on an AP view, if that needs a higher one

    @property
    def definition(self) -> Definition:
        """What the finding is, without what training measured."""
        return Definition(**{item.name: getattr(self, item.name) for item in fields(Definition)})


@dataclass(frozen=True)
class FindingHead:
    """How the logits of each view become the findings of a study."""

    labels: tuple[Label, ...]
    lateral_weight: float
    # The share of a map that one side must hold to be named. None if the maps were not trained to show places.
    side_share: float | None = None
    # Sets that each lack some finding never show a study to be normal. `no_finding` then follows from the others.
    derives_normal: bool = False
    # The share of `no_finding`'s logit that is the pathologies' own, which know acute disease from the trivial.
    pathologies_share: float = 0.0

    @cached_property
    def schema(self) -> Schema:
        """The labels' definitions."""
        return Schema(tuple(label.definition for label in self.labels))


@dataclass(frozen=True)
class Retrieval:
    """How specific knowledge is gathered."""

    neighbours: int
    most_entities: int
    share_bias: bool
    encoder: str
    encoder_revision: str | None
    retriever: str | None = None  # the model that finds neighbours, if not the finding head
    entities: str | None = None  # the model that finds entities, if not the built-in extractor


@dataclass(frozen=True)
class Decoding:
    """Default search settings."""

    beam: int = 3
    min_tokens: int = 0
    keep_findings: bool = False


@dataclass(frozen=True)
class SegmenterHead:
    """What the segmenter has learnt: the `organs`, and each trait that has a threshold."""

    organs: bool
    thresholds: dict[str, float | None]  # in the order of its outputs


@dataclass(frozen=True)
class DataSource:
    """A collection that the weights learnt from."""

    name: str
    credit: str
    terms: str


@dataclass(frozen=True)
class ModelDescription:
    """Everything about a model that is not an array."""

    name: str
    training_data: str
    licence: str
    preprocessing: str
    image_size: int
    findings: FindingHead
    max_gate_distance: float
    retrieval: Retrieval
    vocabulary: tuple[str, ...]
    max_tokens: int
    decoding: Decoding
    segmenter: SegmenterHead | None = None
    sources: tuple[DataSource, ...] = ()
    least_side: int | None = None  # of an image that gets no warning, if not `image_size`
    max_lateral_distance: float | None = None  # if not `max_gate_distance`
    writes_from_facts: bool = False  # the decoder takes `fact_tokens`, and can write the plain style

    @property
    def gate_limits(self) -> tuple[float, float]:
        """The farthest that a frontal, and a lateral, may lie from its prototypes."""
        return self.max_gate_distance, self.max_lateral_distance or self.max_gate_distance
