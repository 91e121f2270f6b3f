"""From the logits of a study's views to its findings."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.assessment import Assessment, Call, Finding, Measurements
from kgrrg_sdk.bundle.description import FindingHead
from kgrrg_sdk.report import HeatMap, OperatingPoint
from kgrrg_sdk.schema import CARDIOMEGALY, NO_FINDING, Schema, Severity

#: Under this probability a finding is only "possible", however low its threshold.
FAINT = 0.2
_HEDGED_SHARE = 0.5  # of a critical finding's threshold, from which it is said not to be excluded
# Cardiothoracic ratios on a PA view, and what an AP view adds.
_HEART_GRADES: tuple[tuple[float, Severity], ...] = (
    (0.7, "severe"),
    (0.62, "moderate"),
    (0.52, "mild"),
    (0, "borderline"),
)
_SURELY_ENLARGED, _MAGNIFICATION = 0.58, 0.05
_OPPOSITES = "low_lung_volumes", "hyperinflation"


def study_probabilities(head: FindingHead, logits: Floats) -> Floats:
    """Calibrated probabilities from `logits`: [views, labels], the frontal view first."""
    if len(logits) == 1:
        mixed, scalings = logits[0], [label.one_view for label in head.labels]
    else:
        mixed = (1 - head.lateral_weight) * logits[0] + head.lateral_weight * logits[1]
        scalings = [label.two_views for label in head.labels]
    slopes, intercepts = np.array([(scaling.slope, scaling.intercept) for scaling in scalings]).T
    scaled = slopes * with_pathologies(mixed, head.schema, head.pathologies_share) + intercepts
    if head.derives_normal:
        normal = head.schema.names.index(NO_FINDING)
        scaled[normal] = slopes[normal] * normal_logit(scaled, head.schema) + intercepts[normal]
    return np.exp(-np.logaddexp(0, -scaled)).astype(np.float32)


def with_pathologies(logits: Floats, schema: Schema, share: float) -> Floats:
    """`logits`, [..., labels], with that `share` of `no_finding`'s taken from the others."""
    if not share:
        return logits
    normal, mixed = schema.names.index(NO_FINDING), logits.copy()
    mixed[..., normal] += share * (normal_logit(logits, schema) - logits[..., normal])
    return mixed


def normal_logit(logits: Floats, schema: Schema) -> Floats:
    """Minus the log of the pathologies' summed odds, from `logits`: [..., labels]."""
    return np.asarray(-np.logaddexp.reduce(logits[..., [finding.pathology for finding in schema]], axis=-1))


class HeatMaps(Mapping[str, HeatMap]):
    """From one view's `logits`: [cells, labels]. Each cell has its own log-odds, on the scale of the view's.

    A map is made when it is asked for, since most drafts show few or none.
    """

    def __init__(self, head: FindingHead, logits: Floats) -> None:
        self._columns = {label.name: (column, label.one_view) for column, label in enumerate(head.labels)}
        self._logits = logits.copy()  # or it would hold its whole batch

    def __getitem__(self, name: str) -> HeatMap:
        (column, scaling), side = self._columns[name], math.isqrt(len(self._logits))
        grid = scaling.slope * self._logits[:, column].astype(float) + scaling.intercept
        return tuple(map(tuple, grid.reshape(side, side).tolist()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def decide(
    head: FindingHead,
    probabilities: Floats,
    operating_point: OperatingPoint = "balanced",
    left_open: Collection[str] = (),
    schema: Schema | None = None,
    is_ap: bool = False,
) -> Assessment:
    """A call for each label. None of those `left_open` is ruled out. `schema` is the head's, with a site's choices."""
    schema, findings = schema or head.schema, []
    for label, exact in zip(head.labels, probabilities.tolist(), strict=True):
        p = round(exact, 4)
        call: Call = "indeterminate"
        usual = label.sensitive_threshold if operating_point == "sensitive" else label.threshold
        threshold = label.ap_threshold or usual if is_ap and operating_point == "balanced" else usual
        hedged = schema[label.name].critical and p >= _HEDGED_SHARE * (usual or 1)
        if not (label.assessed and threshold):
            call = "not_assessed"
        elif p >= threshold:
            call, hedged = "present", p < FAINT
        elif p < (label.rule_out or 0) and label.name not in left_open:
            call = "absent"
        findings.append(Finding(label.name, call, p, threshold, label.rule_out, hedged=hedged))
    for label, p in zip(head.labels, probabilities.tolist(), strict=True):
        if label.name == NO_FINDING and label.assessed and label.rule_out:
            findings = _with_verdict(findings, round(p, 4) >= label.rule_out, schema, left_open)
    return Assessment(tuple(_without_opposites(findings)), schema)


def _without_opposites(findings: list[Finding]) -> list[Finding]:
    """Lungs are not both small and large, so the less likely stays open."""
    stated = [finding for finding in findings if finding.present and finding.name in _OPPOSITES]
    weaker = min(stated, key=lambda f: f.probability or 0) if stated[1:] else None
    return [replace(f, call="indeterminate", hedged=False) if f is weaker else f for f in findings]


def _with_verdict(
    findings: list[Finding], is_normal: bool, schema: Schema, left_open: Collection[str]
) -> list[Finding]:
    """A normal study's findings are ruled out together. Of any other, at least the likeliest stays open."""
    pathologies = [f for f in findings if f.assessed and schema[f.name].pathology]
    if is_normal and not any(f.present or f.hedged for f in pathologies):
        cleared = {f.name for f in findings if f.call == "indeterminate"}.difference(left_open)
        return [replace(f, call="absent") if f.name in cleared else f for f in findings]
    if {f.call for f in pathologies} == {"absent"}:
        likeliest = max(pathologies, key=lambda f: f.probability or 0)
        return [replace(f, call="indeterminate") if f is likeliest else f for f in findings]
    return findings


def with_measured_heart(finding: Finding, measurements: Measurements) -> Finding:
    """An enlarged heart is graded by its ratio, and a ratio far over the limit is itself enough to state it."""
    if finding.name != CARDIOMEGALY or not (measurements and finding.assessed):
        return finding
    ratio = measurements["cardiothoracic_ratio"] - (_MAGNIFICATION if measurements["magnified"] else 0)
    if not finding.present and ratio >= _SURELY_ENLARGED:
        finding = replace(finding, call="present", hedged=(finding.probability or 0) < FAINT)
    grade = next(grade for least, grade in _HEART_GRADES if ratio >= least)
    return finding if finding.hedged else replace(finding, severity=grade)
