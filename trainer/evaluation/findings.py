"""Score the finding head, label by label."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_curve

from kgrrg.trainer.evaluation.statistics import Estimate, Flags, auroc, estimate, sensitivity, specificity
from kgrrg_sdk.arrays import Floats

# Most probabilities are small, so equal steps would leave all but the first nearly empty.
_BIN_EDGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.6)


@dataclass(frozen=True)
class CalibrationBin:
    """Studies of like probability, and how many of them have the finding."""

    studies: int
    mean_probability: float
    positives: int


@dataclass(frozen=True)
class FindingScores:
    """One label against the data set's own."""

    assessed: bool
    positives: int
    auroc: Estimate
    sensitivity: Estimate
    specificity: Estimate
    roc: list[tuple[float, float]]  # false and true positive rates
    calibration: list[CalibrationBin]
    studies: int  # those whose label is known


def score_finding(truth: Flags, probabilities: Floats, present: Flags, assessed: bool) -> FindingScores:
    """The scores of one label. Each array has an entry for each study whose label is known."""
    area = estimate(auroc, truth, probabilities)
    curve = (
        np.transpose(roc_curve(truth, probabilities)[:2]).round(4).tolist() if area.value is not None else []
    )
    bins = np.digitize(probabilities, _BIN_EDGES)
    return FindingScores(
        assessed=assessed,
        studies=len(truth),
        positives=int(truth.sum()),
        auroc=area,
        sensitivity=estimate(sensitivity, truth, present),
        specificity=estimate(specificity, truth, present),
        roc=[(false, true) for false, true in curve],
        calibration=[
            CalibrationBin(
                int(held.sum()), round(float(probabilities[held].mean()), 4), int(truth[held].sum())
            )
            for held in (bins == number for number in np.unique(bins))
        ],
    )
