"""How a reader's corrections change the findings of an assessment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

import msgspec

from kgrrg_sdk.assessment import Assessment, Call, Finding, Side, Zone
from kgrrg_sdk.errors import FindingsError
from kgrrg_sdk.given import check_parents, finding_from, items_of, with_definitions
from kgrrg_sdk.report import Findings
from kgrrg_sdk.schema import NO_FINDING, Schema
from kgrrg_sdk.text.claims import Claim, Kind, Said, places_in

Fact = TypeVar("Fact")
#: By name.
Changes = dict[str, Finding]
#: A reader's sentences, each with what it says.
Passage = Sequence[tuple[str, Said]]

_FACTS = ("call", "side", "zone", "severity", "hedged")
_CALLS: dict[Kind, Call] = {"stated": "present", "probable": "present", "possible": "indeterminate"}
_SIDE_WORDS, _ZONE_WORDS = frozenset(get_args(Side)), frozenset(get_args(Zone))


def facts_of(finding: Finding) -> tuple[object, ...]:
    """All that a sentence says of it."""
    return tuple(getattr(finding, fact) for fact in _FACTS)


def chosen_changes(assessment: Assessment, findings: Findings) -> tuple[Assessment, Changes]:
    """The assessment with room for any new finding, and each as the reader has set it. Raises `FindingsError`."""
    items = items_of(findings)
    items.pop(NO_FINDING, None)
    new = [item for name, item in items.items() if name not in assessment.calls]
    assessment = replace(assessment, schema=with_definitions(assessment.schema, new))
    schema, changes = assessment.schema, {}
    for name, item in items.items():
        # A whole entry that comes back unchanged says nothing.
        old, is_whole = assessment[name], "assessed" in item
        given = {key: item[key] for key in (*_FACTS, "regions") if key in item}
        if given.get("call", old.call) != old.call and given.get("hedged", old.hedged) == old.hedged:
            given["hedged"] = given["call"] == "indeterminate"
        elif given.keys() == {"call"}:  # Said by itself, "present" confirms what was only possible.
            given["hedged"] = old.call == "indeterminate"
        stays = old if given.get("side", old.side) == old.side else _unplaced(old)
        if given.get("regions") and msgspec.json.encode(given["regions"]) == msgspec.json.encode(old.regions):
            del given["regions"]
        given |= {"unread": False, "implied": old.implied and is_whole}
        finding = finding_from(msgspec.to_builtins(stays) | given, schema)
        if lost := [
            key
            for key in ("side", "zone", "severity")
            if given.get(key) not in (None, getattr(old, key), getattr(finding, key))
        ]:
            raise FindingsError(f"{name} is {finding.call}, so it takes no {lost[0]}; give its call too")
        if facts_of(finding) != facts_of(old) or given.get("regions"):
            changes[name] = replace(finding, edited=True)
        elif not is_whole:
            changes[name] = finding
    check_parents(changes, schema)
    return assessment, changes


def read_changes(
    assessment: Assessment,
    text: Passage,
    impression: Passage,
    kept: Collection[str],
    removed: Collection[str],
) -> Changes:
    """From the reader's sentences. The text still speaks of the findings `kept`, and no longer of the `removed`."""
    says_more = any(said.says_more for _, said in (*text, *impression))
    # What cannot be read may say again, in other words, what was taken out.
    changes = {
        old.name: _withdrawn(old, says_more and old.present)
        for old in map(assessment.__getitem__, removed)
        if not old.implied
    }
    for name in {claim.name for _, said in (*text, *impression) for claim in said.claims}:
        in_text, in_impression = (
            [c for _, said in own for c in said.claims if c.name == name] for own in (text, impression)
        )
        sentences = [
            own
            for own, said in (*text, *impression)
            if any(c.name == name and c.kind in _CALLS for c in said.claims)
        ]
        named = set[str]().union(*map(places_in, sentences))
        changes[name] = _as_claimed(
            assessment[name], in_text, in_impression, named, name in kept, name in removed
        )
    stated = assessment.schema.with_parents({name for name, finding in changes.items() if finding.present})
    return {
        name: new for name, new in changes.items() if new.present or not (name in stated and name in removed)
    }


def with_changes(assessment: Assessment, changes: Mapping[str, Finding], has_remarks: bool) -> Assessment:
    """What includes a changed finding, or is included in it, follows."""
    schema, findings = assessment.schema, {finding.name: finding for finding in assessment.findings}
    for name, new in changes.items():
        old = assessment[name]
        for child in map(assessment.__getitem__, schema.with_children({name}) - changes.keys()):
            if (
                child.assessed
                and not new.present
                and (child.present or (new.call, child.call) == ("absent", "indeterminate"))
            ):
                findings[child.name] = replace(
                    child, call=new.call, hedged=new.hedged, unread=new.unread, edited=True
                )
        for kin in map(assessment.__getitem__, _kin(name, schema) - changes.keys()):
            if new.present and kin.present and old.present and new.side != old.side == kin.side:
                findings[kin.name] = replace(_unplaced(kin), side=new.side, edited=True)
    return replace(assessment, findings=tuple((findings | dict(changes)).values()), has_remarks=has_remarks)


def contradicts(claim: Claim, finding: Finding) -> bool:
    """Whether a clause that was read for certain says otherwise."""
    if claim.kind == "denied":
        return finding.call != "absent" and claim.side in (
            None,
            finding.side if finding.side != "bilateral" else claim.side,
        )
    facts = (None if finding.side == "bilateral" else claim.side, claim.zone, claim.severity)
    differs = any(
        own not in (None, now)
        for own, now in zip(facts, (finding.side, finding.zone, finding.severity), strict=True)
        if now
    )
    return claim.kind in _CALLS and (
        differs or not (finding.hedged if claim.kind == "possible" else finding.present)
    )


def _as_claimed(
    old: Finding,
    in_text: list[Claim],
    in_impression: list[Claim],
    named: set[str],
    is_kept: bool,
    is_removed: bool,
) -> Finding:
    """`named` has every place in the sentences that state it."""
    stated = [claim for claim in in_text + in_impression if claim.kind in _CALLS]
    sides, concluded = (
        {c.side for c in own if c.kind in _CALLS and c.side} for own in (in_text, in_impression)
    )
    # "No left pneumothorax" leaves a right one standing.
    standing = {claim.side or old.side for claim in stated} or {old.side}
    kinds = {
        "qualified"
        if c.kind == "denied" and c.side and standing <= {"left", "right"} - {c.side}
        else "unclear"
        if c.kind == "denied" and c.side and c.side != old.side and old.present
        else c.kind
        for c in in_text + in_impression
        if c.kind != "denied" or not c.side or old.present or stated
    } - {"qualified"}
    if not kinds or (old.call == "absent" and kinds <= {"denied", "unclear"}):
        return _withdrawn(old, old.present) if is_removed and not kinds and old.call != "absent" else old
    if kinds == {"denied"}:
        return replace(old, call="absent", edited=True)
    if not kinds <= _CALLS.keys() or (
        sides and concluded and sides.isdisjoint(concluded) and "bilateral" not in sides | concluded
    ):
        return _withdrawn(old, old.present or not kinds.isdisjoint(("stated", "probable", "suspect")))
    kind = next(kind for kind in _CALLS if kind in kinds)
    call = "present" if old.present and old.hedged else _CALLS[kind]
    if is_kept and old.present and old.side and sides:  # The other side has been added.
        sides.add(old.side)
    sides |= concluded
    side = "bilateral" if len(sides) > 1 else next(iter(sides), _unless_other(old.side, named & _SIDE_WORDS))
    new = old if side == old.side else replace(_unplaced(old), severity=None if old.side else old.severity)
    if len(sides) <= 1:
        zone = _agreed([claim.zone for claim in stated], new.zone, named & _ZONE_WORDS)
        severity = _agreed(
            [claim.severity for claim in stated], new.severity, named - _SIDE_WORDS - _ZONE_WORDS
        )
    else:
        zone, severity = new.zone, new.severity
    regions = new.regions if new.zone in (None, zone) else ()
    new = replace(
        new, call=call, hedged=kind != "stated", side=side, zone=zone, severity=severity, regions=regions
    )
    return replace(old if facts_of(new) == facts_of(old) else replace(new, edited=True), implied=False)


def _agreed(claimed: Sequence[Fact | None], old: Fact | None, named: Collection[str]) -> Fact | None:
    given = set(filter(None, claimed))
    return given.pop() if len(given) == 1 else _unless_other(old, named)


def _unless_other(old: Fact | None, named: Collection[str]) -> Fact | None:
    """The model's fact, unless the reader's sentence names another, which may be meant for this finding."""
    return old if all(word == old for word in named) else None


def _withdrawn(old: Finding, may_be_present: bool) -> Finding:
    return replace(old, call="indeterminate", hedged=False, edited=True, unread=may_be_present or old.unread)


def _unplaced(finding: Finding) -> Finding:
    return replace(finding, side=None, zone=None, regions=(), evidence=None)


def _kin(name: str, schema: Schema) -> frozenset[str]:
    return schema.with_parents({name}) | schema.with_children({name})
