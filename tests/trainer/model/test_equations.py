"""The model against the paper's equations, worked out here in plain NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy

from kgrrg.trainer.model.graph_embedding import GRAPH_METHODS, RotatE, TransE, TransR
from kgrrg.trainer.model.knowledge import GeneralKnowledge, SpecificKnowledge, pool_relations
from kgrrg.trainer.stages.rounding import round_with_compensation
from kgrrg_sdk.arrays import MASKED
from kgrrg_sdk.knowledge.retrieval import StudyIndex, pad_entities, to_distribution


def array(tensor):
    return tensor.detach().double().numpy()


def linear(layer, x):
    return x @ array(layer.weight).T + array(layer.bias)


def embedded(module, x):
    x = linear(module.embed[0], x)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def kemha(attention, image, knowledge, bias_of_head):
    """Equations 4 and 5, one head at a time."""
    q, k, v = (
        linear(attention.query, image),
        linear(attention.key, knowledge),
        linear(attention.value, knowledge),
    )
    heads = []
    for head, columns in enumerate(np.split(np.arange(q.shape[1]), attention.heads)):
        scores = q[:, columns] @ k[:, columns].T / np.sqrt(len(columns)) + bias_of_head(head)
        heads.append(softmax(scores, axis=1) @ v[:, columns])
    return linear(attention.output, np.hstack(heads))


def test_general_knowledge_follows_equations_2_to_6():
    torch.manual_seed(0)
    # The pair (0, 1) has two relations, and entity 4 is no triplet's target.
    triplets = [(0, 0, 1), (0, 2, 1), (2, 1, 1), (1, 1, 3), (4, 0, 0), (3, 2, 2)]
    relations, image = 20 * torch.randn(3, 10), torch.randn(1, 7, 12)
    module = GeneralKnowledge(entities=5, graph_width=10, width=12, heads=3)
    module.entities = torch.randn(5, 10)
    module.relations = pool_relations(torch.tensor(triplets), relations, 5)

    r = np.zeros((5, 5, 10))
    for i, j in {(source, target) for source, _, target in triplets}:
        r[i, j] = np.mean([array(relations[k]) for s, k, t in triplets if (s, t) == (i, j)], axis=0)
    w_r = array(module.relation_bias.weight)
    inputs = (module.attention, array(image[0]), embedded(module, array(module.entities)))
    expected = kemha(*inputs, lambda head: (r @ w_r[head]).mean(axis=0))

    np.testing.assert_allclose(array(module(image)[0]), expected, atol=1e-5)
    assert np.abs(expected - kemha(*inputs, lambda head: 0)).max() > 0.01


@pytest.mark.parametrize("share_bias", [False, True])
def test_specific_knowledge_follows_equation_12_and_ignores_padding(share_bias):
    torch.manual_seed(0)
    module, table, image = SpecificKnowledge(9, 12, 2), torch.randn(6, 9), torch.randn(1, 4, 12)
    entities, shares = np.array([5, 2, 3]), np.array([1, 0.5, 0.1], np.float32)
    ids, bias = pad_entities(entities, shares, 8, share_bias)
    knowledge = embedded(module, array(table)[entities])
    expected = kemha(module.attention, array(image[0]), knowledge, lambda head: np.log(shares) * share_bias)
    np.testing.assert_allclose(
        array(module(image, table[ids][None], torch.tensor(bias)[None])[0]), expected, atol=1e-5
    )


def test_rotate_distance_is_a_rotation_in_complex_space():
    torch.manual_seed(0)
    model = RotatE(entities=4, relations=3, width=10)
    entities = array(model.entities[:, :5]) + 1j * array(model.entities[:, 5:])
    rotations = np.exp(1j * array(model.phases))
    source, relation, target = torch.cartesian_prod(torch.arange(4), torch.arange(3), torch.arange(4)).T
    expected = np.abs(entities[source] * rotations[relation] - entities[target]).sum(axis=1)
    np.testing.assert_allclose(array(model.distance(source, relation, target)), expected, rtol=1e-5)


@pytest.mark.parametrize("method", [TransE, TransR])
def test_a_translation_distance_is_measured_in_the_relations_space(method):
    torch.manual_seed(0)
    model = method(entities=4, relations=3, width=10)
    spaces = array(model.projections.data.normal_()) if method is TransR else np.stack([np.eye(10)] * 3)
    source, relation, target = torch.cartesian_prod(torch.arange(4), torch.arange(3), torch.arange(4)).T
    gaps = np.einsum("ti,tij->tj", array(model.entities[source] - model.entities[target]), spaces[relation])
    expected = np.abs(gaps + array(model.translations)[relation]).sum(axis=1)
    np.testing.assert_allclose(array(model.distance(source, relation, target)), expected, rtol=1e-5)


@pytest.mark.parametrize("method", GRAPH_METHODS.values())
def test_a_graph_embedding_learns_to_rank_true_targets_first(method):
    torch.manual_seed(0)
    triplets = torch.tensor([(i, 0, i + 10) for i in range(10)] + [(i, 1, 20 + i % 2) for i in range(10)])
    model = method(22, 2, 32)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(200):
        optimiser.zero_grad()
        model.loss(triplets).backward()
        optimiser.step()
    nearest = model.distance(triplets[:, :1], triplets[:, 1:2], torch.arange(22)[None]).argmin(dim=1)
    assert nearest.tolist() == triplets[:, 2].tolist()


def make_index(probabilities, named=None):
    named = named or [[] for _ in probabilities]
    return StudyIndex(
        np.arange(len(probabilities)).astype(str),
        np.log(to_distribution(probabilities)),
        np.cumsum([0, *map(len, named)]),
        np.array([entity for entities in named for entity in entities], np.int32),
    )


@given(seed=st.integers(0, 10_000), studies=st.integers(2, 60), count=st.integers(1, 12))
def test_retrieval_ranks_by_equation_8(seed, studies, count):
    rng = np.random.default_rng(seed)
    query, *records = rng.uniform(0.001, 1, (studies + 1, 14)).astype(np.float32)
    expected = np.array([1 - entropy(query, record) for record in records])  # SciPy normalises both
    rows, scores = make_index(np.array(records)).nearest(query, count, excluded=np.array([0]))
    np.testing.assert_allclose(scores, np.sort(expected[1:])[::-1][:count], atol=1e-5)
    np.testing.assert_allclose(scores, expected[rows], atol=1e-5)
    assert 0 not in rows


def test_retrieval_from_a_large_index_is_exact_and_breaks_ties_by_row():
    records = np.tile(np.random.default_rng(0).uniform(0.001, 1, (10_001, 14)).astype(np.float32), (3, 1))
    best = np.argsort(entropy(records[7], records[:10_001], axis=-1))[:3]
    rows, _ = make_index(records).nearest(records[7], 9)
    assert rows.tolist() == [row + copy for row in best for copy in (0, 10_001, 20_002)]


def test_retrieval_survives_probabilities_of_zero():
    rows, scores = make_index(np.eye(14, dtype=np.float32)).nearest(np.eye(14, dtype=np.float32)[3], 2)
    assert rows[0] == 3
    assert scores[0] == pytest.approx(1, abs=1e-5)
    assert np.isfinite(scores).all()


def test_entities_come_with_the_share_of_neighbours_that_name_them():
    index = make_index(np.ones((4, 14), np.float32), [[1, 7], [7], [9], [2, 7, 1]])
    entities, shares = index.entities_of(np.array([0, 1, 3]), most=2)
    assert entities.tolist() == [7, 1]
    np.testing.assert_allclose(shares, [1, 2 / 3])


def test_neighbours_without_entities_still_give_attention_a_key():
    entities, shares = make_index(np.ones((2, 14), np.float32)).entities_of(np.array([0, 1]), most=3)
    assert pad_entities(entities, shares, 3, True)[1].tolist() == [0, MASKED, MASKED]


def test_compensated_rounding_stays_on_the_export_grid_and_beats_plain_rounding():
    torch.manual_seed(0)
    weights = torch.cat([torch.randn(7, 40), torch.zeros(1, 40)])
    inputs = torch.randn(40, 4) @ torch.randn(4, 500) + 0.05 * torch.randn(40, 500)

    def plainly_rounded(matrix):
        step = matrix.abs().amax(1, keepdim=True).clamp(min=1e-9) / 64
        return (matrix / step).round() * step

    rounded = round_with_compensation(weights, inputs @ inputs.T)
    torch.testing.assert_close(plainly_rounded(rounded), rounded)
    assert ((rounded - weights) @ inputs).norm() < 0.7 * (
        (plainly_rounded(weights) - weights) @ inputs
    ).norm()
