"""The paper's recipe through the real libraries, with small or made-up weights."""

import csv
import importlib.util
import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import paper_parts
import tiny
from commands import run, succeed
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.config import PRESETS
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.data.radgraph import read_radgraph
from kgrrg.trainer.errors import DataError, PretrainedModelError
from kgrrg.trainer.model.retriever import load_retriever
from kgrrg.trainer.options import Options
from kgrrg.trainer.targets.extractors import load_extractor
from kgrrg_sdk import Reporter
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.imaging.preprocess import network_input
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.retrieval import to_distribution
from phantoms import write_data_set


@pytest.fixture(scope="module")
def paper_run(tiny_config, tmp_path_factory):
    """A folder with every part, and the checkpoint and the fp16 bundle that the commands make from them."""
    folder, paper, small = tmp_path_factory.mktemp("paper"), PRESETS["paper"], tiny.quick(tiny_config)
    shrunk = replace(
        paper,
        vision=replace(paper.vision, image_size=64),
        knowledge=replace(paper.knowledge, graph_width=16, graph_steps=20),
        decoder=replace(small.decoder, finding_tokens=False, max_tokens=30),
        decoder_training=replace(paper.decoder_training, batch_size=2, least_word_count=1),
        gate_training=small.gate_training,
    )
    data = write_data_set(folder / "iu", (("train", 8), ("val", 2), ("test", 2)))
    parts = {
        "--backbone": paper_parts.save_backbone(folder / "backbone", "test_resnet"),
        "--encoder": tiny_config.knowledge.encoder,
        "--retriever": paper_parts.save_retriever(folder / "retriever"),
        "--entities": paper_parts.save_stanza(folder / "stanza"),
        "--radgraph": paper_parts.save_radgraph(folder / "radgraph"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "paper", shrunk)
        options = ["--preset", "paper", "--epochs", 2, "--graph-method", "transr", "--name", "mine"]
        succeed("train", data, "--output", folder / "checkpoint", *options, *sum(parts.items(), ()))
    succeed("export", folder / "checkpoint", "--fp16", "--output", folder / "bundle")
    return folder


def test_the_recipe_trains_the_encoder_and_uses_each_part(paper_run):
    checkpoint = load_checkpoint(paper_run / "checkpoint")
    first = load_file(paper_run / "backbone" / "model.safetensors")["layer4.0.conv1.weight"]
    moved = (checkpoint.model.vision.backbone.layer4[0].conv1.weight - first.half().float()).abs().max()
    assert 0 < moved <= 2 * 8 * 5e-5  # eight steps of Adam at the encoder's own rate, and fp16's rounding
    assert checkpoint.model.fusion.findings is None
    assert checkpoint.record.sizes.general_entities == 4
    assert len(checkpoint.knowledge.graph.triplets) == 2
    assert checkpoint.knowledge.index.log_distributions.shape == (8, 11)
    assert checkpoint.record.revisions["retriever"].startswith("sha256:")
    assert "RadGraph" in checkpoint.record.description.licence
    curves = {
        row["curve"] for row in csv.DictReader((paper_run / "checkpoint.curves" / "decoder.csv").open())
    }
    assert "validation BLEU-4" in curves


def test_the_bundle_drafts_and_retrieves_as_torchxrayvision_does(paper_run):
    with warnings.catch_warnings():
        from torchxrayvision import models

    if importlib.util.find_spec("tensorrt_rtx"):
        assert len(list((paper_run / "bundle").glob("*.engine"))) == 2 * 6  # Turing has its own.
    study, bundle = load_iu(paper_run / "iu").split("test")[0], Bundle(paper_run / "bundle")
    report = Reporter(paper_run / "bundle", "cpu").generate(study.views[:1], force=True)
    assert report.model == "mine"

    theirs = models.DenseNet(weights="densenet121-res224-mimic_ch", cache_dir=paper_run / "retriever")
    theirs.op_threshs, theirs.apply_sigmoid = None, True
    film, wanted = read_image(study.views[0]), bundle.manifest.image_graphs["retriever"]
    assert (wanted.size, wanted.normalisation) == (224, "linear")
    pixels = torch.from_numpy(network_input(film, report.views[0].geometry, False, wanted))[None]
    expected = theirs(1024 * pixels[None])[0, [bool(label) for label in theirs.targets]].detach().numpy()
    np.testing.assert_allclose(load_retriever(str(paper_run / "retriever"))(pixels)[0], expected, atol=1e-4)
    query = to_distribution(expected)
    best = (1 - (np.log(query) - KnowledgeBase.of(bundle).index.log_distributions) @ query).max()
    assert report.evidence.neighbours[0].score == pytest.approx(best, abs=2e-3)


def test_the_index_was_made_from_the_pixels_that_a_draft_gives_the_retriever(paper_run):
    study = load_iu(paper_run / "iu").split("train")[0]
    report = Reporter(paper_run / "bundle", "cpu").generate(study.views[:1], force=True)
    assert {own.id: own.score for own in report.evidence.neighbours}[study.id] == pytest.approx(1, abs=1e-3)


def test_stanza_finds_the_terms_and_our_rules_their_status(paper_run):
    study = replace(
        load_iu(paper_run / "iu").studies[0], findings_text="A zebra in the chest. No pleural effusion."
    )
    silent = replace(study, findings_text="")
    nothing, found = load_extractor(str(paper_run / "stanza"))([silent, study])
    assert not nothing.entities
    assert found.entities == {"zebra", "chest", "pleural", "no effusion"}
    assert found.triplets == {("zebra", "located_at", "chest"), ("no effusion", "located_at", "pleural")}


def test_index_uses_the_models_own_retriever_and_extractor(paper_run, tmp_path):
    image = paper_run / "iu" / "images" / "11_Frontal.png"
    (tmp_path / "new.csv").write_text(f"study,image,view,report\nnew,{image},PA,A zebra in the chest.\n")
    succeed(
        "index", tmp_path / "new.csv", "--model", paper_run / "bundle", "--output", tmp_path / "b", "--force"
    )
    evidence = Reporter(tmp_path / "b", "cpu").generate(image, force=True).evidence
    assert ("new", 1) in [(neighbour.id, round(neighbour.score, 3)) for neighbour in evidence.neighbours]
    assert ("zebra", "located_at", "chest") in KnowledgeBase.of(Bundle(tmp_path / "b")).graph.counts()


def test_radgraph_keeps_common_entities_and_leaves_held_out_reports_out(tmp_path):
    folder = paper_parts.save_radgraph(tmp_path / "radgraph")
    general, specific = read_radgraph(folder, [])
    assert general == {("no effusion", "located_at", "pleural"): 11, ("enlarged", "located_at", "heart"): 11}
    assert specific == {
        ("enlarged", "located_at", "heart"): 4,
        ("opacity", "suggestive_of", "possible pneumonia"): 4,
    }
    (folder / "train.json").unlink()
    (folder / "dev.json").unlink()
    assert read_radgraph(folder, ["s501"]) == (None, {("enlarged", "located_at", "heart"): 4})
    (folder / "train.json").write_text(json.dumps({"a": {"text": "no entities"}}))
    with pytest.raises(DataError, match=r"train\.json: not in RadGraph's form"):
        read_radgraph(folder, [])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--backbone", "config.json and model.safetensors"),
        ("--encoder", "cannot load the knowledge encoder"),
        ("--retriever", "nor a folder that holds"),
        ("--entities", "cannot load Stanza's radiology model"),
        ("--radgraph", "holds none of RadGraph's"),
    ],
)
def test_a_missing_part_is_a_clear_error(tiny_data, tiny_config, tmp_path, monkeypatch, option, message):
    monkeypatch.setitem(PRESETS, "compact", tiny_config)
    (tmp_path / "empty").mkdir()
    result = run("train", tiny_data, "--output", tmp_path / "checkpoint", option, tmp_path / "empty")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_damaged_retriever_weights_are_a_clear_error(tmp_path):
    name = "mimic_ch-densenet121-d121-tw-lr001-rot45-tr15-sc15-seed0-best.pt"
    (tmp_path / name).write_bytes(b"half a download")
    with pytest.raises(PretrainedModelError, match="cannot load the retriever densenet121-res224-mimic_ch"):
        load_retriever(str(tmp_path))


def test_each_part_is_switched_by_itself():
    compact, paper = PRESETS["compact"], PRESETS["paper"]
    assert Options().applied_to(paper) == paper
    assert Options(entities="stanza").applied_to(compact) == replace(
        compact, knowledge=replace(compact.knowledge, entities="stanza")
    )
    assert Options(retriever="built-in").applied_to(paper) == replace(
        paper, knowledge=replace(paper.knowledge, retriever=None)
    )
    training = Options(optimiser="adam").applied_to(compact).decoder_training
    assert (training.learning_rate, training.weight_decay, training.end_to_end) == (1e-4, 5e-5, False)
