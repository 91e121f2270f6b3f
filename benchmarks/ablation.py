"""Repeat the paper's ablation on the packaged image encoder and knowledge, with several seeds.

As in the paper, each decoder learns the radiologists' own reports and is given no finding tokens. With those, the
calls would decide what every variant finds. The decoders are half as wide as the packaged one. A run resumes.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from tabulate import tabulate

from kgrrg.trainer.checkpoint import Checkpoint, load_checkpoint
from kgrrg.trainer.config import Config
from kgrrg.trainer.data.iu import load_iu
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.engine.hardware import keep_freed_memory
from kgrrg.trainer.engine.workspace import Workspace, seed_stage
from kgrrg.trainer.evaluation.language import Protocol
from kgrrg.trainer.evaluation.texts import score_texts
from kgrrg.trainer.model.eager import EagerDecoding
from kgrrg.trainer.model.network import ReportModel
from kgrrg.trainer.stages.decoder import DecoderTrainer
from kgrrg.trainer.stages.examples import Example, Neighbours, make_examples
from kgrrg.trainer.stages.features import Features, extract_features
from kgrrg.trainer.stages.images import load_images
from kgrrg.trainer.stages.texts import TextChooser
from kgrrg_sdk.perception.calls import study_probabilities
from kgrrg_sdk.runtime.parallel import batches_of
from kgrrg_sdk.schema import STANDARD
from kgrrg_sdk.text.sentences import to_prose
from kgrrg_sdk.writing.decoding.prefix_cache import PrefixCache
from kgrrg_sdk.writing.decoding.rules import FreeRules
from kgrrg_sdk.writing.decoding.search import run_searches, search

#: Whether each has general knowledge, and specific.
VARIANTS = {
    "No knowledge": (False, False),
    "General": (True, False),
    "Specific": (False, True),
    "Both": (True, True),
}
WIDTH, EPOCHS, LEARNING_RATE = 128, 6, 2e-3
BEAM, MIN_TOKENS, MAX_TOKENS = 3, 28, 60


@dataclass(frozen=True)
class Shared:
    checkpoint: Checkpoint
    data: DataSet
    test: list[Study]
    features: Features
    neighbours: Neighbours
    workspace: Workspace


def prepare(data: DataSet, workspace: Workspace) -> Shared:
    checkpoint, by_id = load_checkpoint(), {study.id: study for study in data.studies}
    config, head, index = (
        checkpoint.record.config,
        checkpoint.record.description.findings,
        checkpoint.knowledge.index,
    )
    indexed = [by_id[name] for name in index.study_ids.tolist()]
    test = [
        replace(study, split="val") for study in data.split("test") if study.findings_text
    ]  # so not augmented
    images = load_images(indexed + test, config.vision.image, workspace)
    slot = workspace.slot("features", checkpoint.hash, images.slot)
    features = extract_features(checkpoint.model.vision, indexed + test, images, 0, slot)
    neighbours = Neighbours(
        index,
        indexed,
        lambda views: study_probabilities(head, features.logits_of(views).numpy()),
        config.knowledge,
    )
    return Shared(checkpoint, data, test, features, neighbours, workspace)


def variant(config: Config, general: bool, specific: bool, seed: int) -> Config:
    decoder = replace(config.decoder, width=WIDTH, feed_forward=2 * WIDTH, max_tokens=MAX_TOKENS)
    decoder = replace(decoder, general_knowledge=general, specific_knowledge=specific, finding_tokens=False)
    training = replace(config.decoder_training, epochs=EPOCHS, learning_rate=LEARNING_RATE, consensus=False)
    return replace(config, seed=seed, batches_a_step=1, decoder=decoder, decoder_training=training)


def measure(shared: Shared, config: Config) -> dict[str, float | None]:
    given, training = shared.checkpoint, shared.data.with_frontals("train", "extra")
    vocabulary, texts, _ = TextChooser(training, [], STANDARD, None, config).from_reports()
    seed_stage(config.seed, "decoder")
    model = ReportModel(config, replace(given.record.sizes, vocabulary=len(vocabulary.tokens)))
    general, known = model.fusion.general, given.model.fusion
    general.entities, general.relations = known.general.entities, known.general.relations
    model.fusion.specific.centre = known.specific.centre
    vectors = torch.from_numpy(given.knowledge.entity_vectors).float()
    trainer = DecoderTrainer(model, config, shared.features.tokens_of, shared.neighbours, vectors)
    trainer.train(make_examples(texts, vocabulary, STANDARD), [], lambda _: 0, shared.workspace, given.hash)
    drafts = [text for own in batches_of(shared.test, 8) for text in written(trainer, own, vocabulary.tokens)]
    scores = score_texts(
        shared.test, drafts, Protocol(study.findings_text for study in shared.data.split("train"))
    )
    names = {"BLEU-4": "bleu_4", "ROUGE-L": "rouge_l", "CIDEr": "cider"}
    return {title: scores.language[name].value for title, name in names.items()} | {
        "Finding F1": scores.finding_f1.value
    }


@torch.no_grad()
def written(trainer: DecoderTrainer, studies: Sequence[Study], vocabulary: Sequence[str]) -> list[str]:
    blank = partial(Example, findings=np.zeros(1, bool), text=np.zeros(1, np.int32))
    memory, rules = trainer.memory_of([blank(study) for study in studies]), FreeRules(vocabulary, MIN_TOKENS)
    searches = [search(PrefixCache(rules, MAX_TOKENS), BEAM) for _ in studies]
    return [
        to_prose(best.draft.sentences)
        for best in run_searches(EagerDecoding(trainer.model.decoder, memory), searches)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the Indiana collection's folder")
    parser.add_argument("--work", type=Path, required=True, help="a folder for features and progress")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    keep_freed_memory()
    shared = prepare(load_iu(options.data).in_terms_of(STANDARD), Workspace(options.work))
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in VARIANTS}
    for seed, (name, (general, specific)) in product(options.seeds, VARIANTS.items()):
        config = variant(shared.checkpoint.record.config, general, specific, seed)
        saved = shared.workspace.slot("ablation", shared.checkpoint.hash, config).path.with_suffix(".json")
        if not saved.exists():
            saved.write_text(json.dumps(measure(shared, config)))
        runs[name].append(json.loads(saved.read_text()))
    rows = [
        {"Mean and 95% interval over seeds": name}
        | {key: spread([run[key] for run in own]) for key in own[0]}
        for name, own in runs.items()
    ]
    print(tabulate(rows, "keys", "github"))


def spread(values: Sequence[float]) -> str:
    return f"{np.mean(values):.3f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.3f}"


if __name__ == "__main__":
    main()
