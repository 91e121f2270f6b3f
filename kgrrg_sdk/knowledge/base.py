"""The specific knowledge that a model carries: its studies, entities and triplets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.arrays import Integers
from kgrrg_sdk.knowledge.retrieval import StudyIndex
from kgrrg_sdk.text.entities import RELATIONS, Triplet, is_abnormal_entity

_TRIPLETS_IN_A_SENTENCE = 8
_EVIDENCE_TRIPLETS = 16
_EVIDENCE_TRIPLETS_AN_ENTITY = 2
_TELLING_SHARE = 0.25


@dataclass(frozen=True)
class KnowledgeGraph:
    """Every triplet of the training reports, commonest first."""

    entities: NDArray[np.str_]
    triplets: NDArray[np.int32]  # [triplets, 3]: source, relation, target
    triplet_counts: NDArray[np.int32]  # reports that state each

    @classmethod
    def from_counts(cls, entities: Sequence[str], counts: Mapping[Triplet, int]) -> "KnowledgeGraph":
        """`entities` has both ends of every triplet."""
        ordered = sorted(counts, key=lambda triplet: (-counts[triplet], triplet))
        number = {entity: row for row, entity in enumerate(entities)}
        rows = [
            (number[source], RELATIONS.index(relation), number[target])
            for source, relation, target in ordered
        ]
        return cls(
            np.array(entities), np.array(rows, np.int32), np.array([counts[t] for t in ordered], np.int32)
        )

    def counts(self) -> Counter[Triplet]:
        """The reports that state each triplet."""
        return Counter({self.triplet(row): count for row, count in enumerate(self.triplet_counts.tolist())})

    def triplet(self, row: int) -> Triplet:
        """One row, by name."""
        source, relation, target = self.triplets[row]
        return Triplet(str(self.entities[source]), RELATIONS[relation], str(self.entities[target]))

    def rows_about(self, entity: int) -> Integers:
        """The rows that hold `entity` at either end, commonest first."""
        return np.flatnonzero((self.triplets[:, 0] == entity) | (self.triplets[:, 2] == entity))

    def sentence(self, entity: int) -> str:
        """The entity and its commonest triplets, as the knowledge encoder reads them (equation 11)."""
        facts = (" ".join(self.triplet(row)) for row in self.rows_about(entity)[:_TRIPLETS_IN_A_SENTENCE])
        return ". ".join([str(self.entities[entity]), *facts]).replace("_", " ") + "."

    def evidence(self, entities: Integers, shares: NDArray[np.float32]) -> tuple[Triplet, ...]:
        """A few triplets of the retrieved entities: first of abnormal ones that several neighbours name."""
        chosen: dict[int, None] = {}
        telling = self._abnormal[entities] & (shares >= _TELLING_SHARE)
        for entity in entities[np.argsort(-(shares + telling), kind="stable")]:
            chosen.update(dict.fromkeys(self.rows_about(entity)[:_EVIDENCE_TRIPLETS_AN_ENTITY].tolist()))
            if len(chosen) >= _EVIDENCE_TRIPLETS:
                break
        return tuple(self.triplet(row) for row in list(chosen)[:_EVIDENCE_TRIPLETS])

    @cached_property
    def _abnormal(self) -> NDArray[np.bool_]:
        return np.array([is_abnormal_entity(entity) for entity in self.entities.tolist()])


@dataclass(frozen=True)
class KnowledgeBase:
    """It holds no pixels, and report text only if its owner added some."""

    graph: KnowledgeGraph
    entity_vectors: NDArray[np.float16]  # [entities, the knowledge encoder's width]
    index: StudyIndex
    reports: Mapping[str, str] = field(default_factory=dict)  # by study; stored in a file of its own

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """The stored form."""
        parts = (self.graph, self.index)
        arrays = {item.name: getattr(part, item.name) for part in parts for item in fields(part)}
        return arrays | {"entity_vectors": self.entity_vectors}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "KnowledgeBase":
        """The inverse of `to_arrays`."""
        return cls(
            KnowledgeGraph(*(arrays[item.name] for item in fields(KnowledgeGraph))),
            arrays["entity_vectors"],
            StudyIndex(*(arrays[item.name] for item in fields(StudyIndex))),
        )
