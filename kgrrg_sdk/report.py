"""The results that the SDK returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from kgrrg_sdk.description import OperatingPoint
from kgrrg_sdk.findings.schema import NO_FINDING, STANDARD, Schema
from kgrrg_sdk.imaging.geometry import Box, Geometry, Point
from kgrrg_sdk.text.entities import Triplet

Status = Literal["ok", "refused", "error", "skipped"]
HeatMap = tuple[tuple[float, ...], ...]
Side = Literal["left", "right", "bilateral"]
Zone = Literal["upper", "middle", "lower"]


@dataclass(frozen=True)
class Region:
    """Where a finding shows on one of the report's `views`, in fractions of that image as stored."""

    view: int
    point: Point  # the strongest
    box: Box


class Measurements(TypedDict, total=False):
    """What could be measured on the first view. A line is its two ends, in fractions of that image as stored."""

    cardiothoracic_ratio: float
    heart_line: tuple[Point, Point]
    thorax_line: tuple[Point, Point]
    magnified: bool  # the view is AP, which enlarges the heart


@dataclass(frozen=True)
class Finding:
    """One label. If it is not `assessed`, the model was not shown to detect it: trust neither answer.

    A present one has `regions`, the strongest first. `side` is the patient's. It and `zone` are None unless the
    model is sure enough.
    """

    name: str
    probability: float
    present: bool
    assessed: bool
    threshold: float | None
    side: Side | None = None
    zone: Zone | None = None
    regions: tuple[Region, ...] = ()


@dataclass(frozen=True)
class Sentence:
    """A sentence of the draft.

    `not_assessed` names the unassessed findings that it speaks of, or is `("other",)` if it speaks of no
    label at all. What a sentence says of those is habit learnt from reports, and no observation.
    """

    text: str
    not_assessed: tuple[str, ...]


@dataclass(frozen=True)
class Neighbour:
    """An indexed study with similar findings. The score is 1 − KL divergence, so 1 is the best."""

    id: str
    score: float
    report: str | None = None  # only if the bundle's owner indexed it with its text


@dataclass(frozen=True)
class Evidence:
    """The knowledge that the decoder was given. It is from indexed reports, and no reading of this image."""

    neighbours: tuple[Neighbour, ...]
    triplets: tuple[Triplet, ...]


@dataclass(frozen=True)
class View:
    """An image that the draft was made from.

    It was given `turns` quarter turns clockwise, and perhaps `inverted`, before the model read it.
    `heat_maps` has each label's log-odds for the cells of a square grid over the image, as turned and with its
    borders cut, and `geometry` maps a place in that grid back to the image as stored.
    `fingerprint` lets a format check that it is given the same image again.
    """

    source: str
    projection: Literal["frontal", "lateral"]
    instance_uid: str | None
    turns: int
    inverted: bool
    fingerprint: int = field(repr=False, compare=False)
    heat_maps: Mapping[str, HeatMap] = field(repr=False, compare=False)
    geometry: Geometry = field(default=Geometry(), repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    """An unverified draft for a radiologist. `text` holds the findings prose alone."""

    text: str
    sentences: tuple[Sentence, ...]
    findings: tuple[Finding, ...]
    operating_point: OperatingPoint
    evidence: Evidence
    warnings: tuple[str, ...]
    sources: tuple[str, ...]
    views: tuple[View, ...]
    study_uid: str | None
    gate_overridden: bool
    model: str
    bundle_hash: str
    sdk_version: str
    licence: str
    device: str
    timings_ms: Mapping[str, float] = field(compare=False)
    #: The words and codes of each finding.
    schema: Schema = field(default=STANDARD, repr=False, compare=False)
    measurements: Measurements = field(default_factory=lambda: Measurements(), hash=False)

    @property
    def not_assessed(self) -> tuple[str, ...]:
        """The findings that this model cannot be relied on for, whatever the text says of them."""
        return tuple(f.name for f in self.findings if not f.assessed and f.name != NO_FINDING)


@dataclass(frozen=True)
class Outcome:
    """What became of one study, or of one file that is no study, in a batch."""

    status: Status
    sources: tuple[str, ...]
    study_uid: str | None
    reason: str | None
    report: Report | None
    model: str
    bundle_hash: str
    sdk_version: str
    device: str
