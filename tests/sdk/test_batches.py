"""Many studies in one call."""

import gc
import io
import itertools
import logging
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from dicom_files import REAL_CHEST, save_dicom
from kgrrg_sdk import InputError, Reporter, StudyFiles
from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.runtime.cpu import CpuBackend


def in_a_loop(reporter, study):
    try:
        report = reporter.generate(study)
    except (InputError, TypeError) as error:
        return "refused", str(error)
    return "ok", report.findings, report.text, report.warnings, report.views


def summary(outcome):
    if not (report := outcome.report):
        return outcome.status, outcome.reason
    return "ok", report.findings, report.text, report.warnings, report.views


def png(image):
    Image.fromarray((255 * image).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file


@pytest.mark.parametrize(("workers", "batch_size"), [(1, 20), (2, np.int64(3)), (None, None)])
def test_any_mix_of_studies_gives_what_a_loop_does(reporter, chest, tmp_path, workers, batch_size):
    path = save_dicom(tmp_path / "study" / "a.dcm", chest)
    studies = [
        *(chest, np.rot90(chest), 0 * chest, [chest[30:], chest[:, 30:], chest[:9, :9]], 1 - chest[:, ::-1]),
        *(path, path.parent, path.read_bytes(), StudyFiles((str(path),), None), tmp_path / "missing"),
        *(png(chest), Image.open(png(chest**3)), chest[..., None], None, [], b"text"),
    ]
    outcomes = reporter.generate_all(iter(studies), workers=workers, batch_size=batch_size)
    expected = [in_a_loop(reporter, study) for study in studies]
    assert list(map(summary, outcomes)) == expected
    assert [result[0] for result in expected].count("ok") == 11


def test_a_batch_reaches_each_graph_in_one_call(chest, monkeypatch):
    reporter = Reporter(device="cpu", threads=1)  # With more, light graphs share out the images.
    sizes, run, decoding = [], CpuBackend.run, CpuBackend.decoding
    monkeypatch.setattr(
        CpuBackend, "run", lambda self, g, inputs: sizes.append(len(inputs["pixels"])) or run(self, g, inputs)
    )
    monkeypatch.setattr(
        CpuBackend, "decoding", lambda self, own: sizes.append(len(own)) or decoding(self, own)
    )
    assert all(outcome.report for outcome in reporter.generate_all([chest] * 5, batch_size=5))
    assert sizes == [5] * (len(Bundle(DEFAULT_BUNDLE).manifest.image_graphs) + 1)


def test_a_stage_that_fails_for_a_batch_is_logged_without_its_message(reporter, chest, monkeypatch, caplog):
    run = CpuBackend.run
    monkeypatch.setattr(
        CpuBackend, "run", lambda self, g, inputs: {1: run}[len(inputs["pixels"])](self, g, inputs)
    )
    monkeypatch.setattr(logging.getLogger("kgrrg_sdk"), "propagate", True)
    assert all(outcome.report for outcome in reporter.generate_all([chest] * 2, batch_size=2))
    assert "the gate failed for 2 studies (KeyError), so each is tried alone" in caplog.text


def test_a_generator_may_reuse_its_buffer_and_close_its_files(reporter, chest):
    images, buffer = [chest, chest**4, chest[::-1]], np.empty_like(chest)

    def frames():
        for image in images:
            buffer[:] = image
            yield buffer
            with png(image) as file:
                yield [file]

    expected = [in_a_loop(reporter, study) for image in images for study in (image, png(image))]
    assert list(map(summary, reporter.generate_all(frames(), batch_size=6))) == expected


def test_an_endless_source_is_taken_lazily_and_nothing_of_it_is_kept(reporter, chest, monkeypatch):
    taken, held = itertools.count(), []

    def detached(image):
        next(taken)
        held.append(weakref.ref(copy := image.copy()))
        return copy

    monkeypatch.setattr("kgrrg_sdk.studies.images.detached", detached)
    outcomes = reporter.generate_all(itertools.cycle([0 * chest] * 9 + [chest]), workers=2, batch_size=2)
    gc.disable()  # The command collects cycles only seldom.
    try:
        kept = list(itertools.islice(outcomes, 60))
        assert sum(image() is not None for image in held) <= 12
    finally:
        gc.enable()
    assert next(taken) <= len(kept) + 8
    outcomes.close()


def test_calls_from_many_threads_each_get_their_own_outcome(reporter, chest):
    jobs = [([chest[6 * shift :] * (shift != 3)], 1 + shift % 3) for shift in range(10)]
    with ThreadPoolExecutor(10) as pool:
        together = list(pool.map(lambda job: reporter.attempt(job[0], beam=job[1]), jobs))
    assert together == [reporter.attempt(images, beam=beam) for images, beam in jobs]


@pytest.mark.parametrize("one", ["folder", b"bytes", np.zeros((99, 99)), np.zeros((99, 99, 3)), io.BytesIO()])
def test_one_study_is_not_taken_for_many(reporter, one):
    with pytest.raises(TypeError, match="many studies"):
        reporter.generate_all(one)


@pytest.mark.parametrize("option", ["workers", "batch_size"])
def test_counts_are_checked_at_the_call(reporter, option):
    with pytest.raises(ValueError, match=option):
        reporter.generate_all([], **{option: 0})
    assert list(reporter.generate_all([])) == []
    assert [outcome.status for outcome in reporter.generate_all(np.array(["missing"]))] == ["refused"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_drafts_and_ends():
    script = f"""
import os, sys
from kgrrg_sdk import Reporter
reporter, chest = Reporter(device="cpu", threads=2), {str(REAL_CHEST)!r}
expected = reporter.generate(chest)
reporter._batcher._busy = 2  # as while other threads draft
for uses_it in (True, False):
    if not os.fork():
        same = not uses_it or reporter.generate(chest) == reporter.attempt([chest]).report == expected
        reporter.close()
        sys.exit(0 if same else 1)
    assert os.wait()[1] == 0
assert reporter.generate(chest) == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
