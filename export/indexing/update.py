"""Add studies to a bundle's knowledge, or take them out, without training."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
from tokenizers import Tokenizer
from tqdm import tqdm

from kgrrg.export.encoder import embed, export_encoder
from kgrrg.export.indexing.additions import ADDITIONS_FILES, Addition, Additions, without
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.targets.extractors import load_extractor
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.backends.cpu import CpuBackend
from kgrrg_sdk.bundle import BUNDLE, ENCODER_GRAPH, KNOWLEDGE_FILE, REPORTS_FILE, TOKENIZER_FILE, Bundle
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.retrieval import to_distribution
from kgrrg_sdk.pipeline import Pipeline, Request
from kgrrg_sdk.scheduling.parallel import batches_of, parallel_map, worker_count

logger = logging.getLogger(__name__)


def add_studies(
    model: Path,
    studies: Sequence[Study],
    output: Path,
    with_text: bool = False,
    encoder_folder: Path | None = None,
    force: bool = False,
    entities: str | None = None,
) -> None:
    """Write `model` with `studies` indexed to `output`, which may be the same folder.

    A study that was added before is replaced. Those that the gate refuses are left out, unless `force`.
    `entities` is Stanza's folder, for a model that was trained with Stanza.
    """
    BUNDLE.check_writable(output)
    bundle = Bundle(model)
    earlier = Additions.of(bundle)
    trained = earlier.taken_from(bundle.knowledge)
    taken = set(trained.index.study_ids.tolist())
    reports, known = dict(bundle.knowledge.reports), [study for study in studies if study.id in taken]
    if known:
        outcome = "only their text is added" if with_text else "they stay as they are"
        logger.warning(
            "%d of the ids, such as %s, were indexed in training, so %s", len(known), known[0].id, outcome
        )
        reports |= {study.id: study.findings_text or study.impression for study in known if with_text}
    studies = [study for study in studies if study.id not in taken]
    extractor, pipeline = (
        load_extractor(entities or bundle.model.retrieval.entities),
        Pipeline(CpuBackend(bundle, 1), bundle),
    )
    requests = (Request(study.frontals + study.laterals, 1, force) for study in studies)
    queries = chain.from_iterable(
        parallel_map(pipeline.queries, batches_of(requests, CpuBackend.batch_size), worker_count())
    )
    added, bar = {}, tqdm(studies, desc="indexing", mininterval=1)
    for study, query, knowledge in zip(bar, queries, extractor(studies), strict=True):
        if isinstance(query, InputError):
            logger.warning("%s is left out: %s", study.id, query)
            continue
        if isinstance(query, Exception):
            raise query
        added[study.id] = Addition(
            np.log(to_distribution(query)).tolist(), sorted(knowledge.entities), sorted(knowledge.triplets)
        )
        reports.pop(study.id, None)
        if with_text:
            reports[study.id] = study.findings_text or study.impression
    if not (added or (known and with_text)):
        raise DataError("no study could be added")
    _write(
        bundle, trained, replace(earlier, studies=earlier.studies | added), reports, output, encoder_folder
    )


def remove_studies(
    model: Path, studies: Collection[str], output: Path, encoder_folder: Path | None = None
) -> None:
    """An added study goes with all that it brought. One from training only stops being retrieved."""
    BUNDLE.check_writable(output)
    bundle, unwanted = Bundle(model), set(studies)
    earlier, indexed = Additions.of(bundle), set(bundle.knowledge.index.study_ids.tolist())
    if not unwanted & indexed:
        raise DataError(f"none of these studies is in the index of {model}")
    if indexed <= unwanted:
        raise DataError("the index must keep at least one study")
    if absent := sorted(unwanted - indexed):
        logger.warning("the index lacks %d of the ids, such as %s", len(absent), absent[0])
    trained = earlier.taken_from(bundle.knowledge)
    _write(
        bundle,
        replace(trained, index=without(trained.index, unwanted)),
        replace(
            earlier, studies={name: study for name, study in earlier.studies.items() if name not in unwanted}
        ),
        {name: text for name, text in bundle.knowledge.reports.items() if name not in unwanted},
        output,
        encoder_folder,
    )


def _write(
    bundle: Bundle,
    trained: KnowledgeBase,
    additions: Additions,
    reports: Mapping[str, str],
    output: Path,
    encoder_folder: Path | None,
) -> None:
    knowledge = additions.added_to(trained, partial(_vectors, bundle, trained, encoder_folder))
    with BUNDLE.create(output) as folder:
        for name in bundle.stored.files.keys() - {KNOWLEDGE_FILE, *ADDITIONS_FILES, REPORTS_FILE}:
            (folder / Path(name).name).write_bytes(bundle.stored.read(name))
        np.savez_compressed(folder / KNOWLEDGE_FILE, allow_pickle=False, **knowledge.to_arrays())
        additions.save(folder)
        if reports:
            (folder / REPORTS_FILE).write_bytes(msgspec.json.encode(reports))
        BUNDLE.seal(folder, bundle.manifest)
    logger.info(
        "the index has %d studies (%d added since training), %d entities and %d triplets",
        len(knowledge.index.study_ids),
        len(additions.studies),
        len(knowledge.graph.entities),
        len(knowledge.graph.triplets),
    )


def _vectors(bundle: Bundle, trained: KnowledgeBase, folder: Path | None, sentences: list[str]) -> Floats:
    """The encoder is needed only for sentences that the bundle has never embedded."""
    known = {
        base.graph.sentence(entity): vector
        for base in (bundle.knowledge, trained)
        for entity, vector in enumerate(base.entity_vectors)
    }
    if new := [sentence for sentence in sentences if sentence not in known]:
        logger.info("embedding %d new or changed entities", len(new))
        if ENCODER_GRAPH in bundle.manifest.graphs and not folder:
            graph = bundle.graph(ENCODER_GRAPH)
            tokenizer = Tokenizer.from_buffer(bundle.stored.read(TOKENIZER_FILE))
        else:
            exported = export_encoder(bundle.model.retrieval, trained, folder)
            graph, tokenizer = exported.graph.SerializeToString(), exported.tokenizer
        known.update(zip(new, embed(graph, tokenizer, new), strict=True))
    return np.array([known[sentence] for sentence in sentences], np.float32)
