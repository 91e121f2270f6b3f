"""One line of JSON for a study, and that line back to a report."""

import json
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from kgrrg_sdk.assessment import Assessment, Finding, Measurements, Priority
from kgrrg_sdk.geometry import Geometry
from kgrrg_sdk.given import DEFINING_KEYS, items_of, with_definitions
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.report import (
    Draft,
    Evidence,
    OperatingPoint,
    Outcome,
    Projection,
    Report,
    Sentence,
    Status,
    Style,
    View,
    WordedBy,
)
from kgrrg_sdk.schema import KNOWN, Concept, Definition, Schema
from kgrrg_sdk.template import Template
from kgrrg_sdk.text.labeller import read_as_english
from kgrrg_sdk.writing.corrections import corrected

if TYPE_CHECKING:
    from kgrrg_sdk.formats.originals import Images


@dataclass(frozen=True)
class ListedFinding(Finding):
    """A finding, with what the schema says of it."""

    words: str | None = None
    code: Concept | None = None
    section: str | None = None
    critical: bool | None = None
    pathology: bool | None = None
    parents: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ViewUsed:
    """A `View`, without its heat maps."""

    source: str
    projection: Projection
    instance_uid: str | None
    turns: int = 0
    inverted: bool = False
    geometry: Geometry = field(default_factory=Geometry)
    fingerprint: int | None = None


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """A study's JSON line. It has the same keys whatever its status."""

    status: Status = "ok"
    reason: str | None = None
    reason_code: str | None = None
    sources: tuple[str, ...]
    study_uid: str | None
    report: str | None = None
    impression: str | None = None
    priority: Priority | None = None
    sections: dict[str, str] = field(default_factory=dict)
    sentences: tuple[Sentence, ...] = ()
    findings: tuple[ListedFinding, ...] = ()
    findings_by: str | None = None
    has_remarks: bool = False
    measurements: Measurements = field(default_factory=lambda: Measurements())
    evidence: Evidence = field(default_factory=Evidence)
    warnings: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    views: tuple[ViewUsed, ...] = ()
    gate_overridden: bool = False
    indication: str | None = None
    technique: str | None = None
    style: Style | None = None
    worded_by: WordedBy | None = None
    template: Template | None = None
    operating_point: OperatingPoint | None = None
    edited: bool = False
    verification: Literal["unverified"] = "unverified"
    model: str
    bundle_hash: str
    sdk_version: str
    licence: str | None = None
    device: str
    timings_ms: dict[str, float] = field(default_factory=dict)
    # Only if they are asked for.
    accession_number: str | None = None
    patient_id: str | None = None


def to_json(result: Report | Outcome, images: "Images" = None, *, identifiers: bool = False) -> str:
    """One line of JSON, in ASCII so that any terminal can carry it.

    With `identifiers` it has the accession number and the patient's ID, where the images agree on them. `images`
    is then as for `to_sr`.
    """
    report = result if isinstance(result, Report) else result.report
    line = _shared(report, StudyResult) | _shared(result, StudyResult)
    line["report"] = None
    if report:
        line |= {
            "report": report.text,
            "edited": report.is_edited,
            "has_remarks": report.assessment.has_remarks,
            "views": [ViewUsed(**_shared(view, ViewUsed)) for view in report.views],
            "findings": [
                ListedFinding(
                    **_shared(f, Finding),
                    **{key: getattr(report.schema[f.name], key) for key in DEFINING_KEYS},
                )
                for f in report.findings
            ],
        }
    if identifiers:
        from kgrrg_sdk.formats.originals import agreed_identifiers  # which needs pydicom

        line["accession_number"], line["patient_id"] = agreed_identifiers(result, images)
    return json.dumps(msgspec.to_builtins(StudyResult(**line)))


def from_json(line: str | bytes) -> Report:
    """The draft that `to_json` saved. It lacks only the views' heat maps. Raises `ValueError` for any other line."""
    try:
        saved = msgspec.convert(json.loads(line), StudyResult)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"not a line of kgrrg's JSON: {error}") from None
    if saved.report is None or not saved.views:
        raise ValueError(f"the line holds no draft; its status is {saved.status}")
    names = [finding.name for finding in saved.findings]
    plain = (KNOWN[name] if name in KNOWN.names else Definition(name, words=name) for name in names)
    schema = with_definitions(Schema(tuple(plain)), items_of(saved.findings).values())
    findings = tuple(Finding(**_shared(finding, Finding)) for finding in saved.findings)
    findings_by = None if saved.findings_by == saved.model else saved.findings_by
    assessment = Assessment(
        findings, schema, findings_by, saved.measurements, saved.notices, saved.has_remarks
    )
    sentences = saved.sentences
    if saved.template is None:  # The line is from before sentences named their findings.
        sentences = tuple(
            replace(own, findings=tuple(read_as_english(own.text, schema))) for own in sentences
        )
    words = saved.report, sentences, saved.sections, saved.impression or "", saved.style or "plain"
    own: dict[str, Any] = {
        "draft": Draft(
            assessment, *words, saved.evidence.neighbours, saved.edited, saved.worded_by or "phrases"
        ),
        "views": tuple(View(**_shared(view, View)) for view in saved.views),
        "template": saved.template or Template(),
        "corrector": corrected,
    }
    return Report(**_shared(saved, Report) | own)


def _shared(given: object, shape: type) -> dict[str, Any]:
    """The attributes of `given` that the dataclass `shape` takes under the same names."""
    return {
        item.name: getattr(given, item.name)
        for item in fields(shape)
        if item.init and hasattr(given, item.name)
    }
