"""Place a finding's thresholds on held-out studies, and decide whether it counts as assessed."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from kgrrg.trainer.evaluation.statistics import Flags, auroc_within, bootstrap_interval, sensitivity
from kgrrg_sdk.arrays import Floats, Integers
from kgrrg_sdk.bundle.description import Label, Scaling
from kgrrg_sdk.perception.calls import FAINT
from kgrrg_sdk.schema import NO_FINDING, Definition

#: Fewer cannot show that a finding is detected.
LEAST_POSITIVES = 30
#: For the lower end of the 95% interval.
LEAST_AUROC = 0.65
SENSITIVE_AIM = 0.85

_LEAST_INCIDENTAL = 15  # positives of a finding that is no pathology, and so never sets a priority
_ELUSIVE = 0.5  # a finding of which less is found at the shared threshold is stated from the lowest one
_MOST_AP_ALARMS, _LEAST_AP_FILMS = 0.03, 20  # of a group's AP views without a critical finding
_MOST_CLEARED, _LEAST_ILL = 0.03, 60  # of the ill studies
_LEAST_NORMAL = 0.4
_LEAST_SENSITIVITY = 0.2  # a finding that ranks well but is never called is still not looked for
_RULE_OUT_AIM, _CRITICAL_RULE_OUT_AIM = 0.9, 0.95
# With a panel, normal studies are cleared by their own score, so the other findings can afford to stay open more.
# An open critical finding is named in the impression, which at a higher aim would be in many normal drafts.
_PANEL_AIM, _CRITICAL_PANEL_AIM = 0.95, 0.93
_LEAST_DENIABLE = 19  # positives: the fewest that can show either aim
_THRESHOLD_LOGITS, _THRESHOLD_SMOOTHING = np.arange(-90, 1) / 20, 0.25  # from 0.011 to 0.5
_USUAL_THRESHOLD, _LEAST_FOR_A_THRESHOLD = 0.25, 15  # positives of all main findings together
_MOST_FALSE_ALARMS, _LEAST_NORMALS = 0.45, 100  # for the upper end of the 95% interval
_CAUTIONS = tuple(1 + step / 20 for step in range(11))  # any more, and rare findings would never be called


def least_positives(finding: Definition) -> int:
    """That it needs among the held-out studies, to count as assessed."""
    return LEAST_POSITIVES if finding.pathology or finding.name == NO_FINDING else _LEAST_INCIDENTAL


def measured_label(
    finding: Definition,
    scalings: Sequence[Scaling],
    usual: float,
    truth: Flags,
    scores: Floats,
    groups: Integers,
    deniable: Flags | None = None,
    caution: float = 1.0,
    by_panel: bool = False,
) -> Label:
    """From the calibrated `scores` of the studies whose label is known. `usual` is the main findings' threshold.

    Nothing is ever ruled out on a small film, so that threshold is placed on the `deniable` rest, if they are enough.
    `caution` multiplies the odds at which the finding is reported. Scores that are calibrated `by_panel` mean the
    same for every finding, so all share one threshold, which is the best for their F1 together.
    """
    area = auroc_within(truth, scores, groups)
    interval = None if area is None else bootstrap_interval(auroc_within, truth, scores, groups)
    is_skilled = (
        truth.sum() >= least_positives(finding) and interval is not None and interval[0] > LEAST_AUROC
    )
    threshold = None if finding.name == NO_FINDING else usual
    if threshold and by_panel:
        is_elusive = truth.any() and np.mean(scores[truth] >= usual) < _ELUSIVE
        threshold = FAINT if is_elusive or finding.critical else max(FAINT, usual)
    elif threshold and is_skilled:
        # A rare finding is seldom likely, so the usual threshold would never call it. That one suits the main ones.
        own = best_threshold(scores, truth)
        threshold = round(math.sqrt(own * usual), 3) if finding.main else own
    threshold = threshold and _raised(threshold, caution)
    found = sensitivity(truth, scores >= threshold) if threshold else None
    assessed = is_skilled and (found is None or found >= _LEAST_SENSITIVITY)
    sensitive_threshold, rule_out = threshold, None
    if threshold and assessed:
        aimed = round(float(np.quantile(scores[truth], 1 - SENSITIVE_AIM)), 3)
        sensitive_threshold = min(threshold, max(0.001, aimed))
        chosen = truth if deniable is None or (truth & deniable).sum() < _LEAST_DENIABLE else truth & deniable
        rule_out = min(sensitive_threshold, rule_out_of(finding, scores[chosen], by_panel))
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
        rule_out=rule_out,
    )


def caution_for(labels: Sequence[Label], normals: Floats, groups: Integers) -> float:
    """The least `caution` that keeps false alarms under their limit in each large group of `normals`' probabilities.

    Each threshold has its own best F1, and together they can give most normal films some finding.
    """
    columns = [column for column, label in enumerate(labels) if label.threshold and label.pathology]
    parts = [normals[own] for own in _large_groups(groups, _LEAST_NORMALS)]

    def is_enough(caution: float) -> bool:
        thresholds = [_raised(labels[column].threshold or 1, caution) for column in columns]
        alarms = ((part[:, columns] >= thresholds).any(axis=1) for part in parts)
        return all(a.mean() + 1.96 * a.std() / math.sqrt(a.size) <= _MOST_FALSE_ALARMS for a in alarms)

    return next(filter(is_enough, _CAUTIONS), _CAUTIONS[-1])


def ap_threshold(label: Label, negatives: Floats, groups: Integers) -> float | None:
    """A higher threshold for a critical finding on AP views, if any group of those `negatives` has many alarms.

    They are mostly taken at the bedside, where lines and folds of skin imitate such findings.
    """
    parts = [negatives[own] for own in _large_groups(groups, _LEAST_AP_FILMS)]
    if not (label.critical and label.assessed and label.threshold and parts):
        return None
    needed = max(_passed_by(part, _MOST_AP_ALARMS) for part in parts)
    return needed if needed > label.threshold else None


def normal_threshold(labels: Sequence[Label], ill: Floats, groups: Integers) -> float | None:
    """The probability of `no_finding` from which few `ill` studies, in any large group, would be called normal."""
    thresholds = [x.threshold if x.threshold and x.assessed and x.pathology else np.inf for x in labels]
    normal = [label.name for label in labels].index(NO_FINDING)
    scores = np.where((ill >= thresholds).any(axis=1), 0, ill[:, normal])
    parts = [scores, *(scores[own] for own in _large_groups(groups, _LEAST_ILL))]
    return (
        max(_LEAST_NORMAL, *(_passed_by(part, _MOST_CLEARED) for part in parts))
        if len(ill) >= _LEAST_ILL
        else None
    )


def _large_groups(groups: Integers, least: int) -> list[Flags]:
    return [own for own in groups == np.unique(groups)[:, None] if own.sum() >= least]


def _passed_by(scores: Floats, share: float) -> float:
    """The lowest threshold that at most `share` of `scores` reach."""
    return (math.floor(1e3 * np.sort(scores)[-1 - int(share * len(scores))]) + 1) / 1e3


def _raised(threshold: float, caution: float) -> float:
    return round(caution * threshold / (1 + (caution - 1) * threshold), 3)


def rule_out_of(finding: Definition, positives: Floats, by_panel: bool = False) -> float:
    """The threshold that a new positive stays above with the aimed chance. So these do too, at the least."""
    aims = (_PANEL_AIM, _CRITICAL_PANEL_AIM) if by_panel else (_RULE_OUT_AIM, _CRITICAL_RULE_OUT_AIM)
    aim = aims[finding.critical]
    rank = math.floor(round((1 - aim) * (len(positives) + 1), 6))
    return math.floor(1e4 * np.sort(positives)[rank - 1]) / 1e4 if rank else 0.0


def best_threshold(probabilities: Floats, truth: Flags) -> float:
    """The peak of F1, smoothed so that a few lucky studies do not place it."""
    if truth.sum() < _LEAST_FOR_A_THRESHOLD:
        return _USUAL_THRESHOLD
    called = probabilities >= expit(_THRESHOLD_LOGITS)[:, None]
    scores = (called & truth).sum(axis=1) / (truth.sum() + called.sum(axis=1))
    kernel = np.exp(-0.5 * ((_THRESHOLD_LOGITS[:, None] - _THRESHOLD_LOGITS) / _THRESHOLD_SMOOTHING) ** 2)
    return round(float(expit(_THRESHOLD_LOGITS[(kernel @ scores / kernel.sum(axis=1)).argmax()])), 3)
