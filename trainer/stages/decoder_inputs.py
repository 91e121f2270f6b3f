"""Every stage before the decoder. Several decoders can be trained on one `DecoderInputs`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import DataSet, Study
from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.engine.workspace import Slot, Tensors, Workspace
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.retriever import Retriever
from kgrrg.trainer.model.vision import GATE_STAGES
from kgrrg.trainer.pretrained import Pretrained, load_pretrained
from kgrrg.trainer.stages.classifier import Classifier, learn_findings
from kgrrg.trainer.stages.examples import Query
from kgrrg.trainer.stages.images import Images, load_images
from kgrrg.trainer.stages.knowledge import Mined, common_triplets, embed_general_knowledge
from kgrrg.trainer.stages.vision import VisionTrainer
from kgrrg.trainer.start import Start
from kgrrg.trainer.targets.sentences import target_sentences
from kgrrg_sdk.knowledge.base import KnowledgeBase, KnowledgeGraph

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecoderInputs:
    """Both kinds of knowledge, and the findings that the decoder is trained beside."""

    data: DataSet
    parts: Pretrained
    start: Start | None
    trainer: VisionTrainer
    classifier: (
        Classifier | None
    )  # None if the decoder needs no findings, and so trains the encoder as it was given
    retriever_query: Query | None
    mined: Mined
    graph: KnowledgeGraph
    embedded: Tensors  # the general `entities` and `relations`, and the specific `vectors`
    slots: tuple[Slot, ...]  # what a decoder's saved progress depends on

    @property
    def kept_stages(self) -> tuple[str, ...]:
        """Those of the image encoder that no stage may change."""
        return _kept_stages(self.start)

    def query(self, classifier: Classifier | None) -> Query:
        """The retriever's probabilities if there is one, or else the findings of `classifier`."""
        if self.retriever_query:
            return self.retriever_query
        assert classifier
        return classifier.probabilities

    def knowledge(self, classifier: Classifier | None) -> KnowledgeBase:
        """Its index holds the training studies that have a frontal view."""
        studies, query = self.data.with_frontals("train", "extra"), self.query(classifier)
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
    training, validation = data.with_frontals("train", "extra"), data.with_frontals("val")
    with_text = sum(bool(target_sentences(study, config.decoder_training.clean_text)) for study in training)
    if with_text < 2 or len(validation) < 2:
        raise DataError(
            "training needs at least two `train` studies with a frontal view and a findings section, and two "
            f"`val` studies with a frontal view; there are {with_text} and {len(validation)}, of "
            f"{len({study.patient for study in data.studies})} patients in all"
        )
    parts = load_pretrained(data, config, start, graph_table)
    mined = Mined.of(data.training, parts.extractor)
    # The first model's triplets stay, since its general graph was embedded from them.
    inherited = start.checkpoint.knowledge.graph.counts() if start else Counter()
    graph = mined.graph(parts.edited or parts.radgraph.specific or mined.counts | inherited)
    logger.info(
        "training on %d studies and validating on %d, on %s; progress is kept in %s, and curves in %s",
        *(len(data.training), len(validation), accelerator().device, workspace.folder, workspace.curves),
    )
    images = load_images(data.training + data.split("val"), config.vision.image_size, workspace)
    embedded, knowledge_slot = _embed(mined, graph, parts, start, config, workspace)
    slots, query = [images.slot, knowledge_slot], None
    if parts.retriever:
        query, slot = _run_retriever(parts.retriever, training + validation, images, workspace)
        slots.append(slot)

    # ImageNet's first stage transfers as it is, and training it would take a third of the time.
    frozen = _kept_stages(start) or (("stem",) if start or config.vision_training.pretrained else ())
    origin = workspace.slot("first", iter(parts.vision.state_dict().values()), config.vision)
    trainer = VisionTrainer(images, config, workspace, parts.vision, origin, frozen, new_head=not start)
    classifier = None
    if not config.decoder_training.end_to_end or not query or config.decoder.finding_tokens:
        classifier = learn_findings(trainer, data, "vision", _kept_stages(start))
    slots.append(classifier.slot if classifier else origin)
    return DecoderInputs(data, parts, start, trainer, classifier, query, mined, graph, embedded, tuple(slots))


def _kept_stages(start: Start | None) -> tuple[str, ...]:
    return GATE_STAGES if start and start.keeps_gate else ()


def _embed(
    mined: Mined,
    graph: KnowledgeGraph,
    parts: Pretrained,
    start: Start | None,
    config: Config,
    workspace: Workspace,
) -> tuple[Tensors, Slot]:
    sentences, general = (
        [graph.sentence(entity) for entity in range(len(graph.entities))],
        parts.radgraph.general,
    )
    triplets = (
        sorted(general)
        if general
        else common_triplets(parts.edited or mined.counts, config.knowledge.least_triplet_count)
    )

    def embed() -> Tensors:
        vectors = {"vectors": parts.text_encoder.embed(sentences).half()}
        # A new embedding would lie in a space of its own, so fine-tuning keeps the one that it has learnt to read.
        if start and not parts.edited:
            known = start.checkpoint.model.fusion.general
            return vectors | {"entities": known.entities, "relations": known.relations}
        return vectors | embed_general_knowledge(triplets, config.knowledge, config.seed)

    origin = (start and start.checkpoint.hash, bool(parts.edited), parts.text_encoder.revision)
    slot = workspace.slot("knowledge", config.seed, config.knowledge, origin, sentences, triplets)
    return slot.cached(embed), slot


def _run_retriever(
    retriever: Retriever, studies: Sequence[Study], images: Images, workspace: Workspace
) -> tuple[Query, Slot]:
    """It reads the frontal view alone."""
    frontals, device = [study.views[0] for study in studies], accelerator().device
    slot = workspace.slot(
        "retriever", images.slot, images.rows(frontals), iter(retriever.state_dict().values())
    )

    def run() -> Tensors:
        retriever.to(device)
        batches = tqdm(images.batches(frontals), desc="retriever", mininterval=1)
        return {"queries": torch.cat([retriever(batch[:, 0].to(device)).cpu() for batch in batches])}

    query_of = dict(zip(frontals, slot.cached(run)["queries"].numpy(), strict=True))
    return lambda views: query_of[views[0]], slot
