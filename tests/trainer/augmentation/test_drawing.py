"""What is drawn on training films, and what that does to their labels."""

import numpy as np
import pytest
import torch

import phantoms
from kgrrg.trainer.augmentation.devices import with_devices
from kgrrg.trainer.augmentation.nodules import with_nodule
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
