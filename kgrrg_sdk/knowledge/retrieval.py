"""Find the studies whose findings are most like a query's (equation 8), and gather their entities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.arrays import MASKED, Floats, Integers

_LEAST_PROBABILITY = 1e-6
_SAMPLE = 4000


def to_distribution(probabilities: Floats) -> Floats:
    """Scale independent probabilities, along the last axis, to sum to 1."""
    floored = np.maximum(probabilities, _LEAST_PROBABILITY)
    return floored / floored.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class StudyIndex:
    """The repository of studies. Study `i` names `entity_ids[entity_starts[i]:entity_starts[i + 1]]`."""

    study_ids: NDArray[np.str_]
    log_distributions: Floats  # [studies, labels]
    entity_starts: Integers
    entity_ids: NDArray[np.int32]

    def nearest(
        self, probabilities: Floats, count: int, excluded: Integers | None = None
    ) -> tuple[Integers, Floats]:
        """Rows and scores, 1 − KL(query ‖ record), of the best `count` studies, best first."""
        query = to_distribution(probabilities)
        # Not `@`: BLAS would start threads, which spin for long after and take the cores from the graphs.
        scores = np.einsum("ls,l->s", self._by_label, query)
        scores += 1 - query @ np.log(query)
        available = len(scores)
        if excluded is not None:
            scores[excluded] = -np.inf
            available -= len(excluded)
        count = min(count, available)
        # The best of all are no worse than the best of a sample, so only those need sorting.
        sample = np.sort(scores[:: max(1, len(scores) // (_SAMPLE + count))])
        rows = np.flatnonzero(scores >= sample[-count])
        rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
        return rows, scores[rows]

    @cached_property
    def _by_label(self) -> Floats:
        return np.ascontiguousarray(self.log_distributions.T)

    def entities_of(self, rows: Integers, most: int) -> tuple[Integers, Floats]:
        """The `most` commonest entities of the studies in `rows`, with the share that names each."""
        named = [self.entity_ids[self.entity_starts[row] : self.entity_starts[row + 1]] for row in rows]
        entities, counts = np.unique(np.concatenate([self.entity_ids[:0], *named]), return_counts=True)
        order = np.argsort(-counts, kind="stable")[:most]
        return entities[order].astype(np.int64), (counts[order] / max(1, len(rows))).astype(np.float32)


def pad_entities(entities: Integers, shares: Floats, size: int, share_bias: bool) -> tuple[Integers, Floats]:
    """Entity ids and their attention bias, each of length `size`, with the padding masked."""
    ids, bias = np.zeros(size, np.int64), np.full(size, MASKED, np.float32)
    ids[: len(entities)] = entities
    bias[: len(entities)] = np.log(shares) if share_bias else 0
    if not len(entities):
        bias[0] = 0  # attention needs one key
    return ids, bias
