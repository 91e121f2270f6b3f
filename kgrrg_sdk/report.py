"""The results that the SDK returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from typing_extensions import (
    TypedDict,  # pydantic, which describes the HTTP API, takes no other before Python 3.12
)

from kgrrg_sdk.coded import Coded, ReasonCode
from kgrrg_sdk.description import OperatingPoint, Style
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.findings.schema import NO_FINDING, STANDARD, Schema
from kgrrg_sdk.imaging.geometry import Box, Geometry, Point
from kgrrg_sdk.text.entities import Triplet

Status = Literal["ok", "refused", "error", "skipped"]
HeatMap = tuple[tuple[float, ...], ...]
Side = Literal["left", "right", "bilateral"]
Zone = Literal["upper", "middle", "lower"]
Call = Literal["present", "absent", "indeterminate", "not_assessed"]
#: The most urgent first.
Priority = Literal["critical", "abnormal", "indeterminate", "routine"]

#: Characters of an edited text, an impression, an indication or a technique.
LONGEST_TEXT = 20_000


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
class Case:
    """An indexed study that has a finding, and shows it much as this one does. 1 is the greatest similarity."""

    id: str
    similarity: float
    report: str | None = None  # only if the bundle's owner indexed it with its text
    thumbnail: str | None = field(default=None, repr=False)  # a JPEG as a data URL, likewise


@dataclass(frozen=True)
class FindingEvidence:
    """What the index holds on one finding of this study."""

    cases: tuple[Case, ...]
    nearest: int  # the indexed studies that are most like this one in the finding's own features
    nearest_with_finding: int  # those of them that have it
    triplets: tuple[Triplet, ...]


@dataclass(frozen=True)
class Finding:
    """One label. If it is not `assessed`, the model was not shown to detect it: trust neither answer.

    It is `present` from `threshold` up. Its `call` is absent only under `rule_out`, and on a film good enough.
    A present one has `regions`, the strongest first, and `evidence`. `side` is the patient's. It and `zone` are
    None unless the model is sure enough.
    """

    name: str
    probability: float
    present: bool
    assessed: bool
    threshold: float | None
    side: Side | None = None
    zone: Zone | None = None
    regions: tuple[Region, ...] = ()
    call: Call = "indeterminate"
    rule_out: float | None = None
    evidence: FindingEvidence | None = None
    edited: bool = False  # `present` and `call` follow a reader's text, and are not the model's

    def __post_init__(self) -> None:
        if not (self.assessed or self.edited):
            object.__setattr__(self, "call", "not_assessed")
        elif self.present != (self.call == "present"):
            object.__setattr__(self, "call", "present" if self.present else "indeterminate")


@dataclass(frozen=True)
class Notice:
    """A warning, with a code that stays the same when its words change."""

    code: str
    message: str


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
    """The studies whose knowledge the decoder was given, and the triplets of all present findings.

    It is from indexed reports, and no reading of this image.
    """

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
    distance: float | None = field(
        default=None, repr=False, compare=False
    )  # from the chests that the gate knows


class Drafted(NamedTuple):
    """What the model wrote. `impression` is None once a reader has given one."""

    text: str
    impression: str | None


@dataclass(frozen=True)
class Report:
    """An unverified draft for a radiologist. `text` holds the findings prose alone, and `sections` its parts."""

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
    style: Style = "free"
    impression: str = ""
    sections: Mapping[str, str] = field(default_factory=dict, hash=False)
    indication: str | None = field(default=None, repr=False)
    technique: str | None = None
    #: A site's own, by section.
    headings: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    #: The code of each of the `warnings`.
    warning_codes: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    drafted: Drafted | None = field(default=None, repr=False, compare=False)

    @property
    def notices(self) -> tuple[Notice, ...]:
        """The `warnings`, with their codes."""
        return tuple(Notice(self.warning_codes.get(warning, "other"), warning) for warning in self.warnings)

    @property
    def priority(self) -> Priority:
        """For a worklist. It is routine only if all that is assessed is ruled out, and there is no warning."""
        findings = [finding for finding in self.findings if self.schema[finding.name].pathology]
        present = [self.schema[finding.name] for finding in self.findings if finding.call == "present"]
        if any(finding.critical for finding in present):
            return "critical"
        if any(finding.pathology for finding in present):
            return "abnormal"
        calls = {finding.call for finding in findings} - {"not_assessed"}
        # A reader may have added what the labeller does not know.
        is_doubted = (
            self.warnings
            or self.gate_overridden
            or self.is_edited
            or any(finding.present for finding in findings)
        )
        return "routine" if calls == {"absent"} and not is_doubted else "indeterminate"

    @property
    def is_edited(self) -> bool:
        """Whether the text or the impression is not what the model wrote."""
        drafted = self.drafted or (" ".join(sentence.text for sentence in self.sentences), self.impression)
        return drafted != (self.text, self.impression) or any(finding.edited for finding in self.findings)

    def edited(self, text: str | None = None, impression: str | None = None) -> "Report":
        """The report with a reader's correction. Its findings follow the new words.

        An impression that is not given stays, unless the new text changes the findings that it sums up.

        Raises:
            ValueError: The text is empty, or either has over 20,000 characters.
        """
        from kgrrg_sdk.writing.corrections import corrected  # which builds on this module

        return corrected(self, text, impression)

    def warned(self, *warnings: Coded) -> "Report":
        """The report with further warnings."""
        return replace(
            self,
            warnings=(*self.warnings, *map(str, warnings)),
            warning_codes={**self.warning_codes, **{str(warning): warning.code for warning in warnings}},
        )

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
    reason_code: ReasonCode | None = None

    def refused(self, error: InputError) -> "Outcome":
        """The same study, whose draft cannot be used."""
        return replace(self, status="refused", reason=str(error), reason_code=error.code, report=None)
