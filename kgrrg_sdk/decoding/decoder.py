"""From one study's decoder session to its likeliest report."""

from functools import partial

import numpy as np

from kgrrg_sdk.arrays import MASKED, Integers
from kgrrg_sdk.backends.interface import DecodingSession
from kgrrg_sdk.decoding.prefix_cache import PrefixCache
from kgrrg_sdk.decoding.rules import Rules
from kgrrg_sdk.decoding.search import Hypothesis, search, search_from_greedy
from kgrrg_sdk.decoding.speculation import NgramTable, as_bits
from kgrrg_sdk.description import ModelDescription
from kgrrg_sdk.findings.schema import NO_FINDING
from kgrrg_sdk.text.vocabulary import UNKNOWN


class ReportDecoder:
    """A model's search settings. Without `guesses`, search is plain: one token of each hypothesis a step."""

    def __init__(self, model: ModelDescription, guesses: NgramTable | None) -> None:
        self._model, self._guesses = model, guesses
        self.logit_bias = np.zeros(len(model.vocabulary), np.float32)
        self.logit_bias[UNKNOWN] = MASKED

    def write(self, session: DecodingSession, findings: Integers, beam: int) -> Hypothesis:
        """`findings` has 0 or 1 for each label."""
        model, flags = self._model, findings.tolist()
        present = frozenset(
            label.name for label, flag in zip(model.findings.labels, flags, strict=True) if flag
        )
        kept = present - {NO_FINDING} if model.decoding.keep_findings else None
        rules = Rules(model.vocabulary, model.decoding.min_tokens, kept, model.findings.schema)
        if not self._guesses:
            return search(PrefixCache(session, model.max_tokens), rules, beam, model.max_tokens)
        tree = PrefixCache(session, model.max_tokens, partial(self._guesses.guess, as_bits(flags)))
        return search_from_greedy(tree, rules, beam, model.max_tokens)
