"""What our two Structured Reports share."""

from highdicom import sr
from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from kgrrg_sdk.formats.dicom_filing import UTF_8, Filing, device_uid, long_string
from kgrrg_sdk.formats.notices import lines_of, printable
from kgrrg_sdk.imaging.header import MAKER
from kgrrg_sdk.report import Report
from kgrrg_sdk.schema import Concept

CONTAINS, INFERRED_FROM = sr.RelationshipTypeValues.CONTAINS, sr.RelationshipTypeValues.INFERRED_FROM
MODIFIES = sr.RelationshipTypeValues.HAS_CONCEPT_MOD


def saved_sr(
    kind: type[sr.EnhancedSR | sr.ComprehensiveSR],
    filing: Filing,
    content: Dataset,
    description: str,
    items: RawDataElement | None = None,
) -> bytes:
    """The file, marked unverified and preliminary.

    `items` replace those of `content`, which then need only cite the same images. highdicom copies all that it is
    given and searches it three times, which takes longer than drafting.
    """
    document = kind(
        evidence=[filing.study, *filing.cited.values()],
        content=content,
        requested_procedures=filing.request(),
        previous_versions=[filing.earlier] if filing.earlier else None,
        **filing.series(description),
    )
    if items:
        # Or pydicom would parse them, only to write the same bytes.
        document.set_original_encoding(False, True, convert_encodings(UTF_8))
        document[items.tag] = items
    _drop_from_evidence(document, filing.study)
    return filing.saved(document)


def observer_of(report: Report) -> sr.ObserverContext:
    """Whatever made the findings, as a device."""
    whose = report.assessment.findings_by
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=device_uid(report),
        manufacturer_name=None if whose else MAKER,
        model_name=printable(report.findings_by),
    )
    return sr.ObserverContext(codes.DCM.Device, device)


def algorithm_of(report: Report) -> sr.AlgorithmIdentification:
    """TID 4019, for whatever made the findings. A vendor tells us no version, which the template requires."""
    if whose := report.assessment.findings_by:
        return sr.AlgorithmIdentification(printable(whose), "unknown")
    return sr.AlgorithmIdentification(
        printable(report.model), report.bundle_hash, [f"{report.operating_point} thresholds"]
    )


def code_of(concept: Concept) -> Code:
    """In pydicom's form."""
    return Code(concept.value, concept.scheme, long_string(concept.meaning))


def text_item(name: Code, text: str) -> sr.ContentItem:
    """Some prose."""
    return sr.TextContentItem(name, dicom_lines(text), CONTAINS)


def dicom_lines(text: str) -> str:
    """DICOM ends a line with CR LF."""
    return lines_of(text).replace("\n", "\r\n")


def container(heading: Code, *items: sr.ContentItem) -> sr.ContentItem:
    """A section."""
    return with_children(sr.ContainerContentItem(heading, False, relationship_type=CONTAINS), *items)


def with_children(parent: sr.ContentItem, *children: sr.ContentItem) -> sr.ContentItem:
    """`parent`."""
    if children:
        parent.ContentSequence = sr.ContentSequence(children)
    return parent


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
