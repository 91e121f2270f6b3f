"""A draft for a person to read, with the notices around it."""

import textwrap

from kgrrg_sdk.formats import notices
from kgrrg_sdk.formats.notices import MARK, printable, spoken
from kgrrg_sdk.report import Finding, Outcome, Report

_WIDTH = 88
_SHOWN_EVIDENCE = 5


def to_text(result: Report | Outcome) -> str:
    """The draft, or the reason that there is none."""
    if isinstance(result, Outcome):
        return to_text(result.report) if result.report else printable(f"{result.status}: {result.reason}")
    neighbours = result.evidence.neighbours[:_SHOWN_EVIDENCE]
    triplets = result.evidence.triplets[:_SHOWN_EVIDENCE]
    sections = {
        "Images": [printable(f"{view.source} ({view.projection})") for view in result.views],
        "Warnings": [printable(f"! {warning}") for warning in result.warnings],
        "Draft": _wrapped(notices.marked_text(result)),
        f"Findings ({result.operating_point} thresholds)": [
            _finding_line(f, result.schema[f.name].words) for f in notices.shown_findings(result)
        ],
        "Measurements": _wrapped(notices.measured(result)),
        f"{MARK} {notices.NOT_ASSESSED}": _wrapped(notices.unassessed(result)),
        "Evidence (from indexed reports, not from this image)": [
            *_wrapped("Similar: " + ", ".join(f"{n.id} ({n.score:.2f})" for n in neighbours)),
            *(line for n in neighbours if n.report for line in _wrapped(f"{n.id}: {n.report}")),
            *(printable(spoken(" ".join(triplet))) for triplet in triplets),
        ],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([notices.NOTICE, *blocks, f"{notices.provenance(result)}\n{notices.terms(result)}"])


def _finding_line(finding: Finding, words: str) -> str:
    verdict = "present" if finding.present else "not found"
    note = "" if finding.assessed else f" {MARK}"
    figures = f"probability {finding.probability:.2f}, threshold {finding.threshold:.2f}"
    place = f", {notices.place(finding)}" if notices.place(finding) else ""
    return f"{printable(words):<26} {verdict:<11}{figures}{place}{note}"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH)
