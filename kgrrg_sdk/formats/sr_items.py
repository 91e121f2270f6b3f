"""An SR's content items as bytes, in explicit VR and UTF-8.

Building and writing a tree of data sets takes longer than drafting, and holds Python's lock. So pydicom encodes each
part that reports share once, and only their joining is done here.
"""

from functools import lru_cache

from highdicom import sr
from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.tag import ItemTag, Tag

from kgrrg_sdk.formats.dicom_filing import UTF_8
from kgrrg_sdk.formats.sr_content import CONTAINS, INFERRED_FROM, code_of, dicom_lines
from kgrrg_sdk.schema import Concept

_ITEM = ItemTag.group.to_bytes(2, "little") + ItemTag.element.to_bytes(2, "little")


def encoded(item: Dataset) -> bytes:
    """One that highdicom has made."""
    return _written(*item)


def container(heading: Concept, *items: bytes) -> bytes:
    """A section."""
    return _start(CONTAINS, "CONTAINER", heading) + _SEPARATE + children(*items)


def text(name: Concept, value: str) -> bytes:
    """Text is never remembered, since it may be of a patient."""
    return _start(CONTAINS, "TEXT", name) + _written(_element("TextValue", dicom_lines(value)))


@lru_cache(maxsize=1024)
def code(name: Concept, value: Concept) -> bytes:
    """A coded answer."""
    return encoded(sr.CodeContentItem(code_of(name), code_of(value), CONTAINS))


def percentage(name: Concept, value: float) -> bytes:
    """What the item above it is inferred from."""
    number = _written(_element("FloatingPointValue", value), _element("NumericValue", str(value)))
    return _start(INFERRED_FROM, "NUM", name) + _written(sequence("MeasuredValueSequence", _PERCENT + number))


def children(*items: bytes) -> bytes:
    """The last element of any item, so it follows that item's bytes."""
    return _written(sequence("ContentSequence", *items)) if items else b""


def sequence(keyword: str, *items: bytes) -> RawDataElement:
    """Of encoded items."""
    value = b"".join(_ITEM + len(item).to_bytes(4, "little") + item for item in items)
    return RawDataElement(Tag(keyword), "SQ", len(value), value, 0, False, True)


def concept_of(code: Code) -> Concept:
    """Unlike a `Code`, it is equal only to one with the same meaning."""
    return Concept(code.value, code.scheme_designator, code.meaning)


@lru_cache(maxsize=1024)
def _start(relationship: sr.RelationshipTypeValues, kind: str, name: Concept) -> bytes:
    return _written(
        _element("RelationshipType", relationship.value),
        _element("ValueType", kind),
        _element("ConceptNameCodeSequence", [sr.CodedConcept.from_code(code_of(name))]),
    )


def _element(keyword: str, value: object) -> DataElement:
    return DataElement(keyword, dictionary_VR(keyword), value)


def _written(*elements: DataElement | RawDataElement) -> bytes:
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    for element in elements:
        write_data_element(file, element, UTF_8)
    return file.getvalue()


_SEPARATE = _written(_element("ContinuityOfContent", "SEPARATE"))
_PERCENT = _written(_element("MeasurementUnitsCodeSequence", [sr.CodedConcept.from_code(codes.UCUM.Percent)]))
