"""The batches that an image encoder learns from: films changed at random, with their labels and marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import tv_tensors

from kgrrg.trainer.augmentation.devices import with_devices
from kgrrg.trainer.augmentation.looks import with_look_of
from kgrrg.trainer.augmentation.nodules import with_nodule
from kgrrg.trainer.augmentation.pneumothorax import with_pneumothorax, with_skin_fold
from kgrrg.trainer.augmentation.transforms import augmentation
from kgrrg.trainer.augmentation.wear import worn
from kgrrg.trainer.stages.focus import PNEUMOTHORAX
from kgrrg.trainer.stages.images import Images
from kgrrg.trainer.stages.labels import Targets
from kgrrg.trainer.targets.marks import Marks, drawn
from kgrrg_sdk.schema import NO_FINDING, Schema

# A side comes from where a map peaks, so a mirrored film teaches nothing false. It is still the rare case.
_MIRRORED_SHARE = 0.25
_DEVICE_SHARE, _NODULE_SHARE = 0.35, 0.06
_COLLAPSE_SHARE, _FOLD_SHARE = 0.4, 0.15
_LOOK_SHARE = 0.4
_DEVICES, _NODULE = "support_devices", "lung_lesion"


class Batch(NamedTuple):
    """One batch."""

    images: Tensor  # [count, 1, size, size]
    targets: Tensor  # [count, targets]
    collections: Tensor  # [count]
    marked: Tensor  # [marks, 2]: the image and the label of each mask
    masks: Tensor  # [marks, size, size]


@dataclass(frozen=True)
class Batches:
    """Loads them for a network that sees the model's input `shrink` times smaller."""

    images: Images
    targets: Targets
    marks: Marks
    collection_of: dict[Path, int]
    shrink: int
    schema: Schema
    frontals: frozenset[Path]  # those that a nodule may be drawn on
    looks: Sequence[Sequence[Path]] = ()  # each collection's films, whose look the others may be given
    lungs: dict[Path, Tensor] = field(default_factory=dict)  # of those that a pneumothorax may be drawn on

    def load(self, size: int, paths: Sequence[Path]) -> Batch:
        """At `size` pixels."""
        films, targets = self.images.take(paths), torch.stack([self.targets[path] for path in paths])
        side = films.shape[-1] // self.shrink
        transform = augmentation(side, size)
        images, marked, masks = [], [], [torch.zeros(0, size, size, dtype=torch.uint8)]
        for row, (path, film) in enumerate(zip(paths, films, strict=True)):
            outlines = {
                label: torch.as_tensor(drawn(marks, self.images.geometry(path), side))[None].byte()
                for label, marks in self.marks.get(path, {}).items()
            }
            film = F.avg_pool2d(self._perhaps_collapsed(path, film, targets[row], outlines), self.shrink)
            parts = [tv_tensors.Image(self._drawn_on(path, film, targets[row], outlines))]
            if outlines:
                parts.append(tv_tensors.Mask(torch.cat([*outlines.values()])))
                marked += [(row, label) for label in outlines]
            mirrored = torch.rand(()) < _MIRRORED_SHARE
            image, *mask = (part.flip(-1) if mirrored else part.data for part in transform(parts))
            images.append(self._in_some_look(image))
            masks += mask
        return Batch(
            torch.stack(images),
            targets,
            torch.tensor([self.collection_of[path] for path in paths]),
            torch.tensor(marked, dtype=torch.long).view(-1, 2),
            torch.cat(masks),
        )

    def _in_some_look(self, image: Tensor) -> Tensor:
        """Else a collection without positives would teach that its detector shows no disease."""
        if len(self.looks) < 2 or torch.rand(()) >= _LOOK_SHARE:
            return worn(image)
        films = self.looks[int(torch.randint(len(self.looks), ()))]
        other = self.images.take([films[int(torch.randint(len(films), ()))]])
        return with_look_of(image, F.interpolate(other, image.shape[-1], mode="bicubic", antialias=True)[0])

    def _perhaps_collapsed(
        self, path: Path, film: Tensor, targets: Tensor, outlines: dict[int, Tensor]
    ) -> Tensor:
        """As `_drawn_on`, for a pneumothorax or its mimic. It takes `film` at full size, since the line is thin."""
        if path not in self.lungs or targets[column := self.schema.names.index(PNEUMOTHORAX)] != 0:
            return film
        lung, chance = self.lungs[path][torch.randint(2, ())], torch.rand(())
        if chance < _COLLAPSE_SHARE and (made := with_pneumothorax(film, lung)):
            targets[column], outlines[column] = 1, made[1][:, :: self.shrink, :: self.shrink]
            return made[0]
        return with_skin_fold(film, lung) if chance > 1 - _FOLD_SHARE else film

    def _drawn_on(self, path: Path, film: Tensor, targets: Tensor, outlines: dict[int, Tensor]) -> Tensor:
        """`film`, perhaps with a nodule or devices. Its `targets` and `outlines` are changed to suit."""
        column = self.schema.names.index
        nodule, devices = (torch.rand(2) < torch.tensor([_NODULE_SHARE, _DEVICE_SHARE])).tolist()
        if nodule and path in self.frontals and targets[column(_NODULE)] == 0 and (made := with_nodule(film)):
            film, outlines[column(_NODULE)] = made
            targets[column(_NODULE)], targets[column(NO_FINDING)] = 1, math.nan
        # A site's own finding may be a device too, but only the standard label is known to be one.
        if devices:
            film, is_named = with_devices(film)
            # Only where the label is known, lest a set without it teach drawn devices alone.
            if targets[column(_DEVICES)] == 0:
                targets[column(_DEVICES)] = 1 if is_named else math.nan
        return film
