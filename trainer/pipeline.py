"""From a data set to a checkpoint."""

import copy
import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from kgrrg.trainer.augmentation.transforms import augment
from kgrrg.trainer.checkpoint import CHECKPOINT, Record, load_checkpoint, save_checkpoint
from kgrrg.trainer.config import Config, CrossValidation
from kgrrg.trainer.data.annotations import NOT_A_CHEST
from kgrrg.trainer.data.radgraph import RADGRAPH_LICENCE
from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.engine.workspace import Slot, Tensors, Workspace, seed_stage
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.network import ReportModel, Sizes
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg.trainer.stages.classifier import Classifier, learn_findings
from kgrrg.trainer.stages.decoder import DecoderTrainer, with_enough_epochs
from kgrrg.trainer.stages.decoder_inputs import DecoderInputs, prepare_decoder_inputs
from kgrrg.trainer.stages.distillation import with_terms_of
from kgrrg.trainer.stages.examples import Neighbours, make_examples, make_plain_examples
from kgrrg.trainer.stages.gate import fit_prototypes, lateral_limit, train_orientation
from kgrrg.trainer.stages.labels import untaught, with_panels_held_out, without_one_sided_labels
from kgrrg.trainer.stages.plain_texts import plain_texts
from kgrrg.trainer.stages.pruning import pruned
from kgrrg.trainer.stages.segmenter import has_outlines, train_segmenter, with_child_threshold
from kgrrg.trainer.stages.selection import bleu_4
from kgrrg.trainer.stages.texts import TextChooser, Texts, with_room_for_findings
from kgrrg.trainer.start import LEAST_ALONE, Start
from kgrrg.trainer.targets.sentences import Vocabulary
from kgrrg_sdk.bundle.description import PREPROCESSING, DataSource, ModelDescription, Retrieval, SegmenterHead
from kgrrg_sdk.schema import NO_FINDING, STANDARD

logger = logging.getLogger(__name__)

_LEAST_SIDE = 1.2  # of the low-res branch's input


def train(
    data: DataSet | Sequence[DataSet],
    output: Path,
    config: Config,
    name: str | None = None,
    keep_work: bool = False,
    start_from: Path | None = None,
    graph: Path | None = None,
    keep_checks: bool = False,
    prune: float = 0,
    focus: str | None = None,
) -> None:
    """Train a model on one data set or several, and save it in `output`. The test split is never read.

    Progress is kept in the folder `output` + ".work", and the same call resumes from it. Curves go to `output`
    + ".curves". `start_from` is a checkpoint to fine-tune, with a `config` from `kgrrg.trainer.start.settings_of`.
    `graph` is a table of triplets to use in place of the mined ones. `keep_checks` keeps the orientation network
    and the segmenter of `start_from`, which a large set would otherwise teach anew. `prune` is the share of
    its image encoder's hidden channels to drop first. `focus` is one of its findings, which alone is learnt further.
    """
    CHECKPOINT.check_writable(output)
    data = with_panels_held_out(data if isinstance(data, DataSet) else DataSet.joined(data))
    processes, start = accelerator().num_processes, None
    config = replace(config, batches_a_step=processes * math.ceil(config.batches_a_step / processes))
    folders = (output.resolve().with_name(output.resolve().name + end) for end in (".work", ".curves"))
    workspace = Workspace(*folders)
    if start_from:
        parent, is_small = load_checkpoint(start_from), len(data.labelled().training) < LEAST_ALONE
        if prune and is_small:
            raise DataError(f"a pruned model needs at least {LEAST_ALONE} training studies to recover on")
        start = Start(parent, is_small, keep_checks, parent.model.vision if prune or focus else None, focus)
        start.check_focus(data, config)
        if prune:
            start = replace(start, checkpoint=pruned(parent, prune, data, workspace))
        data, config = start.inherited(data), start.fitted(config, data)
        gate = "keeping its gate" if start.keeps_gate else "with a new gate"
        logger.info("starting from %s, %s", start.checkpoint.record.description.name, gate)
    if config.vision_training.distil:
        data = with_terms_of(Path(config.vision_training.distil), data)
    data, config = without_one_sided_labels(data), with_room_for_findings(config, data)
    if unknown := [name for name in untaught(data) if name != NO_FINDING]:
        logger.warning(
            "these findings are not learnt here, for want of training studies both with and without them: %s. %s",
            ", ".join(unknown),
            "Those that the first model has stay as they are"
            if start
            else "The model will not look for them",
        )
    if config.knowledge.radgraph and not graph:
        radgraph = DataSource("radgraph", "RadGraph (Jain et al. 2021)", RADGRAPH_LICENCE)
        data = replace(data, parts=(*data.sources, radgraph)).under(RADGRAPH_LICENCE)
    logger.info("the licence of the weights will be: %s", data.licence)
    finish(prepare_decoder_inputs(data, config, workspace, start, graph), output, config, name)
    if not keep_work:
        workspace.remove()


def finish(inputs: DecoderInputs, output: Path, config: Config, name: str | None = None) -> None:
    """Train the decoder and the gate, and save the checkpoint."""
    data, classifier, indexed = inputs.data, inputs.classifier, inputs.indexed
    vocabulary, *texts = _choose_texts(inputs, config)
    training, validation = (make_examples(split, vocabulary, data.schema) for split in texts)
    if classifier and config.decoder.learns_plain_style:
        plain = plain_texts(indexed, classifier.head, config)
        vocabulary = Vocabulary([text.sentences for text in plain], 1, vocabulary.tokens)
        training += make_plain_examples(plain, vocabulary)
    model, sizes = _new_model(inputs, config, len(vocabulary.tokens))

    end_to_end = config.decoder_training.end_to_end
    tokens_of = (
        classifier.features.tokens_of
        if classifier and not end_to_end
        else partial(_encode, model.vision, inputs)
    )
    neighbours = Neighbours(
        inputs.knowledge(classifier).index, indexed, inputs.query(classifier), config.knowledge
    )
    new_findings = len(data.schema) - len(inputs.start.schema if inputs.start else STANDARD)
    # The checkpoint keeps the epochs that were asked for, since a later run starts from its settings.
    lengthened = with_enough_epochs(config, len(training), new_findings)
    trainer = DecoderTrainer(model, lengthened, tokens_of, neighbours, inputs.embedded["vectors"].float())
    scorer = partial(bleu_4, model.decoder, vocabulary.tokens, config, data.split("train"))
    patients = (study.patient for study in indexed)
    slot = trainer.train(
        training,
        validation,
        scorer,
        inputs.trainer.workspace,
        *inputs.slots,
        classifier and classifier.head,
        patients,
    )
    if end_to_end or not classifier:
        classifier = _refit_findings(inputs, model.vision, slot)
    model.vision = classifier.vision
    if inputs.start:
        inputs.start.name_lost_findings(classifier.head)
    (max_gate_distance, max_lateral_distance), segmenter = (
        _fit_gate(model, inputs, classifier),
        _fit_segmenter(model, inputs),
    )

    settings = config.knowledge
    description = ModelDescription(
        name=name or f"{config.preset}-{data.name}-{_fingerprint(model)}",
        training_data=f"{data.description}: {len(data.training)} studies",
        licence=data.licence,
        preprocessing=PREPROCESSING,
        image_size=config.vision.image_size,
        findings=classifier.head,
        max_gate_distance=max_gate_distance,
        max_lateral_distance=max_lateral_distance,
        retrieval=Retrieval(
            settings.neighbours,
            settings.most_entities,
            settings.share_bias,
            settings.encoder,
            inputs.pretrained.text_encoder.revision,
            settings.retriever,
            settings.entities,
        ),
        vocabulary=vocabulary.tokens,
        max_tokens=config.decoder.max_tokens,
        decoding=config.decoding,
        segmenter=segmenter,
        sources=data.sources,
        # The low-res branch reads a small image as well as any, and only the high-res branch loses by it.
        least_side=round(min(1, _LEAST_SIDE / config.vision.low_res_shrink) * config.vision.image_size),
        writes_from_facts=config.decoder.learns_plain_style,
    )
    record = Record(
        # A teacher's folder is this machine's, and the description names the teacher.
        replace(config, vision_training=replace(config.vision_training, distil=None)),
        replace(sizes, prototypes=model.prototypes.shape[1]),
        description,
        classifier.activation_ranges,
        inputs.pretrained.revisions,
    )
    if accelerator().is_main_process:
        cases = classifier.cases(indexed + data.with_frontals("val"))
        save_checkpoint(output, record, model, replace(inputs.knowledge(classifier), cases=cases))


def _choose_texts(inputs: DecoderInputs, config: Config) -> Texts:
    data, parent = inputs.data, inputs.start and inputs.start.checkpoint.record.description
    knew = parent.vocabulary if parent else ()
    chooser = TextChooser(
        inputs.indexed, data.with_frontals("val"), data.schema, inputs.classifier, config, knew
    )
    if not inputs.from_labels:
        return chooser.from_reports()
    assessed = {label.name for label in parent.findings.labels if label.assessed} if parent else set()
    return chooser.from_labels((set(data.schema.names) - set(untaught(data)) | assessed) - {NO_FINDING})


def _new_model(inputs: DecoderInputs, config: Config, vocabulary: int) -> tuple[ReportModel, Sizes]:
    embedded, retriever = inputs.embedded, inputs.pretrained.retriever
    seed_stage(config.seed, "decoder")
    sizes = Sizes(
        vocabulary,
        len(embedded["entities"]),
        embedded["vectors"].shape[1],
        0,
        retriever.outputs if retriever else 0,
        len(inputs.data.schema),
    )
    model = ReportModel(config, sizes)
    vision = inputs.classifier.vision if inputs.classifier else inputs.pretrained.vision
    model.vision = copy.deepcopy(vision).freeze(inputs.kept_stages)
    for name in model.vision.label_parameters:
        model.vision.get_parameter(name).requires_grad_(False)
    model.retriever = retriever
    model.fusion.general.entities, model.fusion.general.relations = (
        embedded["entities"],
        embedded["relations"],
    )
    model.fusion.specific.centre = embedded["vectors"].float().mean(0)
    if inputs.start:
        inputs.start.fill_text_weights(model)
    return model, sizes


def _encode(vision: VisionEncoder, inputs: DecoderInputs, paths: Sequence[Path]) -> Tensor:
    pixels = inputs.trainer.images.take(paths)
    return vision((augment(pixels) if vision.training else pixels).to(accelerator().device)).tokens[:, 0]


def _refit_findings(inputs: DecoderInputs, vision: VisionEncoder, trained: Slot) -> Classifier:
    """The decoder has moved the encoder, and now depends on it. So only the finding head learns."""
    trainer = inputs.trainer
    trainer = replace(
        trainer,
        config=replace(trainer.config, cross_validation=CrossValidation()),
        first=vision,
        origin=trained,
        frozen=vision.stages,
        trained_labels=len(trainer.schema) if inputs.classifier else trainer.trained_labels,
    )
    return learn_findings(
        trainer,
        inputs.data,
        "findings",
        inputs.kept_stages,
        inputs.teacher,
        inputs.start.head if inputs.start else None,
    )


def _fit_gate(
    model: ReportModel, inputs: DecoderInputs, classifier: Classifier
) -> tuple[float, float | None]:
    """Give `model` its orientation and prototypes, and return the farthest that a frontal and a lateral may lie."""
    if inputs.start and inputs.start.keeps_gate:
        given = inputs.start.checkpoint
        model.orientation, model.prototypes = given.model.orientation, given.model.prototypes
        return given.record.description.max_gate_distance, given.record.description.max_lateral_distance
    data, images, workspace = inputs.data, inputs.trainer.images, inputs.trainer.workspace
    config = inputs.trainer.config
    if inputs.start and inputs.start.keeps_checks:
        model.orientation = inputs.start.checkpoint.model.orientation
    else:
        films = data.training + [study for study in inputs.unlabelled if study.split != "val"]
        model.orientation = train_orientation(films, inputs.films, config, workspace)

    def fit() -> Tensors:
        studies = data.with_frontals("train", "extra"), data.with_frontals("val")
        prototypes, distance = fit_prototypes(classifier.vision, *studies, images, config)
        return {"prototypes": prototypes, "distance": torch.tensor(distance, dtype=torch.float64)}

    fitted = workspace.slot("prototypes", classifier.slot, config.gate_training).cached(fit)
    model.prototypes = fitted["prototypes"]
    return fitted["distance"].item(), lateral_limit(
        classifier.vision, model.prototypes, data.with_frontals("val"), images
    )


def _fit_segmenter(model: ReportModel, inputs: DecoderInputs) -> SegmenterHead | None:
    """Give `model` its segmenter, if it has one. A parent's is kept, unless there is enough to teach it all anew."""
    trainer, start = inputs.trainer, inputs.start
    if not model.segmenter:
        return None
    chests = [
        s for s in (*inputs.data.studies, *inputs.unlabelled) if s.frontals and NOT_A_CHEST not in s.groups
    ]
    training, validation = (
        [s for s in chests if s.split in names] for names in (("train", "extra"), ("val",))
    )
    if (
        start
        and start.checkpoint.model.segmenter
        and (start.keeps_gate or start.keeps_checks or not has_outlines(training))
    ):
        model.segmenter, kept = (
            start.checkpoint.model.segmenter,
            start.checkpoint.record.description.segmenter,
        )
        if start.keeps_gate or not kept:
            return kept
        return with_child_threshold(
            kept, model.segmenter.to(accelerator().device), training, validation, inputs.films
        )
    first = model.vision
    if trainer.config.vision.hidden_share < 1 and start and start.checkpoint.model.segmenter:
        first = start.checkpoint.model.segmenter.encoder  # A pruned encoder is too narrow to start it.
    model.segmenter, head = train_segmenter(
        training, validation, first, inputs.films, trainer.config, trainer.workspace
    )
    return head


def _fingerprint(model: ReportModel) -> str:
    return hashlib.sha256(model.decoder.output.weight.detach().cpu().numpy().tobytes()).hexdigest()[:6]
