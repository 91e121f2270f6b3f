"""Take out of an fp16 graph the weights that `kgrrg_sdk.bundle.packaged` can make again from the checkpoint.

A row is found by its values, so no layer's name or kind is assumed. What is not found stays in the skeleton.
"""

import lzma
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.packaged import MATRIX, ROW, matrix_in

_SHORTEST_ROW = 8
_ROUNDING = 1e-3  # of fp16, as a share of a row's largest value


def hollowed(
    graph: bytes, by_length: Mapping[int, Floats]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The arguments of `filled`."""
    skeleton, matrices, rows, end = bytearray(graph), [], [np.zeros(0, ROW)], 0
    for tensor in onnx.load_from_string(graph).graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT16 or len(tensor.dims) < 2 or not tensor.raw_data:
            continue
        offset = graph.index(tensor.raw_data, end)
        end, size = offset + len(tensor.raw_data), len(tensor.raw_data) // 2
        for count, transposed in ((tensor.dims[0], False), (tensor.dims[-1], True)):
            matrix = np.array([(offset, count, size // count, transposed)], MATRIX)[0]
            if (own := _sources(values := matrix_in(skeleton, matrix), by_length)) is not None:
                values[own["scale"] != 0] = 0
                matrices.append(matrix)
                rows.append(own)
                break
    return np.frombuffer(lzma.compress(skeleton), np.uint8), np.array(matrices, MATRIX), np.concatenate(rows)


def _sources(values: NDArray[np.float16], by_length: Mapping[int, Floats]) -> NDArray[Any] | None:
    """None unless most rows are found."""
    if (length := values.shape[1]) not in by_length or length < _SHORTEST_ROW:
        return None
    matrix, given, rows = values.astype(np.float32), by_length[length], np.empty(len(values), ROW)
    rows["source"] = np.abs(
        matrix @ (given / np.linalg.norm(given, axis=1, keepdims=True).clip(1e-20)).T
    ).argmax(axis=1)
    nearest = given[rows["source"]]
    rows["scale"] = (matrix * nearest).sum(axis=1) / np.square(nearest).sum(axis=1).clip(1e-30)
    error = np.abs(nearest * rows["scale"][:, None] - matrix).max(axis=1)
    rows["scale"][error > _ROUNDING * np.abs(matrix).max(axis=1)] = 0
    return rows if np.mean(rows["scale"] != 0) > 0.5 else None
