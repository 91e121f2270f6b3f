"""A tiny model, from files to a report."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tiny
from commands import run
from kgrrg.export import bundle as exporting
from kgrrg.export.errors import ParityError
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.errors import CheckpointError, DataError, PretrainedModelError
from kgrrg.trainer.pipeline import train
from kgrrg.trainer.stages.examples import Neighbours
from kgrrg_sdk import Reporter
from kgrrg_sdk.knowledge.retrieval import StudyIndex
from kgrrg_sdk.text.labeller import asserted_findings
from parity import both_ways


def test_the_model_learns_to_read_the_image(tiny_data, tiny_bundle):
    reporter = Reporter(tiny_bundle, style="free")
    studies = load_iu(tiny_data).split("test")
    reports = [reporter.generate(study.views, force=True) for study in studies]
    right = [
        asserted_findings(report.text) == study.labels for report, study in zip(reports, studies, strict=True)
    ]
    assert sum(right) >= 10  # of 12; one fixed report gets 3
    assert all([view.projection for view in report.views] == ["frontal", "lateral"] for report in reports)


def test_too_few_positives_leave_every_finding_unassessed(tiny_bundle):
    assert not any(label.assessed for label in Reporter(tiny_bundle).description.findings.labels)


def test_only_training_studies_are_indexed(tiny_data, tiny_checkpoint):
    indexed = load_checkpoint(tiny_checkpoint).knowledge.index.study_ids.tolist()
    assert indexed == [study.id for study in load_iu(tiny_data).training]


@pytest.mark.parametrize("beam", [1, 3, 10])
@pytest.mark.parametrize("views", [1, 2])
def test_cached_search_gives_the_tokens_of_uncached_pytorch(
    tiny_data, tiny_checkpoint, tiny_bundle, beam, views
):
    studies = [study.views[:views] for study in load_iu(tiny_data).split("val")[:4]]
    cached, uncached = both_ways(tiny_checkpoint, tiny_bundle, studies, beam)
    assert cached == uncached


def test_int8_export_and_evaluation_by_command(tiny_data, tiny_checkpoint, tmp_path):
    exported = run("export", tiny_checkpoint, "--int8", "--no-encoder", "--output", tmp_path / "bundle")
    assert exported.exit_code == 0, exported.output
    assert not (tmp_path / "bundle" / "knowledge_encoder.onnx").exists()
    scored = run("evaluate", tiny_data, "--model", tmp_path / "bundle", "--format", "json", "--no-meteor")
    assert json.loads(scored.stdout)["styles"]["free"]["finding_f1"]["value"] > 0.85


def test_graphs_use_standard_operators_and_hold_no_paths(tiny_bundle):
    for path in tiny_bundle.glob("*.onnx"):
        model = onnx.load(path)
        onnx.checker.check_model(model)
        assert {node.domain for node in model.graph.node} == {""}
        assert b".py" + b'"' not in path.read_bytes()


def test_a_mismatch_fails_the_export_and_keeps_the_old_bundle(
    tiny_checkpoint, tiny_bundle, tmp_path, monkeypatch
):
    real = exporting.to_onnx

    def with_a_wrong_weight(spec, inputs):
        model = real(spec, inputs)
        weight = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
        weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
        return model

    monkeypatch.setattr(exporting, "to_onnx", with_a_wrong_weight)
    shutil.copytree(tiny_bundle, tmp_path / "bundle")
    with pytest.raises(ParityError, match="differs from PyTorch"):
        exporting.export_bundle(tiny_checkpoint, tmp_path / "bundle", with_encoder=False)
    assert Reporter(tmp_path / "bundle").bundle_hash == Reporter(tiny_bundle).bundle_hash
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


def test_export_refuses_another_knowledge_encoder(tiny_checkpoint, tmp_path):
    other = tiny.save_bert(tmp_path / "bert", seed=1)
    with pytest.raises(PretrainedModelError, match="is not the knowledge encoder"):
        exporting.export_bundle(tiny_checkpoint, tmp_path / "bundle", encoder_folder=other)


def test_training_never_replaces_a_users_folder(tiny_data, tiny_config, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CheckpointError, match="something other than a checkpoint"):
        train(load_iu(tiny_data), tmp_path, tiny_config)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_unusable_images_are_all_named_before_training(tiny_data, tiny_config, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "iu")
    for name in ("3_Frontal.png", "5_Lateral.png"):
        (data / "images" / name).write_bytes(b"")
    with pytest.raises(DataError, match=r"(?s)2 of the images.*3_Frontal.*5_Lateral"):
        train(load_iu(data), tmp_path / "checkpoint", tiny_config)


def test_a_missing_knowledge_encoder_is_a_clear_error(tiny_data, tiny_config, tmp_path):
    with pytest.raises(PretrainedModelError, match="cannot load the knowledge encoder"):
        train(load_iu(tiny_data), tmp_path / "checkpoint", tiny_config.with_encoder(str(tmp_path)))


def test_no_training_study_retrieves_its_own_patient(tiny_data, tiny_config):
    studies = [replace(s, patient=str(row // 2)) for row, s in enumerate(load_iu(tiny_data).training[:6])]
    # Study i alone names entity i.
    index = StudyIndex(
        np.array(list("abcdef")), np.zeros((6, 14), "f4"), np.arange(7), np.arange(6, dtype="i4")
    )
    neighbours = Neighbours(index, studies, lambda views: np.ones(14, "f4"), tiny_config.knowledge)
    ids, bias = neighbours.entities(studies[2:3], 2)
    assert sorted(ids[bias > -100].tolist()) == [0, 1, 4, 5]
