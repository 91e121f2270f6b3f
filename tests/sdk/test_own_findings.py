"""A vendor's findings, or its classifier, drive a whole report in every format and on every route."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from calls import calls_of
from commands import run, succeed
from dicom_files import REAL_CHEST, dicom_bytes, make_dataset, twelve_bit
from kgrrg_sdk import ClassifierError, Concept, FindingsError, InputError, Reporter, formats
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.formats.key_picture import stated_findings
from kgrrg_sdk.formats.registry import FORMATS
from kgrrg_sdk.services import create_app
from machine import program
from peers import send, service, wait_for
from vendor import FREE_AIR, coded_in_hl7, drafted, film, without_model

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
PNEUMOTHORAX = {"name": "pneumothorax", "call": "present"}
LISTED = [
    PNEUMOTHORAX | {"side": "left", "severity": "small", "regions": [{"box": [0.6, 0.1, 0.9, 0.3]}]},
    {"name": "effusion", "call": "absent", "probability": 0.02},
    FREE_AIR | {"call": "present"},
]


@pytest.fixture
def listed(tmp_path):
    (path := tmp_path / "findings.json").write_text(
        json.dumps({"findings_by": "Acme 2", "findings": LISTED}), "utf-16"
    )
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_written_without_weights_and_says_whose_the_findings_are(
    name, listed, tmp_path, monkeypatch
):
    monkeypatch.setattr(Bundle, "__init__", lambda *_: pytest.fail("a bundle was opened"))
    succeed(
        "generate",
        REAL_CHEST,
        "--findings",
        listed,
        "--model",
        "none",
        "--format",
        name,
        "--output",
        tmp_path / "out",
    )
    (document,) = (tmp_path / "out").iterdir()
    assert (b"Acme 2" in document.read_bytes(), b"non-commercial" in document.read_bytes()) == (True, False)
    if document.suffix == ".dcm":
        verdict = subprocess.run([program("dciodvfy"), document], capture_output=True, text=True).stderr
        assert "Error" not in verdict, verdict


@pytest.mark.parametrize("with_model", [False, True])
def test_the_report_says_what_is_listed_and_nothing_else(reporter, with_model):
    report = (reporter if with_model else without_model()).generate(REAL_CHEST, findings=LISTED)
    assert (
        report.text == "Small left pneumothorax. There is free air under the diaphragm. No pleural effusion."
    )
    assert (report.impression, report.priority) == (
        "Small left pneumothorax. Free air under the diaphragm.",
        "critical",
    )
    assert ("cardiomegaly" in report.not_assessed, report.measurements, report.findings_by) == (
        True,
        {},
        "the calling program",
    )


def test_a_new_finding_is_coded_with_its_own_code_and_a_sites_code_outranks_a_listed_one():
    site = Reporter("none", codes={"effusion": Concept("R42", "99SITE", "Fluid")})
    effusion = {"name": "effusion", "code": {"value": "V1", "scheme": "99ACME", "meaning": "Effusion"}}
    assert {"R42", "17204006"} <= coded_in_hl7(drafted(FREE_AIR, effusion, reporter=site)).keys()


def test_a_saved_drafts_findings_can_be_given_again_and_the_draft_read_back(reporter):
    report = reporter.generate(REAL_CHEST)
    line = formats.to_json(report)
    again, saved = (
        without_model().generate(REAL_CHEST, findings=json.loads(line)["findings"]),
        formats.from_json(line),
    )
    assert (calls_of(again), again.priority) == (calls_of(report), report.priority)
    assert (saved, formats.to_text(saved)) == (report, formats.to_text(report))
    assert all(write(saved) for write in (formats.to_sr, formats.to_key_image, formats.to_html))
    with pytest.raises(InputError, match="not the image"):
        formats.to_sr(saved, film())
    for wrong, words in (
        ("{", "not a line"),
        ("[]", "not a line"),
        (formats.to_json(reporter.attempt([b"x"])), "refused"),
    ):
        with pytest.raises(ValueError, match=words):
            formats.from_json(wrong)


def test_the_key_image_hedges_where_the_text_does(monkeypatch):
    report = drafted(
        {"name": "atelectasis", "hedged": True}, {"name": "pneumothorax", "call": "indeterminate"}
    )
    assert [finding.name for finding in stated_findings(report)] == ["atelectasis", "pneumothorax"]
    drawn = []
    monkeypatch.setattr("PIL.ImageDraw.ImageDraw.text", lambda _, place, text, *__, **___: drawn.append(text))
    formats.to_key_image(report, film())
    assert {"1  Possible atelectasis.", "2  Pneumothorax is not excluded."} <= {
        text.partition(" (")[0] for text in drawn
    }


@pytest.mark.parametrize(
    ("findings", "words"),
    [
        ([{"name": "pneumothroax", "call": "present"}], "no finding 'pneumothroax'; is it pneumothorax"),
        ([{"name": "effusion", "call": "yes"}], "effusion: the call must be one of .*, not 'yes'"),
        ([{"name": "effusion"}], "effusion: the call .* it has none"),
        ([PNEUMOTHORAX | {"side": "L"}], "pneumothorax: the side"),
        ([PNEUMOTHORAX | {"probability": float("nan")}], "pneumothorax: the probability"),
        ([PNEUMOTHORAX | {"regions": [{"box": [10, 20, 300, 400]}]}], r"the box \[10, 20, 300, 400\]"),
        ([PNEUMOTHORAX | {"regions": [{"box": [0.5, 0.1, 0.2, 0.3]}]}], "pneumothorax: the box"),
        ([PNEUMOTHORAX | {"regions": [{"view": 1, "box": [0.1, 0.1, 0.2, 0.3]}]}], "a box is on view 1"),
        ([PNEUMOTHORAX | {"sdie": "left"}], "the key 'sdie'"),
        ([{"name": "effusion", "call": "absent", "side": "left"}], "effusion takes no side"),
        ([PNEUMOTHORAX, PNEUMOTHORAX], "listed twice"),
        ([{"name": "free_air", "call": "present", "words": "free air"}], "needs its words and its code"),
        (
            [FREE_AIR | {"call": "absent", "code": {"value": "a\\b", "scheme": "SCT", "meaning": "x"}}],
            "the code needs",
        ),
        (
            [{"name": "opacity", "call": "absent"}, {"name": "consolidation", "call": "present"}],
            "cannot be absent",
        ),
        ([PNEUMOTHORAX, {"name": "no_finding", "call": "present"}], "no_finding is present only"),
        (PNEUMOTHORAX, "must be a list"),
        (None, "no model is loaded"),
    ],
)
def test_a_wrong_finding_is_named(findings, words):
    with pytest.raises(FindingsError, match=words):
        without_model().generate(film(), findings=findings)


KEYS = [
    "name",
    "call",
    "side",
    "severity",
    "probability",
    "regions",
    "box",
    "words",
    "code",
    "parents",
    "section",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.sampled_from(["effusion", "present", "left", "", "{x}", "\ud800"]),
    lambda own: st.lists(own, max_size=4) | st.dictionaries(st.sampled_from(KEYS), own, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_any_finding_is_written_or_refused(changes):
    try:
        report = without_model().generate(film(), findings=[PNEUMOTHORAX | changes])
    except FindingsError:
        return
    assert formats.from_json(formats.to_json(report)) == report


def test_findings_are_for_one_study_and_the_command_names_a_fault(listed, tmp_path):
    (other := tmp_path / "other.dcm").write_bytes(film())
    (wrong := tmp_path / "wrong.json").write_text('[{"name": "ptx", "call": "present"}]')
    for arguments, words in (
        ((other, "--findings", listed), "one study"),
        (("--findings", wrong), "'ptx'"),
        (("--findings", other), "not JSON"),
        (("--classifier", "no_such_module:f"), "cannot load the classifier"),
        ((), "no model is loaded"),
    ):
        result = run("generate", REAL_CHEST, "--model", "none", *arguments)
        assert (result.exit_code > 0, words in " ".join(result.stderr.replace("│", "").split())) == (
            True,
            True,
        )


def test_a_classifier_sees_the_film_upright_and_one_that_fails_harms_only_its_study(chest):
    seen = []

    def classifier(views):
        seen.append(views[0])
        if len(seen) == 2:
            raise RuntimeError("Secret^Name")
        return [PNEUMOTHORAX] if len(seen) != 3 else [{"name": "ptx", "call": "present"}]

    site = Reporter(device="cpu", classifier=classifier, findings_by="Acme", threads=1)
    outcomes = list(site.generate_all([chest, chest, chest, np.rot90(1 - chest), 0 * chest]))
    assert [outcome.status for outcome in outcomes] == ["ok", "error", "error", "ok", "refused"]
    assert outcomes[1].reason == "<image 1>: the classifier failed (RuntimeError)"
    assert ("'ptx'" in outcomes[2].reason, outcomes[2].reason_code, outcomes[3].report.findings_by) == (
        True,
        "classifier_error",
        "Acme",
    )
    assert np.abs(seen[0].pixels - seen[3].pixels).mean() < 0.03
    with pytest.raises(ClassifierError) as raised:
        Reporter("none", classifier=lambda views: 1 / 0).generate(chest)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_without_a_model_the_tags_are_still_checked(chest):
    for tags, words in (({"Modality": "CT"}, "not radiography"), ({"ViewPosition": "LL"}, "lateral view")):
        with pytest.raises(InputError, match=words):
            without_model().generate(dicom_bytes(twelve_bit(chest), **tags), findings=LISTED)


def test_http_takes_findings_and_corrections():
    client = TestClient(create_app(without_model()), base_url="http://127.0.0.1", client=("127.0.0.1", 50000))

    def post(query="", **fields):
        data = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()
        }
        return client.post(f"/v1/reports{query}", files={"files": film()}, data=data)

    line = post(
        findings=LISTED, findings_by="Acme", corrections=[{"name": "pneumothorax", "side": "right"}]
    ).json()
    assert (line["findings_by"], line["impression"][:24], line["edited"]) == (
        "Acme",
        "Small right pneumothorax",
        True,
    )
    assert post("?format=hl7", findings=LISTED).text.startswith("MSH|")
    as_file = client.post("/v1/reports", files={"files": film(), "findings": json.dumps(LISTED).encode()})
    assert as_file.json()["priority"] == "critical"
    for fields, words in (
        ({}, "no model"),
        ({"findings": "["}, "not JSON"),
        ({"findings": [{"name": "ptx", "call": "present"}]}, "'ptx'"),
        ({"findings": LISTED, "corrections": [{"name": "effusion", "call": "maybe"}]}, "'maybe'"),
    ):
        answer = post(**fields)
        assert (answer.status_code, words in answer.json()["reason"]) == (400, True)
    assert 'call="present",finding="pneumothorax"} 3' in client.get("/metrics").text


def test_the_example_wraps_an_onnx_classifier_behind_the_node(chest, tmp_path, monkeypatch):
    """The network's log-odds are a cell's brightness, scaled so that only its third label is ever present."""
    graph = """<ir_version: 9, opset_import: ["" : 20]> g (float[n, 1, 224, 224] x) => (float[n, 3, 7, 7] y) {
        cells = AveragePool <kernel_shape = [32, 32], strides = [32, 32]> (x)
        slopes = Constant <value = float[1, 3, 1, 1] {-900, -900, 5}> ()
        y = Mul (cells, slopes) }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    monkeypatch.setenv("CLASSIFIER_ONNX", str(tmp_path / "model.onnx"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.chdir(EXAMPLES)
    options = "--model", "none", "--classifier", "onnx_classifier:classify", "--objects", "sr,measurements"
    places = "--port", 0, "--spool", tmp_path / "spool", "--output", tmp_path / "out", "--quiet-seconds", 0.1
    with service(tmp_path / "log", "listen", *places, *options) as (_, port):
        assert send(port, make_dataset(twelve_bit(chest))) == [0]
        wait_for(lambda: len(list((tmp_path / "out").glob("*.dcm"))) == 2)
    documents = [path.read_bytes() for path in (tmp_path / "out").glob("*.dcm")]
    assert all(b"Example CXR 1.0" in document and b"17204006" in document for document in documents)
    assert any(
        b"Priority: critical." in document and b"No pneumothorax" in document for document in documents
    )
