"""SR and FHIR, judged by other people's programs, and all formats through the command."""

import base64
import io
import json
import subprocess
from xml.etree import ElementTree

import highdicom
import numpy as np
import pydicom
import pytest
from fhirclient.models.diagnosticreport import DiagnosticReport
from fhirclient.models.fhirabstractbase import FHIRValidationError
from fhirclient.models.fhirelementfactory import FHIRElementFactory
from PIL import Image

from commands import run, succeed
from dicom_files import REAL_CHEST, dicom_bytes, make_dataset, save_dicom, twelve_bit
from kgrrg_sdk import StudyError
from kgrrg_sdk.formats import to_fhir, to_html, to_sr
from kgrrg_sdk.formats.codes import CALLS
from kgrrg_sdk.formats.notices import marked_text
from machine import program

NOTICE = "UNVERIFIED DRAFT for review by a radiologist. Not a diagnosis."
NAMES = [
    ("ISO_IR 100", "Müller^Zoë"),
    ("ISO_IR 144", "Иванов^Пётр"),
    ("ISO_IR 127", "قباني^نزار"),
    (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
    (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ("GB18030", "Wang^XiaoDong=王^小东"),
    ("ISO_IR 192", "Nguyễn^Đức"),
]


def read(content):
    return pydicom.dcmread(io.BytesIO(content))


def items(parent, kind):
    for item in parent.get("ContentSequence", []):
        if item.ValueType == kind:
            yield item
        yield from items(item, kind)


def check_with_tools(content, folder):
    (path := folder / "checked.dcm").write_bytes(content)
    verdict = subprocess.run(
        [program("dciodvfy"), path], capture_output=True, text=True, errors="replace"
    ).stderr
    assert ("EnhancedSR" in verdict, "Error" in verdict) == (True, False), verdict
    dump = subprocess.run(
        [program("dsrdump"), "+Pl", path], capture_output=True, text=True, errors="replace", check=True
    )
    assert "E: " not in dump.stderr
    return dump.stdout


def test_an_sr_is_an_unverified_report_in_the_source_study(reporter, tmp_path):
    report, image = reporter.generate(REAL_CHEST), pydicom.dcmread(REAL_CHEST)
    sr = read(content := to_sr(report))
    for keyword in ("StudyInstanceUID", "PatientID", "PatientName", "PatientBirthDate", "AccessionNumber"):
        assert sr[keyword].value == image[keyword].value
    assert sr.SeriesInstanceUID != image.SeriesInstanceUID
    assert (sr.VerificationFlag, sr.PreliminaryFlag, sr.CompletionFlag) == (
        "UNVERIFIED",
        "PRELIMINARY",
        "PARTIAL",
    )
    assert sr.ContentTemplateSequence[0].TemplateIdentifier == "2000"
    (reference,) = items(sr, "IMAGE")
    assert reference.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == image.SOPInstanceUID
    assert report.bundle_hash in sr.ContributingEquipmentSequence[0].SoftwareVersions
    dump = check_with_tools(content, tmp_path)
    for words in (NOTICE, marked_text(report), "Not assessed", "pneumothorax", report.model, report.licence):
        assert words in dump
    assert highdicom.sr.srread(io.BytesIO(content)).SOPInstanceUID == sr.SOPInstanceUID


def test_an_sr_codes_what_was_assessed_and_nothing_else(reporter):
    report = reporter.generate(REAL_CHEST)
    coded = {
        (item.ConceptNameCodeSequence[0].CodeValue, item.ConceptCodeSequence[0].CodeValue): float(
            number.MeasuredValueSequence[0].NumericValue
        )
        for item in items(read(to_sr(report)), "CODE")
        for number in items(item, "NUM")
    }
    assessed = [finding for finding in report.findings if finding.assessed and finding.threshold]
    assert {finding.present for finding in assessed} == {True, False}
    assert coded == {
        ("121071", code) if finding.present else (code, CALLS[finding.call].value): pytest.approx(
            100 * finding.probability
        )
        for finding in assessed
        for code in [report.schema[finding.name].code.value]
    }


@pytest.mark.parametrize(("charset", "name"), NAMES)
def test_a_name_survives_in_any_character_set(reporter, chest, tmp_path, charset, name):
    image = dicom_bytes(
        twelve_bit(chest), SpecificCharacterSet=charset, PatientName=name, ReferringPhysicianName=name
    )
    report = reporter.generate(image)
    sr = read(content := to_sr(report, image))
    assert (sr.PatientName, sr.ReferringPhysicianName) == (name, name)
    assert name in check_with_tools(content, tmp_path)
    shown = name.replace("^", ", ").replace("=", " / ")
    assert json.loads(to_fhir(report, image))["subject"]["display"] == shown
    assert shown in to_html(report, image)


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize(
    "tags",
    [
        {"PatientName": None, "PatientID": None},
        {"PatientName": "no caret", "PatientSex": "unknown", "PatientBirthDate": "00000000"},
        {"StudyDate": "2001.02.03", "StudyTime": "10:11:12", "IssuerOfPatientID": "Ward"},
        {"StudyInstanceUID": "1.2.03", "SOPInstanceUID": "1.2.x"},
        {"StudyDate": "20011399", "StudyTime": "996000", "PatientAge": "old"},
    ],
)
def test_an_untidy_header_still_gives_valid_documents(reporter, chest, tmp_path, recwarn, caplog, tags):
    image = dicom_bytes(twelve_bit(chest), **tags)
    recwarn.clear()
    caplog.clear()
    report = reporter.generate(image)
    check_with_tools(to_sr(report, image), tmp_path)
    validated(to_fhir(report, image))
    assert (recwarn.list, caplog.text) == ([], "")


def test_a_new_sr_names_the_one_it_replaces(reporter, chest, tmp_path):
    report = reporter.generate(REAL_CHEST)
    first = to_sr(report)
    second = to_sr(report, replaces=first)
    check_with_tools(second, tmp_path)
    (series,) = read(second).PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == read(first).SOPInstanceUID
    assert (read(second).SeriesInstanceUID, read(second).InstanceNumber) == (read(first).SeriesInstanceUID, 2)
    other = reporter.generate(save_dicom(tmp_path / "other.dcm", chest))
    with pytest.raises(StudyError, match="same study"):
        to_sr(other, replaces=first)
    with pytest.raises(ValueError, match="an SR that kgrrg made"):
        to_sr(report, replaces=b"junk")


def validated(line):
    resource = json.loads(line)
    for contained in resource["contained"]:
        FHIRElementFactory.instantiate(contained["resourceType"], contained).as_json()
    # The library takes contained resources as plain ones, so they are checked above by their own types.
    DiagnosticReport({key: value for key, value in resource.items() if key != "contained"}).as_json()
    references = {link["reference"] for link in resource["result"]} | {"#model"}
    assert references == {f"#{contained['id']}" for contained in resource["contained"]}
    ElementTree.fromstring(resource["text"]["div"])
    return resource


def test_fhir_is_a_preliminary_diagnostic_report(reporter):
    report = reporter.generate(REAL_CHEST)
    resource = validated(line := to_fhir(report))
    assert (resource["status"], resource["subject"]["identifier"]["value"]) == ("preliminary", "9RG1")
    assert resource["imagingStudy"][0]["identifier"]["value"] == f"urn:oid:{report.study_uid}"
    assert resource["conclusion"].startswith(f"{NOTICE}\n\nTechnique: PA view.\n\n{report.text}")
    assert base64.b64decode(resource["presentedForm"][0]["data"]).decode() == resource["conclusion"]
    contained = {item["id"]: item for item in resource["contained"]}
    assert contained["opacity"]["valueCodeableConcept"]["coding"][0]["display"] == "Present"
    assert contained["fracture"].keys() & {"dataAbsentReason", "valueCodeableConcept"} == {"dataAbsentReason"}
    with pytest.raises(FHIRValidationError):
        validated(line.replace('"conclusion"', '"verdict"'))


def test_documents_that_travel_hold_no_other_study_and_no_path(reporter, chest, tmp_path):
    report = reporter.generate(save_dicom(tmp_path / "Jane Doe.dcm", 1 - chest))
    assert "Jane Doe" in report.warnings[0]
    for document in (to_sr(report), to_fhir(report).encode()):
        assert b"image 1: the image was a negative" in document
        assert not any(
            words.encode() in document for words in ["Jane", *(n.id for n in report.evidence.neighbours)]
        )


@pytest.mark.parametrize("write", [to_sr, to_fhir, to_html])
def test_a_draft_never_goes_out_with_another_image(reporter, chest, tmp_path, write):
    dataset = make_dataset(twelve_bit(chest))
    report = reporter.generate(dataset)
    assert write(report, dataset)
    with pytest.raises(ValueError, match="give its images"):
        write(report)
    with pytest.raises(StudyError, match="not the image"):
        write(report, make_dataset(twelve_bit(chest)))
    report = reporter.generate(save_dicom(tmp_path / "scan.dcm", chest, SOPInstanceUID="1.5"))
    for pixels, patient in ((chest, "another"), (chest[::-1], "ID-4711")):
        other = save_dicom(tmp_path / "other.dcm", pixels, PatientID=patient, SOPInstanceUID="1.5")
        with pytest.raises(StudyError, match="not the image"):
            write(report, other)
    other.replace(tmp_path / "scan.dcm")
    with pytest.raises(StudyError, match="not the image"):
        write(report)
    with pytest.raises(TypeError, match="takes a Report"):
        write(reporter.attempt([chest]))


def test_a_picture_among_dicom_images_is_not_quietly_given_their_patient(reporter, chest):
    images = [chest, dicom_bytes(twelve_bit(chest), Modality="CT")]
    assert "nothing shows that it is of this patient" in to_fhir(reporter.generate(images), images)


def test_a_name_too_long_for_utf_8_keeps_its_character_set(reporter, chest, tmp_path):
    name = "Колесникова^Александра^Владимировна"
    image = dicom_bytes(twelve_bit(np.rot90(chest)), SpecificCharacterSet="ISO_IR 144", PatientName=name)
    report = reporter.generate(image)
    assert "clockwise" in check_with_tools(content := to_sr(report, image), tmp_path)
    assert read(content).PatientName == name
    assert "Колесникова, Александра Владимировна" in to_html(report, image)


@pytest.mark.parametrize(
    ("character_set", "name", "given", "kept"),
    [
        ("ISO_IR 144", "Колесникова^Александра^Владимировна", "Кашель, 39 °C 咳", "Кашель, 39 degrees C ?"),
        ("ISO_IR 100", "É" * 40, "Fièvre à 39 °C", "Fièvre à 39 °C"),
        (["", "ISO 2022 IR 87"], "Yamada=" + "山" * 22, "咳と発熱 é", "咳と発熱 ?"),
    ],
)
def test_the_indication_keeps_all_that_such_a_set_can_hold(reporter, chest, character_set, name, given, kept):
    image = dicom_bytes(twelve_bit(chest), SpecificCharacterSet=character_set, PatientName=name)
    document = read(to_sr(reporter.generate(image, indication=given), image))
    assert (document.SpecificCharacterSet, document.PatientName) == (character_set, name)
    assert kept in [item.TextValue for item in items(document, "TEXT")]


def test_pictures_without_tags_are_told_apart_by_their_pixels(reporter, chest):
    report = reporter.generate(chest)
    assert "subject" not in validated(to_fhir(report, chest))
    with pytest.raises(StudyError, match="not the image"):
        to_html(report, chest[:, ::-1])
    with pytest.raises(StudyError, match="not DICOM"):
        to_sr(report, chest)


def test_the_command_writes_each_format_into_one_folder(chest, tmp_path):
    save_dicom(tmp_path / "in" / "scan.dcm", chest)
    Image.fromarray(np.uint8(255 * chest)).save(tmp_path / "in" / "photo.png")
    codes = {
        form: run("generate", tmp_path / "in", "--format", form, "--output", tmp_path / "out").exit_code
        for form in ("sr", "fhir", "html", "json", "text")
    }
    assert codes == {"sr": 1, "fhir": 0, "html": 0, "json": 0, "text": 0}
    written = {
        (path.name.split("-")[0], "".join(path.suffixes)): path for path in (tmp_path / "out").iterdir()
    }
    shared = {
        (stem, suffix) for stem in ("scan", "photo") for suffix in (".fhir.json", ".html", ".json", ".txt")
    }
    assert written.keys() == shared | {("scan", ".dcm"), ("photo", ".failed.dcm.txt")}
    assert pydicom.dcmread(written["scan", ".dcm"]).Modality == "SR"
    assert "not DICOM" in written["photo", ".failed.dcm.txt"].read_text()
    assert (
        "1 already done"
        in run("generate", tmp_path / "in", "--format", "sr", "--output", tmp_path / "out").stderr
    )


def test_the_command_streams_only_what_stays_readable(chest, tmp_path):
    for number in (1, 2):
        one = save_dicom(tmp_path / f"{number}.dcm", chest, StudyInstanceUID=f"1.{number}")
    assert read(succeed("generate", one, "--format", "sr").stdout_bytes).StudyInstanceUID == "1.2"
    assert succeed("generate", one, "--format", "html").stdout.startswith("<!doctype html>")
    assert (
        len(
            [
                validated(line)
                for line in succeed("generate", tmp_path, "--format", "fhir").stdout.splitlines()
            ]
        )
        == 2
    )
    for form in ("sr", "html"):
        result = run("generate", tmp_path, "--format", form)
        assert (result.exit_code, result.stdout, "--output" in result.stderr) == (2, "", True)
