"""Fit probabilities and thresholds on held-out studies, and decide which findings count as assessed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.statistics import Flags, auroc, bootstrap_interval, micro_f1, sensitivity
from kgrrg.trainer.stages.features import Features
from kgrrg.trainer.stages.labels import label_matrix
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.description import FindingHead, Label, Scaling
from kgrrg_sdk.findings.schema import NO_FINDING, Definition, Schema

_LEAST_POSITIVES = 30
_LEAST_AUROC = 0.65  # for the lower end of the 95% interval
_LEAST_SENSITIVITY = 0.2  # a finding that ranks well but is never called is still not looked for
_SENSITIVE_AIM = 0.85
_LATERAL_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_THRESHOLDS = np.arange(10, 51) / 100
_THRESHOLD_SMOOTHING = 0.04
_USUAL_THRESHOLD, _LEAST_FOR_A_THRESHOLD = 0.25, 15  # positives of all main findings together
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
        source, _ = _fit_scaling(theirs[:, group], trained_on[:, group])
        target, _ = _fit_scaling(ours[:, group], validated_on[:, group])
        logits[:, group] = (
            source.slope * held_out[:, group] + source.intercept - target.intercept
        ) / target.slope
    return features.with_logits(paths, logits)


def calibrate(
    studies: Sequence[Study], features: Features, schema: Schema, inherited: FindingHead | None = None
) -> FindingHead:
    """The pathologies share one scaling, and one threshold: on true probabilities that gives the best F1.

    Unknown labels are skipped. The `inherited` ones stay as they are, with the lateral weight that they need.
    """
    truth = label_matrix(studies, schema)
    known, normal = ~np.isnan(truth), np.array(schema.names) == NO_FINDING
    frontal = features.logits_of([study.views[0] for study in studies]).numpy()
    lateral = features.logits_of([study.views[-1] for study in studies]).numpy()

    def mixed(weight: float) -> Floats:
        return (1 - weight) * frontal + weight * lateral

    kept = {label.name: label for label in inherited.labels} if inherited else {}
    weights = [inherited.lateral_weight] if inherited and kept else _LATERAL_WEIGHTS
    weight = min(weights, key=lambda w: _fit_scaling(mixed(w)[:, ~normal], truth[:, ~normal])[1])
    logits = mixed(weight)
    of_normal, of_findings = (
        [_fit_scaling(z[:, group], truth[:, group])[0] for z in (frontal, logits)]
        for group in (normal, ~normal)
    )
    probabilities = expit(of_findings[1].slope * logits + of_findings[1].intercept)
    main = known & np.isin(schema.names, schema.main_names)
    cells = main if main.any() else known & ~normal
    threshold = _best_threshold(probabilities[cells], truth[cells] == 1)

    def label(column: int, finding: Definition) -> Label:
        if finding.name in kept:
            return replace(kept[finding.name], **vars(finding))
        scalings, cut = (of_normal, None) if finding.name == NO_FINDING else (of_findings, threshold)
        rows = known[:, column]
        # Other findings' scaling could lift one that was never learnt over the threshold.
        scalings = scalings if rows.any() else [_UNSCALED] * 2
        return _label(finding, scalings, cut, truth[rows, column] == 1, probabilities[rows, column])

    return FindingHead(tuple(label(column, finding) for column, finding in enumerate(schema)), weight)


def _label(
    finding: Definition, scalings: Sequence[Scaling], threshold: float | None, truth: Flags, scores: Floats
) -> Label:
    area = auroc(truth, scores)
    interval = None if area is None else bootstrap_interval(auroc, truth, scores)
    found = sensitivity(truth, scores >= threshold) if threshold else None
    assessed = (
        truth.sum() >= _LEAST_POSITIVES
        and interval is not None
        and interval[0] > _LEAST_AUROC
        and (found is None or found >= _LEAST_SENSITIVITY)
    )
    sensitive_threshold = threshold
    if threshold and assessed:
        aimed = round(float(np.quantile(scores[truth], 1 - _SENSITIVE_AIM)), 3)
        sensitive_threshold = min(threshold, max(0.001, aimed))
    return Label(
        **vars(finding),
        one_view=scalings[0],
        two_views=scalings[1],
        threshold=threshold,
        sensitive_threshold=sensitive_threshold,
        assessed=bool(assessed),
        positives=int(truth.sum()),
        auroc=None if area is None else round(area, 4),
        auroc_interval=interval,
        sensitivity=None if found is None else round(found, 4),
    )


def _fit_scaling(logits: Floats, truth: Floats) -> tuple[Scaling, float]:
    """Platt scaling of the known cells, and its loss. A pull towards no change keeps it sane on very few."""
    known = ~np.isnan(truth)
    logits, truth = logits[known], truth[known]

    def loss(parameters: Floats) -> float:
        slope, intercept = parameters
        scaled = slope * logits.astype(np.float64) + intercept
        return float((np.logaddexp(0, scaled) - truth * scaled).sum() + (slope - 1) ** 2 + intercept**2)

    result = minimize(loss, [1.0, 0.0], bounds=[(0.1, 10), (-10, 10)])
    return Scaling(*(round(float(value), 4) for value in result.x)), float(result.fun)


def _best_threshold(probabilities: Floats, truth: Flags) -> float:
    """The peak of F1, smoothed so that a few lucky studies do not place it."""
    if truth.sum() < _LEAST_FOR_A_THRESHOLD:
        return _USUAL_THRESHOLD
    scores = np.array([micro_f1(truth, probabilities >= threshold) for threshold in _THRESHOLDS])
    kernel = np.exp(-0.5 * ((_THRESHOLDS[:, None] - _THRESHOLDS) / _THRESHOLD_SMOOTHING) ** 2)
    return float(_THRESHOLDS[(kernel @ scores / kernel.sum(axis=1)).argmax()])
