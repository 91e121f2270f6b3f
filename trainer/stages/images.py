"""Read and preprocess every training and validation image once."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.workspace import DiskRows, Slot, Tensors, Workspace
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.imaging.preprocess import METHOD, prepare
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.scheduling.parallel import parallel_map


@dataclass(frozen=True)
class Images:
    """Model inputs on disk, found by file."""

    pixels: DiskRows  # [count, 1, size, size], fp16
    row_of: dict[Path, int]
    slot: Slot

    def rows(self, paths: Sequence[Path]) -> list[int]:
        """With `slot`, these say which pixels a stage saw."""
        return [self.row_of[path] for path in paths]

    def take(self, paths: Sequence[Path]) -> Tensor:
        """The images of `paths`: [count, 1, size, size]."""
        return self.pixels.take(self.rows(paths)).float()

    def batches(self, paths: Sequence[Path], size: int = 16) -> Iterator[Tensor]:
        """The same, a few at a time."""
        return (self.take(paths[start : start + size]) for start in range(0, len(paths), size))


def load_images(studies: Sequence[Study], size: int, workspace: Workspace) -> Images:
    """Preprocess with the SDK's own code. Every unusable file is named before any training starts."""
    paths = list(dict.fromkeys(path for study in studies for path in study.frontals + study.laterals))
    files = ((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    slot = workspace.slot("images", METHOD, size, files)
    pixels = slot.cached_rows(len(paths), _prepare_all(paths, size))["pixels"]
    return Images(pixels, {path: row for row, path in enumerate(paths)}, slot)


def _prepare_all(paths: list[Path], size: int) -> Iterator[Tensors]:
    faults, results = [], parallel_map(partial(_prepared, size), paths, min(8, os.cpu_count() or 1))
    for result in tqdm(results, desc="images", total=len(paths), mininterval=1):
        if isinstance(result, str):
            faults.append(result)
        else:
            yield {"pixels": result}
    if faults:
        raise DataError("\n  ".join([f"{len(faults)} of the images cannot be used:", *faults]))


def _prepared(size: int, path: Path) -> Tensor | str:
    try:
        return torch.from_numpy(prepare(read_image(path), size).pixels).half()[None, None]
    except InputError as error:
        return f"{path}: {error}"
