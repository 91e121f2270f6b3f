"""Read and preprocess every training and validation image once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.workspace import DiskRows, Slot, Tensors, Workspace
from kgrrg.trainer.errors import DataError
from kgrrg_sdk.bundle.description import PREPROCESSING
from kgrrg_sdk.bundle.manifest import ImageInput
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.geometry import Geometry
from kgrrg_sdk.imaging.preprocess import network_input, prepare, shrink
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.runtime.parallel import parallel_map, worker_count

#: Of the side of the model's input. A smaller image is soft beside the rest.
LARGE = 0.75
#: Likewise, the least that still shows a thin line to the high-res branch.
HIGH_RES_LEAST_SIDE = 0.65

_BATCH = 16


@dataclass(frozen=True)
class Images(Dataset[Tensor]):
    """Model inputs on disk, found by file."""

    pixels: DiskRows  # [count, 1, size, size], fp16
    crops: DiskRows  # [count, 4]: the part of each stored image that its pixels show
    sides: Tensor  # [count]: of each stored image, as a share of the model's input
    row_of: dict[Path, int]
    slot: Slot

    def __getitem__(self, path: Path) -> Tensor:
        return self.take([path])[0]

    def geometry(self, path: Path) -> Geometry:
        """What maps places between the stored image and its pixels here."""
        return Geometry(tuple(self.crops.take(self.rows([path]))[0].tolist()))

    def rows(self, paths: Sequence[Path]) -> list[int]:
        """With `slot`, these say which pixels a stage saw."""
        return [self.row_of[path] for path in paths]

    def take(self, paths: Sequence[Path]) -> Tensor:
        """The images of `paths`: [count, 1, size, size]."""
        return self.pixels.take(self.rows(paths)).float()

    def is_large(self, path: Path, least: float = LARGE) -> bool:
        """Whether the image as stored has nearly all the detail that the model's input can hold."""
        return bool(self.sides[self.row_of[path]] >= least)

    def batches(self, paths: Sequence[Path]) -> DataLoader[Tensor]:
        """The images of `paths` as they are, a few at a time."""
        return DataLoader(self, _BATCH, sampler=paths)


def load_images(studies: Sequence[Study], wanted: ImageInput, workspace: Workspace) -> Images:
    """Preprocess with the SDK's own code. Every unusable file is named before any training starts."""
    paths = list(dict.fromkeys(path for study in studies for path in study.images))
    files = ((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    slot = workspace.slot("films", PREPROCESSING, wanted, files)
    stored = slot.cached_rows(len(paths), _prepare_all(paths, wanted))
    sides, row_of = stored["sides"].take(range(len(paths))), {path: row for row, path in enumerate(paths)}
    return Images(stored["pixels"], stored["crops"], sides / wanted.size, row_of, slot)


def _prepare_all(paths: list[Path], wanted: ImageInput) -> Iterator[Tensors]:
    faults, results = [], parallel_map(partial(_prepared, wanted), paths, worker_count())
    for result in tqdm(results, desc="images", total=len(paths), mininterval=1):
        if isinstance(result, str):
            faults.append(result)
        else:
            yield result
    if faults:
        raise DataError("\n  ".join([f"{len(faults)} of the images cannot be used:", *faults]))


def _prepared(wanted: ImageInput, path: Path) -> Tensors | str:
    try:
        pixels, geometry = prepare(image := read_image(path), wanted.size)
        if wanted != ImageInput(wanted.size):
            pixels = network_input(shrink(image), geometry, False, wanted)
    except InputError as error:
        return f"{path}: {error}"
    return {
        "pixels": torch.from_numpy(pixels).half()[None, None],
        "crops": torch.tensor([geometry.crop], dtype=torch.float64),
        "sides": torch.tensor([min(image.shape)]),
    }
