"""Teach the decoder the plain style: radiologists' own sentences, each given the facts that it states."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import NamedTuple

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.stages.imagined import imagined_assessment
from kgrrg.trainer.targets.sentences import Sentence, Vocabulary, target_sentences, within_length
from kgrrg_sdk.arrays import Integers
from kgrrg_sdk.assessment import Assessment, Finding
from kgrrg_sdk.bundle.description import FindingHead
from kgrrg_sdk.schema import Schema
from kgrrg_sdk.text.claims import read_sentence
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import tokenize
from kgrrg_sdk.writing.decoding.facts import fact_tokens, tokens_of
from kgrrg_sdk.writing.decoding.wordings import spelt_out, wordings_of
from kgrrg_sdk.writing.plan import plan_of, urgency

_MOST_REPORTS = 20_000
_PRACTICE_PER_REPORT = 1.0
_UNSEEN = 0.2  # reports, that a wording which none has counts for
_JOINING = 6.0  # how much likelier a sentence is for each further finding in it
_DETAIL = re.compile(r"left|right|bilateral|small|large|borderline|(?:mild|moderate|severe)(?:ly)?")


class PlainText(NamedTuple):
    """Sentences, and the `facts` that they state."""

    study: Study
    facts: Integers
    sentences: list[Sentence]


def plain_texts(studies: Sequence[Study], head: FindingHead, config: Config) -> list[PlainText]:
    """What is grounded in each report; and practice on random calls, since few reports have most findings."""
    reported = reported_texts(studies[:: 1 + len(studies) // _MOST_REPORTS], head.schema, config)
    usual = Counter(_frame(sentence) for text in reported for sentence in text.sentences)
    places = _usual_places(reported, head.schema)
    chance, practice = random.Random(config.seed), []
    for _ in range(max(config.decoder_training.least_mixes, round(_PRACTICE_PER_REPORT * len(reported)))):
        assessment = imagined_assessment(head, chance)
        sentences = [
            sentence
            for _, sentence in sorted(
                _as_reports_would(assessment, usual, chance),
                key=lambda own: (urgency(own[0], assessment), min(places.get(name, 1) for name in own[0])),
            )
        ]
        if sentences and within_length(sentences, config.decoder.max_tokens) == sentences:
            practice.append(
                PlainText(chance.choice(studies), tokens_of(plan_of(assessment), assessment), sentences)
            )
    return reported + practice


def reported_texts(studies: Sequence[Study], schema: Schema, config: Config) -> list[PlainText]:
    """Each report's sentences that say nothing but findings, in the order that a draft would have them."""
    reports = [list(map(_without_serial_comma, target_sentences(study, True, schema))) for study in studies]
    common = Vocabulary(reports, config.decoder_training.least_word_count)  # A rare word may be a name.
    stated_by, texts = cache(lambda sentence: _stated(sentence, schema)), []
    for study, sentences in zip(studies, reports, strict=True):
        said, kept = dict[str, Finding](), {}
        for sentence in within_length(filter(common.knows, sentences), config.decoder.max_tokens):
            if (own := stated_by(sentence)) and not said.keys() >= own.keys():
                said, kept[sentence] = own | said, list(own)
        if kept:
            assessment = Assessment(tuple(said.values()), schema)
            ordered = sorted(kept, key=lambda sentence: urgency(kept[sentence], assessment))
            texts.append(PlainText(study, fact_tokens(said.values(), schema), ordered))
    return texts


def _stated(sentence: Sentence, schema: Schema) -> dict[str, Finding]:
    """By name, what is present first. Nothing, if the sentence says more or cannot be read for certain."""
    said = read_sentence(" ".join(sentence), schema)
    if said.says_more or any(claim.kind in ("qualified", "unclear", "suspect") for claim in said.claims):
        return {}
    stated = {}
    for name, kind, side, zone, severity in sorted(said.claims, key=lambda claim: claim.kind == "denied"):
        finding = Finding(name, "present", side=side, zone=zone, severity=severity, hedged=kind != "stated")
        stated[name] = replace(finding, call="absent") if kind == "denied" else finding
    return stated


def _as_reports_would(
    assessment: Assessment, usual: Counter[Sentence], chance: random.Random
) -> Iterator[tuple[tuple[str, ...], Sentence]]:
    """Each sentence, with its findings, is drawn by how often reports have it, with any side or severity."""
    options = [
        (own.findings, tokenize(text.lower()))
        for own in wordings_of(plan_of(assessment), assessment)
        for text in spelt_out(own.text)
    ]
    spread = Counter(names for names, _ in options)
    while options:
        # A sentence that makes several points is drawn against all that it would replace.
        weights = [(usual[_frame(s)] + _UNSEEN / spread[n]) * _JOINING ** min(len(n), 3) for n, s in options]
        ((names, sentence),) = chance.choices(options, weights)
        options = [option for option in options if set(names).isdisjoint(option[0])]
        yield names, sentence


def _usual_places(texts: Sequence[PlainText], schema: Schema) -> dict[str, float]:
    """How far through a report each finding is spoken of, from 0 to 1."""
    places = defaultdict(list)
    for text in texts:
        for place, sentence in enumerate(text.sentences):
            for name in sentence_claims(sentence, schema).subjects:
                places[name].append((place + 0.5) / len(text.sentences))
    return {name: fmean(own) for name, own in places.items()}


@cache
def _frame(sentence: Sentence) -> Sentence:
    return tuple(word for word in sentence if not _DETAIL.fullmatch(word))


def _without_serial_comma(sentence: Sentence) -> Sentence:
    return tuple(" ".join(sentence).replace(" , or ", " or ").split())
