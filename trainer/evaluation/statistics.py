"""Classification figures and their intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

Flags = NDArray[np.bool_]
Statistic = Callable[..., float | None]

_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. Either is None where the data cannot give it."""

    value: float | None
    interval: tuple[float, float] | None = None


def estimate(statistic: Statistic, *columns: NDArray[Any]) -> Estimate:
    """`statistic(*columns)`, with its interval. Each column has a row for each study."""
    if (value := statistic(*columns)) is None:
        return Estimate(None)
    return Estimate(round(float(value), 4), bootstrap_interval(statistic, *columns))


def over_known_cells(statistic: Statistic) -> Statistic:
    """`statistic` of all cells together, with a third argument that says which of them count."""
    return lambda truth, predicted, known: statistic(truth[known], predicted[known]) if known.any() else None


def over_known_columns(statistic: Statistic) -> Statistic:
    """The mean of each column's `statistic`, where it has one, over the cells that a third argument marks."""

    def mean(truth: Flags, predicted: NDArray[Any], known: Flags) -> float | None:
        each = map(over_known_cells(statistic), truth.T, predicted.T, known.T)
        values = [value for value in each if value is not None]
        return float(np.mean(values)) if values else None

    return mean


def given_positives(statistic: Statistic) -> Statistic:
    """`statistic` of three such arguments; or None if no known cell is positive or predicted, as F1 then is."""
    return lambda truth, predicted, known: (
        statistic(truth, predicted, known) if (truth | predicted)[known].any() else None
    )


def bootstrap_interval(statistic: Statistic, *columns: NDArray[Any]) -> tuple[float, float] | None:
    """The 95% interval from resampling studies, with a fixed seed."""
    random, count = np.random.default_rng(0), len(columns[0])
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    values = [
        value for rows in draws if (value := statistic(*(column[rows] for column in columns))) is not None
    ]
    if not values:
        return None
    low, high = np.quantile(values, [0.025, 0.975])
    return round(float(low), 4), round(float(high), 4)


def micro_f1(truth: Flags, predicted: Flags) -> float:
    """F1 over all cells together; 0 when neither has a positive."""
    return float(2 * (truth & predicted).sum() / max(1, truth.sum() + predicted.sum()))


def accuracy(truth: Flags, predicted: Flags) -> float:
    """The share of cells that agree."""
    return float(np.mean(truth == predicted))


def sensitivity(truth: Flags, predicted: Flags) -> float | None:
    """Also called recall. None without a positive."""
    return float(predicted[truth].mean()) if truth.any() else None


def specificity(truth: Flags, predicted: Flags) -> float | None:
    """None without a negative."""
    return sensitivity(~truth, ~predicted)


def precision(truth: Flags, predicted: Flags) -> float | None:
    """None if nothing is predicted."""
    return sensitivity(predicted, truth)


def auroc(truth: Flags, scores: NDArray[Any]) -> float | None:
    """By the rank sum, which is quick enough to bootstrap. None without both a positive and a negative."""
    positives, negatives = int(truth.sum()), int((~truth).sum())
    if not positives or not negatives:
        return None
    return float((rankdata(scores)[truth].mean() - (positives + 1) / 2) / negatives)


def auroc_within(truth: Flags, scores: NDArray[Any], groups: NDArray[Any]) -> float | None:
    """Each positive is ranked only against the negatives of its own group, so telling groups apart earns nothing."""
    areas = [
        (auroc(truth[own], scores[own]), truth[own].sum()) for own in groups == np.unique(groups)[:, None]
    ]
    ranked = [(area, positives) for area, positives in areas if area is not None]
    return (
        float(sum(area * count for area, count in ranked) / sum(count for _, count in ranked))
        if ranked
        else None
    )
