"""What a run takes from a trained model."""

import copy
import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kgrrg.trainer.calibration.thresholds import least_positives
from kgrrg.trainer.checkpoint import CHECKPOINT, DEFAULT_CHECKPOINT, Checkpoint, Record
from kgrrg.trainer.config import PRESETS, Config, VisionConfig
from kgrrg.trainer.data.joining import merged_schema
from kgrrg.trainer.data.site_findings import plain_definition
from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.network import ReportModel
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg.trainer.stages.labels import untaught, without_one_sided_labels
from kgrrg.trainer.targets.wording import unworded
from kgrrg_sdk.bundle.description import DataSource, FindingHead
from kgrrg_sdk.schema import NO_FINDING, Schema

logger = logging.getLogger(__name__)

#: Fewer training studies cannot show a gate the variety of chests, nor their validation split place a threshold.
LEAST_ALONE = 400

_GENTLER, _GENTLER_FOR_MANY, _MANY = 0.3, 0.6, 5000  # of the image encoder's learning rate; and studies
_FOLDS, _MOST_HIGH_RES_EPOCHS = 4, 6


def settings_of(checkpoint: Path) -> Config:
    """The model's own form and recipe, with its preset's lengths of training."""
    given = CHECKPOINT.open(checkpoint).content(Record).config
    usual = PRESETS.get(given.preset, given)
    return replace(
        given,
        seed=0,
        batches_a_step=1,
        vision_training=replace(usual.vision_training, backbone_rate=given.vision_training.backbone_rate),
        cross_validation=usual.cross_validation,
    )


def default_start(data: DataSet, config: Config) -> Path | None:
    """The packaged checkpoint, for a set too small to train alone, if `config` has its form."""
    if (count := len(data.labelled().training)) >= LEAST_ALONE:
        return None
    fits = _form(config) == _form(settings_of(DEFAULT_CHECKPOINT))
    outcome = "the packaged model is fine-tuned" if fits else "expect a poor model and an unreliable gate"
    logger.warning("%d training studies are too few to fit a model alone, so %s", count, outcome)
    return DEFAULT_CHECKPOINT if fits else None


@dataclass(frozen=True)
class Start:
    """The parent model of a fine-tuning run. With `keeps_gate`, its gate is taken as it is.

    With `keeps_checks`, its orientation and segmenter are, and only what depends on the image encoder is fitted anew.
    """

    checkpoint: Checkpoint
    keeps_gate: bool
    keeps_checks: bool = False
    imitated: VisionEncoder | None = None  # its image encoder as it was, if this run prunes it or has a focus
    focus: str | None = None  # the one finding to learn

    @property
    def head(self) -> FindingHead:
        """The parent's findings, with their calibration and figures."""
        return self.checkpoint.record.description.findings

    @property
    def schema(self) -> Schema:
        """The parent's findings. They keep their places, and a site's new ones follow."""
        return self.head.schema

    def check_focus(self, data: DataSet, config: Config) -> None:
        """Refuse a `focus` that `data` cannot teach, or that would leave a new finding unlearnt."""
        if not self.focus:
            return
        # The first two blur the labels, and the third moves every finding.
        if (
            config.cross_validation.folds
            or config.vision_training.distil
            or config.decoder_training.end_to_end
        ):
            raise DataError("a run with a focus cannot also cross-validate, distil or train end to end")
        if self.focus not in self.schema.names:
            raise DataError(f"the focus must be one of the model's findings: {', '.join(self.schema.names)}")
        if new := [name for name in data.schema.names if name not in self.schema.names]:
            raise DataError(f"a run with a focus cannot also learn new findings: {', '.join(new)}")
        if (
            self.keeps_gate
            or self.focus not in data.schema.names
            or self.focus in untaught(without_one_sided_labels(data))
        ):
            raise DataError(
                f"a focus needs at least {LEAST_ALONE} training studies, some with {self.focus} and some without"
            )

    def kept_stages(self, data: DataSet) -> int:
        """How many of the image encoder's stages must not change: with the gate, those that it reads.

        So small a set cannot hold a finding in place without labels for it either, and then all are kept.
        """
        vision = self.checkpoint.model.vision
        if not self.keeps_gate:
            return 0
        return (
            vision.stages
            if set(untaught(data)) & set(self.schema.names) - {NO_FINDING}
            else vision.gate_stages
        )

    def needs_teacher(self, data: DataSet) -> bool:
        """Whether `data` is too thin to teach and measure by itself all that the parent knows."""
        positives = Counter(name for study in data.with_frontals("val") for name in study.labels)
        return (
            self.keeps_gate
            or bool(set(untaught(data)) & set(self.schema.names) - {NO_FINDING})
            or any(
                x.assessed and x.threshold and positives[x.name] < least_positives(x)
                for x in self.head.labels
            )
        )

    def vision(self, schema: Schema) -> VisionEncoder:
        """The parent's image encoder, with an output for each label of `schema`."""
        vision = copy.deepcopy(self.checkpoint.model.vision)
        vision.add_labels(len(schema) - len(self.schema))
        return vision

    def fitted(self, config: Config, data: DataSet) -> Config:
        """`config` for fine-tuning. A small set is cross-validated, so that all of it places the thresholds."""
        given = self.checkpoint.record.config
        if config.vision in (VisionConfig(), PRESETS["compact"].vision):  # The caller chose no encoder.
            config = replace(config, vision=given.vision, segmenter_training=given.segmenter_training)
        config = replace(config, vision=replace(config.vision, hidden_share=given.vision.hidden_share))
        config = replace(config, decoder=replace(config.decoder, plain_style=given.decoder.plain_style))
        if _form(config) != _form(given):
            raise ValueError(
                "fine-tuning keeps the checkpoint's sizes and pretrained parts; see `settings_of`"
            )
        training, folds = config.vision_training, config.cross_validation
        if self.keeps_gate and len({study.patient for study in data.training}) >= 2 * _FOLDS:
            folds = replace(folds, folds=folds.folds or _FOLDS)
        gentler = _GENTLER if len(data.labelled().training) < _MANY else _GENTLER_FOR_MANY
        training = replace(
            training,
            learning_rate=gentler * training.learning_rate,
            high_res_epochs=min(training.high_res_epochs, _MOST_HIGH_RES_EPOCHS),
        )
        return replace(
            config,
            vision_training=training,
            cross_validation=folds,
            decoder=replace(
                config.decoder, max_tokens=max(config.decoder.max_tokens, given.decoder.max_tokens)
            ),
        )

    def inherited(self, data: DataSet) -> DataSet:
        """`data`, with the parent's findings and the terms of its data as well."""
        given = self.checkpoint.record.description
        origin = f"{given.name}, fine-tuned on {data.description}"
        # Where the site defines a finding anew, the parent's definition gives way.
        defined = {f.name for f in data.schema if unworded(f) != plain_definition(f.name)}
        parents = self.schema.extended(
            plain_definition(name) for name in self.schema.names if name in defined
        )
        data = data.in_terms_of(merged_schema([parents, data.schema]))
        earlier = given.sources or (DataSource(given.name, given.training_data, given.licence),)
        parts = tuple(dict.fromkeys(earlier + data.sources))
        return replace(data, description=origin, parts=parts).under(given.licence)

    def name_lost_findings(self, head: FindingHead) -> None:
        """Warn of those that the parent assesses, and the fine-tuned `head` does not."""
        pairs = zip(self.head.labels, head.labels, strict=False)
        if lost := [was.name for was, now in pairs if was.assessed and not now.assessed]:
            logger.warning(
                "the first model assesses these findings, and this one does not, since the studies here are too "
                "few to measure them again or show too little skill: %s",
                ", ".join(lost),
            )

    @torch.no_grad()
    def fill_text_weights(self, model: ReportModel) -> None:
        """Fusion and decoder. `model`'s words, positions and findings are the parent's and then new ones."""
        given = dict(self.checkpoint.model.named_parameters())
        for name, parameter in model.named_parameters():
            if name.startswith(("fusion.", "decoder.")):
                parameter[: len(given[name])] = given[name]
        model.fusion.specific.centre = self.checkpoint.model.fusion.specific.centre


def _form(config: Config) -> tuple[object, ...]:
    """What weights cannot be carried across."""
    knowledge, decoder = config.knowledge, replace(config.decoder, max_tokens=0, plain_style=False)
    vision = replace(config.vision, hidden_share=1)
    return vision, decoder, knowledge.retriever, knowledge.graph_width, knowledge.graph_method
