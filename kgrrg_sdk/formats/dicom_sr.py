"""A draft as a DICOM Structured Report in its source study: TID 2000, Basic Diagnostic Imaging Report."""

import io
from collections.abc import Iterator, Sequence
from datetime import date

import highdicom
from highdicom import sr
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from kgrrg_sdk.errors import InputError, StudyError
from kgrrg_sdk.findings.schema import Concept, Definition
from kgrrg_sdk.formats.codes import CERTAINTY, CHEST_X_RAY, NOT_DETECTED, concept_of
from kgrrg_sdk.formats.notices import NOTICE, marked_text, printable, shown_findings, travelling_notices
from kgrrg_sdk.formats.originals import Identity, Images, identity_in, originals_of
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import text_of
from kgrrg_sdk.report import Finding, Report

_MAKER = "kgrrg"
_SERIES_NUMBER = 9001  # after any that a modality makes
_PLACE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_CONTAINS, _INFERRED_FROM = sr.RelationshipTypeValues.CONTAINS, sr.RelationshipTypeValues.INFERRED_FROM


def to_sr(report: Report, images: Images = None, *, replaces: bytes | None = None) -> bytes:
    """The bytes of an Enhanced SR file, marked unverified and preliminary.

    Args:
        report: The draft.
        images: What `Reporter.generate` was given. Needed only if that was not files.
        replaces: An earlier SR of the same study. The new one names it, and follows it in its series.

    Raises:
        InputError: The views are not DICOM, lack their UIDs, or are not those of the report.
    """
    headers = [original.tags for original in originals_of(report, images)]
    identity, earlier = identity_in(headers), None if replaces is None else _earlier(replaces, report)
    # A series has one patient, so a corrected one starts another.
    follows = (
        earlier
        if earlier and (earlier.PatientID, earlier.PatientName) == (identity.id, identity.name)
        else None
    )
    with guarded("the DICOM header cannot be carried into an SR"):
        evidence = [
            _as_evidence(view.source, header, identity)
            for view, header in zip(report.views, headers, strict=True)
        ]
        model = _long_string(report.model)
        document = sr.EnhancedSR(
            evidence=evidence,
            content=_content(report, evidence),
            series_instance_uid=follows.SeriesInstanceUID if follows else generate_uid(None),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=generate_uid(None),
            instance_number=follows.InstanceNumber + 1 if follows else 1,
            manufacturer=_MAKER,
            manufacturer_model_name=_MAKER,
            software_versions=report.sdk_version,
            series_description="Unverified AI draft",
            specific_character_set="ISO_IR 192",
            previous_versions=[earlier] if earlier else None,
            contributing_equipment=[
                highdicom.ContributingEquipment(
                    _MAKER,
                    codes.DCM.ProcessingEquipment,
                    manufacturer_model_name=model,
                    software_versions=[report.sdk_version, report.bundle_hash],
                )
            ],
        )
        if (
            _overflows_in_utf_8(identity)
            and headers[0]
            and (theirs := headers[0].get("SpecificCharacterSet"))
        ):
            document.SpecificCharacterSet = theirs
        document.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _earlier(content: bytes, report: Report) -> Dataset:
    file = io.BytesIO(content)
    try:
        with guarded("it cannot be read"):
            earlier = dcmread(file)
            is_ours = earlier.Modality == "SR" and earlier.Manufacturer == _MAKER
    except InputError:
        is_ours = False
    if not is_ours:
        raise ValueError("replaces takes the bytes of an SR that kgrrg made")
    if text_of(earlier, "StudyInstanceUID") != report.study_uid:
        raise StudyError("an SR can replace only one of the same study")
    return earlier


def _overflows_in_utf_8(who: Identity) -> bool:
    """DICOM's limits are in characters, but many readers count bytes."""
    limits = {64: (who.name, who.referrer, who.id, who.issuer), 16: (who.accession, who.study_id)}
    return any(len(text) <= most < len(text.encode()) for most, texts in limits.items() for text in texts)


def _as_evidence(source: str, header: Dataset | None, identity: Identity) -> Dataset:
    """Only what places the SR, so that a fault elsewhere in the image's header is not copied."""
    if header is None:
        raise StudyError(f"{source}: an SR belongs in a DICOM study, and this image is not DICOM")
    evidence = Dataset()
    for keyword in _PLACE:
        if not (value := text_of(header, keyword)):
            raise StudyError(f"{source}: the image has no {keyword}, so an SR cannot refer to it")
        setattr(evidence, keyword, value)
    evidence.PatientName, evidence.PatientID = identity.name, identity.id
    evidence.PatientBirthDate, evidence.PatientSex = _date(identity.born), identity.sex
    evidence.StudyDate, evidence.StudyTime = _date(identity.study_date), identity.study_time or None
    evidence.AccessionNumber, evidence.StudyID = identity.accession, identity.study_id
    evidence.ReferringPhysicianName = identity.referrer
    if identity.issuer:
        evidence.IssuerOfPatientID = identity.issuer
    return evidence


def _content(report: Report, evidence: Sequence[Dataset]) -> sr.ContentItem:
    observer = sr.DeviceObserverIdentifyingAttributes(
        uid=f"2.25.{int(report.bundle_hash[:32], 16)}",
        manufacturer_name=_MAKER,
        model_name=printable(report.model),
    )
    return _with(
        sr.ContainerContentItem(codes.LN.DiagnosticImagingReport, False, template_id="2000"),
        sr.CodeContentItem(
            codes.DCM.ProcedureReported, _code(CHEST_X_RAY), sr.RelationshipTypeValues.HAS_CONCEPT_MOD
        ),
        *sr.LanguageOfContentItemAndDescendants(sr.CodedConcept("en", "RFC5646", "English")),
        *sr.ObserverContext(codes.DCM.Device, observer),
        _section(codes.cid7001.Summary, sr.TextContentItem(codes.cid7002.Summary, NOTICE, _CONTAINS)),
        _section(
            codes.cid7001.Findings,
            _with(
                sr.TextContentItem(codes.DCM.Finding, marked_text(report), _CONTAINS), *_references(evidence)
            ),
            *(
                _coded(finding, report.schema[finding.name])
                for finding in shown_findings(report)
                if finding.assessed
            ),
            *(
                sr.TextContentItem(codes.DCM.Comment, notice, _CONTAINS)
                for notice in travelling_notices(report)
            ),
        ),
    )


def _coded(finding: Finding, definition: Definition) -> sr.ContentItem:
    """Only what is present is a "Finding", so that a reader which collects those cannot miss a negation."""
    concept = _code(concept_of(definition))
    name, value = (codes.DCM.Finding, concept) if finding.present else (concept, _code(NOT_DETECTED))
    percent = round(100 * finding.probability, 2)
    return _with(
        sr.CodeContentItem(name, value, _CONTAINS),
        sr.NumContentItem(_code(CERTAINTY), percent, codes.UCUM.Percent, relationship_type=_INFERRED_FROM),
    )


def _code(concept: Concept) -> Code:
    return Code(concept.value, concept.scheme, _long_string(concept.meaning))


def _references(evidence: Sequence[Dataset]) -> Iterator[sr.ContentItem]:
    for image in evidence:
        yield sr.ImageContentItem(
            codes.DCM.SourceOfMeasurement,
            image.SOPClassUID,
            image.SOPInstanceUID,
            relationship_type=_INFERRED_FROM,
        )


def _section(heading: Code, *items: sr.ContentItem) -> sr.ContentItem:
    return _with(sr.ContainerContentItem(heading, False, relationship_type=_CONTAINS), *items)


def _with(parent: sr.ContentItem, *children: sr.ContentItem) -> sr.ContentItem:
    parent.ContentSequence = sr.ContentSequence(children)
    return parent


def _date(day: date | None) -> str | None:
    return f"{day:%Y%m%d}" if day else None


def _long_string(text: str) -> str:
    return printable(text).replace("\\", "/").encode()[:64].decode(errors="ignore")
