"""What is known of one study. Text, impression, priority, codes and pictures all derive from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from typing_extensions import (
    TypedDict,
)  # pydantic, which describes the HTTP API, takes no other on Python 3.11

from kgrrg_sdk.geometry import Box, Point
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.schema import NO_FINDING, Schema, Severity

Side = Literal["left", "right", "bilateral"]
Zone = Literal["upper", "middle", "lower"]
Call = Literal["present", "absent", "indeterminate", "not_assessed"]
#: The most urgent first.
Priority = Literal["critical", "abnormal", "indeterminate", "routine"]

# The textbook limits of 0.50 and 0.55, and the error of measuring.
_RATIO, _MAGNIFIED_RATIO = 0.52, 0.57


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


def looks_enlarged(measurements: Measurements) -> bool:
    """Whether a draft that called the heart normal would contradict its own ratio."""
    limit = _MAGNIFIED_RATIO if measurements.get("magnified") else _RATIO
    return measurements.get("cardiothoracic_ratio", 0) > limit


class Triplet(NamedTuple):
    """One fact, such as ("effusion", "located_at", "pleural")."""

    source: str
    relation: str
    target: str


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
    """One label and its call. Only one that the draft states or hedges has a place. `side` is the patient's."""

    name: str
    call: Call
    probability: float | None = None  # the classifier's, also after a reader has changed the call
    threshold: float | None = None
    rule_out: float | None = None
    side: Side | None = None
    zone: Zone | None = None
    severity: Severity | None = None
    regions: tuple[Region, ...] = ()  # the strongest first
    evidence: FindingEvidence | None = None
    hedged: bool = False  # if present it is only "possible", and if indeterminate it "is not excluded"
    implied: bool = False  # it is present only because a finding that it includes is
    edited: bool = False  # it is a reader's
    unread: bool = False  # a reader's words on it could not be read, so the priority takes it as present
    present: bool = field(default=False, init=False)
    assessed: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        derived: dict[str, object] = {
            "present": self.call == "present",
            "assessed": self.call != "not_assessed",
            "hedged": self.hedged and self.call in ("present", "indeterminate"),
            "implied": self.implied and self.call == "present",
            "unread": self.unread and self.call == "indeterminate",
        }
        if not derived["present"]:
            derived |= {"severity": None, "regions": (), "evidence": None}
            derived |= {} if derived["hedged"] else {"side": None, "zone": None}
        self.__dict__.update(derived)

    @property
    def is_withdrawn(self) -> bool:
        """Whether a reader's text has taken the call away and given none in its place."""
        return self.edited and self.call == "indeterminate" and not self.hedged


@dataclass(frozen=True)
class Assessment:
    """A finding for each label of the `schema`. As it is made, their calls are brought to agree with each other."""

    findings: tuple[Finding, ...]
    schema: Schema = field(repr=False, compare=False)
    findings_by: str | None = None  # whose they are, if not the bundle's
    measurements: Measurements = field(default_factory=lambda: Measurements(), hash=False)
    notices: tuple[Notice, ...] = ()
    has_remarks: bool = (
        False  # someone has said more than the findings hold, so the study is not called normal
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", self._agreed())

    def __getitem__(self, name: str) -> Finding:
        return self._by_name[name]

    @cached_property
    def calls(self) -> Mapping[str, Call]:
        """By name, without `no_finding`."""
        return {finding.name: finding.call for finding in self.findings if finding.name != NO_FINDING}

    @property
    def over_threshold(self) -> frozenset[str]:
        """The findings that would be present if every label were assessed. It is for training and scoring."""
        names = {f.name for f in self.findings if f.threshold and (f.probability or 0) >= f.threshold}
        return self.schema.with_parents(names)

    @property
    def priority(self) -> Priority:
        """For a worklist. It is routine only if all that is assessed is ruled out, and there is no warning."""
        found = [self.schema[finding.name] for finding in self.findings if finding.present or finding.unread]
        if any(finding.critical for finding in found):
            return "critical"
        if any(finding.pathology for finding in found):
            return "abnormal"
        return "routine" if self._normal(self.findings) == "present" and not self.notices else "indeterminate"

    @property
    def is_judged_normal(self) -> bool:
        """Whether the model found the study normal as a whole, and not merely free of each finding that it knows."""
        normal = self._by_name.get(NO_FINDING)
        return bool(normal and normal.present and normal.rule_out and not self.findings_by)

    def _agreed(self) -> tuple[Finding, ...]:
        """A parent is present with its child, and is not ruled out while its child is open."""
        given = {finding.name: finding for finding in self.findings}
        for name, finding in given.items():
            if finding.implied and not any(
                f.present and not f.implied and name in self.schema.with_parents({f.name})
                for f in given.values()
            ):
                given[name] = replace(
                    finding,
                    call="not_assessed" if finding.probability is None else "indeterminate",
                    edited=False,
                )
        stated, unsettled = (
            self.schema.with_parents({name for name, finding in given.items() if finding.call == call})
            for call in ("present", "indeterminate")
        )
        agreed = {}
        for name in self.schema.names:
            finding = given.get(name) or Finding(name, "not_assessed")
            if (name in stated and not finding.present) or (name in unsettled and finding.call == "absent"):
                edited = any(
                    given[kind].edited for kind in self.schema.with_children({name}) if kind in given
                )
                call: Call = "present" if name in stated else "indeterminate"
                finding = replace(finding, call=call, hedged=False, implied=True, edited=edited)
            agreed[name] = finding
        if NO_FINDING in agreed:
            normal = agreed[NO_FINDING]
            agreed[NO_FINDING] = Finding(
                NO_FINDING, self._normal(agreed.values()), normal.probability, rule_out=normal.rule_out
            )
        return tuple(agreed.values())

    def _normal(self, findings: Iterable[Finding]) -> Call:
        calls = {f.call for f in findings if f.assessed and self.schema[f.name].pathology}
        if "present" in calls:
            return "absent"
        if "indeterminate" in calls or self.has_remarks:
            return "indeterminate"
        return "present" if calls else "not_assessed"

    @cached_property
    def _by_name(self) -> dict[str, Finding]:
        return {finding.name: finding for finding in self.findings}
