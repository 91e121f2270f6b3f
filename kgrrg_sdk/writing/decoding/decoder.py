"""From a batch of studies to the likeliest report of each."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from kgrrg_sdk.arrays import Integers
from kgrrg_sdk.bundle.description import ModelDescription
from kgrrg_sdk.runtime.interface import MOST_STUDIES, Backend, FusionInput
from kgrrg_sdk.runtime.parallel import batches_of
from kgrrg_sdk.runtime.stopwatch import Stopwatch
from kgrrg_sdk.schema import NO_FINDING
from kgrrg_sdk.writing.decoding.grounding import Grounded, GroundedRules
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis, Rules, State
from kgrrg_sdk.writing.decoding.prefix_cache import PrefixCache, Result, Speculator, Stepwise
from kgrrg_sdk.writing.decoding.rules import FreeRules, Prose
from kgrrg_sdk.writing.decoding.search import run_searches, search, search_from_greedy
from kgrrg_sdk.writing.decoding.speculation import NgramTable, as_bits


class Searches:
    """A model's, in each style. Without a table for `speculation`, each hypothesis takes one token a step."""

    def __init__(self, model: ModelDescription, speculation: NgramTable | None) -> None:
        self._model, self._table = model, speculation

    def free(self, findings: Integers, beam: int) -> Stepwise[Hypothesis[Prose]]:
        """`findings` has 0 or 1 for each label."""
        model, schema, flags = self._model, self._model.findings.schema, findings.tolist()
        present = frozenset(name for name, flag in zip(schema.names, flags, strict=True) if flag)
        kept = present - {NO_FINDING} if model.decoding.keep_findings else None
        rules = FreeRules(model.vocabulary, model.decoding.min_tokens, kept, schema)
        return self._search(
            rules, beam, partial(self._table.speculate, as_bits(flags)) if self._table else None
        )

    def plain(self, start: Grounded, beam: int) -> Stepwise[Hypothesis[Grounded]]:
        """The study's findings must be the `fact_tokens` of the same plan."""
        return self._search(
            GroundedRules(start), beam, None if self._table is None else self._table.speculate_within
        )

    def _search(
        self, rules: Rules[State], beam: int, speculate: Speculator[State] | None
    ) -> Stepwise[Hypothesis[State]]:
        cache = PrefixCache(rules, self._model.max_tokens, speculate)
        return search_from_greedy(cache, beam) if speculate else search(cache, beam)


def decode(
    backend: Backend,
    studies: Sequence[FusionInput],
    searches: Sequence[Stepwise[Result]],
    stopwatch: Stopwatch | None = None,
) -> list[Result]:
    """Fuse, and run each study's search. Those with one number of views have one length of memory, so go together."""
    stopwatch, best = stopwatch or Stopwatch(), dict[int, Result]()
    for views in {len(study.visual_tokens) for study in studies}:
        alike = [row for row, study in enumerate(studies) if len(study.visual_tokens) == views]
        for rows in batches_of(alike, MOST_STUDIES):
            with ExitStack() as lent:
                with stopwatch.stage("fuse"):
                    session = lent.enter_context(backend.decoding([studies[row] for row in rows]))
                with stopwatch.stage("decode"):
                    best.update(
                        zip(rows, run_searches(session, [searches[row] for row in rows]), strict=True)
                    )
    return [best[row] for row in range(len(studies))]
