"""Every prefix that the decoder has scored for one study."""

from collections.abc import Callable, Sequence

from kgrrg_sdk.backends.interface import MOST_ROWS, MOST_SPECULATED, DecodingSession, Rows

Prefix = tuple[int, ...]
#: The tokens that will likely follow a prefix, up to a given number.
Guess = Callable[[Prefix, int], Sequence[int]]


class PrefixCache:
    """Scores prefixes on demand. A step costs far more than a row, so it also scores a guess at the rest.

    A right guess saves later steps. A wrong one is never asked for, so guesses cannot change a result.
    """

    def __init__(self, session: DecodingSession, max_tokens: int, guess: Guess | None = None) -> None:
        self._session, self._max_tokens, self._guess = session, max_tokens, guess
        self._slots: dict[Prefix, int] = {}
        self._tokens: list[list[int]] = []
        self._scores: list[list[float]] = []
        self._guesses_left = MOST_SPECULATED

    def candidates(self, prefixes: Sequence[Prefix]) -> list[tuple[list[int], list[float]]]:
        """The likeliest next tokens of each prefix, and their scores. Each is a token past a scored one."""
        if missing := [prefix for prefix in prefixes if prefix not in self._slots]:
            self._score(missing)
        return [(self._tokens[slot], self._scores[slot]) for slot in map(self._slots.__getitem__, prefixes)]

    def _score(self, prefixes: Sequence[Prefix]) -> None:
        rows = Rows([], [], [], [], [])
        for prefix in prefixes:
            room = min(MOST_ROWS // len(prefixes) - 1, self._max_tokens - len(prefix), self._guesses_left)
            guessed = self._guess(prefix, room) if self._guess else ()
            self._guesses_left -= len(guessed)
            whole, start, count = (*prefix, *guessed), len(self._slots), 1 + len(guessed)
            rows.tokens.extend(whole[-count:])
            rows.positions.extend(range(len(prefix) - 1, len(whole)))
            rows.slots.extend(range(start, start + count))
            rows.starts.extend([start] * count)
            rows.parents.extend([self._slots[prefix[:-1]] if len(prefix) > 1 else start] * count)
            for depth in range(count):
                self._slots[whole[: len(prefix) + depth]] = start + depth
        tokens, scores = self._session.step(rows)
        self._tokens += tokens
        self._scores += scores
