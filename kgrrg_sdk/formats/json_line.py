"""One line of JSON for a study."""

import json
from dataclasses import asdict, dataclass, field

from kgrrg_sdk.description import OperatingPoint
from kgrrg_sdk.report import Evidence, Finding, Measurements, Outcome, Report, Sentence, Status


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


def to_json(result: Report | Outcome) -> str:
    """One line of JSON, in ASCII so that any terminal can carry it."""
    report = result if isinstance(result, Report) else result.report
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
    )
    return json.dumps(asdict(line))
