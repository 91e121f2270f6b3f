"""The sentences that may make a point, in the decoder's tokens."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from kgrrg_sdk.findings.schema import Definition, Schema
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import tokenize
from kgrrg_sdk.writing.plan import Point

Words = tuple[str, ...]

#: "There is", any article, and what there is.
EXISTENTIAL = re.compile(r"there is (an? )?(?!evidence of )(.+)")
# With these and the findings' own names, a denial can add no side, grade, comparison or other organ.
_DENYING_WORDS = frozenset(
    [
        "there",
        "is",
        "are",
        "no",
        "not",
        "or",
        ",",
        "the",
        "of",
        "evidence",
        "seen",
        "identified",
        "focal",
        "normal",
        "in",
        "size",
        "within",
        "limits",
        "heart",
    ]
)


def noun_of(finding: Definition) -> str:
    """What prose calls it, such as "pleural effusion"."""
    stated = EXISTENTIAL.fullmatch(finding.statement)
    return stated[2] if stated else finding.words


def listed(nouns: Sequence[str], conjunction: str) -> str:
    """As in "a, b or c"."""
    return f" {conjunction} ".join(filter(None, (", ".join(nouns[:-1]), nouns[-1])))


@lru_cache(maxsize=4096)
def stock_sentence(call: str, findings: tuple[Definition, ...]) -> Words:
    """From the findings' definitions alone."""
    if call == "present":
        return tuple(findings[0].statement.split()) or tokenize(f"there is {findings[0].words.lower()}")
    nouns = [noun_of(finding).lower() for finding in findings]
    if call == "indeterminate":
        return tokenize(f"{nouns[0]} is not excluded")
    return tokenize(f"there is no {listed(list(chain(*(noun.split(' or ') for noun in nouns))), 'or')}")


def stock_of(point: Point, schema: Schema) -> Words:
    """The point's `stock_sentence`, without its place."""
    return stock_sentence(point.call, tuple(schema[name] for name in point.names))


def words_for(point: Point, schema: Schema) -> frozenset[str]:
    """All that a sentence which makes `point` can hold."""
    stock = frozenset(stock_of(point, schema))
    return stock | _DENYING_WORDS if point.call == "absent" else stock


def makes(sentence: Words, point: Point, schema: Schema) -> bool:
    """Whether `sentence` says just what `point` does. A denial may have any plain wording."""
    if sentence == stock_of(point, schema):
        return True
    if point.call != "absent" or not words_for(point, schema).issuperset(sentence):
        return False
    return sentence_claims(sentence, schema) == (frozenset(), frozenset(point.names))
