"""One line of JSON for a study."""

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from kgrrg_sdk.description import OperatingPoint, Style
from kgrrg_sdk.report import (
    Evidence,
    Finding,
    Measurements,
    Notice,
    Outcome,
    Priority,
    Report,
    Sentence,
    Status,
)
from kgrrg_sdk.writing.corrections import as_stated

if TYPE_CHECKING:
    from kgrrg_sdk.formats.originals import Images


@dataclass(frozen=True)
class ViewUsed:
    """An image that the draft was made from."""

    source: str
    projection: str
    instance_uid: str | None


@dataclass(frozen=True)
class StudyResult:
    """A study's JSON line. It has the same keys whatever its status."""

    status: Status
    reason: str | None
    sources: tuple[str, ...]
    study_uid: str | None
    report: str | None
    sentences: tuple[Sentence, ...]
    findings: tuple[Finding, ...]
    operating_point: OperatingPoint | None
    evidence: Evidence
    warnings: tuple[str, ...]
    views: tuple[ViewUsed, ...]
    gate_overridden: bool
    model: str
    bundle_hash: str
    sdk_version: str
    licence: str | None
    device: str
    timings_ms: dict[str, float]
    measurements: Measurements = field(default_factory=lambda: Measurements())
    reason_code: str | None = None
    impression: str | None = None
    sections: dict[str, str] = field(default_factory=dict)
    priority: Priority | None = None
    notices: tuple[Notice, ...] = ()
    style: Style | None = None
    indication: str | None = None
    technique: str | None = None
    edited: bool = False
    verification: Literal["unverified"] = "unverified"
    # Only if they are asked for.
    accession_number: str | None = None
    patient_id: str | None = None


def to_json(result: Report | Outcome, images: "Images" = None, *, identifiers: bool = False) -> str:
    """One line of JSON, in ASCII so that any terminal can carry it.

    With `identifiers` it has the accession number and the patient's ID, where the images agree on them. `images`
    is then as for `to_sr`.
    """
    given = result if isinstance(result, Report) else result.report
    report, accession, patient = given and as_stated(given), None, None
    if identifiers:
        from kgrrg_sdk.formats.originals import agreed_identifiers  # which needs pydicom

        accession, patient = agreed_identifiers(result, images)
    line = StudyResult(
        status=result.status if isinstance(result, Outcome) else "ok",
        reason=result.reason if isinstance(result, Outcome) else None,
        sources=result.sources,
        study_uid=result.study_uid,
        report=report.text if report else None,
        sentences=report.sentences if report else (),
        findings=report.findings if report else (),
        operating_point=report.operating_point if report else None,
        evidence=report.evidence if report else Evidence((), ()),
        warnings=report.warnings if report else (),
        views=tuple(ViewUsed(v.source, v.projection, v.instance_uid) for v in report.views) if report else (),
        gate_overridden=report.gate_overridden if report else False,
        model=result.model,
        bundle_hash=result.bundle_hash,
        sdk_version=result.sdk_version,
        licence=report.licence if report else None,
        device=result.device,
        timings_ms=dict(report.timings_ms) if report else {},
        measurements=report.measurements if report else Measurements(),
        reason_code=result.reason_code if isinstance(result, Outcome) else None,
        impression=report.impression if report else None,
        sections=dict(report.sections) if report else {},
        priority=report.priority if report else None,
        notices=report.notices if report else (),
        style=report.style if report else None,
        indication=report.indication if report else None,
        technique=report.technique if report else None,
        edited=report.is_edited if report else False,
        accession_number=accession,
        patient_id=patient,
    )
    return json.dumps(asdict(line))
