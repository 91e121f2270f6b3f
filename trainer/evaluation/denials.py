"""What drafts deny, and what they say beyond their calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.films import is_normal
from kgrrg.trainer.evaluation.statistics import Estimate, estimate
from kgrrg.trainer.evaluation.texts import KNOWN_F1, Truth, stated_table
from kgrrg_sdk import Finding, Report
from kgrrg_sdk.schema import NO_FINDING, Schema
from kgrrg_sdk.text.claims import places_in
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import split_sentences

#: What a normal study's draft is most wanted to rule out.
CLEARED_OF = frozenset({"cardiomegaly", "effusion", "pneumothorax"})

_DEPENDENT = "effusion"  # It lies low unless the text says otherwise.
_UNKNOWN = Estimate(None)


@dataclass(frozen=True)
class StyleScores:
    """Of one style's texts."""

    finding_f1: Estimate  # of what they assert, over the main findings
    positives_denied: Estimate  # of the known positives of all findings
    denied_by_finding: dict[str, Estimate]
    marks_denied: Estimate  # of readers' boxes and outlines, one for each study and finding
    normals_cleared: Estimate  # of the normal studies: the text denies all of `CLEARED_OF`
    beyond_the_calls: (
        int  # sentences with a statement, a denial, a side, a zone or a grade that the calls lack
    )
    language: dict[str, Estimate]  # empty without reports
    facts_lost: int = (
        0  # stated findings, and in the plain style their sides, zones and grades, that the text lacks
    )
    fallbacks: int = 0  # drafts in which the fixed phrases stood in for the decoder


def score_style(
    studies: Sequence[Study], reports: Sequence[Report], schema: Schema, language: dict[str, Estimate]
) -> StyleScores:
    """`reports` are all of one style."""
    truth, denials = Truth.of(studies, schema), [denied_by(report) for report in reports]
    denied = np.array([[name in own for name in schema.names] for own in denials])
    positives = truth.present & truth.known & [bool(finding.statement) for finding in schema]
    pairs = list(zip(studies, denials, strict=True))
    return StyleScores(
        finding_f1=truth.on_main(KNOWN_F1, stated_table((report.text for report in reports), schema)),
        positives_denied=_share(denied[positives].tolist()),
        denied_by_finding={
            name: _share(own[rows].tolist())
            for name, own, rows in zip(schema.names, denied.T, positives.T, strict=True)
            if rows.any()
        },
        marks_denied=_share(
            [name in own for s, own in pairs for name in sorted({m.finding for m in s.annotations})]
        ),
        normals_cleared=_share([own >= CLEARED_OF for study, own in pairs if is_normal(study, schema)]),
        beyond_the_calls=sum(_goes_beyond(words, r) for r in reports for words in split_sentences(r.text)),
        language=language,
        facts_lost=sum(len(lost_facts(report)) for report in reports),
        fallbacks=sum(report.worded_by == "fallback" for report in reports),
    )


def denied_by(report: Report) -> frozenset[str]:
    """The findings that any of its sentences denies."""
    return frozenset().union(
        *(sentence_claims(s, report.schema).denied for s in split_sentences(report.text))
    )


def lost_facts(report: Report) -> list[str]:
    """As the labeller reads the text, and not as its writer marked it."""
    sentences, lost = split_sentences(report.text), []
    for finding in (f for f in report.findings if f.name != NO_FINDING and (f.present or f.hedged)):
        own = [words for words in sentences if finding.name in sentence_claims(words, report.schema).asserted]
        wanted = _places_of(finding) if report.style == "plain" else set()
        named = places_in(" ".join(chain(*own))) | ({"lower"} if finding.name == _DEPENDENT else set())
        lost += [finding.name] if not own else sorted(wanted - named)
    return lost


def _places_of(finding: Finding) -> set[str]:
    return set(filter(None, (finding.side, finding.zone, finding.severity)))


def _goes_beyond(words: tuple[str, ...], report: Report) -> bool:
    claims, schema = sentence_claims(words, report.schema), report.schema
    # To state a finding also states those that include it.
    implied = {parent for name in claims.asserted for parent in schema[name].parents}
    # And to deny one also denies its kinds.
    implied |= {name for name in claims.denied if not claims.denied.isdisjoint(schema[name].parents)}
    stated = {f.name: f for f in report.findings if f.name in claims.asserted and (f.present or f.hedged)}
    places = {place for finding in stated.values() for place in _places_of(finding)}
    denied = {name for name in claims.denied if report.assessment.calls[name] != "absent"}
    return bool((claims.asserted - stated.keys() | denied) - implied or places_in(" ".join(words)) - places)


def _share(answers: Sequence[bool]) -> Estimate:
    return estimate(np.mean, np.array(answers)) if answers else _UNKNOWN
