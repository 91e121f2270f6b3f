"""A model with places and a segmenter, from a table of boxes and masks to drafts and their scores."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import phantoms
import tiny
from commands import succeed
from kgrrg.export.bundle import export_bundle
from kgrrg.trainer import pipeline
from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.config import SegmenterTraining, VisionConfig
from kgrrg.trainer.data.formats import load_all, load_data
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.pipeline import train
from kgrrg.trainer.stages import learner
from kgrrg_sdk import Reporter
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.perception.anatomy import Anatomy
from kgrrg_sdk.perception.calls import study_probabilities

pytestmark = pytest.mark.xdist_group("seeing")

SIDE = 96


def film_with_marks(rng, nodule, wide_heart):
    """The film, its organ mask, its ratio, and the box of its nodule."""
    y, x = np.mgrid[-1 : 1 : 1j * SIDE, -1 : 1 : 1j * SIDE]
    reach = 0.42 if wide_heart else 0.28
    heart = ((x - 0.1) / reach) ** 2 + ((y - 0.2) / 0.25) ** 2 < 1
    lungs = (((np.abs(x) - 0.42) / 0.3) ** 2 + ((y + 0.1) / 0.6) ** 2 < 1) & ~heart
    film, box = 0.75 - 0.25 * x**2 + 0.15 * y - 0.45 * lungs + 0.2 * heart + rng.normal(0, 0.005, x.shape), ""
    if nodule:
        across, down = rng.choice([-0.42, 0.42]), rng.uniform(-0.45, -0.2)
        film += 0.6 * (np.hypot(x - across, y - down) < 0.13)
        box = " ".join(
            f"{(edge + 1) / 2:.3f}" for edge in (across - 0.2, down - 0.2, across + 0.2, down + 0.2)
        )
    return film.clip(0, 1), (lungs * (1 + (x < 0)) + 3 * heart).astype(np.uint8), reach / 0.72, box


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("archive") / "marked", np.random.default_rng(0)
    folder.mkdir()
    rows = [["image", "view", "split", "cardiomegaly", "lung_lesion", "lung_lesion_box", "mask", "ctr"]]
    for number, split in enumerate(["train"] * 64 + ["val"] * 16 + ["test"] * 16):
        nodule, wide_heart = number & 1, number >> 1 & 1
        film, mask, ratio, box = film_with_marks(rng, nodule, wide_heart)
        phantoms.save_png(folder / f"{number}.png", film)
        Image.fromarray(mask).save(folder / f"{number}-organs.png")
        rows.append([f"{number}.png", "PA", split, wide_heart, nodule, box, f"{number}-organs.png", ratio])
    with (folder / "films.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "films.csv"


@pytest.fixture(scope="module")
def config(tiny_config):
    quick = tiny.quick(tiny_config)
    return replace(
        quick,
        vision=VisionConfig("test_resnet", 128, token_pool=1, places=True, low_res_shrink=2),
        decoder=replace(quick.decoder, plain_style=True),
        vision_training=replace(quick.vision_training, epochs=18, high_res_epochs=5, learning_rate=3e-3),
        segmenter_training=SegmenterTraining(epochs=1, steps_per_epoch=150, batch_size=6, learning_rate=1e-2),
    )


@pytest.fixture(scope="module")
def checkpoint(table, config):
    others, sources = table.parents[1] / "limbs", table.parents[1] / "sources.toml"
    others.mkdir()
    for number in range(8):
        phantoms.save_png(others / f"{number}.png", np.random.default_rng(number).random((SIDE, SIDE)))
    sources.write_text('[marked]\ncredit = "Drawn by a test"\nterms = "free"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kgrrg.trainer.calibration.thresholds.LEAST_POSITIVES", 8)  # Else nothing is assessed.
        train(
            load_all(table, non_chests=[others], sources=sources),
            folder := table.parents[1] / "checkpoint",
            config,
        )
    return folder


@pytest.fixture(scope="module")
def bundle(checkpoint):
    export_bundle(checkpoint, checkpoint.parent / "bundle", with_encoder=False)
    return checkpoint.parent / "bundle"


def test_the_marks_are_pointed_at_on_their_side(table, bundle):
    scores = json.loads(succeed("evaluate", table, "--model", bundle, "--format", "json").stdout)
    marks = scores["marks"]["lung_lesion"]
    assert marks["marks"] == 8
    assert min(marks[name]["value"] for name in ("found", "pointed_at")) >= 0.85
    assert scores["all_marks"] == marks


def test_a_draft_mixes_in_the_high_res_as_training_did(table, checkpoint, bundle):
    loaded, path = load_checkpoint(checkpoint), table.parent / "1.png"
    pixels = torch.from_numpy(prepare(read_image(path), 128).pixels)[None, None]
    with_it, without = (
        study_probabilities(
            loaded.record.description.findings,
            loaded.model.vision.as_drafted(pixels, torch.tensor([is_frontal])).logits[0].numpy(),
        )
        for is_frontal in (True, False)
    )
    drafted = [finding.probability for finding in Reporter(bundle).generate(path, force=True).findings]
    assert np.abs(drafted - with_it).max() < min(0.01, np.abs(drafted - without).max() / 3)


def test_a_large_set_may_keep_the_checks(table, checkpoint, config, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_ALONE", 10)
    train(
        load_data(table), tmp_path / "tuned", config.with_epochs(1), start_from=checkpoint, keep_checks=True
    )
    parent, tuned = load_checkpoint(checkpoint).model, load_checkpoint(tmp_path / "tuned").model
    for part in ("orientation", "segmenter"):
        torch.testing.assert_close(getattr(tuned, part).state_dict(), getattr(parent, part).state_dict())
    assert not torch.equal(tuned.prototypes, parent.prototypes)


def test_a_pruned_model_is_smaller_and_imitates_the_first(table, config, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_ALONE", 10)
    vision, checks = replace(config.vision, backbone="test_efficientnet"), SegmenterTraining(1, 2, 2)
    config = replace(config.with_epochs(1), vision=vision, segmenter_training=checks)
    train(load_data(table), tmp_path / "first", config)
    imitated, loss = set(), learner.imitation_loss
    monkeypatch.setattr(
        learner, "imitation_loss", lambda *both: imitated.add(both[1].top.shape[-1]) or loss(*both)
    )
    train(
        load_data(table),
        tmp_path / "pruned",
        config,
        start_from=tmp_path / "first",
        prune=0.5,
    )
    first, pruned = (load_checkpoint(tmp_path / name).model for name in ("first", "pruned"))
    for part in ("vision.backbone", "vision.high_res"):
        before, after = (
            sum(p.numel() for p in own.get_submodule(part).parameters()) for own in (first, pruned)
        )
        assert after < before
    assert len(imitated) > 1  # Both branches did, each at its own size.


def test_a_focus_learns_one_finding_and_holds_the_others(table, config, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_ALONE", 10)
    data = load_data(table)
    # The first model learnt the opposite of both.
    opposed = tuple(
        replace(s, labels=s.labels ^ {"cardiomegaly", "lung_lesion"}, annotations=()) for s in data.studies
    )
    config = replace(config, vision_training=replace(config.vision_training, epochs=60, learning_rate=2e-2))
    train(
        replace(data, studies=opposed),
        tmp_path / "new",
        config,
        None,
        False,
        checkpoint,
        None,
        True,
        focus="cardiomegaly",
    )
    films = [film_with_marks(np.random.default_rng(n), n & 1, n >> 1 & 1)[0] for n in range(12)]
    pixels = torch.stack([torch.from_numpy(prepare(f.astype(np.float32), 128).pixels)[None] for f in films])
    before, after = (
        load_checkpoint(own).model.vision(pixels).logits[:, 0] for own in (checkpoint, tmp_path / "new")
    )
    heart, nodule = (
        np.corrcoef(before[:, column], after[:, column])[0, 1]
        for column in map(data.schema.names.index, ("cardiomegaly", "lung_lesion"))
    )
    assert heart < -0.3
    assert nodule > 0.7


@pytest.mark.parametrize(
    ("focus", "least", "cause"),
    [
        ("heart", 10, "one of the model's findings"),
        ("effusion", 10, "some with effusion"),
        ("cardiomegaly", 400, "at least 400"),
    ],
)
def test_a_focus_that_cannot_be_learnt_is_refused(
    table, config, checkpoint, tmp_path, monkeypatch, focus, least, cause
):
    monkeypatch.setattr(pipeline, "LEAST_ALONE", least)
    with pytest.raises(DataError, match=cause):
        train(load_data(table), tmp_path / "new", config, start_from=checkpoint, focus=focus)


def test_a_focus_is_refused_beside_softened_labels(table, config, checkpoint, tmp_path):
    with pytest.raises(DataError, match="cannot also cross-validate"):
        train(
            load_data(table), tmp_path / "new", config.thorough(), start_from=checkpoint, focus="cardiomegaly"
        )


def test_the_outlines_are_learnt(checkpoint):
    segmenter = load_checkpoint(checkpoint).model.segmenter
    for wide_heart in (False, True):
        film, _, ratio, _ = film_with_marks(np.random.default_rng(1), False, wide_heart)
        pixels, _ = prepare(film.astype(np.float32), 128)
        anatomy = Anatomy(segmenter(torch.from_numpy(pixels)[None])[0][0].numpy())
        left, right, heart = map(anatomy.extent, range(3))
        assert (heart.right - heart.left) / (left.right - right.left) == pytest.approx(ratio, abs=0.08)


def test_the_model_says_what_it_learnt_and_from_whom(bundle):
    description = Reporter(bundle).description
    assert [label.name for label in description.findings.labels if label.sided] == ["lung_lesion"]
    assert description.segmenter.organs
    assert {name for name, least in description.segmenter.thresholds.items() if least is None} == {
        "child",
        "ap_view",
    }
    assert [(source.name, source.terms) for source in description.sources] == [
        ("marked", "free"),
        ("site", "not stated by the model's owner"),
    ]


def test_fine_tuning_on_one_new_finding_keeps_the_rest(table, checkpoint, config, tmp_path):
    rows = [f"{table.parent}/{n}.png,PA,{'train' if n < 6 else 'val'},{n & 1}" for n in range(10)]
    (tmp_path / "own.csv").write_text("\n".join(["image,view,split,finding:coin", *rows]))
    train(load_data(tmp_path / "own.csv"), tmp_path / "tuned", config.with_epochs(1), start_from=checkpoint)
    parent, tuned = load_checkpoint(checkpoint), load_checkpoint(tmp_path / "tuned")
    pixels = torch.rand(1, 1, 128, 128)
    before, after = (one.model.vision.as_drafted(pixels, torch.tensor([True])) for one in (parent, tuned))
    torch.testing.assert_close(after.maps[..., 1:14], before.maps[..., 1:])
    torch.testing.assert_close(tuned.model.segmenter(pixels[0]), parent.model.segmenter(pixels[0]))
    was, now = parent.record.description, tuned.record.description
    assert (now.findings.labels[3], now.segmenter) == (was.findings.labels[3], was.segmenter)
    assert now.sources[:2] == was.sources
