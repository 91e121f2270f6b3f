"""Bring all that a report says into line with a reader's text."""

import re
from dataclasses import replace

from kgrrg_sdk.findings.schema import NO_FINDING, Schema
from kgrrg_sdk.report import LONGEST_TEXT, Call, Drafted, Finding, Report, Sentence
from kgrrg_sdk.text.labeller import label_report, sentence_claims
from kgrrg_sdk.text.sentences import split_sentences

_CALLS: dict[str | None, Call] = {"present": "present", "absent": "absent", "uncertain": "indeterminate"}
# The labeller knows only English, but many languages spell "pneumothorax" as it does.
_FOREIGN_DENIAL = re.compile(
    r"\b(?:kein\w*|ohne|nicht|pas|sans|aucune?|absence de|sin|sem|não|geen|zonder|nessun\w*|senza|ingen|ikke|inte)\b",
    re.I,
)
_ALL_NORMAL = re.compile(
    r"(?:^|[.\n] *)(?:(?:normal|unremarkable|negative)(?: (?:chest|study|exam\w*|radiograph\w*|x-ray))*(?:\.|$)"
    r"|no (?:(?:acute|active|definite|significant|radiographic|evidence of|(?:cardio)?pulmonary) )*"
    r"(?:abnormalit|disease|finding|process))",
    re.I,
)
_RATIO = re.compile(r"\b0\.\d\d\b")
_PLACES = {
    "left": r"left|lt|l[ul]l|lingula\w*",
    "right": r"right|rt|r[uml]l",
    "bilateral": r"bilateral\w*|both|bibas\w+|biapical",
    "upper": r"upper|(?:bi)?apical|apex|apices|[lr]ul",
    "middle": r"mid\w*|rml|lingula\w*",
    "lower": r"lower|(?:bi)?bas(?:es?|al|ilar)|[lr]ll",
}


def corrected(report: Report, text: str | None, impression: str | None) -> Report:
    """See `Report.edited`."""
    text, impression = (given and given.replace("\r\n", "\n").strip() for given in (text, impression))
    if text == "":
        raise ValueError("the text must not be empty")
    if max(len(text or ""), len(impression or "")) > LONGEST_TEXT:
        raise ValueError(f"the text and the impression may each have up to {LONGEST_TEXT:,} characters")
    if text in (None, report.text) and impression in (None, report.impression):
        return as_stated(report)
    drafted = _drafted(report)
    if impression is not None:
        report, drafted = replace(report, impression=impression), drafted._replace(impression=None)
    return as_stated(replace(report, text=text or report.text, drafted=drafted))


def as_stated(report: Report) -> Report:
    """`report`, with sentences, sections, findings and impression that its text does not contradict."""
    if not report.is_edited:
        return report
    drafted, schema = _drafted(report), report.schema
    keeps_impression = report.impression != drafted.impression
    texts = [report.text, *[report.impression] * keeps_impression]
    before, readings = label_report(drafted.text, schema), [_reading(text, schema) for text in texts]
    sentences = [words for text in texts for words in split_sentences(text)]
    findings, is_called_normal = {}, any(NO_FINDING in reading for reading in readings[1:])
    for finding in report.findings:
        said = {reading[finding.name] for reading in readings if finding.name in reading}
        if is_called_normal and said == {"present"} and schema[finding.name].pathology:
            said.add("absent")
        status = "uncertain" if len(said) > 1 else next(iter(said), None)
        if finding.name != NO_FINDING:
            finding = _placed(_called(finding, before.get(finding.name), status), sentences, schema)
        findings[finding.name] = finding
    is_normal = schema.is_normal({name for name, finding in findings.items() if finding.present})
    if (normal := findings.get(NO_FINDING)) and normal.present != is_normal:
        findings[NO_FINDING] = replace(normal, present=is_normal, call="absent", edited=True)
    stated = replace(report, findings=tuple(findings.values()), drafted=drafted)
    has_lost_ratio = not set(_RATIO.findall(report.impression)) <= set(_RATIO.findall(report.text))
    if not keeps_impression and (
        has_lost_ratio or _summed_up(stated, readings[0]) != _summed_up(report, before)
    ):
        stated = replace(stated, impression="")
    if report.text == " ".join(sentence.text for sentence in report.sentences):
        return stated
    parts = re.split(r"(?<=[.!?])\s+|\n+", report.text)
    return replace(stated, sentences=tuple(Sentence(part, ()) for part in parts if part.strip()), sections={})


def _reading(text: str, schema: Schema) -> dict[str, str]:
    """What the labeller reads, less what it may have misread. A study that is called normal has no pathology."""
    reading: dict[str, str] = dict(label_report(text, schema))
    for sentence in filter(_FOREIGN_DENIAL.search, re.split(r"[.\n]", text)):
        reading |= dict.fromkeys(label_report(sentence, schema), "uncertain")
    if _ALL_NORMAL.search(text) and schema.is_normal(
        {name for name, status in reading.items() if status != "absent"}
    ):
        reading[NO_FINDING] = "present"
    return reading


def _drafted(report: Report) -> Drafted:
    return report.drafted or Drafted(
        " ".join(sentence.text for sentence in report.sentences), report.impression
    )


def _called(finding: Finding, before: str | None, now: str | None) -> Finding:
    """A finding that the reader took out is no longer present, and not thereby absent."""
    if now == before and not finding.edited and (now or finding.call != "present"):
        return finding
    call = _CALLS.get(now, "indeterminate" if finding.assessed else "not_assessed")
    if call == finding.call and finding.present == (call == "present"):
        return finding
    return replace(_unplaced(finding), present=call == "present", call=call, edited=True)


def _placed(finding: Finding, sentences: list[tuple[str, ...]], schema: Schema) -> Finding:
    """Without its place, if the reader gives one that the model did not."""
    if not finding.present:
        return finding
    about = " ".join(" ".join(s) for s in sentences if finding.name in sentence_claims(s, schema).asserted)
    named = {place for place, words in _PLACES.items() if re.search(rf"\b(?:{words})\b", about)}
    return finding if named <= {finding.side, finding.zone} else _unplaced(finding)


def _unplaced(finding: Finding) -> Finding:
    return replace(finding, side=None, zone=None, regions=(), evidence=None)


def _summed_up(report: Report, labels: dict[str, str]) -> tuple[object, ...]:
    """All that an impression rests on."""
    places = [(f.name, f.side, f.zone) for f in report.findings if f.call == "present"]
    return places, {name: status for name, status in labels.items() if status != "absent"}
