"""Score a bundle through the SDK, beside the controls."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np
from tqdm import tqdm

from kgrrg.trainer.data.groups import with_tagged_groups
from kgrrg.trainer.data.site_table import SITE
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.evaluation.calls import Share, score_calls
from kgrrg.trainer.evaluation.controls import choose_fixed_report, from_shuffled_images, nearest_reports
from kgrrg.trainer.evaluation.denials import StyleScores, score_style
from kgrrg.trainer.evaluation.films import FalseAlarms, RatioScores, score_false_alarms, score_ratios
from kgrrg.trainer.evaluation.findings import FindingScores, score_finding
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.evaluation.marks import MarkScores, score_all_marks, score_marks
from kgrrg.trainer.evaluation.readers import ReaderScores, score_readers
from kgrrg.trainer.evaluation.statistics import Estimate, auroc, over_known_columns
from kgrrg.trainer.evaluation.subgroups import SubgroupScore, score_subgroups
from kgrrg.trainer.evaluation.texts import KNOWN_F1, TextScores, Truth, score_texts, stated_table
from kgrrg.trainer.evaluation.validation.cases import Case
from kgrrg.trainer.evaluation.validation.criteria import Criterion, check_subjects
from kgrrg.trainer.evaluation.validation.summary import Validation, validate
from kgrrg_sdk import Report, Reporter, __version__
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.bundle.description import ModelDescription
from kgrrg_sdk.imaging.reading import read_radiograph
from kgrrg_sdk.report import Style

logger = logging.getLogger(__name__)

#: The split that holds every study.
ALL = "all"


@dataclass(frozen=True)
class Evaluation:
    """The figures of one bundle on one split. Texts are scored only for studies with a findings section."""

    model: str
    bundle_hash: str
    sdk_version: str
    split: str
    studies: int
    beam: int
    operating_point: str
    frontal_only: bool
    gate_overridden: int  # studies that the gate would have refused; they are scored all the same
    drafts: TextScores | None
    fixed_report: TextScores | None
    nearest_neighbour: TextScores | None
    shuffled_images: TextScores | None
    agreement: float  # the share of studies whose text asserts exactly the findings listed as present
    findings: dict[str, FindingScores]
    mean_auroc: Estimate  # of the main findings
    finding_f1: Estimate  # of the main findings that are listed as present, over all the studies
    main_findings: tuple[str, ...]
    unscored_findings: tuple[str, ...]  # the data set has them, and the model does not
    studies_with_text: int
    total_studies: int  # in all splits
    automatic_split: bool
    subgroups: list[SubgroupScore]
    marks: dict[str, MarkScores]
    validation: Validation
    left_out: int  # studies of the split with neither a frontal view nor a report
    all_marks: MarkScores | None = None
    false_alarms: FalseAlarms | None = None
    ratios: RatioScores | None = None
    unusable: int = 0  # studies of the data, in any split, that could not be read or have no label
    too_small: int = 0  # studies left out for the size of their frontal image
    style: str = "plain"  # of the `drafts`, and of what `marks` says is denied
    styles: dict[str, StyleScores] = field(default_factory=dict)
    calls: dict[str, Share] = field(default_factory=dict)
    readers: list[ReaderScores] = field(default_factory=list)


def evaluate(
    data: DataSet,
    reporter: Reporter,
    split: str | None = None,
    beam: int | None = None,
    frontal_only: bool = False,
    meteor: bool = False,
    least_side: int = 0,
    criteria: Sequence[Criterion] = (),
    data_name: str = "",
) -> Evaluation:
    """Draft each study of `split` from its image files, and score the model's findings where they are known.

    By default that is the test split, or all of a site's table that gives no split and is new to the model.
    A study whose first image has under `least_side` pixels a side is left out.
    """
    if not (description := reporter.description):
        raise DataError("evaluate scores a bundle, and none is loaded")
    labels, schema = description.findings.labels, description.findings.schema
    check_subjects(criteria, schema)
    unscored = tuple(name for name in data.schema.names if name not in schema.names)
    data = data.in_terms_of(schema)
    split = split or (ALL if _is_new_to(description, data) else "test")
    chosen = data.studies if split == ALL else data.split(split)
    if not chosen:
        raise DataError(f"the {split} split has no study; --split all scores all {len(data.studies)}")
    # One with a report stays, since the published splits of report generation count it.
    if not (studies := [study for study in chosen if study.frontals or study.has_report]):
        raise DataError(f"none of the {len(chosen)} studies to score has a frontal view")
    left_out = len(chosen) - len(studies)
    if least_side and not (
        studies := [s for s in studies if min(read_radiograph(s.images[0]).shape) >= least_side]
    ):
        raise DataError(f"every study to score has under {least_side} pixels a side")
    studies = list(map(with_tagged_groups, studies))
    logger.info("scoring %s", scope(split, len(studies), len(data.studies), data.automatic_split, left_out))
    images = [study.views[:1] if frontal_only else study.images for study in studies]
    by_style = _drafts(reporter, images, beam)
    reports, rows = (
        by_style[reporter.style],
        [row for row, study in enumerate(studies) if study.findings_text],
    )
    with_text = [(studies[row], reports[row]) for row in rows]
    protocol = _protocol(data, [studies[row] for row in rows], meteor) if rows else None
    drafts, fixed, nearest, shuffled = _score_systems(data, with_text, protocol) if protocol else [None] * 4

    def language(style: Style) -> dict[str, Estimate]:
        if drafts and style == reporter.style:
            return drafts.language
        references, texts = (
            [studies[row].findings_text for row in rows],
            [by_style[style][row].text for row in rows],
        )
        return protocol.score(references, texts) if protocol else {}

    truth, stated = Truth.of(studies, schema), stated_table((report.text for report in reports), schema)
    probabilities = np.array([[finding.probability for finding in report.findings] for report in reports])
    present = np.array([schema.flags(report.assessment.over_threshold) for report in reports])
    if reporter.style == "plain":  # "Not excluded" is no statement that it is present.
        stated &= np.array(
            [[finding.call != "indeterminate" for finding in report.findings] for report in reports]
        )
    spoken_of = [reporter.style == "free" or bool(label.assessed and label.threshold) for label in labels]
    return Evaluation(
        model=reporter.model,
        bundle_hash=reporter.bundle_hash,
        sdk_version=__version__,
        split=split,
        studies=len(studies),
        beam=beam or (description.decoding.beam if reporter.style == "free" else 1),
        operating_point=reporter.operating_point,
        frontal_only=frontal_only,
        gate_overridden=sum(report.gate_overridden for report in reports),
        drafts=drafts,
        fixed_report=fixed,
        nearest_neighbour=nearest,
        shuffled_images=shuffled,
        agreement=round(float((stated == present)[:, spoken_of].all(axis=1).mean()), 4),
        findings={
            label.name: score_finding(
                truth.present[known, column],
                probabilities[known, column],
                present[known, column],
                label.assessed,
            )
            for column, (label, known) in enumerate(zip(labels, truth.known.T, strict=True))
        },
        mean_auroc=truth.on_main(over_known_columns(auroc), probabilities),
        finding_f1=truth.on_main(KNOWN_F1, present),
        main_findings=schema.main_names,
        unscored_findings=unscored,
        studies_with_text=len(with_text),
        total_studies=len(data.studies),
        automatic_split=data.automatic_split,
        subgroups=score_subgroups(studies, truth, probabilities, schema),
        marks=score_marks(studies, reports),
        validation=validate(
            list(map(_case, studies, reports)),
            reporter.schema,
            data_name or data.name,
            criteria,
            left_out + data.unusable * (split == ALL),
        ),
        left_out=left_out,
        all_marks=score_all_marks(studies, reports),
        false_alarms=score_false_alarms(studies, reports, schema),
        ratios=score_ratios(studies, reports),
        unusable=data.unusable,
        too_small=len(chosen) - left_out - len(studies),
        style=reporter.style,
        styles={style: score_style(studies, own, schema, language(style)) for style, own in by_style.items()},
        calls=score_calls(studies, reports, schema),
        readers=score_readers(studies, reports),
    )


def scope(split: str, studies: int, total: int, automatic: bool, left_out: int) -> str:
    """Which studies are scored, in words."""
    less = f", less {left_out} without a frontal view" if left_out else ""
    if split == ALL:
        return f"all {total} studies{less}, whatever their split"
    origin = ", made by patient since the data gives none" if automatic else ""
    rest = " (--split all scores every study)" if studies + left_out < total else ""
    return f"{studies} of {total} studies: the {split} split{origin}{less}{rest}"


def _is_new_to(model: ModelDescription, data: DataSet) -> bool:
    """Only the packaged model, calibrated or not, is known never to have learnt from a site's table."""
    return (
        data.automatic_split
        and data.name == SITE[0]
        and model.sources == Bundle(DEFAULT_BUNDLE).model.sources
    )


def _case(study: Study, report: Report) -> Case:
    calls = dict(report.assessment.calls)
    return Case(study.id, calls, report.priority, study.labels, study.unknown, study.groups, study.normal)


def _protocol(data: DataSet, studies: Sequence[Study], meteor: bool) -> Protocol:
    if meteor and not shutil.which("java"):
        logger.warning("METEOR is left out, since it needs Java")
        meteor = False
    # Without training reports, every word of the references would be outside the protocol's vocabulary.
    vocabulary = [study for study in data.split("train") if study.findings_text] or studies
    return Protocol((study.findings_text for study in vocabulary), meteor)


def _score_systems(
    data: DataSet, drafted: Sequence[tuple[Study, Report]], protocol: Protocol
) -> list[TextScores | None]:
    """The drafts, the fixed report, the nearest neighbours and the shuffled images. None for a control not had."""
    studies, reports = [study for study, _ in drafted], [report for _, report in drafted]
    fixed = choose_fixed_report(data)
    systems = (
        [report.text for report in reports],
        [fixed] * len(studies) if fixed else None,
        nearest_reports(data, reports),
        from_shuffled_images(reports),
    )
    return [score_texts(studies, texts, protocol, data.schema) if texts else None for texts in systems]


def _drafts(
    reporter: Reporter, studies: Sequence[Sequence[Path]], beam: int | None
) -> dict[Style, list[Report]]:
    """Each study's drafts, as a user gets them. A refused one is forced, so that the gate cannot flatter the scores."""
    drafts: dict[Style, list[Report]] = {}
    for style in get_args(Style):
        outcomes = reporter.generate_all(studies, beam=beam, style=style)
        bar = tqdm(outcomes, desc=f"{style} drafts", total=len(studies), mininterval=1)
        drafts[style] = [
            _without_maps(outcome.report or reporter.generate(views, beam=beam, force=True, style=style))
            for outcome, views in zip(bar, studies, strict=True)
        ]
    return drafts


def _without_maps(report: Report) -> Report:
    """They are most of a report's memory."""
    return replace(report, views=tuple(replace(view, heat_maps={}) for view in report.views))
