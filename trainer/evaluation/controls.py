"""Reports that were not drafted from the study's own images. A model must beat them to mean anything."""

from collections.abc import Sequence

import numpy as np

from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.evaluation.language import protocol_words
from kgrrg.trainer.targets.overlap import References
from kgrrg_sdk import Report


def choose_fixed_report(data: DataSet) -> str | None:
    """The training report with the best BLEU-4 on the validation studies. None unless both have reports."""
    candidates, held_out = (
        [study.findings_text for study in data.split(split) if protocol_words(study.findings_text)]
        for split in ("train", "val")
    )
    if not candidates or not held_out:
        return None
    references, weights = References(held_out), np.full(len(held_out), 1 / len(held_out))
    return max(dict.fromkeys(candidates), key=lambda text: references.score(text, weights)[0])


def nearest_reports(data: DataSet, reports: Sequence[Report]) -> list[str] | None:
    """The real report of each draft's nearest neighbour. None if the bundle indexes another data set."""
    text_of = {study.id: study.findings_text for study in data.training if study.findings_text}
    texts = [
        next((text_of[other.id] for other in report.evidence.neighbours if other.id in text_of), "")
        for report in reports
    ]
    return texts if any(texts) else None


def from_shuffled_images(reports: Sequence[Report]) -> list[str]:
    """Each study gets the draft of another one's images."""
    order = np.random.default_rng(0).permutation(len(reports))
    donor_of = dict(zip(order.tolist(), np.roll(order, 1).tolist(), strict=True))
    return [reports[donor_of[row]].text for row in range(len(reports))]
