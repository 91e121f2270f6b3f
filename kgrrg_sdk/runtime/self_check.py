"""Make a backend reproduce PyTorch's results for a synthetic study, by the calls that drafting makes."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.manifest import SELF_CHECK_FILE
from kgrrg_sdk.bundle.migration import SELF_CHECK_ARRAYS
from kgrrg_sdk.errors import DeviceError
from kgrrg_sdk.runtime.interface import TOP_K, Arrays, Backend, DecodingSession, FusionInput, Rows

#: The largest error of an output, as a share of its norm. GPUs round fp32 products to TF32, much as to fp16.
_TOLERANCES = {"fp32": 0.04, "fp16": 0.04, "int8": 0.2}


def run_self_check(backend: Backend, bundle: Bundle) -> float:
    """The worst relative error. Raises `DeviceError` if it is more than rounding explains."""
    worst, limit = 0.0, _TOLERANCES[bundle.manifest.precision]
    for name, actual, expected in _results(backend, bundle):
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        if not error <= limit:
            raise DeviceError(
                f"the self-check failed on {backend.device}: {name} differs from PyTorch by {error:.2g} "
                f"of its size, and the limit is {limit:g}"
            )
        worst = max(worst, error)
    return worst


def stored_check(bundle: Bundle) -> Arrays:
    """`pixels` of two views, each image graph's outputs as `GRAPH.OUTPUT`, and the decoder's inputs and results.

    A graph that takes another input than `pixels` has its own, as `GRAPH.pixels`.
    """
    arrays = bundle.stored.arrays(SELF_CHECK_FILE)
    return {SELF_CHECK_ARRAYS.get(name, name): array for name, array in arrays.items()}


def _results(backend: Backend, bundle: Bundle) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
    """A GPU binds a lone study and a batch apart, so each is checked: the batch with the study last."""
    check = stored_check(bundle)
    for graph, others in product(bundle.manifest.image_graphs, (0, 2)):
        pixels = check.get(f"{graph}.pixels", check["pixels"])
        pixels = np.concatenate([*[pixels[:1, ..., ::-1, :]] * others, pixels])
        shape = bundle.manifest.graphs[graph].inputs["pixels"].sized({"batch": len(pixels), "views": 1})
        outputs = backend.run(graph, {"pixels": pixels.reshape(shape)})
        for name, actual in outputs.items():
            expected = check[f"{graph}.{name}"].reshape(-1, *actual.shape[1:])
            yield f"the {graph} graph's {name}", actual[others : others + len(expected)], expected
    tokens_seen = check["vision.visual_tokens"]
    for views, others in product((1, 2), (0, 2)):
        study = FusionInput(tokens_seen[:views], *(check[name] for name in FusionInput._fields[1:]))
        other, log_probs = study._replace(findings=1 - study.findings), check["log_probs"][views - 1]
        # Every other token is masked, so that the mask is checked too.
        allowed = range(0, log_probs.shape[1], 2 if log_probs.shape[1] >= 2 * TOP_K else 1)
        with backend.decoding([*[other] * others, study]) as session:
            tokens, scores = _decode(session, others, check["tokens"].tolist(), allowed)
        yield "the decoder", scores, np.take_along_axis(log_probs, tokens, axis=1)
        yield "the decoder's ranking", scores, -np.sort(-log_probs[:, allowed])[:, : scores.shape[1]]


def _decode(
    session: DecodingSession, study: int, tokens: list[int], allowed: range
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Six tokens in three steps, so that the cache carries over, beside a branch that they must not see."""
    a, b, c, d, e, f = tokens
    others = dict.fromkeys(range(study), Rows([f, e, d], [0, 1, 2], [0, 1, 2], [0] * 3, [0] * 3, [None] * 3))
    first = session.step(others | {study: Rows([a, b], [0, 1], [0, 1], [0, 0], [0, 0], [allowed] * 2)})[study]
    second = session.step({study: Rows([f, c], [2, 2], [2, 3], [2, 3], [1, 1], [allowed] * 2)})[study]
    third = session.step({study: Rows([d, e, f], [3, 4, 5], [4, 5, 6], [4] * 3, [3] * 3, [allowed] * 3)})[
        study
    ]
    return (
        np.array(first.tokens + second.tokens[1:] + third.tokens),
        np.array(first.scores + second.scores[1:] + third.scores),
    )
