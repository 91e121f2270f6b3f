"""From the logits of a study's views to its findings."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.description import FindingHead, OperatingPoint
from kgrrg_sdk.findings.schema import NO_FINDING, Schema
from kgrrg_sdk.report import Finding, HeatMap, Measurements

# The textbook limits of 0.50 and 0.55, and the error of measuring.
_RATIO, _MAGNIFIED_RATIO = 0.52, 0.57


def study_probabilities(head: FindingHead, logits: Floats) -> Floats:
    """Calibrated probabilities from `logits`: [views, labels], the frontal view first."""
    if len(logits) == 1:
        mixed, scalings = logits[0], [label.one_view for label in head.labels]
    else:
        mixed = (1 - head.lateral_weight) * logits[0] + head.lateral_weight * logits[1]
        scalings = [label.two_views for label in head.labels]
    slopes, intercepts = np.array([(scaling.slope, scaling.intercept) for scaling in scalings]).T
    scaled = slopes * mixed + intercepts
    if head.derives_normal:
        normal = head.schema.names.index(NO_FINDING)
        scaled[normal] = slopes[normal] * normal_logit(scaled, head.schema) + intercepts[normal]
    return np.exp(-np.logaddexp(0, -scaled)).astype(np.float32)


def normal_logit(logits: Floats, schema: Schema) -> Floats:
    """Minus the log of the pathologies' summed odds, from calibrated `logits`: [..., labels]."""
    return np.asarray(-np.logaddexp.reduce(logits[..., [finding.pathology for finding in schema]], axis=-1))


def heat_maps(head: FindingHead, logits: Floats) -> dict[str, HeatMap]:
    """From one view's `logits`: [cells, labels]. Each cell has its own log-odds, on the scale of the view's."""
    side = math.isqrt(len(logits))
    slopes, intercepts = np.array(
        [(label.one_view.slope, label.one_view.intercept) for label in head.labels]
    ).T
    grids = (slopes * logits + intercepts).T.reshape(-1, side, side).tolist()
    return {label.name: tuple(map(tuple, grid)) for label, grid in zip(head.labels, grids, strict=True)}


def decide(
    head: FindingHead, probabilities: Floats, operating_point: OperatingPoint = "balanced"
) -> tuple[Finding, ...]:
    """One `Finding` for each label, in order."""
    scored = [
        (label, round(p, 4), label.sensitive_threshold if operating_point == "sensitive" else label.threshold)
        for label, p in zip(head.labels, probabilities.tolist(), strict=True)
    ]
    present = head.schema.with_parents(
        {label.name for label, p, threshold in scored if threshold and p >= threshold}
    )
    if head.schema.is_normal(present):
        present |= {NO_FINDING}
    return tuple(
        Finding(
            label.name,
            p,
            label.name in present,
            label.assessed,
            threshold,
            call="absent" if label.name == NO_FINDING or p < (label.rule_out or 0) else "indeterminate",
            rule_out=label.rule_out,
        )
        for label, p, threshold in scored
    )


def not_ruled_out(findings: Sequence[Finding], names: Collection[str]) -> tuple[Finding, ...]:
    """`findings`, with those of `names` that were absent left indeterminate."""
    return tuple(
        replace(f, call="indeterminate")
        if f.call == "absent" and f.name in names and f.name != NO_FINDING
        else f
        for f in findings
    )


def looks_enlarged(measurements: Measurements) -> bool:
    """Whether a draft that called the heart normal would contradict its own ratio."""
    limit = _MAGNIFIED_RATIO if measurements.get("magnified") else _RATIO
    return measurements.get("cardiothoracic_ratio", 0) > limit
