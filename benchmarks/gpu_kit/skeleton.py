"""ONNX graphs without their weights, and how to fill them again from the checkpoint.

Export transposes, joins and scales the checkpoint's matrices, so each row of a graph's matrix is a multiple of
some row of the checkpoint's. That row is found by its values, so no layer's name or kind is assumed. What is
not found stays in the graph, or if it is a few rows, beside it.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from onnx import numpy_helper

Floats = NDArray[np.float32]
Recipes = dict[str, NDArray[Any]]

_RECIPE = np.dtype([("row", np.int32), ("scale", np.float32)])
_TRANSPOSED, _STRAYS = "transposed ", "strays of "
_SHORTEST_ROW = 8
_ROUNDING = 2e-6  # of fp32, as a share of a row's largest value


def checkpoint_rows(weights: bytes) -> dict[int, Floats]:
    """The rows of every matrix in a safetensors file, by their length."""
    found = defaultdict(list)
    for _, tensor in sorted(safetensors.numpy.load(weights).items()):
        if tensor.ndim > 1 and tensor.size:
            found[tensor[0].size].append(tensor.reshape(len(tensor), -1))
    return {length: np.concatenate(rows, dtype=np.float32) for length, rows in found.items()}


def hollow(model: onnx.ModelProto, rows: Mapping[int, Floats]) -> Recipes:
    """Take out of `model` the weights that `refill` can make from `rows` and the result."""
    recipes = {}
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT or len(tensor.dims) < 2 or not tensor.raw_data:
            continue
        values = numpy_helper.to_array(tensor)
        for key, matrix in ((tensor.name, values), (_TRANSPOSED + tensor.name, values.T)):
            if (recipe := _recipe(matrix := matrix.reshape(len(matrix), -1), rows)) is not None:
                recipes[key], recipes[_STRAYS + key] = recipe, matrix[recipe["row"] < 0]
                tensor.ClearField("raw_data")
                break
    return recipes


def refill(model: onnx.ModelProto, recipes: Recipes, rows: Mapping[int, Floats]) -> None:
    """Undo `hollow`."""
    for tensor in model.graph.initializer:
        shape = tuple(tensor.dims)
        for key, order in ((tensor.name, 1), (_TRANSPOSED + tensor.name, -1)):
            if key in recipes:
                made = _made(recipes[key], rows, shape[::order])
                made.reshape(len(made), -1)[recipes[key]["row"] < 0] = recipes[_STRAYS + key]
                tensor.raw_data = (made if order == 1 else made.T).tobytes()


def _recipe(matrix: Floats, rows: Mapping[int, Floats]) -> NDArray[Any] | None:
    if (length := matrix.shape[1]) not in rows or length < _SHORTEST_ROW:
        return None
    recipe = np.empty(len(matrix), _RECIPE)
    recipe["row"] = np.abs(_unit(matrix) @ _unit(rows[length]).T).argmax(axis=1)
    nearest = rows[length][recipe["row"]].astype(np.float64)
    recipe["scale"] = (matrix * nearest).sum(axis=1) / np.square(nearest).sum(axis=1).clip(1e-300)
    error = np.abs(_made(recipe, rows, matrix.shape) - matrix)
    recipe["row"][(error > _ROUNDING * np.abs(matrix).max(axis=1, keepdims=True)).any(axis=1)] = -1
    return recipe if np.mean(recipe["row"] < 0) < 0.5 else None


def _made(recipe: NDArray[Any], rows: Mapping[int, Floats], shape: tuple[int, ...]) -> Floats:
    return (rows[int(np.prod(shape[1:]))][recipe["row"]] * recipe["scale"][:, None]).reshape(shape)


def _unit(matrix: Floats) -> Floats:
    return (matrix / np.linalg.norm(matrix.astype(np.float64), axis=1, keepdims=True).clip(1e-300)).astype(
        "f4"
    )
