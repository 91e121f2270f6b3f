"""A draft as a DICOM Structured Report in its source study: TID 2000, Basic Diagnostic Imaging Report."""

import io
import uuid
from collections.abc import Iterator, Sequence
from datetime import date

import highdicom
from highdicom import sr
from pydicom import DataElement, Dataset, dcmread
from pydicom.config import IGNORE
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from kgrrg_sdk.errors import InputError, StudyError
from kgrrg_sdk.findings.schema import Concept, Definition
from kgrrg_sdk.formats.codes import CERTAINTY, CHEST_X_RAY, NOT_DETECTED, concept_of
from kgrrg_sdk.formats.header_faults import is_uid, stored_bytes, undecodable_tags, undecodable_warning
from kgrrg_sdk.formats.notices import NOTICE, marked_text, printable, shown_findings, travelling_notices
from kgrrg_sdk.formats.originals import Identity, Images, identity_in, originals_of
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import WRITTEN_TAGS, text_of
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
    undecodable = undecodable_tags(headers)
    warnings = undecodable_warning(list(undecodable), "the bytes are passed on as they came")
    # A series has one patient, so a corrected one starts another.
    follows = (
        earlier
        if earlier and (earlier.PatientID, earlier.PatientName) == (identity.id, identity.name)
        else None
    )
    with guarded("the DICOM header cannot be carried into an SR"):
        places = [_place_of(view.source, header) for view, header in zip(report.views, headers, strict=True)]
        warnings += _uid_warnings(report, places)
        cited = [place for place in places if all(is_uid(element.value) for element in place)]
        study = _study_record(_valid_uid(places[0].StudyInstanceUID), identity)
        model = _long_string(report.model)
        document = sr.EnhancedSR(
            evidence=[study, *cited],
            content=_content(report, cited, warnings),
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
        _drop_from_evidence(document, study)
        if undecodable:
            _take_text_as_stored(document, next(iter(undecodable.values())))
        elif _overflows_in_utf_8(identity) and headers[0] and headers[0].get("SpecificCharacterSet"):
            _take_text_as_stored(document, headers[0])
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
    if not report.study_uid or _valid_uid(text_of(earlier, "StudyInstanceUID")) != _valid_uid(
        report.study_uid
    ):
        raise StudyError("an SR can replace only one of the same study")
    return earlier


def _overflows_in_utf_8(who: Identity) -> bool:
    """DICOM's limits are in characters, but many readers count bytes."""
    limits = {64: (who.name, who.referrer, who.id, who.issuer), 16: (who.accession, who.study_id)}
    return any(len(text) <= most < len(text.encode()) for most, texts in limits.items() for text in texts)


def _take_text_as_stored(document: Dataset, header: Dataset) -> None:
    """Give `document` the character set of `header`, and its names and ids byte for byte. The rest is ASCII."""
    for element in document.iterall():
        if element.VR in CUSTOMIZABLE_CHARSET_VR and element.VM == 1 and not str(element.value).isascii():
            plain = str(element.value).replace("°", " degrees").replace("×", "x")
            element.value = plain.encode("ascii", "replace").decode()
    del document.SpecificCharacterSet
    if theirs := header.get("SpecificCharacterSet"):
        document.SpecificCharacterSet = theirs
    for keyword in WRITTEN_TAGS:
        if text := text_of(header, keyword):
            stored = stored_bytes(header, keyword)
            is_plain = text.isascii() and text.isprintable()
            setattr(document, keyword, text if is_plain else stored or text.replace("\ufffd", "?"))


def _valid_uid(uid: str) -> str:
    """`uid`, or if DICOM does not allow it, one that stands for it each time."""
    return uid if is_uid(uid) else f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, uid).int}"


def _uid_warnings(report: Report, places: Sequence[Dataset]) -> Iterator[str]:
    for view, place in zip(report.views, places, strict=True):
        if invalid := [element.keyword for element in place if not is_uid(element.value)]:
            filed = ", and is filed under a study UID of its own" * ("StudyInstanceUID" in invalid)
            yield f"{view.source}: has no valid {' or '.join(invalid)}, so this SR does not refer to it{filed}"


def _place_of(source: str, header: Dataset | None) -> Dataset:
    """The UIDs by which an SR refers to an image, and no more, so that no other fault of its header is copied."""
    if header is None:
        raise StudyError(f"{source}: an SR belongs in a DICOM study, and this image is not DICOM")
    place = Dataset()
    for keyword in _PLACE:
        if not (value := text_of(header, keyword)):
            raise StudyError(f"{source}: the image has no {keyword}, so an SR cannot refer to it")
        place.add(DataElement(keyword, "UI", value, validation_mode=IGNORE))
    return place


def _study_record(study_uid: str, identity: Identity) -> Dataset:
    """The patient and study, as an image for highdicom to copy them from. It would fail on a private SOP class."""
    record = Dataset()
    record.StudyInstanceUID, record.SOPClassUID = study_uid, SecondaryCaptureImageStorage
    record.SeriesInstanceUID, record.SOPInstanceUID = generate_uid(None), generate_uid(None)
    record.PatientName, record.PatientID = identity.name, identity.id
    record.PatientBirthDate, record.PatientSex = _date(identity.born), identity.sex
    record.StudyDate, record.StudyTime = _date(identity.study_date), identity.study_time or None
    record.AccessionNumber, record.StudyID = identity.accession, identity.study_id
    record.ReferringPhysicianName = identity.referrer
    if identity.issuer:
        record.IssuerOfPatientID = identity.issuer
    return record


def _drop_from_evidence(document: Dataset, record: Dataset) -> None:
    for keyword in ("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"):
        for study in document.get(keyword, []):
            study.ReferencedSeriesSequence = [
                series
                for series in study.ReferencedSeriesSequence
                if series.SeriesInstanceUID != record.SeriesInstanceUID
            ]
            if not study.ReferencedSeriesSequence:
                del document[keyword]


def _content(report: Report, evidence: Sequence[Dataset], warnings: Sequence[str]) -> sr.ContentItem:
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
                for notice in travelling_notices(report, warnings)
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
    if children:
        parent.ContentSequence = sr.ContentSequence(children)
    return parent


def _date(day: date | None) -> str | None:
    return f"{day:%Y%m%d}" if day else None


def _long_string(text: str) -> str:
    return printable(text).replace("\\", "/").encode()[:64].decode(errors="ignore")
