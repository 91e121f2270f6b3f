"""The SDK with the default model."""

import dataclasses
import itertools
import json
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pydicom
import pytest

from calls import seeing
from dicom_files import REAL_CHEST, save_dicom
from kgrrg.trainer.checkpoint import DEFAULT_CHECKPOINT, load_checkpoint
from kgrrg_sdk import BundleError, KgrrgError, Reporter, find_studies
from kgrrg_sdk.bundle.contents import BUNDLE, DEFAULT_BUNDLE, DEFAULT_MODEL, Bundle
from kgrrg_sdk.schema import STANDARD
from kgrrg_sdk.text.labeller import asserted_findings
from machine import lacks_vnni, program


def test_a_real_radiograph_gets_a_report_that_reads_it(reporter):
    report = reporter.generate(REAL_CHEST)
    present = {finding.name for finding in report.findings if finding.present}
    assert "opacity" in present  # its lungs are full of masses
    assert asserted_findings(report.text, report.schema) == present | {
        f.name for f in report.findings if f.hedged
    }
    assert all(sentence[0].isupper() for sentence in report.text.split(". "))
    assert report.text.endswith(".")
    assert tuple(finding.name for finding in report.findings)[:14] == STANDARD.names
    assert "fracture" in report.not_assessed
    scores = [neighbour.score for neighbour in report.evidence.neighbours]
    assert (len(scores), scores) == (10, sorted(scores, reverse=True))
    assert {relation for _, relation, _ in report.evidence.triplets} <= {
        "modify",
        "located_at",
        "suggestive_of",
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.text = ""


def test_each_sentence_names_the_unassessed_findings_that_it_speaks_of(reporter, chest):
    with seeing():
        report = reporter.generate(chest, style="free")
    assert " ".join(sentence.text for sentence in report.sentences) == report.text
    assert (
        {"other", *report.not_assessed}
        >= {name for s in report.sentences for name in s.not_assessed}
        != set()
    )
    assert not any(sentence.not_assessed for sentence in reporter.generate(chest).sentences)


def test_the_sensitive_operating_point_only_adds_findings(reporter, chest):
    balanced, sensitive = reporter.generate(chest), Reporter(operating_point="sensitive").generate(chest)
    usual, more = ({f.name for f in report.findings if f.present} for report in (balanced, sensitive))
    stated = asserted_findings(sensitive.text, sensitive.schema) - {
        f.name for f in sensitive.findings if not f.present
    }
    assert usual < more == stated | (more & {*sensitive.not_assessed})
    assert [f.probability for f in balanced.findings] == [f.probability for f in sensitive.findings]
    assert sensitive.operating_point == "sensitive"


def test_every_kind_of_source_gives_the_same_report(reporter):
    sources = [str(REAL_CHEST), [REAL_CHEST], REAL_CHEST.read_bytes(), pydicom.dcmread(REAL_CHEST)]
    reports = [reporter.generate(source) for source in sources]
    assert len({(report.text, report.findings, report.study_uid) for report in reports}) == 1


def test_one_reporter_serves_many_threads(reporter, chest):
    jobs = [(chest[4 * shift :], 1 + shift % 3) for shift in range(6)] * 3
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: reporter.generate(job[0], beam=job[1]), jobs))
    assert together == [reporter.generate(image, beam=beam) for image, beam in jobs[:6]] * 3


def test_many_studies_come_in_order_as_from_a_loop_and_are_taken_only_as_needed(reporter, chest, tmp_path):
    for number in range(5):
        save_dicom(
            tmp_path / f"{number}.dcm", chest[9 * number :] * (number != 2), StudyInstanceUID=f"1.{number}"
        )
    found = find_studies(tmp_path)
    outcomes = list(reporter.generate_all(found, workers=3))
    assert outcomes == list(reporter.generate_all(found, workers=1))
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "refused", "ok", "ok"]
    assert next(reporter.generate_all(itertools.cycle(found), workers=2)) == outcomes[0]


def test_wrong_calls(reporter, chest):
    with pytest.raises(ValueError, match="beam"):
        reporter.generate(chest, beam=0)
    with pytest.raises(TypeError, match="not int"):
        reporter.generate(7)
    with pytest.raises(ValueError, match="device"):
        Reporter(device="gpu")
    with pytest.raises(ValueError, match="operating_point"):
        Reporter(operating_point="eager")
    with Reporter(threads=1) as closed:
        pass
    with pytest.raises(KgrrgError, match="closed"):
        closed.generate(chest)


def test_attempt_returns_what_generate_raises(reporter, chest):
    assert reporter.attempt([chest]).report == reporter.generate(chest)
    refused = reporter.attempt([0 * chest])
    assert (refused.status, refused.reason, refused.report) == (
        "refused",
        "<image 1>: the image is blank",
        None,
    )
    with pytest.raises(TypeError, match="a list"):
        reporter.attempt("scan.dcm")


@pytest.mark.parametrize("device", ["auto", "openvino"])
def test_drafting_is_silent_offline_and_free_of_torch_and_pickle(device):
    script = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def watch(event, arguments):
    # If `requests` is installed, pydicom imports it, and it binds a socket to see whether there is IPv6.
    is_local = event == "socket.__new__" or (event == "socket.bind" and arguments[1] == ("::1", 0))
    if (event.startswith("socket.") and not is_local) or event == "pickle.find_class":
        os._exit(3)
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(4)
    if event == "import" and arguments[0].startswith("openvino_telemetry.main"):
        os._exit(5)  # before it can send anything
sys.addaudithook(watch)
from kgrrg_sdk import Reporter
assert Reporter(device={device!r}).generate({str(REAL_CHEST)!r}).text
assert not {{"torch", "onnx", "kgrrg", "scipy", "openvino_telemetry"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.fixture
def bundle(tmp_path):
    stored = BUNDLE.open(DEFAULT_BUNDLE)
    with BUNDLE.create(tmp_path / "bundle") as folder:
        for name in stored.files:
            (folder / name).write_bytes(stored.read(name))
        BUNDLE.seal(folder, stored.raw_content)
    return tmp_path / "bundle"


@pytest.mark.parametrize(
    "name", ["manifest.json", "vision.onnx", "decoder_step.onnx", "knowledge.npz", "gate.npz", "ngrams.npz"]
)
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_a_damaged_bundle_is_named(bundle, name, damage):
    data = bytearray((bundle / name).read_bytes())
    data[data.index(b"cardiomegaly") if name == "manifest.json" else len(data) // 2] ^= 1
    (bundle / name).write_bytes(data if damage == "flip" else data[:100])
    if damage == "delete":
        (bundle / name).unlink()
    with pytest.raises(BundleError, match=name):
        Reporter(bundle)


def test_a_newer_bundle_asks_for_an_upgrade(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(BundleError, match=r"format version 99.*upgrade kgrrg"):
        Reporter(bundle)


def test_a_pickle_in_a_bundle_is_not_loaded(bundle):
    content = BUNDLE.open(bundle).raw_content
    np.savez(bundle / "gate.npz", prototypes=np.array([{}], object))
    BUNDLE.seal(bundle, content)
    with pytest.raises(BundleError, match="plain arrays"):
        Reporter(bundle)


def test_a_checkpoint_is_no_bundle():
    with pytest.raises(BundleError, match="is not a bundle"):
        Reporter(DEFAULT_CHECKPOINT)


def test_the_packaged_bundle_comes_from_the_packaged_checkpoint():
    assert Bundle(DEFAULT_BUNDLE).manifest.checkpoint_hash == load_checkpoint().hash
    assert sum(path.stat().st_size for path in DEFAULT_MODEL.rglob("*")) <= 55_000_000


def test_int8_weights_cannot_saturate_without_vnni():
    tensors = onnx.load(DEFAULT_BUNDLE / "fusion.onnx").graph.initializer
    weights = [
        onnx.numpy_helper.to_array(t)
        for t in tensors
        if t.data_type == onnx.TensorProto.INT8 and len(t.dims) > 1
    ]
    assert weights
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_int8_reproduces_pytorch_on_a_cpu_without_vnni():
    script = """
import numpy as np
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.runtime.interface import FusionInput, Rows
from kgrrg_sdk.runtime.self_check import stored_check
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
bundle = Bundle(DEFAULT_BUNDLE)
backend, check = CpuBackend(bundle, 1), stored_check(bundle)
study = FusionInput(check["vision.visual_tokens"], check["entity_vectors"], check["entity_bias"], check["findings"])
with backend.decoding([study]) as session:
    (tokens,), (scores,) = session.step({0: Rows([check["tokens"][0]], [0], [0], [0], [0], [None])})[0]
print(np.abs(scores - check["log_probs"][1, 0, tokens]).mean())
"""
    emulator = [] if lacks_vnni() else [program("valgrind"), "-q", "--tool=none"]
    command = [*emulator, sys.executable, "-c", script]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert [float(error) < 0.15 for error in errors] == [True], errors
