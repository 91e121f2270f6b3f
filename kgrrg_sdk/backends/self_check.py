"""Make a backend reproduce PyTorch's results for a synthetic study, by the calls that drafting makes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.backends.interface import Backend, DecodingSession, FusionInput, Rows
from kgrrg_sdk.bundle import SELF_CHECK_FILE, Bundle
from kgrrg_sdk.errors import DeviceError

#: The largest error of an output, as a share of its norm. GPUs round fp32 products to TF32, much as to fp16.
_TOLERANCES = {"fp32": 0.04, "fp16": 0.04, "int8": 0.2}


class SelfCheck(NamedTuple):
    """The arrays of `self_check.npz`."""

    pixels: NDArray[Any]  # [2, size, size]
    visual_tokens: NDArray[Any]
    logits: NDArray[Any]
    embedding: NDArray[Any]
    maps: NDArray[Any]
    entity_vectors: NDArray[Any]
    entity_bias: NDArray[Any]
    findings: NDArray[Any]
    tokens: NDArray[Any]
    inspection: NDArray[Any]
    log_probs: NDArray[Any]  # [2, tokens, vocabulary]: from the first view, and from both
    query: NDArray[Any]  # the retriever's, for the first view; or empty
    organs: NDArray[Any] | None = None  # the surveyor's, for the first view
    traits: NDArray[Any] | None = None
    close_up_logits: NDArray[Any] | None = None  # for the first view too
    close_up_maps: NDArray[Any] | None = None


def run_self_check(backend: Backend, bundle: Bundle) -> float:
    """The worst relative error. Raises `DeviceError` if it is more than rounding explains."""
    worst, limit = 0.0, _TOLERANCES[bundle.manifest.precision]
    for name, actual, expected in _results(backend, SelfCheck(**bundle.stored.arrays(SELF_CHECK_FILE))):
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        if not error <= limit:
            raise DeviceError(
                f"the self-check failed on {backend.device}: {name} differs from PyTorch by {error:.2g} "
                f"of its size, and the limit is {limit:g}"
            )
        worst = max(worst, error)
    return worst


def _results(backend: Backend, check: SelfCheck) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
    """A GPU binds a lone study and a batch apart, so each is checked: the batch with the study last."""
    unlike = check.pixels[:1, ::-1]
    for views, others in ((1, 0), (2, 0), (1, 2), (2, 2)):
        pixels = np.concatenate([*[unlike] * others, check.pixels[:views]])
        if (views, others) != (1, 2):  # as an image graph's input, it is like the next
            yield "the inspector", backend.inspect(pixels)[others:], check.inspection[:views]
            if check.query.size:
                yield "the retriever", backend.query(pixels)[others], check.query
            if check.organs is not None and check.traits is not None:
                organs, traits = backend.survey(pixels)
                yield (
                    "the surveyor",
                    np.append(organs[others], traits[others]),
                    np.append(check.organs, check.traits),
                )
            if check.close_up_logits is not None and check.close_up_maps is not None:
                close = backend.look_closely(pixels)
                yield "the close-up", close.logits[others], check.close_up_logits
                yield "the close-up", close.maps[others], check.close_up_maps
            expected_features = (check.visual_tokens, check.logits, check.embedding, check.maps)
            for actual, expected in zip(backend.encode(pixels), expected_features, strict=True):
                yield "the vision graph", actual[others:], expected[:views]
        study = FusionInput(
            check.visual_tokens[:views], check.entity_vectors, check.entity_bias, check.findings
        )
        other, log_probs = study._replace(findings=1 - check.findings), check.log_probs[views - 1]
        with backend.decoding(
            [*[other] * others, study], np.zeros(log_probs.shape[1], np.float32)
        ) as session:
            tokens, scores = _decode(session, others, check.tokens.tolist())
        yield "the decoder", scores, np.take_along_axis(log_probs, tokens, axis=1)
        yield "the decoder's ranking", scores, -np.sort(-log_probs)[:, : scores.shape[1]]


def _decode(session: DecodingSession, study: int, tokens: list[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Six tokens in three steps, so that the cache carries over, beside a branch that they must not see."""
    a, b, c, d, e, f = tokens
    others = dict.fromkeys(range(study), Rows([f, e, d], [0, 1, 2], [0, 1, 2], [0] * 3, [0] * 3))
    first = session.step(others | {study: Rows([a, b], [0, 1], [0, 1], [0, 0], [0, 0])})[study]
    second = session.step({study: Rows([f, c], [2, 2], [2, 3], [2, 3], [1, 1])})[study]
    third = session.step({study: Rows([d, e, f], [3, 4, 5], [4, 5, 6], [4] * 3, [3] * 3)})[study]
    return (
        np.array(first.tokens + second.tokens[1:] + third.tokens),
        np.array(first.scores + second.scores[1:] + third.scores),
    )
