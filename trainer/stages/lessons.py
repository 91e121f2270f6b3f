"""The batches that an image encoder learns from: films changed at random, with their labels and marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import tv_tensors

from kgrrg.trainer.augmentation.transforms import augmentation
from kgrrg.trainer.augmentation.wear import worn
from kgrrg.trainer.stages.images import Images
from kgrrg.trainer.stages.labels import Targets
from kgrrg.trainer.targets.marks import Marks, drawn

# A side comes from where a map peaks, so a mirrored film teaches nothing false. It is still the rare case.
_MIRRORED_SHARE = 0.25


class Lesson(NamedTuple):
    """One batch."""

    images: Tensor  # [count, 1, size, size]
    targets: Tensor  # [count, targets]
    collections: Tensor  # [count]
    marked: Tensor  # [marks, 2]: the image and the label of each mask
    masks: Tensor  # [marks, size, size]


@dataclass(frozen=True)
class Lessons:
    """Loads them for a network that sees the model's input `shrink` times smaller."""

    images: Images
    targets: Targets
    marks: Marks
    collection_of: dict[Path, int]
    shrink: int

    def load(self, size: int, paths: Sequence[Path]) -> Lesson:
        """At `size` pixels."""
        films = F.avg_pool2d(self.images.take(paths), self.shrink)
        side = films.shape[-1]
        transform = augmentation(side, size)
        images, marked, masks = [], [], [torch.zeros(0, size, size, dtype=torch.uint8)]
        for row, (path, film) in enumerate(zip(paths, films, strict=True)):
            parts = [tv_tensors.Image(film)]
            if marks := self.marks.get(path):
                geometry = self.images.geometry(path)
                parts.append(tv_tensors.Mask(np.stack([drawn(m, geometry, side) for m in marks.values()])))
                marked += [(row, label) for label in marks]
            mirrored = torch.rand(()) < _MIRRORED_SHARE
            image, *mask = (part.flip(-1) if mirrored else part.data for part in transform(parts))
            images.append(worn(image))
            masks += mask
        return Lesson(
            torch.stack(images),
            torch.stack([self.targets[path] for path in paths]),
            torch.tensor([self.collection_of[path] for path in paths]),
            torch.tensor(marked, dtype=torch.long).view(-1, 2),
            torch.cat(masks),
        )
