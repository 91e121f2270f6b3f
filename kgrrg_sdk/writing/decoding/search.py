"""Beam search. Greedy search is a beam of one."""

import math
from collections.abc import Sequence

from kgrrg_sdk.runtime.interface import DecodingSession
from kgrrg_sdk.text.vocabulary import END
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis, State
from kgrrg_sdk.writing.decoding.prefix_cache import PrefixCache, Result, Stepwise


def search(cache: PrefixCache[State], beam: int, floor: float = -math.inf) -> Stepwise[Hypothesis[State]]:
    """The likeliest report that keeps the cache's rules. Hypotheses that score under `floor` are dropped.

    If none ends within its `max_tokens`, the likeliest unfinished one is returned.
    """
    rules = cache.rules
    live = [Hypothesis(0.0, rules.start, (END,))]
    best: Hypothesis[State] | None = None
    for _ in range(cache.max_tokens):
        ranked = []
        candidates = yield from cache.candidates(live)
        for row, (tokens, scores) in enumerate(candidates):
            so_far = live[row].score
            for token, score in zip(tokens[: beam + 2], scores, strict=False):
                if so_far + score < floor:
                    break
                ranked.append((-so_far - score, row, token))
        extended = []
        for cost, row, token in sorted(ranked):
            # Scores only fall, so nothing behind a finished report can overtake it.
            if best and -cost <= best.score:
                break
            if (draft := rules.extend(live[row].draft, token)) is None:
                continue
            hypothesis = Hypothesis(-cost, draft, (*live[row].tokens, token))
            if token == END:
                best = hypothesis
                break
            extended.append(hypothesis)
            if len(extended) == beam:
                break
        if not extended:
            break
        live = extended
    return best or live[0]


def search_from_greedy(cache: PrefixCache[State], beam: int) -> Stepwise[Hypothesis[State]]:
    """The result of `search`, for far fewer rows if the model is sure of itself.

    Scores only fall. So a hypothesis under the greedy report's final score can neither beat it nor push one
    that might out of the beam, and need not be followed. Only if all those die is the whole beam needed.
    """
    greedy = yield from search(cache, 1)
    if beam == 1:
        return greedy
    if greedy.finished and (best := (yield from search(cache, beam, greedy.score))).finished:
        return best
    return (yield from search(cache, beam))


def run_searches(session: DecodingSession, searches: Sequence[Stepwise[Result]]) -> list[Result]:
    """The result of one search for each study of `session`. Each step serves all that have not finished."""
    results: dict[int, Result] = {}
    wanted = {study: next(own) for study, own in enumerate(searches)}
    while wanted:
        for study, candidates in session.step(wanted).items():
            try:
                wanted[study] = searches[study].send(candidates)
            except StopIteration as end:
                results[study] = end.value
                del wanted[study]
    return [results[study] for study in range(len(searches))]
