"""The two writers: fixed phrases, which need no weights, and the decoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from kgrrg_sdk.arrays import Floats, Integers
from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.bundle.manifest import SPECULATION_FILE
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.report import Draft, Neighbour, Style
from kgrrg_sdk.runtime.interface import Backend, FusionInput
from kgrrg_sdk.runtime.stopwatch import Stopwatch
from kgrrg_sdk.template import Template
from kgrrg_sdk.writing.decoding.decoder import Searches, decode
from kgrrg_sdk.writing.decoding.facts import tokens_of
from kgrrg_sdk.writing.decoding.grounding import Grammar
from kgrrg_sdk.writing.decoding.prefix_cache import Stepwise
from kgrrg_sdk.writing.decoding.speculation import NgramTable
from kgrrg_sdk.writing.free_style import free_draft
from kgrrg_sdk.writing.phrases import compose, is_sectioned
from kgrrg_sdk.writing.plan import Plan, plan_of

_PLAIN_BEAM = 1
# Of the surprise that a guess among all words would have. A trained decoder's is mostly under a tenth of it.
_MOST_SURPRISE = 0.7


class Brief(NamedTuple):
    """What a writer is given of one study."""

    assessment: Assessment
    style: Style = "plain"
    beam: int | None = None
    seen: tuple[Floats, Floats] | None = None  # for the decoder: what it retrieves by, and the visual tokens


class _Job(NamedTuple):
    study: FusionInput
    neighbours: tuple[Neighbour, ...]
    search: Stepwise[Draft] | None  # None if the fixed phrases write it


class Writer(Protocol):
    """Puts assessments into words."""

    def write(self, briefs: Sequence[Brief], backend: Backend | None, stopwatch: Stopwatch) -> list[Draft]:
        """A draft for each."""


@dataclass(frozen=True)
class PhraseWriter:
    """A `Writer` of the template's phrases."""

    template: Template

    def write(self, briefs: Sequence[Brief], backend: Backend | None, stopwatch: Stopwatch) -> list[Draft]:
        """See `Writer`."""
        return [compose(brief.assessment, self.template) for brief in briefs]


class DecoderWriter:
    """A `Writer` that retrieves, fuses and decodes."""

    def __init__(self, bundle: Bundle, knowledge: KnowledgeBase, template: Template, speculate: bool) -> None:
        self._model, self._knowledge, self._template = bundle.model, knowledge, template
        table = NgramTable.from_arrays(bundle.stored.arrays(SPECULATION_FILE)) if speculate else None
        self._searches, self._grammar = Searches(bundle.model, table), Grammar(bundle.model.vocabulary)
        self._usual = [tuple(sentence.split()) for sentence in knowledge.usual_sentences]
        # A site's words outrank it.
        self._writes_plain = bundle.model.writes_from_facts and not (template.phrases or template.denials)

    def write(self, briefs: Sequence[Brief], backend: Backend | None, stopwatch: Stopwatch) -> list[Draft]:
        """See `Writer`."""
        assert backend
        with stopwatch.stage("retrieve"):
            jobs = list(map(self._job, briefs))
        work = {row: job.search for row, job in enumerate(jobs) if job.search}
        decoded = decode(backend, [jobs[row].study for row in work], list(work.values()), stopwatch)
        drafts = dict(zip(work, decoded, strict=True))
        return [
            replace(drafts.get(row) or compose(brief.assessment, self._template), neighbours=job.neighbours)
            for row, (brief, job) in enumerate(zip(briefs, jobs, strict=True))
        ]

    def _job(self, brief: Brief) -> _Job:
        assert brief.seen
        assessment, search = brief.assessment, None
        tokens = finding_tokens(assessment)
        if brief.style == "free":
            search = self._free(assessment, tokens, brief.beam or self._model.decoding.beam)
        elif self._writes_plain and (plan := plan_of(assessment, by_section=is_sectioned(self._template))):
            tokens, search = (
                tokens_of(plan, assessment),
                self._plain(assessment, plan, brief.beam or _PLAIN_BEAM),
            )
        return _Job(*retrieve(self._knowledge, self._model.retrieval, *brief.seen, tokens), search)

    def _free(self, assessment: Assessment, tokens: Integers, beam: int) -> Stepwise[Draft]:
        best, must_state = (yield from self._searches.free(tokens, beam)), self._model.decoding.keep_findings
        return free_draft(best, _told(assessment), must_state, self._usual, assessment, self._template)

    def _plain(self, assessment: Assessment, plan: Plan, beam: int) -> Stepwise[Draft]:
        start = self._grammar.start(plan, assessment, is_sectioned(self._template))
        best = yield from self._searches.plain(start, beam)
        # The mask makes sound sentences even of noise, so only their likelihood shows a broken decoder.
        guessing = len(best.tokens) * math.log(len(self._model.vocabulary))
        if best.finished and -best.score <= _MOST_SURPRISE * guessing:
            return replace(compose(assessment, self._template, best.draft.sentences), worded_by="decoder")
        return replace(compose(assessment, self._template), worded_by="fallback")


def finding_tokens(assessment: Assessment) -> Integers:
    """The free style's: 1 for each label that holds."""
    return np.array(assessment.schema.flags(_told(assessment)), np.int64)


def _told(assessment: Assessment) -> frozenset[str]:
    """A model from a small set assesses nothing. Its free style can still be scored, from its thresholds."""
    if set(assessment.calls.values()) == {"not_assessed"}:
        return assessment.over_threshold
    return frozenset(name for name, call in assessment.calls.items() if call == "present")
