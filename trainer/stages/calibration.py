"""Fit probabilities and thresholds on held-out studies, and decide which findings count as assessed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from kgrrg.trainer.calibration.scaling import Fit, Strata, fit_scaling, groups_of
from kgrrg.trainer.calibration.thresholds import (
    ap_threshold,
    best_threshold,
    caution_for,
    measured_label,
    normal_threshold,
)
from kgrrg.trainer.data.annotations import AP
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.statistics import Flags
from kgrrg.trainer.stages.features import Features
from kgrrg.trainer.targets.truth import label_matrix
from kgrrg_sdk.arrays import Floats, Integers
from kgrrg_sdk.bundle.description import FindingHead, Label, Scaling
from kgrrg_sdk.perception.calls import normal_logit, with_pathologies
from kgrrg_sdk.schema import NO_FINDING, Definition, Schema

_LATERAL_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_LEAST_APART = 200  # studies with a lateral view, and without
_PATHOLOGIES_SHARE = 0.5
_UNSCALED = Scaling(1.0, 0.0)


def with_out_of_fold(
    features: Features,
    out_of_fold: dict[Path, Tensor],
    training: Sequence[Study],
    validation: Sequence[Study],
    schema: Schema,
) -> Features:
    """Give training images their out-of-fold logits, rescaled to be as confident as the final encoder's."""
    paths = [path for study in training for path in study.views]
    held_out, logits = torch.stack([out_of_fold[path] for path in paths]), features.logits_of(paths)
    theirs = torch.stack([out_of_fold[study.views[0]] for study in training]).numpy()
    ours = features.logits_of([study.views[0] for study in validation]).numpy()
    trained_on, validated_on = label_matrix(training, schema), label_matrix(validation, schema)
    normal, taught = np.array(schema.names) == NO_FINDING, ~np.isnan(trained_on).all(axis=0)
    for group in (np.flatnonzero(normal & taught), np.flatnonzero(~normal & taught)):
        source = fit_scaling(theirs[:, group], trained_on[:, group]).scaling
        target = fit_scaling(ours[:, group], validated_on[:, group]).scaling
        logits[:, group] = (
            source.slope * held_out[:, group] + source.intercept - target.intercept
        ) / target.slope
    return features.with_logits(paths, logits)


def calibrate(
    studies: Sequence[Study],
    features: Features,
    schema: Schema,
    inherited: FindingHead | None = None,
    is_large: Sequence[bool] | None = None,
) -> FindingHead:
    """The findings share a scaling and a threshold, and each leaves those as far as its own positives warrant.

    Unknown labels are skipped. The `inherited` ones stay as they are, with the lateral weight that they need.
    `is_large` is of each study's frontal file.
    """
    large = np.array(is_large or [True] * len(studies))
    truth, normal = label_matrix(studies, schema), schema.names.index(NO_FINDING)
    kept = {label.name: label for label in inherited.labels} if inherited else {}
    derives_normal = bool(np.isnan(truth[:, normal]).all())
    share = 0.0 if derives_normal else _PATHOLOGIES_SHARE
    if inherited and NO_FINDING in kept:
        derives_normal, share = inherited.derives_normal, inherited.pathologies_share
    elif derives_normal:
        truth[:, normal] = _normal_as_far_as_known(truth, schema)
    known, findings = ~np.isnan(truth), np.arange(len(schema)) != normal
    groups = groups_of(studies, large)
    fitted = _without_one_sided_groups(truth, groups, normal)
    strata = Strata.of(studies, fitted[:, findings], large)
    enrichment, has_panel = strata.enrichment, bool(strata.panel.any())
    frontal, lateral = (
        features.logits_of([study.views[view] for study in studies]).numpy() for view in (0, -1)
    )

    def mixed(weight: float) -> Floats:
        return with_pathologies((1 - weight) * frontal + weight * lateral, schema, share)

    def shared(logits: Floats) -> Fit:
        return fit_scaling(logits[:, findings], fitted[:, findings], enrichment)

    def scaled(logits: Floats, apart: Flags | None = None) -> tuple[list[Scaling], Floats]:
        usual, scalings, logits = shared(logits), [_UNSCALED] * len(schema), logits.copy()
        # One that was never learnt stays unscaled, lest the others' scaling lift it over the threshold.
        for column in (*np.flatnonzero(findings & known.any(axis=0)), normal):
            if column == normal and derives_normal:
                logits[:, normal] = normal_logit(logits, schema)
            given = logits[:, [column]], fitted[:, [column]], enrichment
            own = fit_scaling(*given, usual if findings[column] else None)
            # A rare emergency must be found as readily in a healthy population as in any other.
            if apart is not None and not schema.definitions[column].critical:
                own = fit_scaling(given[0][apart], given[1][apart], enrichment[apart], own)
            scalings[column] = own.scaling
            logits[:, column] = own.scaling.slope * logits[:, column] + own.scaling.intercept
        return scalings, expit(logits)

    weights = [inherited.lateral_weight] if inherited and kept else _LATERAL_WEIGHTS
    weight = min(weights, key=lambda w: shared(mixed(w)).loss)
    # Patients who can stand for a lateral view are healthier, so such studies set their own probabilities.
    has_lateral = np.array([len(study.views) > 1 for study in studies])
    apart = has_lateral if min(has_lateral.sum(), (~has_lateral).sum()) >= _LEAST_APART else None
    (one_view, alone), (two_views, probabilities) = scaled(mixed(0)), scaled(mixed(weight), apart)
    probabilities = np.where(has_lateral[:, None], probabilities, alone)
    reference = known & strata.reference[:, None]
    main = reference & np.isin(schema.names, schema.main_names)
    cells = main if main.any() else reference & findings
    own_cells = (cells & (groups == group)[:, None] for group in np.unique(groups[strata.reference]))
    usual_threshold = round(
        geometric_mean(best_threshold(probabilities[c], truth[c] == 1) for c in own_cells), 3
    )
    # A mined label is too often wrong to say how faint a critical finding can be, or which study is ill.
    trusted = large & ~strata.mined if has_panel else large
    is_ap = large & [AP in study.groups for study in studies]

    def label(column: int, finding: Definition, caution: float = 1.0) -> Label:
        if finding.name in kept:
            return replace(kept[finding.name], **vars(finding))
        rows, scores = known[:, column], probabilities[:, column]
        held_out = (
            truth[rows, column] == 1,
            scores[rows],
            groups[rows],
            (trusted if finding.critical else large)[rows],
        )
        scalings = one_view[column], two_views[column]
        measured = measured_label(finding, scalings, usual_threshold, *held_out, caution, has_panel)
        without = is_ap & (truth[:, column] == 0)
        return replace(measured, ap_threshold=ap_threshold(measured, scores[without], groups[without]))

    labels = [label(column, finding) for column, finding in enumerate(schema)]
    normals = _normal_as_far_as_known(truth, schema) == 1
    # Beside a panel, the other sets' false alarms are mostly findings that their labels lack.
    if not has_panel and (caution := caution_for(labels, probabilities[normals], groups[normals])) > 1:
        labels = [label(column, finding, caution) for column, finding in enumerate(schema)]
    if labels[normal].assessed and NO_FINDING not in kept:
        acute = (truth[:, [f.main or f.critical for f in schema]] == 1).any(axis=1)
        ill = trusted & (acute | (strata.panel & (truth[:, normal] == 0)))
        labels[normal] = replace(
            labels[normal], rule_out=normal_threshold(labels, probabilities[ill], groups[ill])
        )
    return FindingHead(tuple(labels), weight, derives_normal=derives_normal, pathologies_share=share)


def _normal_as_far_as_known(truth: Floats, schema: Schema) -> Floats:
    """1 for a study whose main findings are known and that has no known pathology, and 0 for one that has."""
    has_pathology = (truth[:, [finding.pathology for finding in schema]] == 1).any(axis=1)
    is_open = np.isnan(truth[:, [finding.main for finding in schema]]).any(axis=1)
    return np.where(is_open, np.nan, ~has_pathology).astype(np.float32)


def _without_one_sided_groups(truth: Floats, groups: Integers, normal: int) -> Floats:
    """A set of positives alone says how many are found, and nothing of how likely a finding is."""
    truth, healthy = truth.copy(), np.arange(truth.shape[1]) == normal
    for members in groups == np.unique(groups)[:, None]:
        truth[np.ix_(members, ~(truth[members] == healthy).any(axis=0))] = np.nan
    return truth
