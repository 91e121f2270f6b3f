"""Score one candidate text against every training report at once, fast enough to search over texts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgrrg.trainer.evaluation.language import ORDERS, REFERENCE_WORDS, protocol_words

Gram = tuple[str, ...]
Values = NDArray[np.float64]

_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0


class References:
    """The metrics of `kgrrg.trainer.evaluation.language`, as if the candidate were given for every report."""

    def __init__(self, reports: Sequence[str]) -> None:
        texts = [protocol_words(report)[:REFERENCE_WORDS] for report in reports]
        self._lengths = np.array([len(words) for words in texts], np.float64)
        # A reference fits one 64-bit word, with a bit for each place that holds the token.
        self._places: dict[str, NDArray[np.uint64]] = defaultdict(lambda: np.zeros(len(texts), np.uint64))
        postings = defaultdict(list)
        for row, words in enumerate(texts):
            for place, word in enumerate(words):
                self._places[word][row] |= np.uint64(1 << place)
            for gram, count in _grams(words).items():
                postings[gram].append((row, count))
        self._postings = {gram: np.array(pairs).T for gram, pairs in postings.items()}
        squares = np.zeros((ORDERS, len(texts)))
        for gram, (rows, counts) in self._postings.items():
            squares[len(gram) - 1, rows] += (counts * self._rarity(gram)) ** 2
        self._norms = np.sqrt(squares)

    def score(self, text: str, weights: Values) -> tuple[float, float, float]:
        """BLEU-4, ROUGE-L and CIDEr. `weights` has a share for each report, and sums to 1."""
        words = protocol_words(text)
        matches, products, squares = np.zeros(ORDERS), np.zeros_like(self._norms), np.zeros(ORDERS)
        for gram, count in _grams(words).items():
            order, rarity = len(gram) - 1, self._rarity(gram)
            squares[order] += (count * rarity) ** 2
            if gram in self._postings:
                rows, counts = self._postings[gram]
                clipped = np.minimum(counts, count)
                matches[order] += weights[rows] @ clipped
                products[order, rows] += clipped * counts * rarity**2
        brevity = math.exp(min(0, 1 - float(weights @ self._lengths) / len(words)))
        bleu = brevity * np.prod(matches / np.maximum(1, len(words) - np.arange(ORDERS))) ** (1 / ORDERS)
        cosines = products / np.maximum(1e-9, self._norms * np.sqrt(squares)[:, None])
        cider = 10 * cosines.mean(0) * np.exp(-0.5 * ((self._lengths - len(words)) / _CIDER_SIGMA) ** 2)
        rouge = (
            (1 + _ROUGE_BETA**2) * self._common_lengths(words) / (len(words) + _ROUGE_BETA**2 * self._lengths)
        )
        return float(bleu), float(weights @ rouge), float(weights @ cider)

    def _rarity(self, gram: Gram) -> float:
        return math.log(len(self._lengths) / (self._postings[gram].shape[1] if gram in self._postings else 1))

    def _common_lengths(self, words: Sequence[str]) -> NDArray[np.uint8]:
        """The longest common subsequence with each reference, by the bit-parallel recurrence."""
        unmatched: NDArray[Any] = ~np.zeros(len(self._lengths), np.uint64)
        for word in words:
            hits = unmatched & self._places[word]
            unmatched = (unmatched + hits) | (unmatched - hits)
        return np.bitwise_count(~unmatched)


def _grams(words: Sequence[str]) -> Counter[Gram]:
    return Counter(tuple(words[i : i + n]) for n in range(1, ORDERS + 1) for i in range(len(words) - n + 1))
