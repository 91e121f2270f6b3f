"""The few DICOM tags that drafting needs, read so that a bad one never blocks the pixels."""

import hashlib
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

from kgrrg_sdk.imaging.variants import Kind, Variant, read_variants

_AGE = re.compile(r"0*(\d{1,3}) ?([DWMY]?)")
_YEARS_IN = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1.0, "": 1.0}
_DATE = re.compile(r"(?:19|20)\d{6}")
_LATERAL = re.compile(r"^(?!.*DEC).*LAT|^[LR]L$")  # A lateral decubitus is a frontal view.
_FRONTAL = re.compile(r"\b(?:PA|AP)\b")
_CHEST_WORDS = ("CHEST", "THORAX", "LUNG", "CXR")
_HUMAN = re.compile(r"HUMAN|HOMO")

#: The manufacturer of the DICOM objects that we write.
MAKER = "kgrrg"
#: The tags of a study's identity that are in the image's own character set.
WRITTEN_TAGS = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "AccessionNumber",
    "StudyID",
    "ReferringPhysicianName",
)


@dataclass(frozen=True)
class Header:
    """What an image's tags say of its study, patient and view. A picture file or an array has the empty one."""

    study_uid: str | None = None
    instance_uid: str | None = None
    # Digests, which tell patients apart without keeping who they are.
    patient_id: str | None = field(default=None, repr=False)
    patient_issuer: str | None = field(default=None, repr=False)
    patient_name: str | None = field(default=None, repr=False)
    patient_birth: str | None = field(default=None, repr=False)
    patient_sex: str | None = field(default=None, repr=False)
    modality: str = ""
    body_part: str = ""
    tagged_view: str | None = None
    view_position: str = ""
    variants: tuple[Variant, ...] = ()
    for_processing: bool = False
    derived: bool = False
    is_animal: bool = False
    age_years: float | None = field(default=None, repr=False)
    acquired: str = field(default="", repr=False)
    indication: str = field(default="", repr=False)

    @property
    def names_other_part(self) -> bool:
        """Whether BodyPartExamined is given, and is not the chest."""
        return bool(self.body_part) and not any(word in self.body_part for word in _CHEST_WORDS)

    def tags_saying(self, *kinds: Kind) -> tuple[Variant, ...]:
        """Those that call the image one of `kinds`."""
        return tuple(variant for variant in self.variants if variant.kind in kinds)


def read_header(dataset: Dataset) -> Header:
    """Summarise `dataset`."""
    position, species = code_of(dataset, "ViewPosition"), code_of(dataset, "PatientSpeciesDescription")
    name = re.sub(r"[\W_]+", " ", text_of(dataset, "PatientName")).strip().upper()
    return Header(
        study_uid=text_of(dataset, "StudyInstanceUID") or None,
        instance_uid=text_of(dataset, "SOPInstanceUID") or None,
        patient_id=_digest(text_of(dataset, "PatientID")),
        patient_issuer=_digest(code_of(dataset, "IssuerOfPatientID")),
        patient_name=_digest(name),
        patient_birth=_digest(re.sub(r"\D", "", text_of(dataset, "PatientBirthDate")).lstrip("0")),
        patient_sex=_digest(sex if (sex := code_of(dataset, "PatientSex")) in ("F", "M") else ""),
        modality=code_of(dataset, "Modality"),
        body_part=code_of(dataset, "BodyPartExamined"),
        tagged_view="lateral"
        if _LATERAL.search(position)
        else "frontal"
        if _FRONTAL.search(position)
        else None,
        view_position=position,
        variants=read_variants(dataset),
        for_processing=code_of(dataset, "PresentationIntentType") == "FOR PROCESSING",
        derived=code_of(dataset, "ImageType") == "DERIVED",
        is_animal=bool(species) and not _HUMAN.search(species),
        age_years=_age_years(dataset),
        acquired=_acquired(dataset),
        indication=_indication(dataset),
    )


def text_of(dataset: Dataset, keyword: str) -> str:
    """A tag's whole text, or "" if it is absent or malformed. It may name the patient."""
    # DICOM splits text at a backslash, though people type one in identifiers.
    values = _values(_copy_of(dataset, keyword), keyword)
    return "\\".join(str(value) for value in values if value is not None).strip(" \0")


def item_of(dataset: Dataset, keyword: str) -> Dataset:
    """A sequence's first item, or an empty one if it is absent or malformed."""
    with suppress(Exception):
        if isinstance(item := dataset[keyword].value[0], Dataset):
            return item
    return Dataset()


def code_of(dataset: Dataset, keyword: str) -> str:
    """A code string's first value, cut to the characters and length that are safe to show."""
    return re.sub(r"[^A-Z0-9_ ]", "", text_of(dataset, keyword).partition("\\")[0].upper())[:16]


def number_of(dataset: Dataset, keyword: str) -> float | None:
    """A tag's first value, or None if it is absent, empty or no finite number."""
    with suppress(TypeError, ValueError, IndexError):
        number = float(_values(dataset, keyword)[0])
        return number if math.isfinite(number) else None
    return None


def _copy_of(dataset: Dataset, keyword: str) -> Dataset:
    """Where a tag can be decoded and leave its stored bytes in `dataset`, since decoding may lose some."""
    stored = dataset.get_item(keyword, keep_deferred=True) if keyword in WRITTEN_TAGS else None
    if not (isinstance(stored, RawDataElement) and stored.value):
        return dataset
    copy = Dataset({stored.tag: stored})
    copy.set_original_encoding(*dataset.original_encoding, dataset.original_character_set)
    return copy


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    # pydicom converts a value on first use, and a malformed one can raise anything.
    with suppress(Exception):
        # pydicom is slow to say that a keyword is not there, and most are not.
        value = dataset.get(keyword) if tag_for_keyword(keyword) in dataset.keys() else None  # noqa: SIM118
        return list(value) if isinstance(value, MultiValue | list) else [value]
    return []


def _digest(text: str) -> str | None:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] if text else None


def _age_years(dataset: Dataset) -> float | None:
    # Anonymisers write an age of zero years, or a birth on the day of the study, for "unknown".
    if (age := _AGE.fullmatch(code_of(dataset, "PatientAge"))) and (int(age[1]) or age[2] not in "Y"):
        return int(age[1]) * _YEARS_IN[age[2]]
    born, seen = text_of(dataset, "PatientBirthDate"), text_of(dataset, "StudyDate")
    if _DATE.fullmatch(born) and _DATE.fullmatch(seen) and born < seen:
        return (int(seen) - int(born)) // 10_000
    return None


def _indication(dataset: Dataset) -> str:
    reason, request = "ReasonForTheRequestedProcedure", item_of(dataset, "RequestAttributesSequence")
    return text_of(request, reason) or text_of(dataset, reason) or text_of(dataset, "ReasonForStudy")


def _acquired(dataset: Dataset) -> str:
    for kind in ("Acquisition", "Content"):
        if time := text_of(dataset, f"{kind}Time"):
            return (text_of(dataset, f"{kind}Date") or text_of(dataset, "StudyDate")) + time
    return text_of(dataset, "AcquisitionDateTime")
