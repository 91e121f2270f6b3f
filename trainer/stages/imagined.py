"""Random assessments, for the decoder to practise on."""

import random
from dataclasses import replace

from kgrrg_sdk.assessment import Assessment, Call, Finding, FindingEvidence, Region, Side, Triplet, Zone
from kgrrg_sdk.bundle.description import FindingHead, Label
from kgrrg_sdk.schema import LUNGS, PLEURA

_ALL_ASSESSED_SHARE = 0.15  # since calibration at a site may come to assess more
_SIDES: list[Side | None] = [None, None, "left", "right", "bilateral"]
_ZONES: list[Zone | None] = [None, None, "upper", "middle", "lower", "lower"]
_BOXES = (0.1, 0.5, 0.4, 0.9), (0.6, 0.1, 0.9, 0.5)


def imagined_assessment(head: FindingHead, chance: random.Random) -> Assessment:
    """Findings often share a place, and then any may suggest another, so that every kind of sentence occurs."""
    all_assessed = chance.random() < _ALL_ASSESSED_SHARE
    weights = [0.7 * chance.random() ** 2, 0.7 * chance.random() ** 2, 0.1 + chance.random()]
    places = [(chance.choice(_SIDES), chance.choice(_ZONES), Region(0, box[:2], box)) for box in _BOXES]
    findings = []
    for label in head.labels:
        calls: list[Call] = chance.choices(["present", "indeterminate", "absent"], weights)
        call = calls[0] if label.assessed or all_assessed else "not_assessed"
        hedged = chance.random() < (0.5 * label.critical if call == "indeterminate" else 0.1)
        finding = Finding(
            label.name, call, severity=chance.choice([None, None, *label.severities]), hedged=hedged
        )
        if label.pathology and label.section in (LUNGS, PLEURA):
            side, zone, region = chance.choice(places)
            finding = replace(
                finding, side=side, zone=zone, regions=(region,), evidence=_evidence(label, head)
            )
        findings.append(finding)
    return Assessment(tuple(findings), head.schema)


def _evidence(label: Label, head: FindingHead) -> FindingEvidence:
    """A finding that has kinds is a shadow, which suggests the main findings of its section."""
    is_shadow = any(label.name in other.parents for other in head.labels)
    causes = (
        o for o in head.labels if is_shadow and o.main and o.section == label.section and o is not label
    )
    triplets = (Triplet(label.words, "suggestive_of", other.words) for other in causes)
    return FindingEvidence((), 0, 0, (Triplet(label.words, "located_at", "base"), *triplets))
