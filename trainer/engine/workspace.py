"""The folder in which a run keeps its progress, so that it can resume. Only the first process writes to it."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save_file
from torch import Tensor

from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.errors import CheckpointError
from kgrrg_sdk.bundle.atomic import replacing

Tensors = dict[str, Tensor]

_MARKER = "kgrrg-workspace"


@dataclass(frozen=True)
class DiskRows:
    """A tensor that stays on disk."""

    path: Path

    def take(self, rows: Sequence[int]) -> Tensor:
        """Mapped anew each time, so that no page stays with the process."""
        return torch.from_numpy(np.load(self.path, mmap_mode="r")[list(rows)])


class Slot:
    """One stage's saved tensors."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def load(self) -> Tensors | None:
        """What was last saved, if anything."""
        return load(self.path.read_bytes()) if self.path.exists() else None

    def save(self, tensors: Tensors) -> None:
        """Replace the contents in one step, so that a kill never leaves half a file."""
        with replacing(self.path, sole_writer=True) as partial:
            save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, partial)

    def cached(self, compute: Callable[[], Tensors]) -> Tensors:
        """The saved tensors, computing and saving them first if need be."""
        with accelerator().main_process_first():
            if not self.path.exists():
                self.save(compute())
        return load(self.path.read_bytes())

    def cached_rows(self, count: int, batches: Iterable[Tensors]) -> dict[str, DiskRows]:
        """The same for tensors of `count` rows, which come in lazy `batches` and are never in memory whole."""
        folder = self.path.with_suffix("")
        with accelerator().main_process_first():
            if not folder.exists():
                with replacing(folder, sole_writer=True) as partial:
                    partial.mkdir()
                    for batch in batches:
                        for name, rows in batch.items():
                            _append(partial / f"{name}.npy", rows, count)
        return {path.stem: DiskRows(path) for path in folder.iterdir()}


class Workspace:
    """Slots are named after all that they depend on, so changed data or settings never reuse stale work."""

    def __init__(self, folder: Path, curves: Path | None = None) -> None:
        with accelerator().main_process_first():
            if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
                raise CheckpointError(f"{folder} holds other files, and training needs it as its work folder")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _MARKER).touch()
        self.folder, self.curves = folder, curves or folder / "curves"

    def slot(self, stage: str, *depends_on: object) -> Slot:
        """Each dependency is a slot, a tensor, an iterator of such, or has the same `repr` in each run."""
        digest = hashlib.sha256()
        for part in _parts(depends_on):
            digest.update(part + b"\n")
        return Slot(self.folder / f"{stage}-{digest.hexdigest()[:12]}.safetensors")

    def remove(self) -> None:
        """Delete the folder, which holds the training images."""
        accelerator().wait_for_everyone()
        if accelerator().is_main_process:
            shutil.rmtree(self.folder)


def seed_stage(seed: int, stage: str, *position: int) -> None:
    """Seed torch from the position in the run, so that any process, resumed or not, draws the same there."""
    digest = hashlib.sha256(f"{seed}/{stage}/{position}".encode()).digest()
    torch.manual_seed(int.from_bytes(digest[:7], "big"))


def _append(path: Path, rows: Tensor, count: int) -> None:
    array = rows.cpu().numpy()
    with path.open("ab") as file:
        if not file.tell():
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": (count, *array.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(array.tobytes())


def _parts(dependencies: Iterable[object]) -> Iterator[bytes]:
    for part in dependencies:
        if isinstance(part, Iterator):
            yield from _parts(part)
        elif isinstance(part, Tensor | np.ndarray):
            yield np.asarray(part).tobytes()
        else:
            yield (part.path.name if isinstance(part, Slot) else repr(part)).encode()
