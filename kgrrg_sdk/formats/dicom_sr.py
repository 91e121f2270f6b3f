"""A draft as a DICOM Structured Report in its source study: TID 2000, Basic Diagnostic Imaging Report."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from highdicom import sr
from pydicom.sr.codedict import codes

from kgrrg_sdk.assessment import Finding
from kgrrg_sdk.formats import notices, sr_items
from kgrrg_sdk.formats.codes import (
    BY_READER,
    CALLS,
    CERTAINTY,
    CHEST_X_RAY,
    METHOD,
    PROBABILITY,
    qualifiers,
)
from kgrrg_sdk.formats.dicom_filing import UNCARRIED, Filing, long_string
from kgrrg_sdk.formats.originals import Images
from kgrrg_sdk.formats.sr_content import (
    INFERRED_FROM,
    MODIFIES,
    algorithm_of,
    code_of,
    container,
    observer_of,
    saved_sr,
    with_children,
)
from kgrrg_sdk.formats.sr_items import concept_of
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.report import Report
from kgrrg_sdk.schema import Definition

_SERIES_NUMBER = 9001  # after any that a modality makes
_FINDING, _COMMENT = concept_of(codes.DCM.Finding), concept_of(codes.DCM.Comment)
#: The heading of each, and the name of its text.
_SECTIONS = {
    name: (concept_of(getattr(codes.cid7001, heading)), concept_of(getattr(codes.cid7002, item)))
    for name, heading, item in (
        ("summary", "Summary", "Summary"),
        ("indication", "IndicationsForProcedure", "Request"),
        ("technique", "CurrentProcedureDescriptions", "ProcedureDescription"),
        ("findings", "Findings", "Finding"),
        ("impression", "Impressions", "Impression"),
    )
}


def to_sr(report: Report, images: Images = None, *, replaces: bytes | None = None) -> bytes:
    """The bytes of an Enhanced SR file, marked unverified and preliminary.

    Args:
        report: The draft.
        images: What `Reporter.generate` was given. Needed only if that was not files.
        replaces: An earlier SR of the same study. The new one names it, and follows it in its series.

    Raises:
        InputError: The views are not DICOM, lack their UIDs, or are not those of the report.
    """
    filing = Filing(report, images, _SERIES_NUMBER, replaces)
    with guarded(UNCARRIED):
        root = sr.ContainerContentItem(codes.LN.DiagnosticImagingReport, False, template_id="2000")
        sources = list(_sources(filing))
        outline = with_children(root, container(codes.cid7001.Findings), *sources)  # never empty
        items = sr_items.sequence("ContentSequence", *_items(filing, list(map(sr_items.encoded, sources))))
        return saved_sr(sr.EnhancedSR, filing, outline, "Unverified AI draft", items)


def _items(filing: Filing, sources: Sequence[bytes]) -> Iterator[bytes]:
    report = filing.report
    yield from _opening(*map(report.template.phrase, ("language", "language_name")))
    yield from map(sr_items.encoded, observer_of(report))
    yield _prose("summary", notices.headline(report), f"Priority: {report.priority}.")
    for name, _, text in notices.parts(report):
        yield _findings(filing, text, sources) if name == "findings" else _prose(name, text)
    for finding in notices.coded_findings(report):
        yield from _details(finding, report.schema[finding.name])


@lru_cache(maxsize=16)
def _opening(language: str, language_name: str) -> list[bytes]:
    procedure = sr.CodeContentItem(codes.DCM.ProcedureReported, code_of(CHEST_X_RAY), MODIFIES)
    spoken = sr.LanguageOfContentItemAndDescendants(
        sr.CodedConcept(language, "RFC5646", long_string(language_name))
    )
    return list(map(sr_items.encoded, (procedure, *spoken)))


def _prose(section: str, *paragraphs: str) -> bytes:
    heading, name = _SECTIONS[section]
    return sr_items.container(heading, *(sr_items.text(name, text) for text in paragraphs))


def _sources(filing: Filing) -> Iterator[sr.ContentItem]:
    return (
        sr.ImageContentItem(
            codes.DCM.SourceOfMeasurement,
            image.SOPClassUID,
            image.SOPInstanceUID,
            relationship_type=INFERRED_FROM,
        )
        for image in filing.cited.values()
    )


def _findings(filing: Filing, text: str, sources: Sequence[bytes]) -> bytes:
    report = filing.report
    return sr_items.container(
        _SECTIONS["findings"][0],
        *map(sr_items.encoded, algorithm_of(report)),
        sr_items.text(_FINDING, text) + sr_items.children(*sources),
        *(_coded(f, report.schema[f.name]) for f in notices.coded_findings(report)),
        *(sr_items.text(_COMMENT, line) for line in notices.travelling_notices(report, filing.warnings)),
    )


def _coded(finding: Finding, definition: Definition) -> bytes:
    """Only what is present is a "Finding", so that a reader which collects those cannot miss a negation."""
    item = sr_items.code(
        *((_FINDING, definition.code) if finding.present else (definition.code, CALLS[finding.call]))
    )
    if finding.probability is None or finding.edited:
        return item
    name = CERTAINTY if finding.present else PROBABILITY
    return item + sr_items.children(sr_items.percentage(name, round(100.0 * finding.probability, 2)))


def _details(finding: Finding, definition: Definition) -> Iterator[bytes]:
    """A section for the finding's place, severity and maker, since TID 2002 lets no item have modifiers."""
    if details := qualifiers(finding) | ({METHOD: BY_READER} if finding.edited else {}):
        rows = (definition.code, CALLS[finding.call]), *details.items()
        yield sr_items.container(definition.code, *(sr_items.code(name, value) for name, value in rows))
