"""Choose the texts that the decoder learns, and its vocabulary."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.stages.classifier import Classifier
from kgrrg.trainer.targets.consensus import Consensus
from kgrrg.trainer.targets.sentences import Sentence, Vocabulary, asserted_by, target_sentences, within_length
from kgrrg.trainer.targets.statements import finding_statements, observation_statements
from kgrrg_sdk.findings.calls import decide
from kgrrg_sdk.findings.schema import LABELS, NO_FINDING, with_implied
from kgrrg_sdk.text.sentences import split_sentences

Text = tuple[Study, list[Sentence]]

_RANDOM_MIX_SHARE = 0.9  # of abnormal studies
_LARGEST_MIX = 8
_CONSENSUS_REPORTS = 4000  # more would cost time and memory, and agree on the same words


class Texts(NamedTuple):
    """A training study may have several."""

    vocabulary: Vocabulary
    training: list[Text]
    validation: list[Text]


def choose_texts(
    training: Sequence[Study],
    validation: Sequence[Study],
    classifier: Classifier | None,
    config: Config,
    knew: Sequence[str] = (),
) -> Texts:
    """Each study's own findings section; or with `consensus`, plain statements and then agreed ones."""
    settings, room = config.decoder_training, config.decoder.max_tokens
    clean = settings.clean_text
    vocabulary = Vocabulary(
        (target_sentences(study, clean) for study in training), settings.least_word_count, knew
    )

    shared: dict[Sentence, Sentence] = {}  # most sentences recur, and are held once

    def own_texts(studies: Sequence[Study]) -> list[Text]:
        usable = (
            [s for s in target_sentences(study, clean) if not clean or vocabulary.knows(s)]
            for study in studies
        )
        return [
            (study, [shared.setdefault(s, s) for s in text])
            for study, whole in zip(studies, usable, strict=True)
            if (text := within_length(whole, room))
        ]

    own, held_out = own_texts(training), own_texts(validation)
    if not own:
        raise DataError("no training report has a sentence of words common enough to learn")
    if not settings.consensus:
        return Texts(vocabulary, own, held_out)

    sample = own[:: 1 + len(own) // _CONSENSUS_REPORTS]
    consensus = Consensus([study.findings_text for study, _ in sample], [text for _, text in sample])

    def reworded(study: Study, findings: frozenset[str]) -> Text:
        report = split_sentences(f"{study.findings_text}. {study.impression}")
        parts = (
            finding_statements(findings, report),
            observation_statements(report),
            consensus.normal_part(findings),
        )
        return study, [shared.setdefault(s, s) for s in within_length(chain(*parts), room)]

    chance = random.Random(config.seed)
    taught = [
        reworded(study, findings)
        for study, text in own
        for findings in dict.fromkeys([asserted_by(text), *_other_mixes(study, classifier, chance)])
    ]
    # A small set has too few abnormal studies to teach every mix, or to keep what an earlier model knew.
    lacking = settings.least_mixes - sum(bool(study.labels) for study, _ in own)
    taught += [reworded(chance.choice(own)[0], _random_mix(chance)) for _ in range(lacking)]
    if not (taught := [(study, text) for study, text in taught if text]):
        raise DataError("the training reports state no findings, normal or not, that the labeller knows")
    used = Vocabulary([text for _, text in taught], 1, knew)
    return Texts(used, taught, [reworded(study, asserted_by(text)) for study, text in held_out])


def _other_mixes(
    study: Study, classifier: Classifier | None, chance: random.Random
) -> Iterator[frozenset[str]]:
    """In use the decoder must state whatever the head predicts, and few reports have most such mixes."""
    if classifier:
        findings = decide(classifier.head, classifier.probabilities(study.views))
        yield frozenset(finding.name for finding in findings if finding.present) - {NO_FINDING}
    if study.labels and chance.random() < _RANDOM_MIX_SHARE:
        yield _random_mix(chance)


def _random_mix(chance: random.Random) -> frozenset[str]:
    pathologies = [name for name in LABELS if name != NO_FINDING]
    return with_implied(set(chance.sample(pathologies, chance.randint(1, _LARGEST_MIX))))
