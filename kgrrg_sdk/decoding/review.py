"""A finished search as sentences, with a warning for each way in which it falls short."""

from collections.abc import Sequence

from kgrrg_sdk.coded import Coded
from kgrrg_sdk.decoding.search import Hypothesis
from kgrrg_sdk.description import FindingHead, ModelDescription
from kgrrg_sdk.findings.schema import NO_FINDING
from kgrrg_sdk.report import Finding, Sentence
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import to_prose


def with_every_finding(best: Hypothesis, findings: Sequence[Finding], model: ModelDescription) -> Hypothesis:
    """`best`, led by the schema's own statement of each present finding that search had no room or words for."""
    if best.finished or not model.decoding.keep_findings:
        return best
    schema, draft = model.findings.schema, best.draft
    stated = [
        tuple(schema[finding.name].statement.split())
        for finding in findings
        if finding.present and finding.name not in draft.asserted and schema[finding.name].statement
    ]
    asserted = draft.asserted.union(*(sentence_claims(words, schema).asserted for words in stated))
    return best._replace(draft=draft._replace(sentences=(*stated, *draft.sentences), asserted=asserted))


def marked_sentences(best: Hypothesis, head: FindingHead) -> tuple[Sentence, ...]:
    """Each sentence as prose, with the unassessed findings that it speaks of."""
    sentences = []
    for words in best.draft.sentences:
        subjects = sentence_claims(words, head.schema).subjects
        doubtful = tuple(label.name for label in head.labels if label.name in subjects and not label.assessed)
        sentences.append(Sentence(to_prose([words]), doubtful if subjects else ("other",)))
    return tuple(sentences)


def text_warnings(best: Hypothesis, findings: Sequence[Finding], head: FindingHead) -> tuple[Coded, ...]:
    """Whether the text is cut off, or differs from `findings`."""
    present = frozenset(finding.name for finding in findings if finding.present) - {NO_FINDING}
    denied = frozenset().union(
        *(sentence_claims(words, head.schema).denied for words in best.draft.sentences)
    )
    warnings = []
    if not best.finished:
        warnings.append(Coded("text_cut_off", "the draft reached its length limit, and may be incomplete"))
    if omitted := present - (best.draft.asserted - denied):
        warnings.append(
            Coded(
                "text_differs",
                f"the text does not state these predicted findings: {', '.join(sorted(omitted))}",
            )
        )
    if extra := best.draft.asserted - present:
        warnings.append(
            Coded(
                "text_differs",
                f"the text states findings that were not predicted: {', '.join(sorted(extra))}",
            )
        )
    return tuple(warnings)
