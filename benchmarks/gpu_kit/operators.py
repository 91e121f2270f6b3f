"""ONNX operators in PyTorch. None reads a value back from the device, which a CUDA graph could not record.

Each takes a node's inputs by position and its attributes by name, so one that is unknown is an error.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional as F

Sizes = list[int] | tuple[int, ...]

TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.BOOL: torch.bool,
}

#: The first input that is a size, an axis or a limit. It and those after it are given as Python numbers.
FIRST_SETTING = {
    **dict.fromkeys(("Range", "ConstantOfShape"), 0),
    **dict.fromkeys(
        ("Reshape", "Expand", "Squeeze", "Unsqueeze", "Slice", "Split", "Tile", "Pad", "Resize"), 1
    ),
    **dict.fromkeys(
        ("TopK", "Clip", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"), 1
    ),
}


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sizes = (1, 1),
    pads: Sizes = (0, 0, 0, 0),
    dilations: Sizes = (1, 1),
    group: int = 1,
    kernel_shape: Sizes = (),
) -> Tensor:
    if pads[:2] != pads[2:]:
        x, pads = _pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]]), (0, 0)
    return F.conv2d(x, weight, bias, strides, pads[:2], dilations, group)


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (1, 1),
    pads: Sizes = (0, 0, 0, 0),
    dilations: Sizes = (1, 1),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Tensor:
    return F.max_pool2d(x, kernel_shape, strides, _even(pads), dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (1, 1),
    pads: Sizes = (0, 0, 0, 0),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    return F.avg_pool2d(x, kernel_shape, strides, _even(pads), bool(ceil_mode), bool(count_include_pad))


def _even(pads: Sizes) -> Sizes:
    if pads[:2] != pads[2:]:
        raise NotImplementedError("pooling with uneven padding")
    return pads[:2]


def _pad(x: Tensor, pads: Sizes, value: float | None = None, *, mode: str = "constant") -> Tensor:
    ends = [size for axis in reversed(range(x.ndim)) for size in (pads[axis], pads[x.ndim + axis])]
    return F.pad(x, ends, mode, value)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: float) -> Tensor:
    product = (
        (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b) * given.get("alpha", 1)
    )
    return product if c is None else product.add(c, alpha=given.get("beta", 1))


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, **_: int
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    **_: float,
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _resize(x: Tensor, roi: None, scales: Sizes | None, sizes: Sizes | None = None, **given: Any) -> Tensor:
    if (given.get("mode"), given.get("coordinate_transformation_mode")) != (
        "linear",
        "half_pixel",
    ) or not sizes:
        raise NotImplementedError("Resize, unless it is bilinear between pixel centres and to a given size")
    return F.interpolate(x, tuple(sizes[2:]), mode="bilinear")


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, axes: Sizes = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if noop_with_empty_axes and not axes:
            return x
        return function(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))

    return reduced


def _reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    cuts = [slice(None)] * x.ndim
    for place, axis in enumerate(axes or range(len(starts))):
        cuts[axis] = slice(starts[place], ends[place], steps[place] if steps else 1)
    return x[tuple(cuts)]


def _split(
    x: Tensor, sizes: list[int] | None = None, *, axis: int = 0, num_outputs: int = 1
) -> Sequence[Tensor]:
    return torch.split(x, sizes or math.ceil(x.shape[axis] / num_outputs), axis)


# Indices are flattened first, since PyTorch reads one without axes back to the host.
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    cuts: list[slice | Tensor] = [slice(None)] * axis
    taken = x[(*cuts, indices.reshape(-1))]
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise NotImplementedError("GatherND with batch_dims")
    depth = indices.shape[-1]
    return x[indices.reshape(-1, depth).unbind(1)].reshape(indices.shape[:-1] + x.shape[depth:])


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if reduction != "none":
        raise NotImplementedError("ScatterND with a reduction")
    depth = indices.shape[-1]
    return x.index_put(indices.reshape(-1, depth).unbind(1), updates.reshape(-1, *x.shape[depth:]))


def _filled(shape: Sizes, *, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(*shape)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, *, to, saturate=1: x.to(TYPES[to]),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda *, value: value,
    "ConstantOfShape": _filled,
    "Conv": _conv,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gelu": F.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pad": _pad,
    "Pow": lambda x, power: torch.pow(x, power).to(x.dtype),
    "Range": torch.arange,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterND": _scatter_nd,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(tuple(axes)),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Tile": torch.tile,
    "TopK": lambda x, k, *, axis=-1, largest=1, sorted=1: x.topk(k[0], axis, bool(largest)),
    "Transpose": lambda x, *, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
