"""Radiologists' boxes and outlines, as masks over the model's input."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from kgrrg.trainer.data.annotations import Annotation
from kgrrg.trainer.data.study import Study
from kgrrg_sdk.findings.schema import Schema
from kgrrg_sdk.imaging.geometry import Geometry

#: For each marked image, the marks of each label, by the label's place in the schema.
Marks = dict[Path, dict[int, list[Annotation]]]


def image_marks(studies: Sequence[Study], schema: Schema) -> Marks:
    """A finding's marks are also its parents'. Those of a skipped label are left out."""
    marks: Marks = defaultdict(lambda: defaultdict(list))
    for study in studies:
        for mark in study.annotations:
            if mark.finding in schema.names:
                for name in sorted(schema.with_parents({mark.finding}) - study.skipped):
                    marks[mark.image][schema.names.index(name)].append(mark)
    return {path: dict(by_label) for path, by_label in marks.items()}


def drawn(marks: Sequence[Annotation], geometry: Geometry, size: int) -> Tensor:
    """Their union: [size, size], with 1 in each pixel that any touches."""
    union = np.zeros((size, size), np.uint8)
    for mark in marks:
        if mark.box:
            edges = np.clip(geometry.box_to_input(mark.box), 0, 1) * size
            (left, top), (right, bottom) = np.floor(edges[:2]).astype(int), np.ceil(edges[2:]).astype(int)
            union[top:bottom, left:right] = 1
        elif mark.mask:
            with Image.open(mark.mask) as picture:
                left, top, right, bottom = np.multiply(geometry.crop, picture.size * 2).tolist()
                shrunk = picture.convert("F").resize(
                    (size, size), Image.Resampling.BOX, (left, top, right, bottom)
                )
            union |= np.asarray(shrunk) > 0
    return torch.from_numpy(union)


def mark_loss(cells: Tensor, masks: Tensor) -> Tensor:
    """How little of each map's softmax lies in its mask, summed. Both are [marks, side, side], of any sides.

    A cell counts by how much of it is marked, beside the most marked one, so that a thin outline has a best cell.
    """
    cover = F.adaptive_avg_pool2d(masks.float(), cells.shape[-1]).flatten(1)
    most = cover.amax(1, keepdim=True)
    inside = (cells.flatten(1).log_softmax(1) + (cover / most.clamp(min=1e-6)).clamp(min=1e-6).log()).logsumexp(1)
    # Augmentation can move a mark out of the frame.
    return -(inside * (most[:, 0] > 0)).sum()
