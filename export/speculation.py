"""Learn a bundle's table for speculative decoding from what its own decoder writes."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from scipy.special import expit

from kgrrg.trainer.stages.imagined import imagined_assessment
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.perception.calls import decide
from kgrrg_sdk.runtime.interface import Backend, Candidates, DecodingSession, FusionInput, Rows
from kgrrg_sdk.writing.decoding.decoder import Searches, decode
from kgrrg_sdk.writing.decoding.facts import tokens_of
from kgrrg_sdk.writing.decoding.grounding import Grammar, Grounded
from kgrrg_sdk.writing.decoding.hypothesis import Prefix
from kgrrg_sdk.writing.decoding.search import run_searches
from kgrrg_sdk.writing.decoding.speculation import ROW_COST, NgramTable, as_bits
from kgrrg_sdk.writing.plan import plan_of
from kgrrg_sdk.writing.writers import finding_tokens

_DRAWS, _MOST_DRAFTS, _DRAFTS_A_KIND, _TRIALS = 5000, 600, 8, 20
_PLAIN_DRAFTS = 1200
# The index keeps a study's probabilities only as proportions. They sum to about 1 if it is normal.
_PROBABILITY_SUMS = (1, 4)


class _Metered:
    def __init__(self, session: DecodingSession) -> None:
        self._session, self.cost = session, 0.0

    def step(self, rows: Mapping[int, Rows]) -> dict[int, Candidates]:
        self.cost += 1 + ROW_COST * sum(len(own.tokens) for own in rows.values())
        return self._session.step(rows)


def learn_speculation(bundle: Bundle, backend: Backend, visual_tokens: Floats) -> NgramTable:
    """The table, which leaves out the free style if its drafts vary too much for speculation to pay.

    Export has no images, so it drafts from the findings of indexed studies and from synthetic
    `visual_tokens`: [studies, 2, tokens, channels].
    """

    def write(searches: Searches, study: FusionInput, beam: int) -> tuple[Prefix, float]:
        with backend.decoding([study]) as session:
            (best,) = run_searches(metered := _Metered(session), [searches.free(study.findings, beam)])
        return best.tokens, metered.cost

    slow, studies = (
        Searches(bundle.model, None),
        list(islice(_imagined_studies(bundle, visual_tokens, 0), _MOST_DRAFTS)),
    )
    free = [(as_bits(study.findings), write(slow, study, 1)[0]) for study in studies]
    trials = list(islice(_imagined_studies(bundle, visual_tokens, seed=1), _TRIALS))
    speculating_cost, slow_cost = (
        sum(write(searches, study, bundle.model.decoding.beam)[1] for study in trials)
        for searches in (Searches(bundle.model, NgramTable.learn(free)), slow)
    )
    plain = _plain_drafts(bundle, backend, studies) if bundle.model.writes_from_facts else ()
    return NgramTable.learn(free if speculating_cost < slow_cost else (), plain)


def _plain_drafts(
    bundle: Bundle, backend: Backend, studies: list[FusionInput]
) -> Iterator[tuple[Grounded, Prefix]]:
    """The start and the tokens of each, from the calls of indexed studies and as many random ones."""
    model, chance = bundle.model, random.Random(0)
    grammar, searches = Grammar(model.vocabulary), Searches(model, NgramTable({}))
    cases = KnowledgeBase.of(bundle).cases
    for number in range(_PLAIN_DRAFTS):
        assessment = imagined_assessment(model.findings, chance)
        if cases and number % 2:
            assessment = decide(
                model.findings,
                expit(cases.case_logits[chance.randrange(len(cases.case_ids))].astype(np.float32)),
            )
        if plan := plan_of(assessment):
            start, study = grammar.start(plan, assessment), chance.choice(studies)
            (best,) = decode(
                backend, [study._replace(findings=tokens_of(plan, assessment))], [searches.plain(start, 1)]
            )
            yield start, best.tokens


def _imagined_studies(bundle: Bundle, visual_tokens: Floats, seed: int) -> Iterator[FusionInput]:
    model, knowledge, chance = bundle.model, KnowledgeBase.of(bundle), np.random.default_rng(seed)
    index, labels, seen = knowledge.index, len(model.findings.labels), Counter[int]()
    for row in chance.integers(len(index.study_ids), size=_DRAWS):
        query = (np.exp(index.log_distributions[row]) * chance.uniform(*_PROBABILITY_SUMS)).clip(max=1)
        # A retriever's index says nothing of our findings, so those are drawn, mostly absent.
        probabilities = chance.random(labels, np.float32) ** 16 if model.retrieval.retriever else query
        findings = finding_tokens(decide(model.findings, probabilities))
        # Most studies are normal, and the table needs the rarer sets of findings just as much.
        seen[kind := as_bits(findings)] += 1
        if seen[kind] <= _DRAFTS_A_KIND:
            views = visual_tokens[chance.integers(len(visual_tokens)), : 1 + seen[kind] % 2]
            yield retrieve(knowledge, model.retrieval, query, views, findings)[0]
