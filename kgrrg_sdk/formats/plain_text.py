"""A draft for a person to read, with the notices around it."""

import textwrap
from collections.abc import Iterator, Sequence

from kgrrg_sdk.formats import notices
from kgrrg_sdk.formats.notices import MARK, printable, spoken
from kgrrg_sdk.report import Finding, Outcome, Report
from kgrrg_sdk.writing.corrections import as_stated

_WIDTH = 88
_SHOWN_NEIGHBOURS = 5


def to_text(result: Report | Outcome) -> str:
    """The draft, or the reason that there is none."""
    if isinstance(result, Outcome):
        return to_text(result.report) if result.report else printable(f"{result.status}: {result.reason}")
    report = as_stated(result)
    findings, headings = notices.shown_findings(report), {"findings": "Draft", **report.headings}
    sections = [
        ("Images", [printable(f"{view.source} ({view.projection})") for view in report.views]),
        ("Warnings", [printable(f"! {warning}") for warning in report.warnings]),
        *((headings.get(name, heading), _wrapped(text)) for name, heading, text in notices.parts(report)),
        ("Still to check", _wrapped(notices.to_check(report))),
        (
            f"Findings ({report.operating_point} thresholds; priority {report.priority})",
            [_finding_line(f, report.schema[f.name].words) for f in findings],
        ),
        ("Measurements", _wrapped(notices.measured(report))),
        ("Evidence (from indexed studies, not from this image)", list(_evidence(report, findings))),
    ]
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections if lines]
    return "\n\n".join(
        [notices.headline(report), *blocks, f"{notices.provenance(report)}\n{notices.terms(report)}"]
    )


def _finding_line(finding: Finding, words: str) -> str:
    note = "" if finding.assessed else f" {MARK}"
    figures = f"probability {finding.probability:.2f}, threshold {finding.threshold:.2f}"
    place = f", {notices.place(finding)}" if notices.place(finding) else ""
    return f"{printable(words):<26} {notices.verdict(finding):<14}{figures}{place}{note}"


def _evidence(report: Report, findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        if (evidence := finding.evidence) and (evidence.cases or evidence.triplets):
            yield from _wrapped(f"{report.schema[finding.name].words}: {notices.share_alike(finding)}")
            cases = [f"{case.id} ({case.similarity:.2f}) {case.report or ''}" for case in evidence.cases]
            for line in (*cases, *(spoken(" ".join(triplet)) for triplet in evidence.triplets)):
                yield from (f"  {part}" for part in _wrapped(line))
    for neighbour in report.evidence.neighbours[:_SHOWN_NEIGHBOURS]:
        if neighbour.report:
            yield from _wrapped(f"{neighbour.id}: {neighbour.report}")


def _wrapped(text: str) -> list[str]:
    return [part for line in notices.lines_of(text).splitlines() for part in textwrap.wrap(line, _WIDTH)]
