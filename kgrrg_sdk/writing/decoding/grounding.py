"""The plain style's rules: the tokens that lead to a sentence which is true of the assessment, and not yet said."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.report import Sentence
from kgrrg_sdk.runtime.interface import Allowed
from kgrrg_sdk.text.sentences import tokenize
from kgrrg_sdk.text.vocabulary import END, STOP, UNKNOWN
from kgrrg_sdk.writing.decoding.wordings import spelt_out, wordings_of
from kgrrg_sdk.writing.plan import Plan, urgency

_THERE, _REMEMBERED = "There ", 512

#: A sentence's text, and its tokens with the full stop.
Spelling = tuple[str, tuple[int, ...]]


class Wording(NamedTuple):
    """The ways to make one or more points of a plan in one sentence."""

    findings: tuple[str, ...]
    urgency: int
    spellings: Sequence[Spelling]


class Unsaid:
    """The wordings of all that a report has still to say. Reports of the same findings share one, and its work."""

    def __init__(self, wordings: Sequence[Wording]) -> None:
        self.wordings = wordings
        self.checksum = zlib.crc32(repr(sorted({name for own in wordings for name in own.findings})).encode())
        self._after: dict[tuple[str, ...], Unsaid] = {}
        self._openings: dict[bool, Branch] = {}

    def after(self, said: tuple[str, ...]) -> "Unsaid":
        """Without those that speak of any of these findings."""
        if said not in self._after:
            self._after[said] = Unsaid([own for own in self.wordings if set(said).isdisjoint(own.findings)])
        return self._after[said]

    def openings(self, after_there: bool) -> "Branch":
        """The sentences on the most urgent points. Two in a row do not both open with "there"."""
        if after_there not in self._openings:
            first = min(wording.urgency for wording in self.wordings)
            due = [
                (own.findings, *spelling)
                for own in self.wordings
                if own.urgency == first
                for spelling in own.spellings
            ]
            varied = [option for option in due if not (after_there and option[1].startswith(_THERE))]
            self._openings[after_there] = Branch(varied or due, 0)
        return self._openings[after_there]


class Branch:
    """The sentences that share their first `depth` tokens, each as its findings, its text and its tokens."""

    def __init__(self, options: Sequence[tuple[tuple[str, ...], str, tuple[int, ...]]], depth: int) -> None:
        self.options, self._depth = options, depth

    @cached_property
    def branches(self) -> dict[int, "Branch"]:
        """By the next token."""
        by_token = defaultdict(list)
        for option in self.options:
            by_token[option[2][self._depth]].append(option)
        return {token: Branch(own, self._depth + 1) for token, own in by_token.items()}


class Grounded(NamedTuple):
    """A report in the making. It has no `branch` once all is said."""

    unsaid: Unsaid
    branch: Branch | None
    sentences: tuple[Sentence, ...] = ()

    @property
    def following(self) -> Collection[int]:
        """The tokens that may come next."""
        return self.branch.branches if self.branch else (END,)

    def then(self, token: int) -> "Grounded":
        """With one of those."""
        if not self.branch:
            return self
        if token != STOP:
            return Grounded(self.unsaid, self.branch.branches[token], self.sentences)
        findings, text, _ = self.branch.branches[STOP].options[0]
        unsaid, sentences = self.unsaid.after(findings), (*self.sentences, Sentence(text, findings))
        return Grounded(
            unsaid, unsaid.openings(text.startswith(_THERE)) if unsaid.wordings else None, sentences
        )


class Grammar:
    """Starts reports in one vocabulary."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        ids = {word: token for token, word in enumerate(vocabulary)}
        spellings = lru_cache(maxsize=_REMEMBERED)(partial(_spellings, ids))
        self._unsaid = lru_cache(maxsize=_REMEMBERED // 4)(
            lambda points: Unsaid([Wording(own.findings, rank, spellings(own.text)) for own, rank in points])
        )

    def start(self, plan: Plan, assessment: Assessment, by_section: bool = False) -> Grounded:
        """The empty report, which can end only when it has made every point of `plan`. There must be one."""
        wordings = wordings_of(plan, assessment, by_section)
        unsaid = self._unsaid(tuple((own, urgency(own.findings, assessment)) for own in wordings))
        return Grounded(unsaid, unsaid.openings(False))


@dataclass(frozen=True)
class GroundedRules:
    """`Rules` that allow only what follows from `start`."""

    start: Grounded

    def allowed(self, draft: Grounded, tokens: Sequence[int]) -> list[Allowed]:
        """See `Rules`."""
        drafts = accumulate(tokens, Grounded.then, initial=draft)
        return [list(own.following) for own in drafts]

    def extend(self, draft: Grounded, token: int) -> Grounded | None:
        """See `Rules`."""
        return draft.then(token) if token in draft.following else None


def _spellings(ids: Mapping[str, int], text: str) -> list[Spelling]:
    return [
        (own, (*(ids.get(word, UNKNOWN) for word in tokenize(own.lower())), STOP)) for own in spelt_out(text)
    ]
