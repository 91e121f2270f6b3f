"""What a plain draft must say: one point for each sentence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kgrrg_sdk.arrays import Integers
from kgrrg_sdk.findings.schema import LUNGS, NO_FINDING, SECTIONS, Schema
from kgrrg_sdk.imaging.geometry import Box
from kgrrg_sdk.report import Call, Finding, Side, Zone

#: A finding token's state in the plain style. In the free style it is 0 for absent, or 1 for present.
UNSAID, DENIED, HEDGED, STATED = range(2, 6)
STATES = 6

_STATE_OF = {"absent": DENIED, "indeterminate": HEDGED, "present": STATED}
_SAME_PLACE = 0.25
_FAINT = 0.1  # A rare finding has a low threshold.
_HEDGED_SHARE = 0.5  # of a critical finding's threshold, from which it is said not to be excluded


@dataclass(frozen=True)
class Point:
    """One finding that is present or not excluded, or all that are denied in one section."""

    call: Call
    section: str
    names: tuple[str, ...]
    beside: tuple[str, ...] = ()  # further findings at the same place
    side: Side | None = None
    zone: Zone | None = None
    possibly: tuple[
        str, ...
    ] = ()  # kinds of the first finding that are called present, but on little evidence


Plan = tuple[Point, ...]


def plan_of(findings: Sequence[Finding], schema: Schema) -> Plan:
    """Section by section: what is present, what is not excluded, and what is ruled out."""
    findings = [finding for finding in findings if finding.name != NO_FINDING]
    calls = {finding.name: finding.call for finding in findings}
    points: list[Point] = []
    for section in dict.fromkeys([*SECTIONS, *(finding.section for finding in schema)]):
        own = [finding for finding in findings if schema[finding.name].section == section]
        points += _statements([f for f in own if f.call == "present"], section, schema)
        points += (Point(f.call, section, (f.name,)) for f in own if _is_hedged(f, schema))
        if denied := tuple(f.name for f in own if _is_deniable(f.name, calls, schema)):
            points.append(Point("absent", section, denied))
    return tuple(points)


def states_of(plan: Plan, schema: Schema) -> Integers:
    """The decoder's finding tokens."""
    states = {name: _STATE_OF[point.call] for point in plan for name in point.names}
    return np.array([states.get(name, UNSAID) for name in schema.names], np.int64)


def _statements(present: Sequence[Finding], section: str, schema: Schema) -> Iterator[Point]:
    """The best placed finding leads a sentence. Else a parent does, since it is surer than its child."""
    groups: list[list[Finding]] = []
    for finding in sorted(present, key=lambda f: (not f.side, not f.zone, bool(schema[f.name].parents))):
        if group := next((group for group in groups if _joins(finding, group, schema)), None):
            group.append(finding)
        else:
            groups.append([finding])
    for lead, *others in sorted(groups, key=lambda group: schema.names.index(group[0].name)):
        implied = schema[lead.name].parents
        possibly = tuple(
            f.name for f in others if lead.name in schema[f.name].parents and f.probability < _FAINT
        )
        beside = tuple(finding.name for finding in others if finding.name not in (*implied, *possibly))
        yield Point("present", section, (lead.name,), beside, lead.side, lead.zone, possibly)


def _joins(finding: Finding, group: Sequence[Finding], schema: Schema) -> bool:
    """Whether it is another label of the same shadow. Outside the lungs, labels are of different things."""
    lead = group[0]
    if finding.side not in (None, lead.side) or finding.zone not in (None, lead.zone):
        return False
    if any(finding.name in schema[f.name].parents or f.name in schema[finding.name].parents for f in group):
        return True
    has_regions = bool(finding.regions and lead.regions) and schema[finding.name].section == LUNGS
    return has_regions and _overlap(finding.regions[0].box, lead.regions[0].box) >= _SAME_PLACE


def _overlap(one: Box, other: Box) -> float:
    """As a share of the larger, so that a diffuse finding does not take the place of a small one within it."""
    width = max(0.0, min(one[2], other[2]) - max(one[0], other[0]))
    height = max(0.0, min(one[3], other[3]) - max(one[1], other[1]))
    return width * height / max(1e-6, *((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)))


def _is_hedged(finding: Finding, schema: Schema) -> bool:
    is_near = finding.probability >= _HEDGED_SHARE * (finding.threshold or 1)
    return finding.call == "indeterminate" and schema[finding.name].critical and is_near


def _is_deniable(name: str, calls: dict[str, Call], schema: Schema) -> bool:
    """To deny a finding denies its children. And to a reader, "no consolidation" takes back an opacity."""
    return all(calls[child] == "absent" for child in schema.with_children({name})) and all(
        calls[parent] in ("absent", "not_assessed") for parent in schema.with_parents({name})
    )
