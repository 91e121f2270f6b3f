"""The knowledge that is retrieved for a study: as the decoder reads it, and as a person does."""

from collections.abc import Sequence

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.backends.interface import FusionInput
from kgrrg_sdk.description import Retrieval
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.retrieval import pad_entities
from kgrrg_sdk.report import Evidence, Finding, Neighbour


def retrieve(
    knowledge: KnowledgeBase,
    settings: Retrieval,
    query: Floats,
    visual_tokens: Floats,
    findings: Sequence[Finding],
) -> tuple[FusionInput, Evidence]:
    """The decoder's input for a study, with the entities of the studies nearest to `query`, and its evidence."""
    index = knowledge.index
    rows, scores = index.nearest(query, settings.neighbours)
    entities, shares = index.entities_of(rows, settings.most_entities)
    neighbours = zip(index.study_ids[rows].tolist(), scores.tolist(), strict=True)
    evidence = Evidence(
        tuple(Neighbour(name, round(score, 4), knowledge.reports.get(name)) for name, score in neighbours),
        tuple(dict.fromkeys(triplet for f in findings if f.evidence for triplet in f.evidence.triplets)),
    )
    ids, bias = pad_entities(entities, shares, max(1, len(entities)), settings.share_bias)
    flags = np.array([finding.present for finding in findings], np.int64)
    return FusionInput(visual_tokens, knowledge.entity_vectors[ids].astype(np.float32), bias, flags), evidence
