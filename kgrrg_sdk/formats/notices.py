"""What every format for people says around a draft."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from kgrrg_sdk.assessment import Finding
from kgrrg_sdk.report import MARK, Report, Sentence
from kgrrg_sdk.schema import NO_FINDING, OTHER_SECTION
from kgrrg_sdk.studies.files import MISSING_VIEW
from kgrrg_sdk.template import FRAME
from kgrrg_sdk.writing.impression import ratio_in_words, ratio_sentences

_SPACING = "\u00a0\u202f\u3000\u200c\u200d"  # harmless, and part of how some languages are written
_FALLBACK = " The decoder failed, so the text is in fixed phrases."
_VERDICTS = {"present": "present", "absent": "not found", "indeterminate": "indeterminate"}


class Part(NamedTuple):
    """What stands under one heading. `name` is one of `FRAME`."""

    name: str
    heading: str
    text: str


def headline(report: Report) -> str:
    """What comes first in every document."""
    template, whose = report.template, report.assessment.findings_by
    origin = whose and template.phrase("findings_by", name=printable(whose))
    return " ".join(
        filter(None, (template.phrase("notice"), origin, template.phrase("edited") * report.is_edited))
    )


def parts(report: Report) -> list[Part]:
    """Those that it has. The impression is last, unless the site's template heads it before the findings."""
    texts = report.indication, report.technique, marked_text(report), report.impression
    found = [
        Part(name, report.template.headings.get(name, name.capitalize()), text)
        for name, text in zip(FRAME, texts, strict=True)
        if text and text.strip()
    ]
    headed = [name for name in report.template.headings if name not in ("indication", "technique")]
    if headed[:1] == ["impression"] and headed[1:] and report.impression:
        found.insert(-1, found.pop())
    return found


def marked_text(report: Report) -> str:
    """The draft, with `MARK` after each sentence that is habit, and a line for each section that the site heads."""
    if not report.sections:  # A reader has changed it.
        habits = {sentence.text for sentence in report.sentences if sentence.not_assessed}
        return reduce(lambda text, habit: text.replace(habit, habit + MARK), habits, report.text)
    if report.style == "plain" and report.template.headings.keys() & report.sections.keys():
        headed = (
            (report.template.headings.get(name), text) for name, text in report.sections.items() if text
        )
        return "\n".join(f"{heading}: {text}" if heading else text for heading, text in headed)
    return " ".join(map(_marked, report.sentences))


def _marked(sentence: Sentence) -> str:
    return sentence.text + MARK * bool(sentence.not_assessed)


def to_check(report: Report) -> str:
    """One line: what the draft leaves to the reader."""
    template, calls = report.template, report.assessment.calls
    unassessed, unsettled = (
        [
            words(report, name)
            for name in calls
            if calls[name] == call
            and (report.assessment[name].unread or not report.assessment[name].is_withdrawn)
        ]
        for call in ("not_assessed", "indeterminate")
    )
    if report.style == "plain" and report.assessment.is_judged_normal and template.phrase("language") == "en":
        # Only the parts of a report in which nothing was looked at, so that a normal draft stays short.
        seen = {report.schema[name].section for name in calls if calls[name] != "not_assessed"}
        parts = dict.fromkeys(f.section for f in report.schema if f.section not in (*seen, OTHER_SECTION))
        unassessed = [*map(printable, parts), template.phrase("all_else_routine", "all_else")]
    else:
        unassessed.append(template.phrase("all_else_free" if report.style == "free" else "all_else"))
    title = "habit" if any(sentence.not_assessed for sentence in report.sentences) else "not_assessed"
    lists = (("not_ruled_out", unsettled), (title, unassessed))
    return " ".join(
        template.phrase(key, list=template.listed(names), mark=MARK) for key, names in lists if names
    )


def words(report: Report, name: str) -> str:
    """What the site calls a finding."""
    return printable(report.template.words(report.schema[name]))


def verdict(finding: Finding) -> str:
    """Its call in words, hedged as the text is, with its severity and place."""
    hedge = finding.hedged and ("possible" if finding.present else "not excluded")
    facts = hedge or _VERDICTS[finding.call], finding.severity, place(finding), "by a reader" * finding.edited
    return ", ".join(filter(None, facts))


def figures(finding: Finding) -> str:
    """Its probability and threshold, where it has them and they bear on its call."""
    known = () if finding.edited else (("probability", finding.probability), ("threshold", finding.threshold))
    return ", ".join(f"{name} {value:.2f}" for name, value in known if value is not None)


def place(finding: Finding) -> str:
    """Its side and zone in words, such as "right upper zone". Empty if it has neither."""
    return " ".join(filter(None, (finding.side, finding.zone and f"{finding.zone} zone")))


def measured(report: Report) -> str:
    """The cardiothoracic ratio as a sentence. Empty if it was not measured."""
    if (ratio := report.measurements.get("cardiothoracic_ratio")) is None:
        return ""
    if "ratio" in report.template.phrases:
        return ratio_in_words(report.measurements, report.template, is_enlarged=False)
    caveat = ", on an AP view, where the heart is magnified" if report.measurements.get("magnified") else ""
    return f"Cardiothoracic ratio {ratio:.2f}{caveat}."


def coded_findings(report: Report) -> list[Finding]:
    """Those that have a result to show or to code."""
    return [f for f in report.findings if f.name != NO_FINDING and f.assessed and not f.is_withdrawn]


def share_alike(finding: Finding) -> str:
    """How many of the nearest indexed studies have it. Empty if none was searched."""
    if not ((evidence := finding.evidence) and evidence.nearest):
        return ""
    return f"{evidence.nearest_with_finding} of the {evidence.nearest} most similar indexed studies have it."


def provenance(report: Report) -> str:
    """What made the draft, and the weights' licence."""
    if not report.bundle_hash:
        return f"Written by kgrrg {report.sdk_version} without a model, so the pixels were not checked."
    return (
        f"Model {printable(report.model)}, bundle {report.bundle_hash[:12]}, kgrrg {report.sdk_version}, "
        f"on {report.device}.{_FALLBACK * (report.worded_by == 'fallback')} Weights: {printable(report.licence)}."
    )


def travelling_notices(report: Report, own_warnings: Sequence[str] = ()) -> list[str]:
    """For a document that leaves this machine: places, what was not assessed, the warnings, and the model.

    `own_warnings` are about the document, and follow the report's.
    """
    places = [f"{words(report, f.name)}, {place(f)}" for f in report.findings if place(f)]
    is_unsaid = report.style == "free" and not report.is_edited
    return [
        *[f"Places: {'; '.join(places)}."] * bool(places and is_unsaid),
        *filter(
            None, [measured(report) * (is_unsaid or not ratio_sentences(report.assessment, report.template))]
        ),
        f"{report.template.phrase('still_to_check')}. {to_check(report)}",
        *(
            f"Warning: {without_paths(warning, report.sources)}"
            for warning in (*report.warnings, *own_warnings)
        ),
        provenance(report),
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
        lines_of(
            text if name == "findings" and name not in report.template.headings else f"{heading}: {text}"
        )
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
