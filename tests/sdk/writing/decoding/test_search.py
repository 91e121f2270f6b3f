import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from kgrrg_sdk.runtime.interface import MOST_ROWS, Candidates, most_slots
from kgrrg_sdk.text.vocabulary import END, SPECIAL_TOKENS
from kgrrg_sdk.writing.decoding.hypothesis import Hypothesis
from kgrrg_sdk.writing.decoding.prefix_cache import PrefixCache
from kgrrg_sdk.writing.decoding.rules import FreeRules, Prose
from kgrrg_sdk.writing.decoding.search import run_searches, search, search_from_greedy
from kgrrg_sdk.writing.decoding.speculation import NgramTable, as_bits

WORDS = (*SPECIAL_TOKENS, "no", "effusion", "cardiomegaly", "heart", "normal")


class RandomModel:
    """Its next-token probabilities are a seeded function of the whole history."""

    def __init__(self, seed, size, sureness=2):
        self.seed, self.size, self.sureness, self.histories, self.steps = seed, size, sureness, {}, 0

    def log_probs(self, history):
        return log_softmax(
            self.sureness * np.random.default_rng([self.seed, len(history), *history]).normal(size=self.size)
        )

    def step(self, rows):
        assert 0 < len(rows.tokens) <= MOST_ROWS
        self.steps += 1
        earlier = set(self.histories)
        for token, position, slot, start, parent, _ in zip(*rows, strict=True):
            assert slot not in self.histories
            assert parent in earlier or parent == start
            self.histories[slot] = (*self.histories.get(parent if slot == start else slot - 1, ()), token)
            assert position == len(self.histories[slot]) - 1
        scores = np.array([self.log_probs(self.histories[slot]) for slot in rows.slots])
        order = np.argsort(-scores)
        return Candidates(order.tolist(), np.take_along_axis(scores, order, 1).tolist())


class Session:
    def __init__(self, *models):
        self.models, self.live = models, set(range(len(models)))

    def step(self, rows):
        assert rows.keys() <= self.live
        self.live = set(rows)
        return {study: self.models[study].step(own) for study, own in rows.items()}


def alone(model, steps):
    return run_searches(Session(model), [steps])[0]


def plain(model, rules, beam, max_tokens):
    return alone(model, search(PrefixCache(rules, max_tokens), beam))


def follow(rules, tokens):
    draft = Prose()
    for token in tokens:
        if (draft := rules.extend(draft, token)) is None:
            return None
    return draft


@given(seed=st.integers(0, 10_000), min_tokens=st.integers(0, 4))
def test_a_beam_wide_enough_finds_the_likeliest_report(seed, min_tokens):
    rules, model = FreeRules(WORDS[:4], min_tokens), RandomModel(seed, 4)
    scored = [
        (sum(model.log_probs((END, *body[:i]))[token] for i, token in enumerate((*body, END))), draft)
        for length in range(5)
        for body in itertools.product(range(1, 4), repeat=length)
        if (draft := follow(rules, (*body, END)))
    ]
    best = plain(model, rules, beam=64, max_tokens=5)
    assert (best.score, best.draft) == (pytest.approx(max(scored)[0]), max(scored)[1])


@given(seed=st.integers(0, 10_000))
def test_a_beam_of_one_is_greedy(seed):
    rules, model = FreeRules(WORDS, 3), RandomModel(seed, len(WORDS))
    tokens = []
    while len(tokens) < 20 and END not in tokens:
        ranked = np.argsort(-model.log_probs((END, *tokens))).tolist()
        tokens.append(next(token for token in ranked if follow(rules, [*tokens, token])))
    assert plain(model, rules, beam=1, max_tokens=20).draft == follow(rules, tokens)


@given(seed=st.integers(0, 10_000), beam=st.integers(1, 5))
def test_a_finished_report_states_exactly_the_present_findings(seed, beam):
    best = plain(RandomModel(seed, len(WORDS)), FreeRules(WORDS, 4, frozenset({"effusion"})), beam, 40)
    assert len(set(best.draft.sentences)) == len(best.draft.sentences)
    assert best.draft.asserted <= {"effusion"}
    if best.finished:
        assert best.draft.asserted == {"effusion"}
        assert best.draft.length >= 4
        assert not best.draft.open_sentence


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("cardiomegaly . no effusion . <end>", True),
        ("no effusion . <end>", False),
        ("cardiomegaly . heart normal .", False),
        ("cardiomegaly . effusion .", False),
        ("cardiomegaly . cardiomegaly .", False),
        ("cardiomegaly . .", False),
        ("cardiomegaly . no <end>", False),
    ],
)
def test_rules(text, allowed):
    rules = FreeRules(WORDS, 0, frozenset({"cardiomegaly"}))
    assert (follow(rules, map(WORDS.index, text.split())) is not None) == allowed


@given(seed=st.integers(0, 10_000), beam=st.integers(1, 10), sureness=st.sampled_from([1, 3, 8]))
def test_neither_speculation_nor_the_greedy_floor_change_the_result(seed, beam, sureness):
    random, rules = (
        np.random.default_rng(seed),
        FreeRules(WORDS, seed % 6, frozenset({"effusion"}) if seed % 2 else None),
    )
    expected = plain(RandomModel(seed, len(WORDS), sureness), rules, beam, 14)

    def speculate(hypothesis, most):
        right = expected.tokens[len(hypothesis.tokens) : -1][: random.integers(9)]
        return [*right, *random.integers(1, len(WORDS), 20).tolist()][:most]

    model = RandomModel(seed, len(WORDS), sureness)
    assert alone(model, search_from_greedy(PrefixCache(rules, 14, speculate), beam)) == expected
    assert max(model.histories) < most_slots(14)
    assert max(map(len, model.histories.values())) <= 14


def test_a_draft_that_the_table_knows_takes_one_step():
    rules, model = FreeRules(WORDS, 12), RandomModel(3, len(WORDS))
    expected = plain(RandomModel(3, len(WORDS)), rules, 1, 60)
    learnt = NgramTable.learn([(5, expected.tokens)] * 8 + [(6, (END, 3, 4, 2, END))] * 20)
    table = NgramTable.from_arrays(learnt.to_arrays())
    assert alone(model, search(PrefixCache(rules, 60, partial(table.speculate, 5)), 1)) == expected
    assert (expected.finished, model.steps) == (True, 1)


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(1, 4)), min_size=1, max_size=5))
def test_searches_that_share_their_steps_end_as_they_would_alone(studies):
    rules, models = FreeRules(WORDS, 3), [RandomModel(seed, len(WORDS)) for seed, _ in studies]
    together = run_searches(Session(*models), [search(PrefixCache(rules, 12), beam) for _, beam in studies])
    assert together == [plain(RandomModel(seed, len(WORDS)), rules, beam, 12) for seed, beam in studies]


def test_the_table_stores_any_number_of_findings():
    late, later = (as_bits([0] * place + [1]) for place in (40, 100))
    learnt = NgramTable.learn([(late, (END, 3, END))] * 4 + [(later, (END, 4, END))] * 4)
    table = NgramTable.from_arrays(learnt.to_arrays())
    assert [table.speculate(bits, Hypothesis(0, Prose(), (END,)), 1) for bits in (late, later)] == [[3], [4]]
