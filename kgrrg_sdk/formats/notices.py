"""What every format for people says around a draft."""

import re
from collections.abc import Sequence

from kgrrg_sdk.findings.schema import NO_FINDING
from kgrrg_sdk.report import Finding, Report
from kgrrg_sdk.studies.files import MISSING_VIEW

NOTICE = "UNVERIFIED DRAFT for review by a radiologist. Not a diagnosis."
MARK = "[*]"
NOT_ASSESSED = "Not assessed: what the draft says of these is habit, not observation"


def marked_text(report: Report) -> str:
    """The draft, with `MARK` after each sentence that speaks of something unassessed."""
    return " ".join(sentence.text + MARK * bool(sentence.not_assessed) for sentence in report.sentences)


def unassessed(report: Report) -> str:
    """What follows `NOT_ASSESSED`."""
    names = ", ".join(printable(report.schema[name].words) for name in report.not_assessed)
    rest = "Nor are the side, site or severity of any finding assessed."
    if any(finding.regions for finding in report.findings):
        rest = "Nor is severity assessed, or a side or zone that is not given."
    return f"{names}{', and ' if names else ''}anything else that is not under Findings. {rest}"


def place(finding: Finding) -> str:
    """Its side and zone in words, such as "right upper zone". Empty if it has neither."""
    return " ".join(filter(None, (finding.side, finding.zone and f"{finding.zone} zone")))


def measured(report: Report) -> str:
    """The cardiothoracic ratio as a sentence. Empty if it was not measured."""
    if (ratio := report.measurements.get("cardiothoracic_ratio")) is None:
        return ""
    caveat = ", on an AP view, where the heart is magnified" if report.measurements.get("magnified") else ""
    return f"Cardiothoracic ratio {ratio:.2f}{caveat}."


def shown_findings(report: Report) -> list[Finding]:
    """Those that are assessed, and any other that the draft states."""
    return [f for f in report.findings if f.name != NO_FINDING and (f.present or f.assessed)]


def provenance(report: Report) -> str:
    """What made the draft."""
    return (
        f"Model {printable(report.model)}, bundle {report.bundle_hash[:12]}, kgrrg {report.sdk_version}, "
        f"on {report.device}."
    )


def terms(report: Report) -> str:
    """The weights' licence."""
    return f"Weights: {printable(report.licence)}."


def travelling_notices(report: Report, own_warnings: Sequence[str] = ()) -> list[str]:
    """For a document that leaves this machine: places, what was not assessed, the warnings, and the model.

    `own_warnings` are about the document, and follow the report's.
    """
    places = [f"{printable(report.schema[f.name].words)}, {place(f)}" for f in report.findings if place(f)]
    return [
        *filter(None, [f"Places: {'; '.join(places)}." if places else "", measured(report)]),
        f"{MARK} {NOT_ASSESSED}: {unassessed(report)}",
        *(
            f"Warning: {without_paths(warning, report.sources)}"
            for warning in (*report.warnings, *own_warnings)
        ),
        f"{provenance(report)} {terms(report)}",
    ]


def without_paths(message: str, sources: Sequence[str], keep_placeholders: bool = False) -> str:
    """Call each source by its number. Elsewhere a path means nothing, and it may hold a person's name."""
    labels = {
        source: source if keep_placeholders and source == f"<image {number}>" else f"image {number}"
        for number, source in enumerate(sources, start=1)
    }
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    message = re.sub(rf"(?<={MISSING_VIEW}): .*", "", message, flags=re.DOTALL)
    return printable(re.sub(rf"(?<!\S)(?:{names})(?=[:,;]|$)", lambda found: labels[found[0]], message))


def spoken(name: str) -> str:
    """A relation in words."""
    return name.replace("_", " ")


def printable(text: str) -> str:
    """Escape control characters, so that a file's name can neither forge a line nor drive a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
