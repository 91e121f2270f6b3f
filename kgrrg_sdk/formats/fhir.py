"""A draft as one FHIR R4 `DiagnosticReport`, with its observations and its model contained in it."""

import base64
import hashlib
import html
import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from kgrrg_sdk.findings.schema import NO_FINDING, Concept
from kgrrg_sdk.formats.codes import (
    CERTAINTY,
    CHEST_X_RAY,
    NOT_DETECTED,
    OWN_SCHEME,
    PRESENT,
    concept_of,
)
from kgrrg_sdk.formats.header_faults import is_uid, undecodable_tags, undecodable_warning
from kgrrg_sdk.formats.notices import NOTICE, marked_text, printable, travelling_notices
from kgrrg_sdk.formats.originals import Images, identity_in, originals_of
from kgrrg_sdk.report import Finding, Report

Json = dict[str, Any]

_SYSTEMS = {
    "SCT": "http://snomed.info/sct",
    "LN": "http://loinc.org",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "sections": "http://terminology.hl7.org/CodeSystem/v2-0074",
    "identifiers": "http://terminology.hl7.org/CodeSystem/v2-0203",
    "absences": "http://terminology.hl7.org/CodeSystem/data-absent-reason",
    OWN_SCHEME: "urn:kgrrg:finding",
}


def to_fhir(report: Report, images: Images = None) -> str:
    """One line of JSON, with the status `preliminary`. `images` is as for `to_sr`.

    The patient, order and study are referred to by their DICOM identifiers, where the images have those.
    """
    headers = [original.tags for original in originals_of(report, images)]
    undecodable = list(undecodable_tags(headers))
    who = identity_in(headers, undecodable)
    warnings = undecodable_warning(
        undecodable, "? stands for what is unknown, and no identifier is made of it"
    )
    # A server would match a masked identifier with another patient's.
    patient_id = "" if "PatientID" in undecodable else who.id
    accession = "" if "AccessionNumber" in undecodable else who.accession
    if (study_uid := report.study_uid) and not is_uid(study_uid):
        study_uid = None
        warnings.append("the image's StudyInstanceUID is not a valid UID, so this report names no study")
    patient = patient_id and {"value": patient_id, "assigner": {"display": who.issuer}}
    subject = (patient_id or who.display_name) and {
        "type": "Patient",
        "identifier": patient,
        "display": who.display_name,
    }
    order = {"type": _coded(Concept("ACSN", "identifiers", "Accession ID")), "value": accession}
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{study_uid}"}
    findings = [finding for finding in report.findings if finding.name != NO_FINDING]
    concepts = {finding.name: concept_of(report.schema[finding.name]) for finding in findings}
    observations = [
        _observation(finding, concepts[finding.name]) | {"subject": subject} for finding in findings
    ]
    paragraphs = [NOTICE, marked_text(report), *travelling_notices(report, warnings)]
    text, page = "\n\n".join(paragraphs), "".join(f"<p>{html.escape(part)}</p>" for part in paragraphs)
    resource = {
        "resourceType": "DiagnosticReport",
        "text": {"status": "generated", "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{page}</div>'},
        "contained": [_device(report), *observations],
        "basedOn": accession and [{"type": "ServiceRequest", "identifier": order}],
        "status": "preliminary",
        "category": [_coded(Concept("RAD", "sections", "Radiology"))],
        "code": _coded(CHEST_X_RAY),
        "subject": subject,
        "effectiveDateTime": who.study_date and who.study_date.isoformat(),
        "issued": datetime.now(UTC).isoformat(timespec="seconds"),
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        "imagingStudy": study_uid and [{"type": "ImagingStudy", "identifier": study}],
        "conclusion": text,
        "conclusionCode": [_coded(concepts[f.name]) for f in findings if f.present and f.assessed],
        "presentedForm": [
            {"contentType": "text/plain; charset=utf-8", "data": base64.b64encode(text.encode()).decode()}
        ],
    }
    return json.dumps(_without_empty(resource))


def _observation(finding: Finding, concept: Concept) -> Json:
    observation: Json = {
        "resourceType": "Observation",
        "id": _resource_id(finding.name),
        "status": "preliminary",
        "code": _coded(concept),
        "device": {"reference": "#model"},
    }
    if not finding.assessed:
        reason = _coded(Concept("not-performed", "absences", "Not Performed")) | {"text": "Not assessed"}
        return observation | {"dataAbsentReason": reason}
    assert finding.threshold is not None
    certainty = {
        "code": _coded(CERTAINTY),
        "valueQuantity": _percent(finding.probability),
        "referenceRange": [{"high": _percent(finding.threshold), "text": "Present from this threshold up"}],
    }
    value = _coded(PRESENT if finding.present else NOT_DETECTED)
    return observation | {"valueCodeableConcept": value, "component": [certainty]}


def _resource_id(name: str) -> str:
    """FHIR allows 64 ASCII letters, digits and hyphens, and the device has taken `model`."""
    if re.fullmatch(r"[a-z0-9_]{1,64}", name) and name != "model":
        return name.replace("_", "-")
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _device(report: Report) -> Json:
    versions = {"kgrrg": report.sdk_version, "bundle hash": report.bundle_hash}
    return {
        "resourceType": "Device",
        "id": "model",
        "deviceName": [{"name": printable(report.model), "type": "model-name"}],
        "version": [{"type": {"text": kind}, "value": value} for kind, value in versions.items()],
    }


def _coded(concept: Concept) -> Json:
    system = _SYSTEMS.get(concept.scheme) or f"urn:kgrrg:scheme:{quote(concept.scheme)}"
    return {"coding": [{"system": system, "code": concept.value, "display": concept.meaning}]}


def _percent(share: float) -> Json:
    return {"value": round(100 * share, 2), "unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}


def _without_empty(value: Any) -> Any:
    """FHIR allows no null, empty string, empty array or empty object."""
    if isinstance(value, dict):
        members = ((name, _without_empty(member)) for name, member in value.items())
        return {name: member for name, member in members if member not in (None, "", [], {})}
    return [_without_empty(item) for item in value] if isinstance(value, list) else value
