"""One point of a plan, in a template's phrases. No word of any language is here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kgrrg_sdk.assessment import Assessment, Finding
from kgrrg_sdk.report import Sentence
from kgrrg_sdk.schema import Definition
from kgrrg_sdk.template import Template
from kgrrg_sdk.writing.plan import Point, cleared

_NOUNS = "noun", "words"


def sentences_for(point: Point, assessment: Assessment, template: Template) -> Iterator[Sentence]:
    """A statement, or the denials of one section."""
    schema, lead = assessment.schema, assessment[point.names[0]]
    if point.call != "absent":
        yield statement(
            "not_excluded" if not lead.present else "possible" if lead.hedged else "present",
            point,
            assessment,
            template,
        )
        return
    own = [name for name in point.names if has_own_denial(schema[name], template)]
    clear = cleared([name for name in point.names if name not in own], assessment)
    rest = tuple(name for name in point.names if name not in (*own, *clear))
    for listed in filter(None, (clear, rest)):
        named = [schema[name] for name in listed if set(listed).isdisjoint(schema[name].parents)]
        yield Sentence(denial_of(named, template, listed is clear), listed)
    yield from (Sentence(template.sentence("absent", of=schema[name]), (name,)) for name in own)


def has_own_denial(finding: Definition, template: Template) -> bool:
    """Whether it is denied in a sentence of its own, and not in a list."""
    return template.phrase("absent", of=finding) != template.phrase("absent")


def denial_of(findings: Sequence[Definition], template: Template, is_clear: bool = False) -> str:
    """One sentence. A noun such as "nodule or mass" becomes two items of its list."""
    nouns = (template.phrase("noun_absent", *_NOUNS, of=finding) for finding in findings)
    items = [item for noun in nouns for item in noun.split(template.phrase("or"))]
    return template.sentence("clear" * is_clear, "absent", list=template.listed(items, "or"))


def statement(key: str, point: Point, assessment: Assessment, template: Template) -> Sentence:
    """With the phrase `key`."""
    lead = assessment[point.names[0]]
    values = _values(point, lead, assessment, template)
    is_bare = not (lead.side or lead.severity or values["zone"] or values["with"])
    keys = (
        f"{key}_{form}" for form in (lead.side, not lead.severity and "ungraded", is_bare and "bare") if form
    )
    return Sentence(template.sentence(*keys, key, of=assessment.schema[lead.name], **values), point.findings)


def _values(point: Point, lead: Finding, assessment: Assessment, template: Template) -> dict[str, str]:
    """For each placeholder."""
    schema = assessment.schema

    def phrase(*parts: str | None) -> str:
        return template.phrase("_".join(filter(None, parts)), of=schema[lead.name])

    def mention(name: str) -> str:
        cause, usual = (
            ("possible_cause", "possibly_beside") if assessment[name].hedged else ("likely_cause", "beside")
        )
        noun = template.phrase(*_NOUNS, of=schema[name])
        return template.phrase(cause * (name in point.causes), usual, of=schema[name], noun=noun)

    sure = (lead.name, *(name for name in point.beside if not assessment[name].hedged))
    implied = {parent for name in sure for parent in schema.with_parents({name}) - {name}}
    named = sorted(
        (name for name in point.beside if name not in implied), key=lambda name: assessment[name].hedged
    )
    causes, others = (
        [mention(name) for name in named if (name in point.causes) == own] for own in (True, False)
    )
    if point.adjacent:
        shadow = assessment[point.adjacent.names[0]]
        values = _values(point.adjacent, replace(shadow, side=None), assessment, template)
        others.append(template.phrase("adjacent", "beside", of=schema[shadow.name], **values))
    clauses = [
        template.phrase(key, "with", list=template.listed(items, "and"))
        for key, items in (("cause", causes), ("with", others))
        if items
    ]
    nouns = "noun_bilateral" * (lead.side == "bilateral"), "noun_in_zone" * bool(lead.zone), *_NOUNS
    return {
        "noun": template.phrase(*nouns, of=schema[lead.name]),
        "side": phrase(lead.side),
        "zone": phrase(lead.zone),
        "where": phrase("where", lead.side, lead.zone) or f"{phrase(lead.side)} {phrase(lead.zone)}",
        "place": phrase("place", lead.side, lead.zone),
        "in_zone": phrase("place", lead.zone),
        "severity": phrase(lead.severity),
        "degree": phrase("degree", lead.severity) or phrase(lead.severity),
        # "Opacity, likely atelectasis with a nodule" would make the nodule part of the guess.
        "with": ",".join(clauses).replace(",,", ","),
    }
