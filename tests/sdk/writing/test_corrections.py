"""A reader's correction reaches every format, and no code contradicts it."""

import io
import json
from dataclasses import replace

import pydicom
import pytest

from calls import calls_of, seeing, with_effusion
from dicom_files import REAL_CHEST
from kgrrg_sdk import formats
from kgrrg_sdk.formats.notices import EDITED

EFFUSION, PNEUMOTHORAX = "60046008", "36118008"
NEW = "No effusion. There is a left pneumothorax."


@pytest.fixture(scope="module")
def report(reporter):
    return with_effusion(reporter, REAL_CHEST)


@pytest.mark.parametrize(
    "edit", [lambda report: report.edited(text=NEW), lambda report: replace(report, text=NEW)]
)
def test_every_format_shows_the_new_text_and_none_of_the_old(report, edit):
    edited = edit(report)
    sr = formats.to_sr(edited).decode("latin-1")
    for document in (
        sr,
        *(write(edited) for write in (formats.to_text, formats.to_html, formats.to_fhir, formats.to_hl7)),
    ):
        assert (NEW in document, EDITED in document) == (True, True)
        assert not any(old in document for old in (report.impression, *(s.text for s in report.sentences)))
    for document in (
        sr,
        formats.to_hl7(edited),
        str(pydicom.dcmread(io.BytesIO(formats.to_measurements(edited)))),
    ):
        assert (EFFUSION in document, PNEUMOTHORAX in document) == (False, False)
    fhir = json.loads(formats.to_fhir(edited))
    valued = {item["id"] for item in fhir["contained"] if "valueCodeableConcept" in item}
    assert ("conclusionCode" in fhir, valued & {"effusion", "pneumothorax"}) == (False, set())
    line = json.loads(formats.to_json(edited))
    calls = {finding["name"]: finding["call"] for finding in line["findings"]}
    assert (line["report"], line["edited"], line["priority"]) == (NEW, True, "critical")
    assert (calls["effusion"], calls["pneumothorax"]) == ("absent", "present")


def test_what_the_reader_keeps_stays_coded(report):
    edited = report.edited(text=f"{report.text}\nAn old clavicle deformity.")
    assert (edited.impression, calls_of(edited)["effusion"]) == (report.impression, "present")
    assert EFFUSION.encode() in formats.to_sr(edited)


def test_a_finding_that_is_taken_out_is_not_thereby_absent(report):
    assert calls_of(report.edited(text="The heart is normal in size."))["effusion"] == "indeterminate"


def test_another_side_takes_the_models_place_away(report):
    (effusion,) = [f for f in report.edited(text="Left pleural effusion.").findings if f.name == "effusion"]
    assert (effusion.present, effusion.side, effusion.regions) == (True, None, ())


@pytest.mark.parametrize(
    "impression", ["Heart size normal.", "Lines in normal position.", "No acute bony abnormality."]
)
def test_one_normal_organ_puts_nothing_in_doubt(report, impression):
    assert report.edited(impression=impression).priority == "abnormal"


def test_what_the_labeller_does_not_know_is_not_routine(reporter):
    with seeing():
        normal = reporter.generate(REAL_CHEST)
    edited = normal.edited(f"{normal.text} There is free air under the diaphragm.")
    assert (normal.priority, edited.priority) == ("routine", "indeterminate")


def test_a_denial_in_another_language_is_no_critical_result(report):
    assert report.edited("Kein Pneumothorax.").priority == "indeterminate"


def test_what_no_one_speaks_of_is_still_to_check(report):
    suspected = tuple(replace(f, present=True) if f.name == "fracture" else f for f in report.findings)
    assert "fracture" in formats.to_text(replace(report, findings=suspected).edited(impression="Effusion."))


@pytest.mark.parametrize("impression", ["No effusion.", "Normal chest.", "No acute cardiopulmonary disease."])
def test_an_impression_alone_can_contradict_a_code(report, impression):
    edited = report.edited(impression=impression)
    assert (edited.text, edited.is_edited, calls_of(edited)["effusion"]) == (
        report.text,
        True,
        "indeterminate",
    )


def test_the_same_words_are_no_edit_and_none_are_an_error(report):
    assert report.edited(f"{report.text}\r\n", report.impression) == report
    assert EDITED not in formats.to_text(report)
    for text in (" ", "x" * 20_001):
        with pytest.raises(ValueError, match="text"):
            report.edited(text)
