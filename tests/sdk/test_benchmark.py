"""`kgrrg benchmark` gives its figures. How large they are is for `benchmarks/`."""

import json

import pytest

from commands import run, succeed
from dicom_files import save_dicom
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE


def test_without_files_it_times_a_synthetic_study():
    result = json.loads(succeed("benchmark", "--studies", 2, "--device", "cpu", "--format", "json").stdout)
    assert (
        0 < result["stages_ms"]["decode"]["p50"] < result["latency_ms"]["p50"] <= result["latency_ms"]["p95"]
    )
    assert min(result["studies_per_second"], result["cold_start_ms"], result["peak_memory_mb"]) > 0
    assert (list(result["studies_per_second_by_batch_size"]), result["parity"]) == (
        ["1", "2"],
        None,
    )


def test_another_device_is_compared_with_the_cpu_and_no_file_is_named(chest, tmp_path):
    pytest.importorskip("openvino")
    save_dicom(tmp_path / "Quill.dcm", chest)
    (tmp_path / "damaged.dcm").write_bytes(b"\0" * 128 + b"DICM")
    printed = succeed("benchmark", tmp_path, "--studies", 1, "--device", "openvino", "--threads", 1).output
    assert ("1 drafts of 1 of your studies" in printed, "Probability gap" in printed, "Quill" in printed) == (
        True,
        True,
        False,
    )


def test_a_device_that_cannot_be_opened_gets_its_own_error(chest, tmp_path):
    save_dicom(tmp_path / "film.dcm", chest)
    result = run("benchmark", tmp_path, "--device", "cuda", "--model", DEFAULT_BUNDLE)
    assert (result.exit_code, result.stderr) == (
        1,
        run("generate", tmp_path, "--device", "cuda", "--model", DEFAULT_BUNDLE).stderr,
    )


def test_files_that_cannot_be_drafted_get_an_error(tmp_path):
    (tmp_path / "damaged.dcm").write_bytes(b"\0" * 128 + b"DICM")
    result = run("benchmark", tmp_path)
    assert (result.exit_code, "none of these files" in result.stderr) == (1, True)
