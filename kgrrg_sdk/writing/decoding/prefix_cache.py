"""Every prefix that the decoder has scored for one study."""

from collections.abc import Callable, Generator, Sequence
from typing import Generic, TypeAlias, TypeVar

from kgrrg_sdk.runtime.interface import MOST_ROWS, MOST_SPECULATED, Candidates, Rows
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis, Prefix, Rules, State

Result = TypeVar("Result")

#: The tokens that will likely follow a hypothesis, up to a given number.
Speculator: TypeAlias = Callable[[Hypothesis[State], int], Sequence[int]]
#: Work that yields the rows of each decoder step that it needs, and is sent their candidates. So the work of
#: many studies can share each step.
Stepwise: TypeAlias = Generator[Rows, Candidates, Result]


class PrefixCache(Generic[State]):
    """Scores prefixes on demand. A step costs far more than a row, so it also scores speculated tokens.

    Right ones save later steps. A wrong one is never asked for, so speculation cannot change a result.
    """

    def __init__(
        self, rules: Rules[State], max_tokens: int, speculate: Speculator[State] | None = None
    ) -> None:
        self.rules, self.max_tokens, self._speculate = rules, max_tokens, speculate
        self._slots: dict[Prefix, int] = {}
        self._tokens: list[list[int]] = []
        self._scores: list[list[float]] = []
        self._speculation_left = MOST_SPECULATED

    def candidates(self, live: Sequence[Hypothesis[State]]) -> Stepwise[list[tuple[list[int], list[float]]]]:
        """The likeliest next tokens of each, and their scores. Each is a token past a scored one."""
        if missing := [own for own in live if own.tokens not in self._slots]:
            tokens, scores = yield self._rows_for(missing)
            self._tokens += tokens
            self._scores += scores
        return [(self._tokens[slot := self._slots[own.tokens]], self._scores[slot]) for own in live]

    def _rows_for(self, missing: Sequence[Hypothesis[State]]) -> Rows:
        rows = Rows([], [], [], [], [], [])
        for own in missing:
            prefix = own.tokens
            room = min(MOST_ROWS // len(missing) - 1, self.max_tokens - len(prefix), self._speculation_left)
            speculated = self._speculate(own, room) if self._speculate else ()
            rows.allowed.extend(self.rules.allowed(own.draft, speculated))
            self._speculation_left -= len(speculated)
            whole, start, count = (*prefix, *speculated), len(self._slots), 1 + len(speculated)
            rows.tokens.extend(whole[-count:])
            rows.positions.extend(range(len(prefix) - 1, len(whole)))
            rows.slots.extend(range(start, start + count))
            rows.starts.extend([start] * count)
            rows.parents.extend([self._slots[prefix[:-1]] if len(prefix) > 1 else start] * count)
            for depth in range(count):
                self._slots[whole[: len(prefix) + depth]] = start + depth
        return rows
