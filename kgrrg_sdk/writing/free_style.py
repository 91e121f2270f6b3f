"""The free style: the decoder's own prose, with a mark on each habit and a warning where it falls short."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.report import Draft, Sentence
from kgrrg_sdk.schema import OTHER_SECTION, Schema
from kgrrg_sdk.template import Template
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import to_prose
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis
from kgrrg_sdk.writing.decoding.rules import Prose, Words
from kgrrg_sdk.writing.impression import impression_of
from kgrrg_sdk.writing.phrases import in_order, joined


def free_draft(
    best: Hypothesis[Prose],
    told: Set[str],
    must_state: bool,
    usual: Sequence[Words],
    assessment: Assessment,
    template: Template,
) -> Draft:
    """From the `best` that search found, when `told` that these findings are present.

    If it `must_state` them and ran out of room, the schema's statements of the rest come first. A site's `usual`
    normal sentences take the place of the decoder's.
    """
    schema, decoded = assessment.schema, list(best.draft.sentences)
    if must_state and not best.finished:
        lacking = [f for f in schema if f.name in told - best.draft.asserted and f.statement]
        decoded[:0] = (tuple(finding.statement.split()) for finding in lacking)
    if usual:
        decoded = _in_site_words(decoded, usual, told | best.draft.asserted, schema)
    sentences = tuple(_marked(words, assessment) for words in decoded)
    written = defaultdict[str, list[Sentence]](list)
    for sentence in sentences:
        written[schema[sentence.findings[0]].section if sentence.findings else OTHER_SECTION].append(sentence)
    sections = {name: joined(own) for name, own in in_order(written, template).items()}
    assessment = replace(assessment, notices=(*assessment.notices, *_shortfalls(best, decoded, told, schema)))
    return Draft(
        assessment,
        joined(sentences),
        sentences,
        sections,
        joined(impression_of(assessment, template)),
        "free",
        worded_by="decoder",
    )


def _marked(words: Words, assessment: Assessment) -> Sentence:
    claims, calls = sentence_claims(words, assessment.schema), assessment.calls
    subjects = tuple(name for name in calls if name in claims.subjects)
    habits = tuple(
        name for name in subjects if calls[name] != ("absent" if name in claims.denied else "present")
    )
    return Sentence(to_prose([words]), subjects, habits if subjects else (OTHER_SECTION,))


def _in_site_words(
    decoded: Sequence[Words], usual: Sequence[Words], present: Set[str], schema: Schema
) -> list[Words]:
    """The decoder's statements, each `usual` sentence that denies none of them, and its denials of the rest."""
    protected = schema.with_children(present)
    fitting = [
        sentence for sentence in usual if protected.isdisjoint(sentence_claims(sentence, schema).denied)
    ]
    covered = frozenset[str]().union(*(sentence_claims(sentence, schema).denied for sentence in fitting))
    denials = {sentence: sentence_claims(sentence, schema).denied for sentence in decoded}
    statements = [s for s in decoded if not denials[s] or sentence_claims(s, schema).asserted]
    return [
        *statements,
        *fitting,
        *(s for s in decoded if s not in statements and covered.isdisjoint(denials[s])),
    ]


def _shortfalls(
    best: Hypothesis[Prose], decoded: Sequence[Words], told: Set[str], schema: Schema
) -> Iterator[Notice]:
    claims = [sentence_claims(words, schema) for words in decoded]
    asserted, denied = ({name for own in claims for name in own[part]} for part in (0, 1))
    if not best.finished:
        yield Notice("text_cut_off", "the draft reached its length limit, and may be incomplete")
    if omitted := ", ".join(sorted(told - (asserted - denied))):
        yield Notice("text_differs", f"the text does not state these predicted findings: {omitted}")
    if extra := ", ".join(sorted(asserted - set(told))):
        yield Notice("text_differs", f"the text states findings that were not predicted: {extra}")
