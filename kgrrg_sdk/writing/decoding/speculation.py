"""Speculative decoding's proposals: n-grams of what the model tends to write, learnt from its own drafts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.text.vocabulary import END
from kgrrg_sdk.writing.decoding.grounding import Grounded
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis, Prefix

Key = tuple[int, ...]

_CONTEXT = 4
_ANY = -1
#: Roughly, as a share of the cost of a step. A less likely token is not worth its row.
ROW_COST = 0.15


class NgramTable:
    """From a study's findings, as bits, and the last few tokens, to the usual next token and its chance."""

    def __init__(self, entries: Mapping[Key, tuple[int, float]]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    @classmethod
    def learn(
        cls, free: Iterable[tuple[int, Prefix]], plain: Iterable[tuple[Grounded, Prefix]] = ()
    ) -> "NgramTable":
        """From the tokens of some drafts, each with its findings if it is `free`, or its start if `plain`."""
        seen = [
            (_keys(findings, tokens[:length]), tokens[length])
            for findings, tokens in free
            for length in range(1, len(tokens))
        ]
        for draft, tokens in plain:
            for length, token in enumerate(tokens[1:], 1):
                seen += [(_choice_keys(draft, tokens[:length]), token)] * (len(draft.following) > 1)
                draft = draft.then(token)
        counts: dict[Key, Counter[int]] = defaultdict(Counter)
        broader: dict[Key, Key | None] = {}
        for keys, token in seen:
            broader.update(zip(keys, (*keys[1:], None), strict=True))
            for key in keys:
                counts[key][token] += 1

        def chance(key: Key | None, token: int) -> float:
            # A context that was seldom seen leans on the next broader one.
            if key is None:
                return 0
            return (counts[key][token] + chance(broader[key], token)) / (counts[key].total() + 1)

        usual = {key: following.most_common(1)[0][0] for key, following in counts.items()}
        return cls({key: (token, chance(key, token)) for key, token in usual.items()})

    def speculate(self, findings: int, hypothesis: Hypothesis[Any], most: int) -> list[int]:
        """Up to `most` tokens that will likely follow, in the free style."""
        speculated: list[int] = []
        chance, find, context = 1.0, self._entries.get, hypothesis.tokens[-_CONTEXT:]
        while len(speculated) < most:
            narrow, middle, broad = _keys(findings, context)
            token, share = find(narrow) or find(middle) or find(broad) or (END, 0)
            if token == END or (chance := chance * share) < ROW_COST:
                break
            speculated.append(token)
            context = (*context[1 - _CONTEXT :], token)
        return speculated

    def speculate_within(self, hypothesis: Hypothesis[Grounded], most: int) -> list[int]:
        """The same in the plain style, where many a token is the only one allowed."""
        speculated: list[int] = []
        chance, find, (_, draft, prefix) = 1.0, self._entries.get, hypothesis
        while len(speculated) < most:
            token, share = next(iter(allowed := draft.following)), 1.0
            if len(allowed) > 1:
                known = filter(None, map(find, _choice_keys(draft, (*prefix[-_CONTEXT:], *speculated))))
                token, share = next((own for own in known if own[0] in allowed), (token, 0.5))
            if token == END or (chance := chance * share) < ROW_COST:
                break
            speculated.append(token)
            draft = draft.then(token)
        return speculated

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """The stored form."""
        values = np.array(list(self._entries.values())).reshape(-1, 2)
        return {
            "keys": np.array(list(self._entries), np.int32),
            "tokens": values[:, 0].astype(np.int32),
            "chances": values[:, 1].astype(np.float32),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "NgramTable":
        """The inverse of `to_arrays`."""
        values = zip(arrays["tokens"].tolist(), arrays["chances"].tolist(), strict=True)
        return cls(dict(zip(map(tuple, arrays["keys"].tolist()), values, strict=True)))


def as_bits(flags: Iterable[int]) -> int:
    """One 31-bit number for a set of findings. Past 30 findings two sets may share one, which costs only speed."""
    return sum(int(flag) << place for place, flag in enumerate(flags)) % (2**31 - 1)


def _choice_keys(draft: Grounded, prefix: Prefix) -> tuple[Key, ...]:
    """In place of the findings: what is left to say, or only the tokens that are allowed, as a negative number."""
    allowed, context = sum(token**3 for token in draft.following), ((END,) * _CONTEXT + prefix)[-_CONTEXT:]
    narrow, broad = (_ANY - 1 - number % 2**30 for number in (allowed + draft.unsaid.checksum, allowed))
    return (narrow, *context), (broad, *context), (broad, *[_ANY] * _CONTEXT)


def _keys(findings: int, prefix: Prefix) -> tuple[Key, ...]:
    """From the narrowest context to the broadest."""
    a, b, c, d = ((END,) * _CONTEXT + prefix)[-_CONTEXT:]
    return (findings, a, b, c, d), (_ANY, a, b, c, d), (_ANY, _ANY, _ANY, c, d)
