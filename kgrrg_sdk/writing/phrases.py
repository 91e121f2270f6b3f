"""An assessment as a whole draft, in a template's fixed phrases wherever no other sentence is given."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.report import Draft, Sentence
from kgrrg_sdk.schema import CARDIOMEGALY, HEART, NO_FINDING, SECTIONS
from kgrrg_sdk.template import FRAME, Template
from kgrrg_sdk.writing.impression import impression_of, ratio_sentences
from kgrrg_sdk.writing.plan import are_lungs_clear, called_clear, deniable, plan_of, urgency
from kgrrg_sdk.writing.sentences import sentences_for


def compose(assessment: Assessment, template: Template, given: Sequence[Sentence] = ()) -> Draft:
    """The text, the most urgent first or else in the template's sections, and the impression.

    The `given` sentences keep their words and their order, as far as they make a point of the plan.
    """
    schema, calls = assessment.schema, assessment.calls
    sentences = _planned(assessment, template, given)
    # The ratio follows the sentence on the heart, or else the other positives.
    after = [place for place, own in enumerate(sentences, 1) if CARDIOMEGALY in own.findings]
    place = after[0] if after else sum(calls[own.findings[0]] != "absent" for own in sentences)
    sentences[place:place] = ratio_sentences(assessment, template)
    sentences = sentences or [Sentence(template.sentence("nothing_to_say"), (NO_FINDING,))]
    written = defaultdict[str, list[Sentence]](list)
    for own in sentences:
        written[schema[own.findings[0]].section if own.findings else HEART].append(own)
    for name, section in template.sections.items():
        assessed = {n for n, call in calls.items() if schema[n].section == name and call != "not_assessed"}
        denied = tuple(sorted({n for n in assessed if schema[n].pathology}.union(section.denies)))
        if section.normal and denied and all(calls.get(finding) == "absent" for finding in denied):
            stated = [own for own in written[name] if not own.findings or calls[own.findings[0]] != "absent"]
            written[name] = [*stated, Sentence(section.normal, denied)]
    ordered = in_order(written, template)
    if is_sectioned(template):
        sentences = [sentence for own in ordered.values() for sentence in own]
    sections, impression = (
        {name: joined(own) for name, own in ordered.items()},
        impression_of(assessment, template),
    )
    return Draft(assessment, joined(sentences), tuple(sentences), sections, joined(impression))


def is_sectioned(template: Template) -> bool:
    """Whether its findings stand section by section, so that no sentence may span two."""
    return not template.sections.keys() <= set(FRAME)


def sentences_on(names: Collection[str], assessment: Assessment, template: Template) -> list[Sentence]:
    """What the text says of just these findings."""
    plan = plan_of(assessment, names, is_sectioned(template))
    return [sentence for point in plan for sentence in sentences_for(point, assessment, template)]


def technique_of(views: Sequence[str | None], template: Template) -> str | None:
    """From what the tags call each view, such as "PA" or "lateral", if each has a name."""
    if not all(views):
        return None
    names = [template.phrase(view) or view for view in views if view]
    return template.sentence("views" if names[1:] else "one_view", list=template.listed(names, "and"))


def in_order(written: Mapping[str, list[Sentence]], template: Template) -> dict[str, list[Sentence]]:
    """The template's sections, then those that every report has, then the rest."""
    wanted = [
        name for name in template.sections if name not in FRAME and (name in SECTIONS or name in written)
    ]
    return {name: written.get(name, []) for name in (*wanted, *SECTIONS, *written)}


def joined(sentences: Sequence[Sentence]) -> str:
    """As one paragraph."""
    return " ".join(sentence.text for sentence in sentences)


def _planned(assessment: Assessment, template: Template, given: Sequence[Sentence]) -> list[Sentence]:
    """A denial that is `given`, or the site's, is used if all that it denies is ruled out and not yet said."""
    schema, by_section = assessment.schema, is_sectioned(template)
    plan, unsaid, said = plan_of(assessment, by_section=by_section), deniable(assessment), list[Sentence]()
    stated = {point.findings for point in plan if point.call != "absent"}
    said += (own for own in given if own.findings in stated)
    stated -= {own.findings for own in said}
    for own in (*given, *(Sentence(own.text, own.denies) for own in template.denials)):
        fits = not by_section or len({schema[name].section for name in own.findings}) == 1
        is_true = are_lungs_clear(assessment) or not called_clear(own.findings, schema)
        if own.findings and fits and is_true and unsaid.issuperset(own.findings):
            unsaid -= set(own.findings)
            said.append(own)
    for point in plan:
        if point.call == "absent":
            point = replace(point, names=tuple(name for name in point.names if name in unsaid))
        if point.names and (point.call == "absent" or point.findings in stated):
            said += sentences_for(point, assessment, template)
    return sorted(said, key=lambda own: urgency(own.findings, assessment))
