"""What files a DICOM object that we write in its source study: the patient, the order and the images."""

import hashlib
import io
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from datetime import date
from typing import Any

import highdicom
from pydicom import DataElement, Dataset, dcmread
from pydicom.charset import convert_encodings, decode_bytes, default_encoding, encode_string
from pydicom.config import IGNORE
from pydicom.sr.codedict import codes
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, TEXT_VR_DELIMS

from kgrrg_sdk.errors import InputError, StudyError
from kgrrg_sdk.formats.header_faults import is_uid, stored_bytes, undecodable_tags, undecodable_warning
from kgrrg_sdk.formats.notices import printable
from kgrrg_sdk.formats.originals import (
    Authority,
    Identity,
    Images,
    Order,
    identity_in,
    order_in,
    originals_of,
)
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.header import MAKER, WRITTEN_TAGS, text_of
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.report import Report

#: For `guarded`, around all that copies from a header.
UNCARRIED = "the DICOM header cannot be carried into a new object"
UTF_8 = "ISO_IR 192"

_IN_ASCII = {"°": " degrees", "×": "x"}
_PLACE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


class Filing:
    """The place of one new object. `replaces` is an earlier one of the same `series_number`.

    Raises:
        InputError: The views are not DICOM, lack their UIDs, or are not those of the report.
    """

    def __init__(self, report: Report, images: Images, series_number: int, replaces: bytes | None) -> None:
        self.originals = originals_of(report, images)
        self.report, self._series_number = report, series_number
        self._headers = [original.tags for original in self.originals]
        self._identity, self._undecodable = identity_in(self._headers), undecodable_tags(self._headers)
        self.order = order_in(self._headers)
        self.earlier = None if replaces is None else _earlier(replaces, report, series_number)
        with guarded(UNCARRIED):
            places = [
                _place_of(view.source, tags) for view, tags in zip(report.views, self._headers, strict=True)
            ]
            self.warnings = undecodable_warning(
                list(self._undecodable), "the bytes are passed on as they came"
            )
            self.warnings += _uid_warnings(report, places)
            #: The UIDs of each view that can be referred to, by its place among the views.
            self.cited = {row: at for row, at in enumerate(places) if all(is_uid(tag.value) for tag in at)}
            self.study = _study_record(_valid_uid(places[0].StudyInstanceUID), self._identity, self.order)

    def series(self, description: str) -> dict[str, Any]:
        """What highdicom needs to know of any new object."""
        earlier, who = self.earlier, self._identity
        # A series has one patient, so a corrected one starts another.
        follows = (
            earlier
            if earlier
            and (text_of(earlier, "PatientID"), text_of(earlier, "PatientName")) == (who.id, who.name)
            else None
        )
        return {
            "series_instance_uid": follows.SeriesInstanceUID if follows else generate_uid(None),
            "series_number": self._series_number,
            "series_description": description,
            "sop_instance_uid": generate_uid(None),
            "instance_number": follows.InstanceNumber + 1 if follows else 1,
            "manufacturer": MAKER,
            "manufacturer_model_name": MAKER,
            "software_versions": self.report.sdk_version,
            "specific_character_set": UTF_8,
            "contributing_equipment": [_equipment(self.report)],
        }

    def request(self) -> list[Dataset] | None:
        """An SR's ReferencedRequestSequence, if the images name an order."""
        order, request = self.order, Dataset()
        if not (self._identity.accession or order.procedure_id or order.placer or order.filler):
            return None
        for keyword in ("StudyInstanceUID", "AccessionNumber", "IssuerOfAccessionNumberSequence"):
            if keyword in self.study:
                setattr(request, keyword, self.study[keyword].value)
        request.PlacerOrderNumberImagingServiceRequest = _whole(order.placer, 64)
        request.FillerOrderNumberImagingServiceRequest = _whole(order.filler, 64)
        request.RequestedProcedureID = _whole(order.procedure_id, 16)
        request.RequestedProcedureDescription = long_string(order.procedure)
        request.ReferencedStudySequence, request.RequestedProcedureCodeSequence = [], []
        return [request]

    def saved(self, document: Dataset) -> bytes:
        """The bytes of its file, with the patient's names and ids as the images have them."""
        for keyword in ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence"):
            if keyword in self.study:
                document[keyword] = self.study[keyword]
        document.PatientName, document.ReferringPhysicianName = self._identity.name, self._identity.referrer
        first = self._headers[0]
        if self._undecodable:
            _take_text_as_stored(document, next(iter(self._undecodable.values())))
        elif _overflows_in_utf_8(self._identity) and first and first.get("SpecificCharacterSet"):
            _take_text_as_stored(document, first, convert_encodings(first.SpecificCharacterSet))
        document.save_as(file := io.BytesIO(), enforce_file_format=True)
        return file.getvalue()


def long_string(text: str) -> str:
    """What fits DICOM's LO."""
    return printable(text).replace("\\", "/").encode()[:64].decode(errors="ignore")


def device_uid(report: Report) -> str:
    """Stands for whatever made the findings."""
    whose = report.assessment.findings_by
    digest = hashlib.sha256(whose.encode(errors="replace")).hexdigest() if whose else report.bundle_hash
    return f"2.25.{int(digest[:32], 16)}"


def _whole(identifier: str, most_bytes: int) -> str:
    """Cut short, it could be another order's."""
    return identifier if len(identifier.encode()) <= most_bytes else ""


def _equipment(report: Report) -> Dataset:
    equipment = highdicom.ContributingEquipment(
        MAKER,
        codes.DCM.ProcessingEquipment,
        manufacturer_model_name=long_string(report.findings_by),
        software_versions=list(filter(None, (report.sdk_version, report.bundle_hash))),
    )
    equipment.DeviceUID = device_uid(report)
    return equipment


def _earlier(content: bytes, report: Report, series_number: int) -> Dataset:
    try:
        with guarded("it cannot be read"):
            earlier = dcmread(io.BytesIO(content), stop_before_pixels=True)
            is_ours = (earlier.Manufacturer, earlier.SeriesNumber) == (MAKER, series_number)
    except InputError:
        is_ours = False
    if not is_ours:
        raise ValueError(
            "replaces takes the bytes of an SR that kgrrg made, or of a key image, of the same kind"
        )
    if not report.study_uid or _valid_uid(text_of(earlier, "StudyInstanceUID")) != _valid_uid(
        report.study_uid
    ):
        raise StudyError("an object can replace only one of the same study")
    return earlier


def _overflows_in_utf_8(who: Identity) -> bool:
    """DICOM's limits are in characters, but many readers count bytes."""
    limits = {64: (who.name, who.referrer, who.id, who.issuer), 16: (who.accession, who.study_id)}
    return any(len(text) <= most < len(text.encode()) for most, texts in limits.items() for text in texts)


def _take_text_as_stored(document: Dataset, header: Dataset, encodings: Sequence[str] = ()) -> None:
    """Give `document` the character set of `header`, and its names and ids byte for byte.

    Other text keeps ASCII, and what those `encodings` can hold.
    """
    for element in document.iterall():
        if element.VR in CUSTOMIZABLE_CHARSET_VR and element.VM == 1 and not str(element.value).isascii():
            text = str(element.value)
            text = text if _holds(encodings, "°") else re.sub(" ?°(?=[CF])", "° ", text)
            element.value = "".join(
                own if _holds(encodings, own) else _IN_ASCII.get(own, "?") for own in text
            )
    del document.SpecificCharacterSet
    if theirs := header.get("SpecificCharacterSet"):
        document.SpecificCharacterSet = theirs
    for keyword in WRITTEN_TAGS:
        if text := text_of(header, keyword):
            stored = stored_bytes(header, keyword)
            is_plain = text.isascii() and text.isprintable()
            setattr(document, keyword, text if is_plain else stored or text.replace("\ufffd", "?"))
    for request in document.get("ReferencedRequestSequence", []):
        request.AccessionNumber = document.AccessionNumber


def _holds(encodings: Sequence[str], letter: str) -> bool:
    # Where a set starts from ASCII, pydicom would write Latin-1.
    if letter.isascii() or not encodings or (encodings[0] == default_encoding and letter <= "\xff"):
        return letter.isascii()
    try:
        return decode_bytes(encode_string(letter, encodings), encodings, TEXT_VR_DELIMS) == letter
    except UnicodeError:
        return False


def _valid_uid(uid: str) -> str:
    """`uid`, or if DICOM does not allow it, one that stands for it each time."""
    return uid if is_uid(uid) else f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, uid).int}"


def _uid_warnings(report: Report, places: Sequence[Dataset]) -> Iterator[str]:
    for view, place in zip(report.views, places, strict=True):
        if invalid := [element.keyword for element in place if not is_uid(element.value)]:
            filed = ", and is filed under a study UID of its own" * ("StudyInstanceUID" in invalid)
            yield f"{view.source}: has no valid {' or '.join(invalid)}, so this SR does not refer to it{filed}"


def _place_of(source: str, header: Dataset | None) -> Dataset:
    """The UIDs by which an object refers to an image, and no more, so that no other fault of its header is copied."""
    if header is None:
        raise StudyError(
            Notice("not_dicom", f"{source}: an SR belongs in a DICOM study, and this image is not DICOM")
        )
    place = Dataset()
    for keyword in _PLACE:
        if not (value := text_of(header, keyword)):
            raise StudyError(
                Notice("not_dicom", f"{source}: the image has no {keyword}, so an SR cannot refer to it")
            )
        place.add(DataElement(keyword, "UI", value, validation_mode=IGNORE))
    return place


def _study_record(study_uid: str, identity: Identity, order: Order) -> Dataset:
    """The patient and study, as an image for highdicom to copy them from. It would fail on a private SOP class."""
    record = Dataset()
    record.StudyInstanceUID, record.SOPClassUID = study_uid, SecondaryCaptureImageStorage
    record.SeriesInstanceUID, record.SOPInstanceUID = generate_uid(None), generate_uid(None)
    record.PatientID = identity.id
    record.PatientBirthDate, record.PatientSex = _date(identity.born), identity.sex
    record.StudyDate, record.StudyTime = _date(identity.study_date), identity.study_time or None
    record.AccessionNumber, record.StudyID = identity.accession, identity.study_id
    record.PatientName = record.ReferringPhysicianName = ""  # `saved` adds them; highdicom takes no backslash
    optional = {
        "IssuerOfPatientID": identity.issuer,
        "IssuerOfPatientIDQualifiersSequence": _issuer(replace(order.patient_issuer, local="")),
        "IssuerOfAccessionNumberSequence": _issuer(order.accession_issuer),
        "StudyDescription": long_string(order.description),
    }
    return _with_given(record, optional.items())


def _issuer(authority: Authority) -> list[Dataset]:
    keywords = "LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType"
    item = _with_given(Dataset(), zip(keywords, astuple(authority), strict=True))
    return [item] if item else []


def _with_given(dataset: Dataset, tags: Iterable[tuple[str, object]]) -> Dataset:
    for keyword, value in tags:
        if value:
            setattr(dataset, keyword, value)
    return dataset


def _date(day: date | None) -> str | None:
    return f"{day:%Y%m%d}" if day else None
