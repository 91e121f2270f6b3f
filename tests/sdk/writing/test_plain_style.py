"""The plain style says what the calls say, and no more."""

import json
import re

import pytest

from calls import calls_of, seeing
from commands import run, succeed
from dicom_files import dicom_bytes, save_dicom, twelve_bit
from kgrrg_sdk import (
    Assessment,
    BundleError,
    Concept,
    Finding,
    Region,
    Reporter,
    Section,
    SettingsError,
    Template,
    label_report,
)
from kgrrg_sdk.formats import to_fhir, to_html, to_json, to_sr, to_text
from kgrrg_sdk.schema import STANDARD
from kgrrg_sdk.writing.phrases import compose


def assessed(reporter):
    return [
        label.name for label in reporter.description.findings.labels if label.assessed and label.threshold
    ]


def written(findings, measurements=None):
    draft = compose(Assessment(tuple(findings), STANDARD, measurements=measurements or {}), Template())
    return draft.text, draft.impression


def findings_with(**changes):
    """The common findings are ruled out, but for those given."""
    names = "cardiomegaly lung_lesion opacity edema consolidation atelectasis pneumothorax effusion"
    return [
        Finding(name, **{"call": "present"} | changes[name]) if name in changes else Finding(name, "absent")
        for name in names.split()
    ]


def test_the_decoder_follows_any_plan_to_its_end(reporter, chest):
    every = set(assessed(reporter)) - {"hyperinflation"}  # which low volumes exclude
    for present in ((), ("effusion",), ("cardiomegaly", "edema", "atelectasis"), every):
        with seeing(*present):
            report = reporter.generate(chest)
        stated = {
            name for name, status in label_report(report.text, report.schema).items() if status != "absent"
        }
        assert (stated, report.warnings) == (report.schema.with_parents(set(present)), ())
        assert report.worded_by == "decoder"
        assert sorted(" ".join(report.sections.values()).split()) == sorted(report.text.split())


def test_lungs_are_not_both_small_and_large(reporter, chest):
    with seeing("low_lung_volumes", "hyperinflation"):
        calls = reporter.generate(chest).assessment.calls
    assert sorted((calls["low_lung_volumes"], calls["hyperinflation"])) == ["indeterminate", "present"]


def test_only_what_is_ruled_out_is_denied_and_the_rest_is_left_to_check(reporter, chest):
    with seeing():
        normal = reporter.generate(chest)
    with seeing(unsure=["effusion", "pneumothorax"]):
        unsure = reporter.generate(chest)
    assert {"effusion", "pneumothorax", "cardiomegaly"} <= label_report(normal.text).keys()
    assert (normal.priority, normal.impression) == ("routine", "No acute cardiopulmonary abnormality.")
    assert not {name for sentence in normal.sentences for name in sentence.findings} & set(
        normal.not_assessed
    )
    assert label_report(normal.text)["opacity"] == "absent"
    assert ("effusion" in unsure.text, label_report(unsure.text)["pneumothorax"]) == (False, "uncertain")
    assert (unsure.priority, unsure.impression) == ("indeterminate", "Pneumothorax is not excluded.")
    assert re.search(
        "Not ruled out: pneumothorax, effusion. Not assessed: .*fracture", " ".join(to_text(unsure).split())
    )


@pytest.mark.parametrize(("tags", "force"), [({"PatientAge": "009Y"}, False), ({"Modality": "CT"}, True)])
def test_nothing_is_ruled_out_on_a_film_that_is_doubted(reporter, chest, tags, force):
    with seeing():
        report = reporter.generate(dicom_bytes(twelve_bit(chest), **tags), force=force)
    assert ("absent" in label_report(report.text).values(), report.priority) == (False, "indeterminate")
    assert [notice.code for notice in report.notices] == ["gate_overridden" if force else "child"]


def test_places_and_numbers_are_copied_in_and_the_urgent_comes_first():
    base = (Region(0, (0.7, 0.7), (0.6, 0.6, 0.9, 0.9)),)
    findings = findings_with(
        opacity={"side": "left", "zone": "lower", "regions": base},
        consolidation={"regions": base, "hedged": True},
        atelectasis={"regions": base},
        pneumothorax={"side": "right"},
    )
    text, impression = written(findings, {"cardiothoracic_ratio": 0.456, "magnified": True})
    assert text == (
        "Right pneumothorax. Left basilar opacity, possibly consolidation, with atelectasis. No pulmonary edema. "
        "No pleural effusion. The heart is normal in size."
    )
    assert impression.startswith("Right pneumothorax. Left basilar opacity")
    assert (
        "ratio is 0.60 on this AP view"
        in written(findings, {"cardiothoracic_ratio": 0.6, "magnified": True})[0]
    )


def test_a_finding_that_is_not_assessed_has_no_effect(reporter, chest):
    hidden = reporter.generate(chest).not_assessed
    for style in ("plain", "free"):
        with seeing():
            normal = reporter.generate(chest, style=style)
        with seeing(*hidden):
            other = reporter.generate(chest, style=style)
        # The words may differ, since the knowledge is retrieved by every probability.
        assert (label_report(other.text), other.impression, other.priority) == (
            label_report(normal.text),
            normal.impression,
            "routine",
        )
        assert [f.name for f in other.findings if f.present] == ["no_finding"]


def test_another_finding_does_not_push_an_open_pneumothorax_out_of_the_impression():
    _, impression = written(findings_with(effusion={}, pneumothorax={"call": "indeterminate"}))
    assert impression == "Pleural effusion. Pneumothorax is not excluded."


def test_what_would_mislead_in_an_impression_or_beside_the_ratio_is_said():
    text, impression = written(
        findings_with(pneumothorax={"call": "indeterminate"}), {"cardiothoracic_ratio": 0.59}
    )
    assert "neumothorax" not in text
    assert impression.endswith("assessed. Pneumothorax is not excluded. The cardiothoracic ratio is 0.59.")
    text, impression = written(findings_with(cardiomegaly={}), {"cardiothoracic_ratio": 0.47})
    assert (text.startswith("The heart is enlarged. The cardiothoracic ratio is only 0.47."), impression) == (
        True,
        "Cardiomegaly.",
    )


def test_a_template_sets_headings_order_and_normal_sentences(chest, tmp_path):
    (tmp_path / "site.toml").write_text(
        '[impression]\nheading = "Conclusion"\n[heart]\nheading = "Cor"\nnormal = "Heart size is normal."\n'
        '[pleura]\nheading = "Pleurae"\nnormal = "No effusion or pneumothorax."',
        "utf-8-sig",
    )
    with seeing("effusion"):
        report = Reporter(device="cpu", template=tmp_path / "site.toml").generate(chest)
    assert report.text.startswith("Heart size is normal.")
    assert "No effusion or" not in report.text
    assert re.search(
        r"Conclusion\n.*Cor: Heart size is normal.*Pleurae: .*effusion", to_text(report), re.DOTALL
    )


@pytest.mark.parametrize(
    ("name", "normal", "words"),
    [
        ("bones", "No fracture.", "assesses nothing"),
        ("heart", "Normal heart. No pneumothorax.", "speaks of pneumothorax"),
        ("spleen", "", "no section"),
    ],
)
def test_a_template_cannot_deny_what_was_not_looked_at(name, normal, words):
    with pytest.raises(SettingsError, match=words):
        Reporter(device="cpu", template=Template({name: Section(normal=normal)}))


def test_the_indication_passes_through_as_text_and_is_not_read(reporter, chest):
    words = "?pneumothorax <b>&"
    image = dicom_bytes(twelve_bit(chest), ReasonForStudy=words, ViewPosition="PA")
    report, other = reporter.generate(image), reporter.generate(image, indication="Cough", technique="")
    assert (report.indication, report.technique, other.indication, other.technique) == (
        words,
        "PA view.",
        "Cough",
        None,
    )
    assert (report.text, report.findings) == (other.text, other.findings)
    assert all(words in document for document in (to_text(report), to_json(report), to_fhir(report, image)))
    assert words.encode() in to_sr(report, image)
    assert "?pneumothorax &lt;b&gt;&amp;" in to_html(report, image)


def test_a_site_chooses_critical_findings_and_codes_and_pins_the_bundle(reporter, chest):
    own = Concept("R42", "99SITE", "Fluid", "https://site.test/codes")
    site = Reporter(
        device="cpu", critical=["effusion"], codes={"effusion": own}, expect_hash=reporter.bundle_hash[:12]
    )
    for finding, priorities in (
        ("effusion", ("abnormal", "critical")),
        ("pneumothorax", ("critical", "abnormal")),
    ):
        with seeing(finding):
            assert (reporter.generate(chest).priority, site.generate(chest).priority) == priorities
    with seeing("effusion"):
        report = site.generate(chest)
    (coding,) = json.loads(to_fhir(report, chest))["conclusionCode"][0]["coding"]
    assert (coding["system"], coding["code"], calls_of(report)["effusion"]) == (own.system, "R42", "present")
    with pytest.raises(BundleError, match=reporter.bundle_hash[:12]):
        Reporter(device="cpu", expect_hash="0" * 12)
    for name, words in (("ptx", "no finding 'ptx'"), ("fracture", "does not assess fracture")):
        with pytest.raises(SettingsError, match=words):
            Reporter(device="cpu", critical=[name])


def test_identifiers_are_in_json_only_if_asked_for(chest, tmp_path):
    save_dicom(tmp_path / "a.dcm", chest, AccessionNumber="A1")
    save_dicom(tmp_path / "b.dcm", 0 * chest, AccessionNumber="A2", StudyInstanceUID="1.9")
    plain, asked = (
        run("generate", tmp_path, "--format", "json", *more).stdout for more in ([], ["--identifiers"])
    )
    assert not any(words in plain for words in ("ID-4711", "A1", "A2"))
    lines = [json.loads(line) for line in asked.splitlines()]
    assert [(line["accession_number"], line["patient_id"], line["reason_code"]) for line in lines] == [
        ("A1", "ID-4711", None),
        ("A2", "ID-4711", "blank"),
    ]


def test_a_config_file_holds_the_flags_and_a_flag_outranks_it(chest, tmp_path):
    image, config = save_dicom(tmp_path / "a.dcm", chest), tmp_path / "site.toml"
    config.write_text(
        'format = "json"\nstyle = "free"\nidentifiers = true\nbeam = 1\ncritical = ["opacity", "edema"]'
    )
    line = json.loads(succeed("generate", image, "--config", config, "--style", "plain").stdout)
    assert (line["style"], line["patient_id"], line["priority"]) == ("plain", "ID-4711", "critical")
    config.write_text('output = "drafts"')
    for style, words in (("plain", "1 drafted"), ("plain", "1 already done"), ("free", "1 drafted")):
        assert words in succeed("generate", image, "--config", config, "--style", style).stderr
    assert len(list((tmp_path / "drafts").iterdir())) == 1
    for text, words in (
        ("stlye = 1", "style?"),
        ("force = 'no'", "true or false"),
        ("beam = 99", "99"),
        ("[", "TOML"),
    ):
        config.write_text(text)
        result = run("generate", image, "--config", config)
        assert (result.exit_code, words in " ".join(result.stderr.replace("│", "").split())) == (2, True)
