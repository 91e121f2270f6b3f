"""What a draft concludes, and its sentence on the heart's ratio."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kgrrg_sdk.assessment import Assessment, Measurements, looks_enlarged
from kgrrg_sdk.report import Sentence
from kgrrg_sdk.schema import CARDIOMEGALY, NO_FINDING
from kgrrg_sdk.template import Template
from kgrrg_sdk.writing.plan import Point, plan_of
from kgrrg_sdk.writing.sentences import statement

_USUAL_RATIO = 0.495  # which rounds to 0.50
_EDEMA = "edema"


def impression_of(assessment: Assessment, template: Template) -> list[Sentence]:
    """Disease, the critical first, and then what is not excluded. What is incidental is named only without those."""
    schema, calls = assessment.schema, assessment.calls
    weighty = {
        name for name in calls if schema[name].pathology or schema[name].critical or assessment[name].edited
    }
    concluded = conclusions_on(weighty, assessment, template)
    said = concluded or conclusions_on(calls, assessment, template)
    settled = {call for name, call in calls.items() if schema[name].pathology} - {"not_assessed"}
    if any(finding.unread for finding in assessment.findings) or (assessment.has_remarks and not said):
        said.append(Sentence(template.sentence("see_text"), (NO_FINDING,)))
    elif assessment.is_judged_normal and not concluded:
        said.append(Sentence(template.sentence("normal_study", "normal"), (NO_FINDING,)))
    elif not said:
        key = (
            "normal"
            if settled == {"absent"}
            else "nothing_definite"
            if "absent" in settled
            else "nothing_to_say"
        )
        said.append(Sentence(template.sentence(key), (NO_FINDING,)))
    # An impression that is silent on a critical finding reads as if it were ruled out.
    said += (
        statement("not_excluded", Point(f.call, schema[f.name].section, (f.name,)), assessment, template)
        for f in assessment.findings
        if f.call == "indeterminate" and schema[f.name].critical and not (f.hedged or f.edited)
    )
    is_settled = CARDIOMEGALY in calls and (
        assessment[CARDIOMEGALY].present or assessment[CARDIOMEGALY].edited
    )
    return said if is_settled else said + ratio_sentences(assessment, template)


def conclusions_on(names: Collection[str], assessment: Assessment, template: Template) -> list[Sentence]:
    """What the impression says of just these findings."""
    positives, said = {name for name in names if assessment[name].present or assessment[name].hedged}, []
    for point in _with_heart_failure_joined(plan_of(assessment, positives) if positives else (), assessment):
        point = _diagnosed(point, assessment)
        lead = assessment[point.names[0]]
        key = "not_excluded" if not lead.present else "possible_impression" if lead.hedged else "impression"
        said.append(statement(key, point, assessment, template))
    return said


def ratio_sentences(assessment: Assessment, template: Template) -> list[Sentence]:
    """One if the heart is called enlarged or measures so. Else the ratio stands only among the measurements."""
    measurements, is_stated = assessment.measurements, assessment.calls.get(CARDIOMEGALY) == "present"
    is_wanted = measurements and (is_stated or looks_enlarged(measurements))
    return [Sentence(ratio_in_words(measurements, template, is_stated))] if is_wanted else []


def ratio_in_words(measurements: Measurements, template: Template, is_enlarged: bool) -> str:
    """A sentence, which marks a usual ratio as low if the heart `is_enlarged`."""
    ratio = measurements["cardiothoracic_ratio"]
    number = f"{ratio:.2f}".replace(".", template.phrase("decimal_point"))
    view = measurements.get("magnified") and template.phrase("magnified")
    return template.sentence(
        "low_ratio" if is_enlarged and ratio < _USUAL_RATIO else "ratio", ratio=number, view=view
    )


def _with_heart_failure_joined(points: Sequence[Point], assessment: Assessment) -> Sequence[Point]:
    """A large heart and wet lungs are one conclusion."""
    alone = {point.names[0]: point for point in points if point.call == "present" and not point.findings[1:]}
    heart, lungs = alone.get(CARDIOMEGALY), alone.get(_EDEMA)
    if not (heart and lungs) or assessment[CARDIOMEGALY].hedged or assessment.schema[_EDEMA].critical:
        return points
    if (edema := assessment[_EDEMA]).side or edema.zone or edema.severity:
        return points
    return [
        replace(heart, beside=(_EDEMA,)) if point is lungs else point
        for point in points
        if point is not heart
    ]


def _diagnosed(point: Point, assessment: Assessment) -> Point:
    """With a shadow's likely cause in its place, if that is known to lie just where the shadow does."""
    point, shadow = (
        replace(point, adjacent=point.adjacent and _diagnosed(point.adjacent, assessment)),
        assessment[point.names[0]],
    )
    for cause in map(assessment.__getitem__, point.causes):
        if not cause.hedged and (cause.side, cause.zone) == (shadow.side, shadow.zone):
            beside = tuple(name for name in point.beside if name != cause.name)
            return replace(point, names=(cause.name,), beside=beside, causes=())
    return point
