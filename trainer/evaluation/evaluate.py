"""Score a bundle through the SDK, beside the controls."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.evaluation.controls import choose_fixed_report, from_shuffled_images, nearest_reports
from kgrrg.trainer.evaluation.findings import FindingScores, score_finding
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.evaluation.statistics import Estimate, estimate, mean_auroc
from kgrrg.trainer.evaluation.texts import MAIN, TextScores, label_table, score_texts
from kgrrg_sdk import InputError, Report, Reporter, __version__
from kgrrg_sdk.text.labeller import asserted_findings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The figures of one bundle on one split."""

    model: str
    bundle_hash: str
    sdk_version: str
    split: str
    studies: int
    beam: int
    operating_point: str
    frontal_only: bool
    gate_overridden: int  # studies that the gate would have refused; they are scored all the same
    drafts: TextScores
    fixed_report: TextScores
    nearest_neighbour: TextScores | None
    shuffled_images: TextScores
    agreement: float  # the share of studies whose text asserts exactly the findings listed as present
    findings: dict[str, FindingScores]
    mean_auroc: Estimate  # of the five main findings


def evaluate(
    data: DataSet,
    reporter: Reporter,
    split: str = "test",
    beam: int | None = None,
    frontal_only: bool = False,
    meteor: bool = False,
) -> Evaluation:
    """Draft each study of `split` that has a findings section, from its image files."""
    studies = [study for study in data.split(split) if study.findings_text]
    if not studies:
        raise DataError(f"the {split} split has no study with a findings section")
    if meteor and not shutil.which("java"):
        logger.warning("METEOR is left out, since it needs Java")
        meteor = False
    protocol = Protocol((study.findings_text for study in data.split("train")), meteor)
    fixed = choose_fixed_report(data)
    reports = [
        _draft(reporter, study.views[:1] if frontal_only else study.frontals + study.laterals, beam)
        for study in tqdm(studies, desc=f"drafting {split}", mininterval=1)
    ]
    texts, nearest = [report.text for report in reports], nearest_reports(data, reports)
    truth, stated = label_table(study.labels for study in studies), label_table(map(asserted_findings, texts))
    probabilities = np.array([[finding.probability for finding in report.findings] for report in reports])
    present = np.array([[finding.present for finding in report.findings] for report in reports])
    return Evaluation(
        model=reporter.description.name,
        bundle_hash=reporter.bundle_hash,
        sdk_version=__version__,
        split=split,
        studies=len(studies),
        beam=beam or reporter.description.decoding.beam,
        operating_point=reporter.operating_point,
        frontal_only=frontal_only,
        gate_overridden=sum(report.gate_overridden for report in reports),
        drafts=score_texts(studies, texts, protocol),
        fixed_report=score_texts(studies, [fixed] * len(studies), protocol),
        nearest_neighbour=score_texts(studies, nearest, protocol) if nearest else None,
        shuffled_images=score_texts(studies, from_shuffled_images(reports), protocol),
        agreement=round(float((stated == present).all(axis=1).mean()), 4),
        findings={
            label.name: score_finding(
                truth[:, column], probabilities[:, column], present[:, column], label.assessed
            )
            for column, label in enumerate(reporter.description.findings.labels)
        },
        mean_auroc=estimate(mean_auroc, truth[:, MAIN], probabilities[:, MAIN]),
    )


def _draft(reporter: Reporter, views: Sequence[Path], beam: int | None) -> Report:
    """As a user would get it. A refused study is forced, so that the gate cannot flatter the scores."""
    try:
        return reporter.generate(views, beam=beam)
    except InputError:
        return reporter.generate(views, beam=beam, force=True)
