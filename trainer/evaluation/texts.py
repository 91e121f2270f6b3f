"""Score one system's reports: their language, what they assert, and their defects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.defects import DEFECTS, find_defects
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.evaluation.statistics import (
    Estimate,
    Flags,
    accuracy,
    estimate,
    macro_f1,
    micro_f1,
    precision,
    sensitivity,
)
from kgrrg_sdk.findings.schema import LABELS, MAIN_FINDINGS, label_row
from kgrrg_sdk.text.labeller import asserted_findings

MAIN = np.isin(LABELS, MAIN_FINDINGS)

_CLINICAL = {
    "accuracy": accuracy,
    "precision": precision,
    "recall": sensitivity,
    "f1": micro_f1,
    "macro_f1": macro_f1,
}


@dataclass(frozen=True)
class TextScores:
    """How one system's reports compare with the references."""

    language: dict[str, Estimate]
    #: What the text asserts against the data set's own labels, over the five main findings.
    finding_f1: Estimate
    #: The paper's clinical efficacy: what the text asserts against what the reference does, over 14 labels.
    clinical: dict[str, Estimate]
    distinct_reports: int
    defects: dict[str, int]  # reports with each


def score_texts(studies: Sequence[Study], texts: Sequence[str], protocol: Protocol) -> TextScores:
    """Score a text for each study."""
    references = [study.findings_text for study in studies]
    stated, referenced = (label_table(map(asserted_findings, side)) for side in (texts, references))
    truth = label_table(study.labels for study in studies)
    defects = [find_defects(text) for text in texts]
    return TextScores(
        language=protocol.score(references, texts),
        finding_f1=estimate(micro_f1, truth[:, MAIN], stated[:, MAIN]),
        clinical={name: estimate(statistic, referenced, stated) for name, statistic in _CLINICAL.items()},
        distinct_reports=len(set(texts)),
        defects={name: sum(name in found for found in defects) for name in DEFECTS},
    )


def label_table(findings: Iterable[frozenset[str]]) -> Flags:
    """[studies, labels]."""
    return np.array([label_row(present) for present in findings])
