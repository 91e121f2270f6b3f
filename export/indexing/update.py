"""Add studies to a bundle's knowledge, or take them out, without training."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from kgrrg.export.indexing.additions import ADDITIONS_FILES, Addition, Additions, without
from kgrrg.export.indexing.phrasebook import is_worded_by, remove_wording
from kgrrg.export.indexing.wording import usual_sentences
from kgrrg.trainer.calibration.site import Reading, read_studies
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.extractors import load_extractor
from kgrrg.trainer.targets.truth import label_matrix
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
from kgrrg_sdk.bundle.manifest import (
    ENCODER_GRAPH,
    KNOWLEDGE_FILE,
    PHRASEBOOK_FILE,
    REPORTS_FILE,
    THUMBNAILS_FILE,
    TOKENIZER_FILE,
    WORDING_FILE,
)
from kgrrg_sdk.formats.pictures import thumbnail_of
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.cases import Cases
from kgrrg_sdk.knowledge.retrieval import to_distribution
from kgrrg_sdk.schema import Schema

logger = logging.getLogger(__name__)

Value = TypeVar("Value")


def add_studies(
    model: Path,
    studies: DataSet | Sequence[Study],
    output: Path,
    with_text: bool = False,
    encoder_folder: Path | None = None,
    force: bool = False,
    entities: str | None = None,
    with_thumbnails: bool = False,
) -> None:
    """Write `model` with `studies` indexed to `output`, which may be the same folder.

    A study that was added before is replaced. Those that the gate refuses are left out, unless `force`.
    `entities` is Stanza's folder, for a model that was trained with Stanza.
    """
    BUNDLE.check_writable(output)
    bundle = Bundle(model)
    earlier, schema = Additions.of(bundle), bundle.model.findings.schema
    data = studies if isinstance(studies, DataSet) else DataSet("", "", "", tuple(studies))
    knowledge = KnowledgeBase.of(bundle)
    trained, given = earlier.taken_from(knowledge), data.in_terms_of(schema).studies
    taken = set(trained.index.study_ids.tolist())
    if known := [study.id for study in given if study.id in taken]:
        outcome = (
            "only their text or picture is added" if with_text or with_thumbnails else "they stay as they are"
        )
        logger.warning(
            "%d of the ids, such as %s, were indexed in training, so %s", len(known), known[0], outcome
        )
    reports, thumbnails, new = dict(knowledge.reports), dict(knowledge.thumbnails), []
    for study, reading in read_studies(
        bundle, [s for s in given if with_thumbnails or s.id not in taken], force
    ):
        if study.id not in taken:
            reports.pop(study.id, None)
            thumbnails.pop(study.id, None)
            new.append((study, reading._replace(frontal=reading.frontal[:0].copy())))  # without its pixels
        if with_thumbnails:
            thumbnails[study.id] = thumbnail_of(reading.frontal)
    if not (new or (known and (with_text or with_thumbnails))):
        raise DataError("no study could be added")
    indexed = taken | {study.id for study, _ in new} if with_text else set()
    reports |= {s.id: s.findings_text or s.impression for s in given if s.id in indexed and s.has_report}

    reported = [(study, reading) for study, reading in new if study.has_report]
    mined = load_extractor(entities or bundle.model.retrieval.entities)([study for study, _ in reported])
    added = {
        study.id: Addition(
            np.log(to_distribution(reading.query)).tolist(), sorted(own.entities), sorted(own.triplets)
        )
        for (study, reading), own in zip(reported, mined, strict=True)
    }
    extras = replace(
        trained, reports=reports, thumbnails=thumbnails, cases=_with_cases(knowledge.cases, new, schema)
    )
    _write(bundle, extras, replace(earlier, studies=earlier.studies | added), output, encoder_folder)


def remove_studies(
    model: Path, studies: Collection[str], output: Path, encoder_folder: Path | None = None
) -> None:
    """An added study goes with all that it brought. One from training only stops being retrieved.

    A site's wording goes whole if any of them gave to it.
    """
    BUNDLE.check_writable(output)
    bundle, unwanted = Bundle(model), set(studies)
    earlier, knowledge = Additions.of(bundle), KnowledgeBase.of(bundle)
    indexed = set(knowledge.index.study_ids.tolist())
    held = indexed.union(knowledge.cases.case_ids.tolist() if knowledge.cases else ())
    if is_worded := is_worded_by(bundle, unwanted):
        logger.warning("the site's wording came from some of these studies, so it is taken out")
        if not unwanted & held:
            remove_wording(model, output)
            return
    if not unwanted & held:
        raise DataError(f"none of these studies is in the index of {model}")
    if indexed <= unwanted:
        raise DataError("the index must keep at least one study")
    if absent := sorted(unwanted - held):
        logger.warning("the index lacks %d of the ids, such as %s", len(absent), absent[0])

    def kept(by_study: Mapping[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in by_study.items() if name not in unwanted}

    trained = earlier.taken_from(knowledge)
    rest = replace(
        trained,
        index=without(trained.index, unwanted),
        reports=kept(knowledge.reports),
        thumbnails=kept(knowledge.thumbnails),
        cases=knowledge.cases and knowledge.cases.without(unwanted),
    )
    _write(
        bundle,
        rest,
        replace(earlier, studies=kept(earlier.studies)),
        output,
        encoder_folder,
        [PHRASEBOOK_FILE] * is_worded,
    )


def _with_cases(cases: Cases | None, new: Sequence[tuple[Study, Reading]], schema: Schema) -> Cases | None:
    if not new:
        return cases
    studies, readings = zip(*new, strict=True)
    added = Cases.of(
        [study.id for study in studies],
        np.stack([reading.probabilities for reading in readings]),
        np.stack([reading.places for reading in readings]),
        label_matrix(studies, schema),
        added=True,
    )
    return cases.joined(added) if cases else added


def _write(
    bundle: Bundle,
    trained: KnowledgeBase,
    additions: Additions,
    output: Path,
    encoder_folder: Path | None,
    dropped: Collection[str] = (),
) -> None:
    """`trained` is what training left, with the texts, thumbnails and cases to be written."""
    knowledge = additions.added_to(trained, partial(_vectors, bundle, trained, encoder_folder))
    knowledge = replace(knowledge, cases=trained.cases)
    own_reports = [text for name, text in trained.reports.items() if name in additions.studies]
    extras = {
        REPORTS_FILE: trained.reports,
        THUMBNAILS_FILE: trained.thumbnails,
        WORDING_FILE: usual_sentences(own_reports, bundle.model.findings.schema),
    }
    with bundle.copied(output, [KNOWLEDGE_FILE, *ADDITIONS_FILES, *extras, *dropped]) as folder:
        np.savez_compressed(folder / KNOWLEDGE_FILE, allow_pickle=False, **knowledge.to_arrays())
        additions.save(folder)
        for name, content in extras.items():
            if content:
                (folder / name).write_bytes(msgspec.json.encode(content))
    logger.info(
        "the index has %d studies with reports (%d of them yours), %d entities and %d triplets; "
        "%d of your studies correct its probabilities",
        len(knowledge.index.study_ids),
        len(additions.studies),
        len(knowledge.graph.entities),
        len(knowledge.graph.triplets),
        knowledge.cases.case_added.sum() if knowledge.cases else 0,
    )


def _vectors(bundle: Bundle, trained: KnowledgeBase, folder: Path | None, sentences: list[str]) -> Floats:
    """The encoder is needed only for sentences that the bundle has never embedded."""
    known = {
        base.graph.sentence(entity): vector
        for base in (KnowledgeBase.of(bundle), trained)
        for entity, vector in enumerate(base.entity_vectors)
    }
    if new := [sentence for sentence in sentences if sentence not in known]:
        from tokenizers import Tokenizer  # Only this step needs the export extra.

        from kgrrg.export.encoder import embed, export_encoder

        logger.info("embedding %d new or changed entities", len(new))
        if ENCODER_GRAPH in bundle.manifest.graphs and not folder:
            graph = bundle.graph(ENCODER_GRAPH)
            tokenizer = Tokenizer.from_buffer(bundle.stored.read(TOKENIZER_FILE))
        else:
            exported = export_encoder(bundle.model.retrieval, trained, folder)
            graph, tokenizer = exported.graph.SerializeToString(), exported.tokenizer
        known.update(zip(new, embed(graph, tokenizer, new), strict=True))
    return np.array([known[sentence] for sentence in sentences], np.float32)
