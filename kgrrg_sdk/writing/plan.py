"""What a plain draft must say: one point for each sentence."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from kgrrg_sdk.assessment import Assessment, Call, Finding
from kgrrg_sdk.geometry import Box
from kgrrg_sdk.knowledge.links import lies_at_the_base, suggests
from kgrrg_sdk.schema import HEART, LUNGS, PLEURA, SECTIONS, Schema
from kgrrg_sdk.template import ENGLISH

_SAME_PLACE = 0.25
_CLEAR, _SELDOM_DENIED = (frozenset(ENGLISH["denials"][key]) for key in ("clear", "seldom"))
#: What a report may deny by name, beside "the lungs are clear".
ALSO_NAMED = frozenset(ENGLISH["denials"]["named"])
_ALONE = frozenset(ENGLISH["statements"]["alone"])


@dataclass(frozen=True)
class Point:
    """One finding that is present or not excluded, or all that are denied in one section."""

    call: Call
    section: str
    names: tuple[str, ...]
    beside: tuple[str, ...] = ()  # further findings at the same place
    causes: tuple[str, ...] = ()  # those of them that the first is likely to be
    adjacent: "Point | None" = None  # the shadow in the lung that lies against it

    @property
    def findings(self) -> tuple[str, ...]:
        """All that its sentence speaks of."""
        return self.names + self.beside + (self.adjacent.findings if self.adjacent else ())


Plan = tuple[Point, ...]


def plan_of(assessment: Assessment, only: Collection[str] | None = None, by_section: bool = False) -> Plan:
    """In order of `urgency`. It may be of `only` some findings, or keep each sentence within a section."""
    schema, denied = assessment.schema, usual_denials(assessment)
    asked = (assessment[name] for name in assessment.calls if only is None or name in only)
    findings = [f for f in asked if f.present or f.hedged or f.name in denied]
    points: list[Point] = []
    for section in dict.fromkeys([*SECTIONS, *(finding.section for finding in schema)]):
        if not (own := [finding for finding in findings if schema[finding.name].section == section]):
            continue
        points += _statements([f for f in own if f.present], section, schema)
        points += (Point(f.call, section, (f.name,)) for f in own if f.hedged and not f.present)
        if names := tuple(f.name for f in own if f.name in denied):
            points.append(Point("absent", section, names))
    points = points if by_section else _with_adjacent(points, assessment)
    return tuple(sorted(points, key=lambda point: urgency(point.findings, assessment)))


def urgency(names: Sequence[str], assessment: Assessment) -> int:
    """Of a sentence on these findings. It is the place of the first of these that holds."""
    lead, schema = assessment[names[0]], assessment.schema
    is_disease = lead.present and schema[lead.name].pathology
    is_sure = is_disease and not lead.hedged
    return [
        lead.present and any(schema[name].critical for name in names),
        is_sure and lead.name in _ALONE,
        is_sure and schema[lead.name].section != HEART,
        is_sure,
        is_disease,
        lead.call == "indeterminate",
        lead.present,
        lead.call == "absent",
    ].index(True)


def deniable(assessment: Assessment) -> set[str]:
    """To a reader, "no consolidation" takes back an opacity. And no report says "no scoliosis"."""
    schema, calls = assessment.schema, assessment.calls
    return {
        name
        for name, call in calls.items()
        if call == "absent" and schema[name].pathology
        if all(calls[parent] in ("absent", "not_assessed") for parent in schema.with_parents({name}))
    }


def usual_denials(assessment: Assessment) -> set[str]:
    """Of the model's own calls, those that reports deny by name. All that a vendor or a reader rules out is said."""
    names = deniable(assessment)
    unusual = set() if assessment.findings_by else _SELDOM_DENIED.difference(cleared(names, assessment))
    return {name for name in names if assessment[name].edited or name not in unusual}


def cleared(denied: Collection[str], assessment: Assessment) -> tuple[str, ...]:
    """Those that "the lungs are clear" denies. None, unless it is true of all that may be wrong with the lungs."""
    if not (_CLEAR.issubset(denied) and are_lungs_clear(assessment)):
        return ()
    covered = assessment.schema.with_children(_CLEAR)
    return tuple(name for name in denied if name in covered)


def are_lungs_clear(assessment: Assessment) -> bool:
    """Whether no disease of the lungs is stated or open."""
    diseases = (own.name for own in assessment.schema if own.section == LUNGS and own.pathology)
    return all(assessment.calls[name] in ("absent", "not_assessed") for name in diseases)


def called_clear(denied: Collection[str], schema: Schema) -> frozenset[str]:
    """All that a denial of these speaks for, if it denies so much that it calls the lungs clear. Else nothing."""
    return schema.with_children(_CLEAR) if (_CLEAR - ALSO_NAMED).issubset(denied) else frozenset()


def _statements(present: Sequence[Finding], section: str, schema: Schema) -> Iterator[Point]:
    """The surest and best placed finding leads a sentence. Else a child does, since it says more than its parent."""
    groups: list[list[Finding]] = []
    for finding in sorted(
        present, key=lambda f: (f.hedged, not f.side, not f.zone, not schema[f.name].parents)
    ):
        kin_first = sorted(groups, key=lambda group: not _is_kin(finding, group, schema))
        if group := next((group for group in kin_first if _joins(finding, group, schema)), None):
            group.append(finding)
        else:
            groups.append([finding])
    for group in sorted(groups, key=lambda group: schema.names.index(group[0].name)):
        yield _point(group, section, schema)


def _point(group: Sequence[Finding], section: str, schema: Schema) -> Point:
    """A shadow comes before what it suggests, unless it is only the parent of something that is sure."""
    implied = {parent for f in group if not f.hedged for parent in schema.with_parents({f.name}) - {f.name}}
    shadows = (f for f in group if f.name not in implied and _place(f) == _place(group[0]))
    lead = next((f for f in shadows if any(suggests(f, other, schema) for other in group)), group[0])
    others = [finding for finding in group if finding is not lead]
    causes = (
        f.name
        for f in others
        if suggests(lead, f, schema) or (f.hedged and lead.name in schema[f.name].parents)
    )
    return Point("present", section, (lead.name,), tuple(f.name for f in others), tuple(causes))


def _with_adjacent(points: Sequence[Point], assessment: Assessment) -> list[Point]:
    """Pleural disease at a base takes in a shadow beside it, if the graph has both of them there too."""

    def at_a_base(section: str) -> list[Point]:
        leads = ((point, assessment[point.names[0]]) for point in points if point.section == section)
        return [
            point
            for point, f in leads
            if f.side and f.zone == "lower" and not f.hedged and lies_at_the_base(f, assessment.schema)
        ]

    for pleural in at_a_base(PLEURA):
        for shadow in at_a_base(LUNGS):
            if assessment[pleural.names[0]].side == assessment[shadow.names[0]].side:
                return [replace(p, adjacent=shadow) if p is pleural else p for p in points if p is not shadow]
    return list(points)


def _place(finding: Finding) -> tuple[object, ...]:
    return finding.side, finding.zone, finding.severity, finding.hedged


def _joins(finding: Finding, group: Sequence[Finding], schema: Schema) -> bool:
    """Whether it is another label of the same shadow. Outside the lungs, labels are of different things."""
    lead = group[0]
    if any(
        getattr(finding, fact) not in (None, getattr(lead, fact)) for fact in ("side", "zone", "severity")
    ):
        return False
    if _is_kin(finding, group, schema):
        return True
    are_shadows = all(schema[f.name].section == LUNGS and schema[f.name].pathology for f in (finding, lead))
    if not (are_shadows and _ALONE.isdisjoint((finding.name, lead.name))):
        return False
    if not (finding.regions and lead.regions):  # as a vendor's or a reader's may not have
        return bool(finding.side and finding.zone)
    one, other = finding.regions[0], lead.regions[0]
    return one.view == other.view and _overlap(one.box, other.box) >= _SAME_PLACE


def _is_kin(finding: Finding, group: Sequence[Finding], schema: Schema) -> bool:
    return any(
        finding.name in schema[f.name].parents or f.name in schema[finding.name].parents for f in group
    )


def _overlap(one: Box, other: Box) -> float:
    """As a share of the larger, so that a diffuse finding does not take the place of a small one within it."""
    width = max(0.0, min(one[2], other[2]) - max(one[0], other[0]))
    height = max(0.0, min(one[3], other[3]) - max(one[1], other[1]))
    return width * height / max(1e-6, *((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)))
