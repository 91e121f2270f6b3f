"""The results that the SDK returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from kgrrg_sdk.assessment import Assessment, Finding, Measurements, Priority, Triplet
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.geometry import Geometry
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.schema import Schema
from kgrrg_sdk.template import Template

Status = Literal["ok", "refused", "error", "skipped"]
#: `balanced` has the best F1. `sensitive` misses fewer of the assessed findings, with more false alarms.
OperatingPoint = Literal["balanced", "sensitive"]
#: `plain` says only what was assessed. `free` is a radiologist's usual prose, with its habits.
Style = Literal["plain", "free"]
#: `phrases` are a template's, or for a vendor's findings. As a `fallback` they stood in for a decoder that failed.
WordedBy = Literal["decoder", "phrases", "fallback"]
Projection = Literal["frontal", "lateral"]
HeatMap = tuple[tuple[float, ...], ...]
#: A list that is shaped as JSON's `findings`.
Findings: TypeAlias = Iterable[Mapping[str, Any] | Finding]

#: In place of a bundle: no weights are loaded, and the findings are a vendor's.
NO_MODEL = "none"
#: People are shown it after each sentence that is habit.
MARK = "[*]"
#: Characters of an edited text, an impression, an indication or a technique.
LONGEST_TEXT = 20_000


@dataclass(frozen=True)
class Sentence:
    """A sentence of the draft, and the `findings` that it speaks of.

    In the free style, `not_assessed` names those that it speaks of by habit and not by observation. It is
    `("other",)` if the sentence speaks of no label at all.
    """

    text: str
    findings: tuple[str, ...] = ()
    not_assessed: tuple[str, ...] = ()
    edited: bool = False  # a reader wrote it


@dataclass(frozen=True)
class Neighbour:
    """An indexed study with similar findings. The score is 1 − KL divergence, so 1 is the best."""

    id: str
    score: float
    report: str | None = None  # only if the bundle's owner indexed it with its text


@dataclass(frozen=True)
class Evidence:
    """The studies that were retrieved, and the triplets of all present findings. It is no reading of this image."""

    neighbours: tuple[Neighbour, ...] = ()
    triplets: tuple[Triplet, ...] = ()


@dataclass(frozen=True)
class View:
    """An image that the draft was made from.

    It was given `turns` quarter turns clockwise, and perhaps `inverted`, before the model read it.
    `heat_maps` has each label's log-odds for the cells of a square grid over the image, as turned and with its
    borders cut, and `geometry` maps a place in that grid back to the image as stored.
    """

    source: str
    projection: Projection
    instance_uid: str | None
    turns: int = 0
    inverted: bool = False
    geometry: Geometry = field(default=Geometry(), repr=False)
    # It lets a format check that it is given the same image again.
    fingerprint: int | None = field(default=None, repr=False, compare=False)
    # From the chests that the gate knows.
    distance: float | None = field(default=None, repr=False, compare=False)
    heat_maps: Mapping[str, HeatMap] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class Draft:
    """An assessment and the words that were written from it."""

    assessment: Assessment
    text: str
    sentences: tuple[Sentence, ...]
    sections: Mapping[str, str] = field(hash=False)  # none once a reader has changed the text
    impression: str
    style: Style = "plain"
    neighbours: tuple[Neighbour, ...] = ()
    edited: bool = False
    worded_by: WordedBy = "phrases"


@dataclass(frozen=True, kw_only=True)
class Report:
    """An unverified draft for a radiologist, with what it was made from and by. `docs/usage.md` explains each name."""

    draft: Draft
    sources: tuple[str, ...]
    views: tuple[View, ...]
    study_uid: str | None
    indication: str | None = field(repr=False)
    technique: str | None
    operating_point: OperatingPoint
    model: str
    bundle_hash: str
    sdk_version: str
    licence: str
    device: str
    timings_ms: Mapping[str, float] = field(compare=False)
    template: Template = field(repr=False, compare=False)
    # What `edited` runs. It is handed in, since writing builds on this module.
    corrector: Callable[[Draft, Template, str | None, str | None, Findings | None], Draft] = field(
        repr=False, compare=False
    )

    def edited(
        self, text: str | None = None, impression: str | None = None, findings: Findings | None = None
    ) -> "Report":
        """The report with a reader's corrections. All that they do not give is brought into line with them.

        Args:
            text: The whole findings text, as the reader left it.
            impression: Likewise.
            findings: Each has a `name`, and a new `call`, `side`, `zone` or `severity`.

        Raises:
            ValueError: A text is empty or too long, or a finding is wrong or contradicts the reader's own words.
        """
        return replace(self, draft=self.corrector(self.draft, self.template, text, impression, findings))

    def warned(self, *notices: Notice) -> "Report":
        """The report with further warnings."""
        assessment = replace(self.assessment, notices=self.notices + notices)
        return replace(self, draft=replace(self.draft, assessment=assessment))

    @property
    def assessment(self) -> Assessment:
        return self.draft.assessment

    @property
    def text(self) -> str:
        return self.draft.text

    @property
    def sentences(self) -> tuple[Sentence, ...]:
        return self.draft.sentences

    @property
    def sections(self) -> Mapping[str, str]:
        return self.draft.sections

    @property
    def impression(self) -> str:
        return self.draft.impression

    @property
    def style(self) -> Style:
        return self.draft.style

    @property
    def worded_by(self) -> WordedBy:
        return self.draft.worded_by

    @property
    def is_edited(self) -> bool:
        return self.draft.edited

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.assessment.findings

    @property
    def findings_by(self) -> str:
        return self.assessment.findings_by or self.model

    @property
    def not_assessed(self) -> tuple[str, ...]:
        return tuple(name for name, call in self.assessment.calls.items() if call == "not_assessed")

    @property
    def schema(self) -> Schema:
        return self.assessment.schema

    @property
    def measurements(self) -> Measurements:
        return self.assessment.measurements

    @property
    def priority(self) -> Priority:
        return self.assessment.priority

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.assessment.notices

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(notice.message for notice in self.notices)

    @property
    def gate_overridden(self) -> bool:
        return any(notice.code == "gate_overridden" for notice in self.notices)

    @property
    def evidence(self) -> Evidence:
        triplets = (triplet for f in self.findings if f.evidence for triplet in f.evidence.triplets)
        return Evidence(self.draft.neighbours, tuple(dict.fromkeys(triplets)))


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
    reason_code: str | None = None

    def refused(self, error: InputError) -> "Outcome":
        """The same study, whose draft cannot be used."""
        return replace(self, status="refused", reason=str(error), reason_code=error.code, report=None)
