"""The packaged model's bundle for a GPU. The package holds its graphs as skeletons, without their weights.

Export transposes, joins and scales the checkpoint's matrices, so each row of a graph's matrix is a multiple of some
row of the checkpoint's. `kgrrg.export.skeleton` finds which.
"""

import hashlib
import json
import lzma
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import BUNDLE, DEFAULT_BUNDLE, DEFAULT_MODEL, Bundle
from kgrrg_sdk.errors import BundleError

SKELETONS, WEIGHTS = "skeletons.npz", "checkpoint/weights.safetensors"
#: The arrays that `SKELETONS` has of each graph.
PARTS = "skeleton", "matrices", "rows"
#: Where a matrix lies in a graph's bytes. If `transposed`, it is stored column by column.
MATRIX = np.dtype([("offset", np.int64), ("rows", np.int32), ("length", np.int32), ("transposed", np.bool_)])
#: One of its rows. A scale of 0 leaves the row as the skeleton has it.
ROW = np.dtype([("source", np.int32), ("scale", np.float32)])
_UNFIT = (
    "the packaged checkpoint is missing or damaged; install kgrrg again, or give a bundle that "
    "`kgrrg export --fp16` made elsewhere"
)


def opened_for_gpu(folder: Path) -> Bundle:
    """The fp16 bundle in `folder`, which is written first if it is not there."""
    manifest = folder / BUNDLE.manifest
    try:
        if not manifest.exists():
            with BUNDLE.create(folder) as partial:
                fill_for_gpu(partial)
    except (BundleError, OSError) as error:
        if not os.access(manifest, os.R_OK):  # Another process may have been quicker.
            raise BundleError(
                f"{error}. To keep it elsewhere, run `kgrrg export --fp16 --output DIR` and give `--model DIR`"
            ) from None
    try:
        return Bundle(folder)
    except BundleError:
        raise BundleError(f"the bundle {folder} is damaged; delete it, and it will be made again") from None


def fill_for_gpu(folder: Path) -> None:
    """Write and seal the fp16 bundle in this new folder, without torch or a network."""
    packaged = Bundle(DEFAULT_BUNDLE)
    try:
        weights, skeletons = (DEFAULT_MODEL / WEIGHTS).read_bytes(), dict(np.load(DEFAULT_MODEL / SKELETONS))
    except (OSError, ValueError, EOFError, BadZipFile):
        raise BundleError(_UNFIT) from None
    if hashlib.sha256(weights).digest() != skeletons["weights_hash"].tobytes():
        raise BundleError(_UNFIT)
    rows = checkpoint_rows(weights)
    for name in packaged.stored.files:
        if (graph := name.removesuffix(".onnx")) == name:
            (folder / name).write_bytes(packaged.stored.read(name))
        else:
            skeleton, matrices, own = (skeletons[f"{graph}.{part}"] for part in PARTS)
            (folder / name).write_bytes(filled(skeleton, matrices, own, rows))
    BUNDLE.seal(folder, packaged.stored.raw_content | json.loads(skeletons["manifest"].item()))


def checkpoint_rows(weights: bytes) -> dict[int, Floats]:
    """The rows of every matrix in a safetensors file, by their length."""
    found = defaultdict(list)
    for _, tensor in sorted(safetensors.numpy.load(weights).items()):
        if tensor.ndim > 1 and tensor.size:
            found[tensor[0].size].append(tensor.reshape(len(tensor), -1))
    return {length: np.concatenate(rows, dtype=np.float32) for length, rows in found.items()}


def filled(
    skeleton: NDArray[Any], matrices: NDArray[Any], rows: NDArray[Any], by_length: Mapping[int, Floats]
) -> bytearray:
    """The graph, from its compressed skeleton, its matrices, and all their rows in turn."""
    graph = bytearray(lzma.decompress(skeleton.tobytes()))
    for matrix, own in zip(matrices, np.split(rows, matrices["rows"].cumsum()), strict=False):
        made = by_length[matrix["length"]][own["source"]] * own["scale"][:, None]
        np.copyto(matrix_in(graph, matrix), made, where=own["scale"][:, None] != 0)
    return graph


def matrix_in(graph: bytearray, matrix: np.void) -> NDArray[np.float16]:
    """A view of those bytes."""
    offset, rows, length, transposed = matrix.item()
    return np.ndarray((rows, length), np.float16, graph, offset, order="F" if transposed else "C")
