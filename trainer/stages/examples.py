"""Each study as the decoder meets it: retrieved entities, findings and target text."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgrrg.trainer.config import KnowledgeConfig
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.stages.plain_texts import PlainText
from kgrrg.trainer.stages.texts import Text
from kgrrg.trainer.targets.sentences import Vocabulary, asserted_by
from kgrrg_sdk.arrays import Floats, Integers
from kgrrg_sdk.knowledge.retrieval import StudyIndex, pad_entities
from kgrrg_sdk.schema import Schema

#: The probabilities that a study's views are retrieved by.
Query = Callable[[Sequence[Path]], Floats]


@dataclass(frozen=True, slots=True)
class Example:
    """One study with one text."""

    study: Study
    # What the text says, so that the decoder learns to obey these tokens.
    findings: NDArray[np.bool_] | Integers
    text: NDArray[np.int32]


def make_examples(texts: Sequence[Text], vocabulary: Vocabulary, schema: Schema) -> list[Example]:
    """One for each text."""
    return [
        Example(
            study,
            np.array(schema.flags(asserted_by(text, schema))),
            np.array(vocabulary.encode(text), np.int32),
        )
        for study, text in texts
    ]


def make_plain_examples(texts: Sequence[PlainText], vocabulary: Vocabulary) -> list[Example]:
    """One for each text."""
    return [
        Example(study, facts, np.array(vocabulary.encode(sentences), np.int32))
        for study, facts, sentences in texts
    ]


class Neighbours:
    """Searches an index, whose studies are `indexed`, once for each study. None retrieves its own patient."""

    def __init__(
        self, index: StudyIndex, indexed: Sequence[Study], query: Query, settings: KnowledgeConfig
    ) -> None:
        self._index, self._query, self._settings = index, query, settings
        self._rows_of_patient = defaultdict(list)
        for row, study in enumerate(indexed):
            self._rows_of_patient[study.patient].append(row)
        self._found: dict[tuple[str, int], Integers] = {}

    def entities(self, studies: Sequence[Study], views: int) -> tuple[Tensor, Tensor]:
        """The neighbours' entities and their bias, padded, for the first `views` of each study."""
        most, padded = self._settings.most_entities, []
        for study in studies:
            entities, shares = self._index.entities_of(self._rows(study, views), most)
            padded.append(pad_entities(entities, shares, most, self._settings.share_bias))
        ids, bias = map(np.stack, zip(*padded, strict=True))
        return torch.from_numpy(ids), torch.from_numpy(bias)

    def _rows(self, study: Study, views: int) -> Integers:
        if (key := (study.id, views)) not in self._found:
            own = np.array(self._rows_of_patient.get(study.patient, ()), np.int64)
            self._found[key] = self._index.nearest(
                self._query(study.views[:views]), self._settings.neighbours, own
            )[0]
        return self._found[key]
