"""A draft's sections and impression: the decoder's sentences, with places and numbers copied in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kgrrg_sdk.findings.calls import looks_enlarged
from kgrrg_sdk.findings.schema import HEART, OTHER_SECTION, SECTIONS, Schema
from kgrrg_sdk.report import Finding, Measurements, Sentence
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import split_sentences, to_prose
from kgrrg_sdk.writing.plan import Plan, Point
from kgrrg_sdk.writing.template import FRAME, Template
from kgrrg_sdk.writing.wording import EXISTENTIAL, Words, listed, makes, noun_of, stock_of, stock_sentence

_NOTHING_TO_SAY = "No finding could be confirmed or ruled out."
_ENLARGED, _USUAL_RATIO = "cardiomegaly", 0.495  # which rounds to 0.50


class Prose(NamedTuple):
    """The findings of a report."""

    sentences: tuple[Sentence, ...]
    sections: dict[str, str]


def plain_prose(
    plan: Plan,
    decoded: Sequence[Words],
    findings: Sequence[Finding],
    measurements: Measurements,
    schema: Schema,
    template: Template,
) -> Prose:
    """A sentence for each point. It is the decoder's, or if that wrote none to fit, the stock one."""
    written = defaultdict[str, list[str]](list)
    for point in plan:
        words = next((s for s in decoded if makes(s, point, schema)), None) or stock_of(point, schema)
        written[point.section].append(to_prose([_placed(words, point, schema).split()]))
    for name, section in template.sections.items():
        calls = {f.call for f in findings if schema[f.name].section == name and f.assessed and f.threshold}
        is_suspected = any(f.present for f in findings if schema[f.name].section == name)
        if section.normal and calls == {"absent"} and not is_suspected:
            written[name] = [section.normal]
    if measurements:
        is_enlarged = any(point.call == "present" and _ENLARGED in point.names for point in plan)
        written[HEART].append(_ratio(measurements, is_enlarged))
    if not written:
        written[OTHER_SECTION].append(_NOTHING_TO_SAY)
    ordered = _in_order(written, template)
    return Prose(tuple(Sentence(text, ()) for own in ordered.values() for text in own), _joined(ordered))


def free_prose(sentences: Sequence[Sentence], schema: Schema, template: Template) -> Prose:
    """The sentences stay in their order. Each counts to the section of the first finding that it speaks of."""
    written = defaultdict[str, list[str]](list)
    for sentence in sentences:
        subjects = {
            n for words in split_sentences(sentence.text) for n in sentence_claims(words, schema).subjects
        }
        written[next((f.section for f in schema if f.name in subjects), OTHER_SECTION)].append(sentence.text)
    return Prose(tuple(sentences), _joined(_in_order(written, template)))


def impression_of(plan: Plan, findings: Sequence[Finding], schema: Schema, measurements: Measurements) -> str:
    """What is present, the critical first, and then what is not excluded."""
    phrases = []
    for point in sorted(
        plan, key=lambda p: (p.call != "present", not any(schema[n].critical for n in p.names + p.beside))
    ):
        if point.call == "indeterminate":
            phrases.append(" ".join(stock_of(point, schema)))
        elif point.call == "present":
            place = filter(None, (point.side, point.zone and f"{point.zone} zone"))
            phrases.append(" ".join([*place, noun_of(schema[point.names[0]])]) + _beside(point, schema))
    sentences = (
        [to_prose(phrase.split() for phrase in phrases)] if phrases else _without_findings(findings, schema)
    )
    if looks_enlarged(measurements) and not any(
        f.name == _ENLARGED and f.call == "present" for f in findings
    ):
        sentences.append(_ratio(measurements, is_enlarged=False))
    return " ".join(sentences)


def _ratio(measurements: Measurements, is_enlarged: bool) -> str:
    ratio = measurements["cardiothoracic_ratio"]
    caveat = " on this AP view, which magnifies the heart" * bool(measurements.get("magnified"))
    return (
        f"The cardiothoracic ratio is {'only ' * (is_enlarged and ratio < _USUAL_RATIO)}{ratio:.2f}{caveat}."
    )


def _without_findings(findings: Sequence[Finding], schema: Schema) -> list[str]:
    """It reads as an all-clear, so it names any critical finding that is not ruled out."""
    assessed = [finding for finding in findings if finding.assessed and finding.threshold]
    unsettled = [schema[finding.name] for finding in assessed if finding.call == "indeterminate"]
    if len(unsettled) == len(assessed):
        return [_NOTHING_TO_SAY]
    hedges = (
        to_prose([stock_sentence("indeterminate", (finding,))]) for finding in unsettled if finding.critical
    )
    return [f"No {'definite ' * bool(unsettled)}abnormality among the findings assessed.", *hedges]


def _placed(words: Words, point: Point, schema: Schema) -> str:
    text, side, zone = " ".join(words), point.side, point.zone
    stated = EXISTENTIAL.fullmatch(text)
    if side and stated and (side == "bilateral" or stated[1] or not zone):
        # "a right pneumothorax", but "right-sided atelectasis"
        adjective = side if side == "bilateral" else f"a {side}" if stated[1] else f"{side}-sided"
        text = f"there is {adjective} {stated[2]}"
        text += f" in the {zone} zone{'s' * (side == 'bilateral')}" if zone else ""
    elif side == "bilateral":
        text += f" in both {zone} zones" if zone else " bilaterally"
    elif zone:
        text += f" in the {side or ''} {zone} zone"
    elif side:
        text += f" on the {side}"
    return text + "," * bool(point.beside or point.possibly) + _beside(point, schema)


def _beside(point: Point, schema: Schema) -> str:
    findings = [schema[name] for name in point.beside]
    nouns = [
        f.statement.removeprefix("there is ") if EXISTENTIAL.fullmatch(f.statement) else f.words
        for f in findings
    ]
    nouns += (f"possible {noun_of(schema[name])}" for name in point.possibly)
    return f" with {listed(nouns, 'and')}" if nouns else ""


def _in_order(written: Mapping[str, list[str]], template: Template) -> dict[str, list[str]]:
    wanted = [
        name for name in template.sections if name not in FRAME and (name in SECTIONS or name in written)
    ]
    return {name: written.get(name, []) for name in (*wanted, *SECTIONS, *written)}


def _joined(sections: Mapping[str, Iterable[str]]) -> dict[str, str]:
    return {name: " ".join(sentences) for name, sentences in sections.items()}
