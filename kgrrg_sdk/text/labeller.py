"""Read from report text which findings it asserts and which it denies."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from kgrrg_sdk.findings.schema import STANDARD, Schema
from kgrrg_sdk.text.negation import Status, status_of
from kgrrg_sdk.text.sentences import split_sentences


class Claims(NamedTuple):
    """A hedged finding counts as asserted, as it does in the Indiana collection's codes."""

    asserted: frozenset[str]
    denied: frozenset[str]

    @property
    def subjects(self) -> frozenset[str]:
        """Every finding that is spoken of."""
        return self.asserted | self.denied


@lru_cache(maxsize=8192)
def sentence_claims(tokens: tuple[str, ...], schema: Schema = STANDARD) -> Claims:
    """What one sentence says of the findings of `schema`."""
    sentence, patterns = " ".join(tokens), _compiled(schema)
    asserted: set[str] = set()
    denied = {name for name, pattern in patterns.normality.items() if pattern.search(sentence)}
    # A differential diagnosis lists possible causes, and claims none of them.
    for name, start, end in _mentions(sentence.partition(" differential ")[0], patterns):
        (denied if status_of(sentence, start, end) is Status.ABSENT else asserted).add(name)
    positive = schema.with_parents(asserted)
    return Claims(positive, schema.with_children(denied) - positive)


def asserted_findings(text: str, schema: Schema = STANDARD) -> frozenset[str]:
    """The findings that any sentence of `text` asserts."""
    claims = (sentence_claims(sentence, schema) for sentence in split_sentences(text))
    return frozenset().union(*(claim.asserted for claim in claims))


class _Patterns(NamedTuple):
    phrases: dict[str, re.Pattern[str]]
    mentions: dict[str, re.Pattern[str]]
    normality: dict[str, re.Pattern[str]]


@lru_cache(maxsize=16)
def _compiled(schema: Schema) -> _Patterns:
    def either(choices: dict[str, Sequence[str]]) -> dict[str, re.Pattern[str]]:
        return {name: re.compile(rf"\b(?:{'|'.join(of)})\b") for name, of in choices.items() if of}

    def literal(phrase: str) -> str:
        return re.escape(" ".join(chain(*split_sentences(phrase)))) + "(?:e?s)?"

    return _Patterns(
        either({f.name: [literal(p) for p in sorted(f.phrases, key=len, reverse=True)] for f in schema}),
        either({f.name: f.patterns for f in schema}),
        either({f.name: f.normal_patterns for f in schema}),
    )


def _mentions(sentence: str, patterns: _Patterns) -> Iterator[tuple[str, int, int]]:
    """Each finding's name, and the span whose status counts.

    A phrase keeps its words to itself, so a site's "breast mass" is no lung lesion.
    """
    phrases = [
        (name, *m.span()) for name, found in patterns.phrases.items() for m in found.finditer(sentence)
    ]
    for name, start, end in phrases:
        if not any(a <= start and end <= b and b - a > end - start for _, a, b in phrases):
            yield name, start, end
    for name, pattern in patterns.mentions.items():
        for mention in pattern.finditer(sentence):
            if not any(a < mention.end() <= b for _, a, b in phrases):
                # From the last word, so that the "not" of "the heart is not enlarged" comes before it.
                yield name, sentence.rfind(" ", 0, mention.end()) + 1, mention.end()
