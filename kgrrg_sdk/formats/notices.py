"""What every format for people says around a draft."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kgrrg_sdk.findings.schema import NO_FINDING
from kgrrg_sdk.report import Finding, Report, Sentence
from kgrrg_sdk.studies.files import MISSING_VIEW
from kgrrg_sdk.writing.template import FRAME

NOTICE = "UNVERIFIED DRAFT for review by a radiologist. Not a diagnosis."
EDITED = "A reader has edited what the model wrote."
MARK = "[*]"
NOT_ASSESSED = "Not assessed: what the draft says of these is habit, not observation"

_SPACING = "\u00a0\u202f\u3000\u200c\u200d"  # harmless, and part of how some languages are written
_VERDICTS = {"present": "present", "absent": "not found", "indeterminate": "indeterminate"}


class Part(NamedTuple):
    """What stands under one heading. `name` is one of `FRAME`."""

    name: str
    heading: str
    text: str


def headline(report: Report) -> str:
    """What comes first in every document."""
    return f"{NOTICE} {EDITED}" if report.is_edited else NOTICE


def parts(report: Report) -> list[Part]:
    """Those that it has. The impression is last, unless the site's template heads it before the findings."""
    texts = report.indication, report.technique, marked_text(report), report.impression
    found = [
        Part(name, report.headings.get(name, name.capitalize()), text)
        for name, text in zip(FRAME, texts, strict=True)
        if text
    ]
    headed = [name for name in report.headings if name not in ("indication", "technique")]
    if headed[:1] == ["impression"] and headed[1:] and report.impression:
        found.insert(-1, found.pop())
    return found


def marked_text(report: Report) -> str:
    """The draft, with `MARK` after each sentence that is habit, and a line for each section that the site heads."""
    if report.is_edited and not report.sections:
        return report.text
    if report.style == "plain" and report.headings.keys() & report.sections.keys():
        headed = ((report.headings.get(name), text) for name, text in report.sections.items() if text)
        return "\n".join(f"{heading}: {text}" if heading else text for heading, text in headed)
    return " ".join(map(_marked, report.sentences))


def _marked(sentence: Sentence) -> str:
    return sentence.text + MARK * bool(sentence.not_assessed)


def to_check(report: Report) -> str:
    """One line: what the draft leaves to the reader."""
    rest = "anything else that the draft does not name, and the severity of any finding"
    if report.style == "free":
        rest = "anything else that has no probability here, and any severity, side or zone in the prose"
    own = [f for f in report.findings if f.name != NO_FINDING and not f.edited]
    unassessed, unsettled = (
        [printable(report.schema[f.name].words) for f in own if f.call == call]
        for call in ("not_assessed", "indeterminate")
    )
    title = f"{MARK} {NOT_ASSESSED}" if any(s.not_assessed for s in report.sentences) else "Not assessed"
    not_ruled_out = f"Not ruled out: {', '.join(unsettled)}. " if unsettled else ""
    return f"{not_ruled_out}{title}: {', '.join([*unassessed, rest])}."


def verdict(finding: Finding) -> str:
    """Its call in words."""
    return _VERDICTS.get(finding.call, "present")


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
    """Those that are assessed, and any other that the free style states. None that a reader has changed."""
    own = [f for f in report.findings if f.name != NO_FINDING and not f.edited]
    return [f for f in own if f.assessed or (f.present and report.style == "free")]


def share_alike(finding: Finding) -> str:
    """How many of the nearest indexed studies have it. Empty if none was searched."""
    if not ((evidence := finding.evidence) and evidence.nearest):
        return ""
    return f"{evidence.nearest_with_finding} of the {evidence.nearest} most similar indexed studies have it."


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
    is_unsaid = report.style == "free" and not report.is_edited
    return [
        *filter(None, [f"Places: {'; '.join(places)}." if places else "", measured(report)] * is_unsaid),
        f"Still to check. {to_check(report)}",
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


def paragraphs(report: Report, own_warnings: Sequence[str] = ()) -> list[str]:
    """The whole of a document that is prose alone. The findings need no heading but a site's."""
    headed = [
        lines_of(text if name == "findings" and name not in report.headings else f"{heading}: {text}")
        for name, heading, text in parts(report)
    ]
    return [headline(report), *headed, *travelling_notices(report, own_warnings)]


def lines_of(text: str) -> str:
    """`printable`, but for its line breaks and tabs."""
    return "\n".join(map(printable, text.expandtabs(4).splitlines()))


def spoken(name: str) -> str:
    """A relation in words."""
    return name.replace("_", " ")


def printable(text: str) -> str:
    """Escape control characters, so that a file's name can neither forge a line nor drive a terminal."""
    return "".join(
        char if char.isprintable() or char in _SPACING else char.encode("unicode_escape").decode()
        for char in text
    )
