"""Fit probabilities and thresholds on held-out studies, and decide which findings count as assessed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.evaluation.statistics import Flags, auroc, bootstrap_interval, micro_f1, sensitivity
from kgrrg.trainer.stages.features import Features
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.description import FindingHead, Label, Scaling
from kgrrg_sdk.findings.schema import LABELS, MAIN_FINDINGS, NO_FINDING, STANDARD, label_row

_LEAST_POSITIVES = 30
_LEAST_AUROC = 0.65  # for the lower end of the 95% interval
_LEAST_SENSITIVITY = 0.2  # a finding that ranks well but is never called is still not looked for
_SENSITIVE_AIM = 0.85
_LATERAL_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_THRESHOLDS = np.arange(10, 51) / 100
_THRESHOLD_SMOOTHING = 0.04
_USUAL_THRESHOLD, _LEAST_FOR_A_THRESHOLD = 0.25, 15  # positives of all main findings together
_NORMAL = np.array(LABELS) == NO_FINDING


def with_out_of_fold(
    features: Features,
    out_of_fold: dict[Path, Tensor],
    training: Sequence[Study],
    validation: Sequence[Study],
) -> Features:
    """Give training images their out-of-fold logits, rescaled to be as confident as the final encoder's."""
    paths = [path for study in training for path in study.views]
    logits = torch.stack([out_of_fold[path][: len(LABELS)] for path in paths])
    theirs = torch.stack([out_of_fold[study.views[0]][: len(LABELS)] for study in training]).numpy()
    ours = features.logits_of([study.views[0] for study in validation]).numpy()
    for group in (_NORMAL, ~_NORMAL):
        source, _ = _fit_scaling(theirs[:, group], _truth(training)[:, group])
        target, _ = _fit_scaling(ours[:, group], _truth(validation)[:, group])
        logits[:, group] = (
            source.slope * logits[:, group] + source.intercept - target.intercept
        ) / target.slope
    return features.with_logits(paths, logits)


def calibrate(studies: Sequence[Study], features: Features) -> FindingHead:
    """The pathologies share one scaling, and one threshold: on true probabilities that gives the best F1."""
    truth = _truth(studies)
    frontal = features.logits_of([study.views[0] for study in studies]).numpy()
    lateral = features.logits_of([study.views[-1] for study in studies]).numpy()
    main = np.isin(LABELS, MAIN_FINDINGS)

    def mixed(weight: float) -> Floats:
        return (1 - weight) * frontal + weight * lateral

    weight = min(_LATERAL_WEIGHTS, key=lambda w: _fit_scaling(mixed(w)[:, ~_NORMAL], truth[:, ~_NORMAL])[1])
    logits = mixed(weight)
    normal, abnormal = (
        [_fit_scaling(z[:, group], truth[:, group])[0] for z in (frontal, logits)]
        for group in (_NORMAL, ~_NORMAL)
    )
    probabilities = expit(abnormal[1].slope * logits + abnormal[1].intercept)
    threshold = _best_threshold(probabilities[:, main], truth[:, main])
    labels = (
        _label(name, normal, None, truth[:, column], probabilities[:, column])
        if name == NO_FINDING
        else _label(name, abnormal, threshold, truth[:, column], probabilities[:, column])
        for column, name in enumerate(LABELS)
    )
    return FindingHead(tuple(labels), weight)


def _label(
    name: str, scalings: Sequence[Scaling], threshold: float | None, truth: Flags, scores: Floats
) -> Label:
    area, interval = auroc(truth, scores), bootstrap_interval(auroc, truth, scores)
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
        **vars(STANDARD[name]),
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


def _truth(studies: Sequence[Study]) -> Flags:
    return np.array([label_row(study.labels) for study in studies])


def _fit_scaling(logits: Floats, truth: Flags) -> tuple[Scaling, float]:
    """Platt scaling and its loss. A pull towards no change keeps it sane on very few studies."""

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
