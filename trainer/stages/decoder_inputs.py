"""Every stage before the decoder. Several decoders can be trained on one `DecoderInputs`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.engine.workspace import Slot, Tensors, Workspace
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.retriever import RETRIEVER_INPUT, Retriever
from kgrrg.trainer.pretrained import Pretrained, load_pretrained
from kgrrg.trainer.stages.classifier import Classifier, learn_findings
from kgrrg.trainer.stages.examples import Query
from kgrrg.trainer.stages.focus import Focus
from kgrrg.trainer.stages.images import Images, load_images
from kgrrg.trainer.stages.knowledge import Mined, common_triplets, embed_general_knowledge
from kgrrg.trainer.stages.labels import untaught
from kgrrg.trainer.stages.teacher import Teacher
from kgrrg.trainer.stages.vision import VisionTrainer
from kgrrg.trainer.start import Start
from kgrrg.trainer.targets.sentences import target_sentences
from kgrrg.trainer.targets.statements import finding_statements
from kgrrg_sdk.bundle.manifest import ImageInput
from kgrrg_sdk.imaging.preprocess import network_input
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.knowledge.base import KnowledgeBase, KnowledgeGraph
from kgrrg_sdk.runtime.parallel import batches_of, parallel_map, worker_count
from kgrrg_sdk.schema import NO_FINDING
from kgrrg_sdk.text.sentences import to_prose

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecoderInputs:
    """Both kinds of knowledge, and the findings that the decoder is trained beside."""

    data: DataSet
    pretrained: Pretrained
    start: Start | None
    trainer: VisionTrainer
    kept_stages: int  # of the image encoder, which nothing may change
    teacher: Teacher | None  # the parent
    classifier: Classifier | None  # None if the decoder needs no findings, and trains the encoder as given
    retriever_query: Query | None
    mined: Mined
    graph: KnowledgeGraph
    embedded: Tensors  # the general `entities` and `relations`, and the specific `vectors`
    slots: tuple[Slot, ...]  # what a decoder's saved progress depends on
    films: Images  # equalised, as every network but a `transformers` encoder takes them
    unlabelled: Sequence[Study] = ()  # beside `data`, for the gate and the segmenter

    @property
    def from_labels(self) -> bool:
        """Whether the data have no reports, so that plain statements of the labels stand in for them."""
        return self.data.lacks_reports

    @property
    def indexed(self) -> list[Study]:
        """The training studies that knowledge and texts come from."""
        return self.data.indexed

    def query(self, classifier: Classifier | None) -> Query:
        """The retriever's probabilities if there is one, or else the findings of `classifier`."""
        if self.retriever_query:
            return self.retriever_query
        assert classifier
        return classifier.probabilities

    def knowledge(self, classifier: Classifier | None) -> KnowledgeBase:
        """The graph, its vectors and the index."""
        studies, query = self.indexed, self.query(classifier)
        index = self.mined.index(studies, np.stack([query(study.views) for study in studies]), self.graph)
        return KnowledgeBase(self.graph, self.embedded["vectors"].numpy(), index)


def prepare_decoder_inputs(
    data: DataSet,
    config: Config,
    workspace: Workspace,
    start: Start | None = None,
    graph_table: Path | None = None,
) -> DecoderInputs:
    """Run the stages, or load them from `workspace`. The test split is never read."""
    unlabelled = [s for s in data.with_frontals("train", "extra", "val") if not s.is_labelled(data.schema)]
    data = data.labelled()
    training, validation = data.with_frontals("train", "extra"), data.with_frontals("val")
    _check_enough(data, config)
    pretrained = load_pretrained(data, config, start, graph_table)
    reported = [study for study in data.training if study.has_report]
    mined = Mined.of(_with_statements(data) if data.lacks_reports else reported, pretrained.extractor)
    # The first model's triplets stay, since its general graph was embedded from them.
    inherited = start.checkpoint.knowledge.graph.counts() if start else Counter()
    graph = mined.graph(pretrained.edited or pretrained.radgraph.specific or mined.counts | inherited)
    logger.info(
        "training on %d studies and validating on %d, on %s; progress is kept in %s, and curves in %s",
        *(len(data.training), len(validation), accelerator().device, workspace.folder, workspace.curves),
    )
    seen, equalised = data.training + data.split("val") + unlabelled, ImageInput(config.vision.image_size)
    images = load_images(seen, config.vision.image, workspace)
    films = images if config.vision.image == equalised else load_images(seen, equalised, workspace)
    embedded, knowledge_slot = _embed(mined, graph, pretrained, start, config, workspace)
    slots, query = [images.slot, knowledge_slot], None
    if pretrained.retriever:
        query, slot = _run_retriever(pretrained.retriever, training + validation, films, workspace)
        slots.append(slot)

    # ImageNet's first stage transfers as it is, and training it would take a third of the time.
    stem = pretrained.vision.stem_stages if start or config.vision_training.pretrained else 0
    kept = start.kept_stages(data) if start else 0
    if config.vision_training.frozen:
        stem, kept = pretrained.vision.stages, pretrained.vision.stages if start else 0
    elif kept == pretrained.vision.stages:
        logger.info("some of the model's findings are not learnt here, so only its finding head learns")
    origin = workspace.slot("first", iter(pretrained.vision.state_dict().values()), config.vision)
    learnt, teacher = len(start.schema) if start else 0, None
    frozen, imitated, focus = max(kept, stem), start.imitated if start else None, None
    if start and start.focus:
        focus = Focus.on(start.focus, start.checkpoint, training, films, workspace)
    trainer = VisionTrainer(
        images, config, workspace, pretrained.vision, origin, frozen, data.schema, learnt, imitated, focus
    )
    if start and start.needs_teacher(data):
        laterals = {path for study in data.studies for path in study.laterals}
        teacher = Teacher.of(start.checkpoint, images, laterals, workspace)
    classifier = None
    if not config.decoder_training.end_to_end or not query or config.decoder.finding_tokens:
        continues = not (teacher or imitated) and learnt == len(data.schema)
        parent = start.head if start else None
        classifier = learn_findings(trainer, data, "vision", kept, teacher, parent, continues)
    slots.append(classifier.slot if classifier else origin)
    return DecoderInputs(
        data,
        pretrained,
        start,
        trainer,
        kept,
        teacher,
        classifier,
        query,
        mined,
        graph,
        embedded,
        tuple(slots),
        films,
        unlabelled,
    )


def _check_enough(data: DataSet, config: Config) -> None:
    training, validation, wanted = data.with_frontals("train", "extra"), data.with_frontals("val"), ""
    if not data.lacks_reports:
        training = [
            s for s in training if target_sentences(s, config.decoder_training.clean_text, data.schema)
        ]
        wanted = " and a findings section"
    if len(training) < 2 or len(validation) < 2:
        raise DataError(
            f"training needs at least two `train` studies with a frontal view{wanted}, and two `val` studies with "
            f"a frontal view; there are {len(training)} and {len(validation)}, of "
            f"{len({study.patient for study in data.studies})} patients in all"
        )
    if data.lacks_reports and not set(data.schema.names) - {NO_FINDING, *untaught(data)}:
        raise DataError(
            "without reports, some finding must be present in one `train` study and absent in another"
        )


def _with_statements(data: DataSet) -> list[Study]:
    """The training studies with their labels as reports, and a last one with every finding, for the graph."""
    everything = replace(data.training[0], id="", labels=frozenset(data.schema.names))
    return [
        replace(
            study, findings_text=to_prose(finding_statements(study.labels, (), data.schema)), impression=""
        )
        for study in (*data.indexed, everything)
    ]


def _embed(
    mined: Mined,
    graph: KnowledgeGraph,
    pretrained: Pretrained,
    start: Start | None,
    config: Config,
    workspace: Workspace,
) -> tuple[Tensors, Slot]:
    sentences, general = (
        [graph.sentence(entity) for entity in range(len(graph.entities))],
        pretrained.radgraph.general,
    )
    triplets = (
        sorted(general)
        if general
        else common_triplets(pretrained.edited or mined.counts, config.knowledge.least_triplet_count)
    )

    def embed() -> Tensors:
        vectors = {"vectors": pretrained.text_encoder.embed(sentences).half()}
        # A new embedding would lie in a space of its own, so fine-tuning keeps the one that it has learnt to read.
        if start and not pretrained.edited:
            known = start.checkpoint.model.fusion.general
            return vectors | {"entities": known.entities, "relations": known.relations}
        return vectors | embed_general_knowledge(triplets, config.knowledge, config.seed)

    origin = (start and start.checkpoint.hash, bool(pretrained.edited), pretrained.text_encoder.revision)
    slot = workspace.slot("knowledge", config.seed, config.knowledge, origin, sentences, triplets)
    return slot.cached(embed), slot


def _run_retriever(
    retriever: Retriever, studies: Sequence[Study], images: Images, workspace: Workspace
) -> tuple[Query, Slot]:
    """It reads the frontal view alone."""
    frontals, device = [study.views[0] for study in studies], accelerator().device
    weights = iter(retriever.state_dict().values())
    slot = workspace.slot("retriever", images.slot, images.rows(frontals), weights, RETRIEVER_INPUT)

    def pixels(path: Path) -> Tensor:
        return torch.from_numpy(
            network_input(read_image(path), images.geometry(path), False, RETRIEVER_INPUT)
        )

    def run() -> Tensors:
        retriever.to(device)
        films = tqdm(
            parallel_map(pixels, frontals, worker_count()), "retriever", len(frontals), mininterval=1
        )
        return {
            "queries": torch.cat(
                [retriever(torch.stack(own).to(device)).cpu() for own in batches_of(films, 16)]
            )
        }

    query_of = dict(zip(frontals, slot.cached(run)["queries"].numpy(), strict=True))
    return lambda views: query_of[views[0]], slot
