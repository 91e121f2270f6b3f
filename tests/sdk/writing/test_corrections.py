"""A reader's correction reaches the text, the impression, the priority and every code."""

import json
from dataclasses import replace

import pytest

from calls import calls_of, with_effusion
from dicom_files import REAL_CHEST
from kgrrg_sdk import FindingsError, formats, label_report
from kgrrg_sdk.writing.phrases import compose
from vendor import FREE_AIR, coded_in_fhir, coded_in_hl7, coded_in_sr, drafted, film, without_model

EFFUSION, PNEUMOTHORAX = "60046008", "36118008"
STATED = "Right apical pneumothorax."


@pytest.fixture(scope="module")
def critical():
    place = {"side": "right", "zone": "upper", "regions": [{"box": [0.1, 0.1, 0.4, 0.3]}]}
    report = drafted({"name": "pneumothorax", "probability": 0.9, **place})
    assert STATED in report.text
    return report


@pytest.fixture(scope="module")
def normal():
    return drafted()


def rewritten(report, sentence):
    return report.edited(report.text.replace(STATED, sentence))


def test_a_changed_call_is_rewritten_and_coded_as_the_readers(critical):
    edited = critical.edited(
        findings=[
            {"name": "pneumothorax", "call": "absent"},
            {"name": "effusion", "call": "present", "side": "left", "severity": "small"},
        ]
    )
    assert edited.text.startswith(
        "Small left pleural effusion. No focal airspace disease or atelectasis. No pneumothorax."
    )
    assert (edited.impression, edited.priority) == ("Small left pleural effusion.", "abnormal")
    for coded in (coded_in_sr(edited), coded_in_fhir(edited), coded_in_hl7(edited)):
        assert (coded[PNEUMOTHORAX], coded[EFFUSION]) == (("absent", True), ("present", True))
        assert coded["8186001"] == ("absent", False)
    assert PNEUMOTHORAX.encode() in formats.to_measurements(critical, film())
    assert PNEUMOTHORAX.encode() not in formats.to_measurements(edited, film())
    assert all("A reader has edited" in write(edited, film()) for write in (formats.to_html, formats.to_hl7))


def test_another_side_takes_the_box_away_and_a_severity_does_not(critical):
    moved, graded = (
        critical.edited(findings=[{"name": "pneumothorax", **change}])
        for change in ({"side": "left"}, {"severity": "large"})
    )
    assert (moved.impression, moved.assessment["pneumothorax"].regions) == ("Left pneumothorax.", ())
    assert graded.impression == "Large right pneumothorax."
    assert graded.assessment["pneumothorax"].regions


def test_the_whole_list_may_be_handed_back(critical):
    findings = json.loads(formats.to_json(critical))["findings"]
    assert critical.edited(findings=findings) == critical.edited(findings=critical.findings) == critical
    next(f for f in findings if f["name"] == "pneumothorax")["call"] = "absent"
    edited = critical.edited(findings=findings)
    assert ([f.name for f in edited.findings if f.edited], edited.priority) == (["pneumothorax"], "routine")


def test_a_parent_that_was_only_implied_goes_with_its_child():
    report = without_model().generate(film(), findings=[{"name": "consolidation", "call": "present"}])
    dismissed = report.edited(findings=[{"name": "consolidation", "call": "absent"}])
    assert (calls_of(report)["opacity"], calls_of(dismissed)["opacity"]) == ("present", "not_assessed")
    assert (dismissed.text, dismissed.priority) == ("No consolidation.", "routine")


def test_kin_follow_and_a_reader_may_add_a_finding(normal):
    found = normal.edited(
        findings=[{"name": "consolidation", "call": "present"}, FREE_AIR | {"call": "present"}]
    )
    assert (calls_of(found)["opacity"], found.priority) == ("present", "critical")
    assert found.impression == "Free air under the diaphragm. Consolidation."
    assert (
        calls_of(found.edited(findings=[{"name": "opacity", "call": "absent"}]))["consolidation"] == "absent"
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "ptx", "call": "absent"}, "no finding 'ptx'"),
        ({"name": "effusion", "side": "left"}, "effusion is absent, so it takes no side"),
        ({"name": "pneumothorax", "severity": "mild"}, "small, moderate, large"),
    ],
)
def test_a_wrong_change_is_named(critical, change, words):
    with pytest.raises(FindingsError, match=words):
        critical.edited(findings=[change])


@pytest.mark.parametrize(
    "added",
    [
        "Clear evidence of pneumoperitoneum.",
        "No lung markings at right apex.",
        "Loss of normal aortic contour.",
        "Aorta larger than normal.",
        "Free air under the diaphragm.",
        "Low lung volumes.",
        "Large hila.",
        "Freie Luft.",
        "No effusion, free air.",
    ],
)
def test_what_the_findings_do_not_hold_is_not_called_normal(normal, added):
    edited = normal.edited(f"{normal.text} {added}")
    assert (normal.priority, calls_of(normal)["no_finding"]) == ("routine", "present")
    assert (edited.priority, calls_of(edited)["no_finding"]) == ("indeterminate", "indeterminate")
    assert (edited.text, edited.impression) == (f"{normal.text} {added}", "See the findings.")


@pytest.mark.parametrize(
    ("sentence", "side", "zone", "severity"),
    [
        ("L PTX", "left", None, None),
        ("Small pneumothorax, left.", "left", None, "small"),
        ("Left and right pneumothoraces.", "bilateral", None, None),
        ("No right pneumothorax, but a large left apical pneumothorax.", "left", "upper", "large"),
        ("There is a right pneumothorax in the upper zone, no midline shift.", "right", "upper", None),
        ("Right pneumothorax measuring 2.5 cm, discussed with the ward.", "right", "upper", None),
        ("Right pneumothorax, none on the left.", "right", "upper", None),
        ("No increase in the right pneumothorax.", "right", "upper", None),
        ("Right PTX - Dr. Lee informed.", "right", "upper", None),
        ("Previously seen right pneumothorax is again noted.", "right", "upper", None),
        ("Probable right pneumothorax.", "right", "upper", None),
        ("Right pneumothorax and a small left effusion.", "right", "upper", None),
    ],
)
def test_a_place_is_read_from_the_readers_words(critical, sentence, side, zone, severity):
    edited = rewritten(critical, f"{sentence}\n")
    finding = edited.assessment["pneumothorax"]
    assert (finding.call, finding.side, finding.zone, finding.severity) == ("present", side, zone, severity)
    assert (bool(finding.regions), finding.edited) == (side == "right", side != "right" or finding.hedged)
    assert (sentence in edited.text, side in edited.impression.lower(), edited.priority) == (
        True,
        True,
        "critical",
    )


@pytest.mark.parametrize(
    "sentence",
    [
        "The apparent pneumothorax is a skin fold.",
        "A skin fold mimics a pneumothorax.",
        "The pneumothorax has resolved.",
        "No pneumothorax.",
    ],
)
def test_a_certain_dismissal_lowers_the_priority(critical, sentence):
    for edited in (rewritten(critical, sentence), critical.edited(f"{critical.text} {sentence}")):
        assert (edited.priority, STATED in edited.text, sentence in edited.text) == ("routine", False, True)
        assert "neumothorax" not in edited.impression
        assert coded_in_hl7(edited)[PNEUMOTHORAX] == ("absent", True)


@pytest.mark.parametrize(
    "sentence",
    [
        "Kein Pneumothorax.",
        "Spannungspneu rechts.",
        "The pneumothorax is probably a skin fold.",
        "The pneumothorax is the edge of the first rib.",
        "I disagree with the pneumothorax.",
        "No left pneumothorax.",
        "No large pneumothorax.",
        "Pneumothorax?",
        "The right pneumothorax is overlying the scapula.",
        "Right pneumothorax may have resolved.",
        "no effusion small right ptx",
        "Right pneumothorax is not small.",
        f"{STATED} This is a skin fold.",
    ],
)
def test_what_cannot_be_read_drops_the_models_claims_and_keeps_the_priority(critical, sentence):
    edited = rewritten(critical, sentence)
    assert (sentence in edited.text, edited.priority, edited.impression) == (
        True,
        "critical",
        "See the findings.",
    )
    assert (edited.assessment["pneumothorax"].regions, PNEUMOTHORAX in coded_in_fhir(edited)) == ((), False)
    settled = edited.edited(findings=[{"name": "pneumothorax", "call": "absent"}])
    assert (settled.priority != "critical", STATED in settled.text) == (True, False)


@pytest.mark.parametrize(
    "added",
    [
        *(
            "Bones:\nUnremarkable.",
            "Abdomen? Normal.",
            "No tension pneumothorax.",
            "No acute findings in the abdomen.",
        ),
        *(
            "The pneumothorax was discussed with Dr. Lee.",
            "The scapula is intact.",
            "No artifact.",
            "Left lung is clear.",
        ),
    ],
)
def test_an_ordinary_addition_changes_no_finding(critical, added):
    edited = rewritten(critical, f"{STATED}\n{added}")
    assert (edited.findings[1:], edited.impression, added in edited.text) == (
        critical.findings[1:],
        critical.impression,
        True,
    )


@pytest.mark.parametrize(
    "added", ["Comparison: none.", "Discussed with Dr. Smith.", "The lungs are well expanded."]
)
def test_a_harmless_addition_leaves_a_study_routine(normal, added):
    assert normal.edited(f"{normal.text} {added}").priority == "routine"


def test_the_other_side_may_be_added_and_a_full_stop_left_out(critical):
    both = critical.edited(f"{critical.text} There is a new large left pneumothorax.")
    assert (STATED in both.text, both.impression) == (True, "Bilateral pneumothoraces.")
    assert rewritten(critical, "L PTX").findings[-3:] == rewritten(critical, "L PTX.").findings[-3:]
    assert critical.edited("Large left pneumothorax.", "Right PTX.").assessment["pneumothorax"].unread


def test_a_readers_detail_is_never_rewritten(critical):
    detail = "Right tension pneumothorax measuring 4 cm."
    first = critical.edited(impression=detail)
    assert first.edited(f"{first.text} Mild cardiomegaly.").impression == f"{detail} Mild cardiomegaly."
    with pytest.raises(FindingsError, match="says otherwise"):
        first.edited(findings=[{"name": "pneumothorax", "side": "left"}])


def test_a_guess_may_raise_the_priority_but_a_foreign_denial_does_not(normal):
    urgent = normal.edited(f"{normal.text} Pneumothorax needing urgent decompression.")
    assert (urgent.priority, "no pneumothorax" in urgent.text) == ("critical", False)
    assert normal.edited(f"{normal.text} Kein Pneumothorax.").priority == "indeterminate"


def test_a_denial_of_the_models_does_not_stand_beside_the_readers_statement(normal):
    for edited in (
        normal.edited(f"{normal.text}\nLeft pneumothorax."),
        normal.edited(impression="Left pneumothorax."),
    ):
        assert "No pleural effusion." in edited.text
        assert ("no pneumothorax" in edited.text, "eft pneumothorax" in edited.text) == (False, True)
        assert (edited.impression, edited.priority) == ("Left pneumothorax.", "critical")


def test_a_finding_that_is_taken_out_is_neither_absent_nor_coded(critical):
    edited = rewritten(critical, "")
    assert (calls_of(edited)["pneumothorax"], edited.priority) == ("indeterminate", "indeterminate")
    assert ("neumothorax" in edited.impression, PNEUMOTHORAX in coded_in_sr(edited)) == (False, False)


def test_the_readers_words_outlive_later_changes_or_refuse_them(critical):
    first = critical.edited(f"{critical.text} Left effusion. Old sternotomy.", "Effusion. Suggest CT.")
    second = first.edited(findings=[{"name": "effusion", "call": "absent"}])
    assert ("Old sternotomy." in second.text, label_report(second.text)["effusion"]) == (True, "absent")
    assert second.impression == "Suggest CT."
    with pytest.raises(FindingsError, match="effusion: the reader's text says otherwise"):
        critical.edited("Left effusion.", findings=[{"name": "effusion", "call": "absent"}])


@pytest.mark.parametrize(
    "impression", ["Heart size normal.", "Lines in normal position.", "No acute bony abnormality."]
)
def test_one_normal_organ_puts_nothing_in_doubt(critical, impression):
    assert calls_of(critical.edited(impression=impression))["pneumothorax"] == "present"


def test_an_impression_can_call_the_study_normal(critical):
    edited = critical.edited(impression="Normal chest.")
    assert (edited.priority, label_report(edited.text)["pneumothorax"]) == ("routine", "absent")
    assert critical.edited(impression="No acute cardiopulmonary disease.").priority == "critical"


def test_the_models_draft_keeps_what_the_reader_keeps_and_loses_a_ratio_that_is_changed(reporter):
    report = with_effusion(reporter, REAL_CHEST)
    kept = report.edited(f"{report.text}\nAn old clavicle deformity.")
    assert (kept.impression, kept.findings[1:], kept.measurements) == (
        report.impression,
        report.findings[1:],
        report.measurements,
    )
    assert report.edited(f"{report.text} Poor inspiration, 10 ribs. CTR 50%.").measurements
    assert report.edited(f"{report.text} The cardiothoracic ratio is 0.61.").measurements == {}


def test_the_free_style_keeps_its_marks_through_an_edit(reporter):
    report = reporter.generate(REAL_CHEST, style="free")
    shown = formats.notices.marked_text(report)
    edited = report.edited(f"{shown} Old sternotomy.")
    assert ("[*]" in shown, formats.notices.marked_text(edited)) == (True, f"{shown} Old sternotomy.")
    assert edited.findings[1:] == report.findings[1:]


def test_the_same_words_are_no_edit_and_a_report_cannot_be_edited_otherwise(critical):
    assert critical.edited(f"{critical.text}\r\n", critical.impression, []) == critical
    for text in (" ", "x" * 20_001):
        with pytest.raises(ValueError, match="text"):
            critical.edited(text)
    for field in ("text", "findings", "impression"):
        with pytest.raises(TypeError):
            replace(critical, **{field: ()})


def test_a_normal_chest_takes_back_low_volumes_but_not_a_device():
    report = drafted({"name": "low_lung_volumes", "hedged": True}, {"name": "support_devices"})
    assert "Lung volumes may be low." in report.text
    assert (
        formats.from_json(formats.to_json(report)).schema["low_lung_volumes"].patterns
        == report.schema["low_lung_volumes"].patterns
    )
    edited = report.edited(impression="Normal chest.")
    assert ("volumes" in edited.text, calls_of(edited)["support_devices"]) == (False, "present")


def test_a_heart_that_a_reader_calls_normal_loses_a_ratio_that_says_otherwise():
    report = drafted({"name": "cardiomegaly"})
    measured = replace(report.assessment, measurements={"cardiothoracic_ratio": 0.72})
    report = replace(report, draft=compose(measured, report.template))
    edited = report.edited(findings=[{"name": "cardiomegaly", "call": "absent"}])
    assert ("0.72" in report.text, "0.72" in edited.text + edited.impression, edited.measurements) == (
        True,
        False,
        {},
    )
