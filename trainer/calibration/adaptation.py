"""Move a model's probabilities and thresholds towards a site's, as far as the site's positives warrant."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from kgrrg.trainer.calibration.scaling import Fit, fit_scaling
from kgrrg.trainer.calibration.thresholds import (
    LEAST_AUROC,
    LEAST_POSITIVES,
    SENSITIVE_AIM,
    best_threshold,
    measured_label,
    rule_out_of,
)
from kgrrg.trainer.evaluation.statistics import Flags
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.description import FindingHead, Label, Scaling
from kgrrg_sdk.knowledge.cases import log_odds
from kgrrg_sdk.schema import NO_FINDING

_PARENT_POSITIVES = 60  # what the parent's thresholds count for, beside the site's positives
_SAME = Scaling(1.0, 0.0)
_FINEST = 1e-4


def adapted(
    head: FindingHead, probabilities: Floats, truth: Floats, moves_thresholds: bool = True
) -> FindingHead:
    """From the `probabilities` that `head` gives a site's studies, and their `truth`: both [studies, labels].

    Without `moves_thresholds`, the same studies are called present as before.
    """
    logits, pathologies = log_odds(probabilities), np.array([label.pathology for label in head.labels])
    # Positives alone say nothing of how likely they are.
    truth = np.where((truth == 0).any(axis=0), truth, np.nan)
    shared = fit_scaling(logits[:, pathologies], truth[:, pathologies], usual=Fit(np.array([1.0, 0.0]), 0))
    changes = [
        fit_scaling(
            logits[:, [column]], truth[:, [column]], usual=shared if label.pathology else None
        ).scaling
        if not np.isnan(truth[:, column]).all() and not (label.name == NO_FINDING and head.derives_normal)
        else _SAME
        for column, label in enumerate(head.labels)
    ]
    scores = np.stack(
        [expit(c.slope * own + c.intercept) for c, own in zip(changes, logits.T, strict=True)], axis=1
    )
    known = ~np.isnan(truth)
    main = known & [label.main for label in head.labels]
    usual = best_threshold(scores[main], truth[main] == 1)
    labels = []
    for label, change, rows, own, has in zip(head.labels, changes, known.T, scores.T, truth.T, strict=True):
        label = rescaled(label, change)
        if label.threshold and rows.any():
            moved = _moved(label, usual, has[rows] == 1, own[rows])
            labels.append(moved if moves_thresholds else _with_threshold(moved, label.threshold))
        else:
            labels.append(label)
    return replace(head, labels=tuple(labels))


def rescaled(label: Label, change: Scaling) -> Label:
    """`label` with `change` made to its log-odds. Its thresholds go along, and so call the same studies."""
    if change == _SAME:
        return label

    def threshold(old: float | None) -> float | None:
        return old and _rounded(expit(change.slope * logit(old) + change.intercept))

    return replace(
        label,
        one_view=composed(change, label.one_view),
        two_views=composed(change, label.two_views),
        threshold=threshold(label.threshold),
        sensitive_threshold=threshold(label.sensitive_threshold),
        rule_out=threshold(label.rule_out),
        ap_threshold=threshold(label.ap_threshold),
    )


def composed(outer: Scaling, inner: Scaling) -> Scaling:
    """`inner`, and then `outer`."""
    return Scaling(
        round(outer.slope * inner.slope, 4), round(outer.slope * inner.intercept + outer.intercept, 4)
    )


def _moved(label: Label, usual: float, truth: Flags, scores: Floats) -> Label:
    positives, scalings = scores[truth], (label.one_view, label.two_views)
    is_measured = len(positives) >= LEAST_POSITIVES
    if is_measured:
        here = measured_label(
            label.definition, scalings, usual, truth, scores, np.zeros(len(truth), np.int64)
        )
        has_failed = here.auroc_interval is not None and here.auroc_interval[1] < LEAST_AUROC
        if has_failed or (here.assessed and not label.assessed):
            return replace(here, sided=label.sided)
    if not (label.assessed and len(positives)):
        return label
    weight = len(positives) / (len(positives) + _PARENT_POSITIVES)

    def between(parent: float | None, site: float) -> float:
        return _rounded(expit((1 - weight) * logit(parent or _FINEST) + weight * logit(_rounded(site))))

    own = best_threshold(scores, truth) if is_measured else usual if label.main else label.threshold or usual
    sensitive = between(label.sensitive_threshold, float(np.quantile(positives, 1 - SENSITIVE_AIM)))
    if is_measured:
        # Enough positives under the parent's threshold show that it is not safe here.
        rule_out: float | None = min(
            site := rule_out_of(label, positives), between(label.rule_out or site, site)
        )
    else:
        rule_out = label.rule_out and min(label.rule_out, between(label.rule_out, positives.min()))
    label = replace(label, sensitive_threshold=sensitive, rule_out=rule_out)
    return _with_threshold(label, between(label.threshold, own))


def _with_threshold(label: Label, threshold: float) -> Label:
    sensitive = min(threshold, label.sensitive_threshold or threshold)
    rule_out = label.rule_out and min(sensitive, label.rule_out)
    on_ap = label.ap_threshold and max(threshold, label.ap_threshold)
    return replace(
        label, threshold=threshold, sensitive_threshold=sensitive, rule_out=rule_out, ap_threshold=on_ap
    )


def _rounded(probability: float) -> float:
    return round(float(np.clip(probability, _FINEST, 1 - _FINEST)), 4)
