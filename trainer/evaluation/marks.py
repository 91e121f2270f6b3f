"""What drafts say of the findings that readers marked with a box or an outline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.statistics import Estimate, estimate
from kgrrg_sdk import Report
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import split_sentences


@dataclass(frozen=True)
class MarkScores:
    """Shares of the marks, of which a study has one for each finding that is marked on it."""

    marks: int
    found: Estimate  # the finding is listed as present
    denied: Estimate  # the text says that it is absent, or that its organ is normal


def score_marks(studies: Sequence[Study], reports: Sequence[Report]) -> dict[str, MarkScores]:
    """By finding. One that the model lacks is never found."""
    results: dict[str, list[tuple[bool, bool]]] = {}
    for study, report in zip(studies, reports, strict=True):
        present = {finding.name for finding in report.findings if finding.present}
        claims = [sentence_claims(sentence, report.schema) for sentence in split_sentences(report.text)]
        for name in {annotation.finding for annotation in study.annotations}:
            results.setdefault(name, []).append(
                (name in present, any(name in claim.denied for claim in claims))
            )
    return {
        name: MarkScores(len(rows), *(estimate(np.mean, column) for column in np.transpose(rows)))
        for name, rows in sorted(results.items())
    }
