"""What is drawn on training films, and what that does to their labels."""

import numpy as np
import pytest
import torch

import phantoms
from kgrrg.trainer.augmentation.devices import with_devices
from kgrrg.trainer.augmentation.nodules import with_nodule
from kgrrg.trainer.augmentation.pneumothorax import with_pneumothorax, with_skin_fold
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.workspace import Workspace
from kgrrg.trainer.stages.batches import Batches
from kgrrg.trainer.stages.images import load_images
from kgrrg_sdk.bundle.manifest import ImageInput
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.schema import STANDARD

NODULE, DEVICES = map(STANDARD.names.index, ("lung_lesion", "support_devices"))


@pytest.fixture
def film(chest):
    torch.manual_seed(0)
    return torch.from_numpy(prepare(chest, 160).pixels)[None]


def test_devices_are_thin_and_bright_and_follow_the_seed(film):
    shadows = torch.stack([with_devices(film)[0] - film for _ in range(40)])
    assert shadows.min() == 0
    assert 0.01 < (shadows > 0.05).float().mean() < 0.1
    torch.manual_seed(0)
    assert torch.equal(with_devices(film)[0] - film, shadows[0])


def test_a_nodule_lies_in_a_lung_and_in_its_mask(film):
    sides = set()
    for _ in range(40):
        changed, mask = with_nodule(film)
        assert not (changed != film)[mask == 0].any()
        assert (changed - film).max() > 0.05
        assert film[mask == 1].mean() < 0.1
        sides.add(bool(mask.nonzero()[0, 2] < 80))
    assert len(sides) == 2
    assert with_nodule(torch.zeros(1, 160, 160)) is None


def lung_at(across):
    y, x = np.mgrid[-1:1:40j, -1:1:40j]
    return torch.from_numpy(((x - across) / 0.3) ** 2 + ((y + 0.1) / 0.6) ** 2 < 1).half()


@pytest.mark.parametrize("across", [-0.42, 0.42])
def test_air_is_dark_and_lies_above_and_outside_the_fallen_lung(film, across):
    areas = []
    for changed, air in filter(None, (with_pneumothorax(film, lung_at(across)) for _ in range(30))):
        _, down, sideways = (2 * air.nonzero() / 160 - 1).T
        assert (sideways * across > 0).all()
        assert down.mean() < 0
        assert sideways.abs().mean() > 0.42
        assert (changed - film)[air == 1].mean() < 0
        assert torch.equal(changed.flatten().sort().values, film.flatten().sort().values)
        areas.append(air.float().mean())
    assert min(areas) < 0.03
    assert max(areas) > 0.1


def test_nothing_is_drawn_without_a_lung(film):
    assert with_pneumothorax(film, torch.zeros(40, 40)) is None
    assert with_skin_fold(film, torch.zeros(40, 40)) is film
    assert (with_skin_fold(film, lung_at(0.42)) - film).max() > 0.03


@pytest.mark.parametrize(("label", "shrink"), [(0.0, 1), (0.0, 2), (0.02, 1), (np.nan, 1)])
def test_a_pneumothorax_is_drawn_only_where_there_was_surely_none(chest, tmp_path, label, shrink):
    path, column = phantoms.save_png(tmp_path / "film.png", chest), STANDARD.names.index("pneumothorax")
    study = Study("1", "1", "train", (path,), (), "", "", frozenset(), frozenset())
    images = load_images([study], ImageInput(128), Workspace(tmp_path / "work"))
    targets, lungs = (
        {path: torch.full([len(STANDARD)], label)},
        {path: torch.stack([lung_at(-0.42), lung_at(0.42)])},
    )
    torch.manual_seed(0)
    batch = Batches(images, targets, {}, {path: 0}, shrink, STANDARD, frozenset(), (), lungs).load(
        64, [path] * 30
    )
    drawn = (batch.targets[:, column] == 1).nonzero()[:, 0].tolist()
    assert bool(drawn) == (label == 0)
    assert len(drawn) < 30
    assert batch.marked.tolist() == [[row, column] for row in drawn]
    assert batch.masks.any((1, 2)).all()


@pytest.mark.parametrize(("label", "is_frontal"), [(0.0, True), (0.0, False), (np.nan, True)])
def test_a_nodule_is_drawn_only_where_its_label_and_mark_can_be_true(chest, tmp_path, label, is_frontal):
    path = phantoms.save_png(tmp_path / "film.png", chest)
    study = Study("1", "1", "train", (path,), (), "", "", frozenset(), frozenset())
    targets = torch.zeros(len(STANDARD))
    targets[NODULE] = label
    images = load_images([study], ImageInput(64), Workspace(tmp_path / "work"))
    batches = Batches(images, {path: targets}, {}, {path: 0}, 1, STANDARD, frozenset([path] * is_frontal))
    torch.manual_seed(0)
    batch = batches.load(64, [path] * 120)
    with_one = (batch.targets[:, NODULE] == 1).nonzero()[:, 0].tolist()
    assert bool(with_one) == (is_frontal and label == 0)
    assert batch.marked.tolist() == [[row, NODULE] for row in with_one]
    devices = batch.targets[:, DEVICES]
    assert 20 < (devices != 0).sum() < 60
    assert (devices.isnan().any(), (devices == 1).any()) == (True, True)  # A wire alone may go unreported.
    assert targets.nansum() == 0
