"""What a draft in the free style may say next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgrrg_sdk.runtime.interface import Allowed
from kgrrg_sdk.schema import STANDARD, Schema
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.vocabulary import END, STOP

Words = tuple[str, ...]


class Prose(NamedTuple):
    """A report in the making."""

    sentences: tuple[Words, ...] = ()
    open_sentence: Words = ()
    asserted: frozenset[str] = frozenset()
    length: int = 0


@dataclass(frozen=True)
class FreeRules:
    """No empty or repeated sentence, no end in mid-sentence or before `min_tokens`.

    Given the `present` findings, a sentence may neither deny one of them nor assert another, and the report
    may not end before it has asserted them all. Left free, beam search drops findings for normal sentences.
    """

    vocabulary: Sequence[str]
    min_tokens: int = 0
    present: frozenset[str] | None = None
    schema: Schema = STANDARD
    start = Prose()

    def allowed(self, draft: Prose, tokens: Sequence[int]) -> list[Allowed]:
        """See `Rules`. These judge whole sentences, so they mask nothing."""
        return [None] * (1 + len(tokens))

    def extend(self, draft: Prose, token: int) -> Prose | None:
        """See `Rules`."""
        sentences, words, asserted, length = draft
        if token == END:
            return draft if self._may_end(draft) else None
        if token != STOP:
            return Prose(sentences, (*words, self.vocabulary[token]), asserted, length + 1)
        if not words or words in sentences:
            return None
        claims = sentence_claims(words, self.schema)
        if self.present is not None and (claims.asserted - self.present or claims.denied & self.present):
            return None
        return Prose((*sentences, words), (), asserted | claims.asserted, length + 1)

    def _may_end(self, draft: Prose) -> bool:
        if draft.open_sentence or not draft.sentences or draft.length < self.min_tokens:
            return False
        return self.present is None or self.present <= draft.asserted
