"""From encoded views to findings, evidence and text."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import Backend, FusionInput, ViewFeatures
from kgrrg_sdk.decoding.decoder import ReportDecoder
from kgrrg_sdk.decoding.speculation import NgramTable
from kgrrg_sdk.description import ModelDescription, OperatingPoint
from kgrrg_sdk.findings.calls import decide, study_probabilities
from kgrrg_sdk.findings.schema import NO_FINDING
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.retrieval import pad_entities
from kgrrg_sdk.report import Evidence, Finding, Neighbour, Sentence
from kgrrg_sdk.scheduling.stopwatch import Stopwatch
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import to_prose


@dataclass(frozen=True)
class Drafted:
    """The model's part of a `Report`."""

    sentences: tuple[Sentence, ...]
    findings: tuple[Finding, ...]
    evidence: Evidence
    warnings: tuple[str, ...]

    @property
    def text(self) -> str:
        """The sentences as prose."""
        return " ".join(sentence.text for sentence in self.sentences)


class Drafter:
    """Retrieval, fusion and search."""

    def __init__(
        self,
        backend: Backend,
        model: ModelDescription,
        knowledge: KnowledgeBase,
        guesses: NgramTable | None = None,
    ) -> None:
        self._backend, self._model, self._knowledge = backend, model, knowledge
        self._writer = ReportDecoder(model, guesses)

    def query(self, frontal: Pixels, probabilities: Floats) -> Floats:
        """What a study is retrieved by: its findings' `probabilities`, unless the model has a retriever."""
        return self._backend.query(frontal) if self._model.retrieval.retriever else probabilities

    def retrieve(
        self, visual_tokens: Floats, query: Floats, findings: Sequence[Finding]
    ) -> tuple[FusionInput, Evidence]:
        """What the decoder is given for a study, and the same for a person to read."""
        index, settings = self._knowledge.index, self._model.retrieval
        rows, scores = index.nearest(query, settings.neighbours)
        entities, shares = index.entities_of(rows, settings.most_entities)
        neighbours = zip(index.study_ids[rows].tolist(), scores.tolist(), strict=True)
        evidence = Evidence(
            tuple(
                Neighbour(name, round(score, 4), self._knowledge.reports.get(name))
                for name, score in neighbours
            ),
            self._knowledge.graph.evidence(entities, shares),
        )
        ids, bias = pad_entities(entities, shares, max(1, len(entities)), settings.share_bias)
        vectors = self._knowledge.entity_vectors[ids].astype(np.float32)
        flags = np.array([finding.present for finding in findings], np.int64)
        return FusionInput(visual_tokens, vectors, bias, flags), evidence

    def draft(
        self,
        frontal: Pixels,
        features: ViewFeatures,
        beam: int,
        stopwatch: Stopwatch,
        operating_point: OperatingPoint = "balanced",
    ) -> Drafted:
        """Draft from the `features` of one or two views, the frontal first."""
        with stopwatch.stage("retrieve"):
            probabilities = study_probabilities(self._model.findings, features.logits)
            findings = decide(self._model.findings, probabilities, operating_point)
            study, evidence = self.retrieve(features.tokens, self.query(frontal, probabilities), findings)
        with ExitStack() as lent:
            with stopwatch.stage("fuse"):
                session = lent.enter_context(self._backend.decoding(study, self._writer.logit_bias))
            with stopwatch.stage("decode"):
                best = self._writer.write(session, study.findings, beam)

        present = frozenset(finding.name for finding in findings if finding.present) - {NO_FINDING}
        sentences = best.draft.sentences
        denied = frozenset().union(
            *(sentence_claims(sentence, self._model.findings.schema).denied for sentence in sentences)
        )
        warnings = []
        if not best.finished:
            warnings.append("the draft reached its length limit, and may be incomplete")
        if omitted := present - (best.draft.asserted - denied):
            warnings.append(f"the text does not state these predicted findings: {', '.join(sorted(omitted))}")
        if extra := best.draft.asserted - present:
            warnings.append(f"the text states findings that were not predicted: {', '.join(sorted(extra))}")
        return Drafted(tuple(map(self._marked, sentences)), findings, evidence, tuple(warnings))

    def _marked(self, words: tuple[str, ...]) -> Sentence:
        subjects = sentence_claims(words, self._model.findings.schema).subjects
        labels = self._model.findings.labels
        doubtful = tuple(label.name for label in labels if label.name in subjects and not label.assessed)
        return Sentence(to_prose([words]), doubtful if subjects else ("other",))
