"""Fine-tune an image encoder on the findings, one image at a time."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression

from kgrrg.trainer.config import Config, VisionTraining
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.hardware import accelerator, loader_workers
from kgrrg.trainer.engine.loop import Epoch, Schedule, fit
from kgrrg.trainer.engine.workspace import Slot, Tensors, Workspace, seed_stage
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg.trainer.stages.batches import Batch, Batches
from kgrrg.trainer.stages.focus import Focus
from kgrrg.trainer.stages.images import HIGH_RES_LEAST_SIDE, Images
from kgrrg.trainer.stages.labels import Targets
from kgrrg.trainer.stages.learner import Learner
from kgrrg.trainer.targets.marks import image_marks
from kgrrg.trainer.targets.reported_places import reported_marks
from kgrrg_sdk.schema import NO_FINDING, Schema

# Early epochs see smaller images, which teach nearly as much for under half the work.
_SCALES = (2 / 3, 5 / 6)
_CELL = 32  # pixels: with whole cells, the maps of all stages line up
_MAIN_FINDING_WEIGHT, _CODE_WEIGHT = 3.0, 0.4
_PROBE_IMAGES, _PROBE_FREEDOM = 2000, 0.05  # scikit-learn's C, for features of unit variance
# The high-res branch starts from the other and costs four times as much an image, so it takes this share of each.
_HIGH_RES_RATE, _HIGH_RES_BATCH, _HIGH_RES_NORMALS, _HIGH_RES_LATERALS = 0.5, 2 / 3, 0.6, 0.15
# A small collection may be the only one of its kind, so its films are repeated towards this share of an epoch.
_LEAST_COLLECTION_SHARE, _MOST_REPEATS = 0.05, 3


@dataclass(frozen=True)
class VisionTrainer:
    """Trains copies of `first`: the final encoder, and those of cross-validation.

    `origin` is what `first` depends on. Its first `frozen` stages stay as they are, and its head has learnt the
    first `trained_labels` of `schema`. If it was pruned, or has a `focus`, it also imitates `parent`.
    """

    images: Images
    config: Config
    workspace: Workspace
    first: VisionEncoder
    origin: object
    frozen: int
    schema: Schema
    trained_labels: int
    parent: VisionEncoder | None = None
    focus: Focus | None = None

    def train(
        self, studies: Sequence[Study], targets: Targets, stage: str, epochs: int
    ) -> tuple[VisionEncoder, Slot]:
        """The trained encoder, and the slot that later stages depend on."""
        settings = replace(self.config.vision_training, epochs=epochs)
        encoder = copy.deepcopy(self.first)
        high_res, encoder.high_res = encoder.high_res, None
        self._start_new_labels(encoder, studies, targets)
        slot = self._fit(encoder, studies, targets, stage, settings, self.origin, self.parent)
        if high_res:
            if self.trained_labels:
                self._start_new_labels(high_res, studies, targets)
            else:
                high_res.start_from(encoder)
            large = [
                study
                for study in studies
                if all(self.images.is_large(p, HIGH_RES_LEAST_SIDE) for p in study.images)
            ]
            if self.focus and not any(self.schema.names[self.focus.label] in s.labels for s in large):
                large = []  # From negatives alone it would unlearn the finding.
            settings = _for_high_res(settings, self.config.vision_training.epochs)
            stage, parent = f"{stage}-high-res branch", self.parent and self.parent.high_res
            slot = self._fit(high_res, large or studies, targets, stage, settings, slot, parent)
            encoder.high_res = high_res
            if self.focus:
                self.focus.remix(encoder)
        return encoder.requires_grad_(False), slot

    def _fit(
        self,
        network: VisionEncoder,
        studies: Sequence[Study],
        targets: Targets,
        stage: str,
        settings: VisionTraining,
        origin: object,
        parent: VisionEncoder | None,
    ) -> Slot:
        """Train one network in place."""
        config, epochs, focus = self.config, settings.epochs, self.focus
        collections = sorted({study.collection for study in studies})
        collection_of = {path: collections.index(s.collection) for s in studies for path in s.images}
        paths = list(collection_of)
        shares = torch.tensor(
            [
                (settings.lateral_share if path in study.laterals else 1.0)
                * (1.0 if study.labels else settings.normal_share)
                for path, study in {path: study for study in studies for path in study.images}.items()
            ]
        )
        drawn = image_marks(studies, self.schema) if network.detail else {}
        # A focus makes all of a mark light up, and a report's mark is half of the film.
        marks = reported_marks(studies, self.schema) | drawn if network.detail and not focus else drawn
        frontals = frozenset(path for study in studies for path in study.frontals if network.detail)
        looks = [[p for s in studies if s.collection == own for p in s.views[:1]] for own in collections]
        lungs = focus.lungs if focus else {}
        loader = Batches(
            self.images, targets, marks, collection_of, network.shrink, self.schema, frontals, looks, lungs
        )
        wanted, members = torch.stack([targets[p] for p in paths]), torch.tensor([*collection_of.values()])
        shares = _with_small_collections_raised(shares, members)
        if focus:  # The low-res branch has less to gain, so its epochs are shorter.
            shares = focus.shares(shares / network.shrink, paths, wanted, drawn, self.images)
        weights = torch.ones(wanted.shape[1], device=accelerator().device)
        weights[len(self.schema) :] = _CODE_WEIGHT
        main = {self.schema.names.index(name) for name in (NO_FINDING, *self.schema.main_names)}
        weights[sorted(main.union(*drawn.values()))] = _MAIN_FINDING_WEIGHT

        seed_stage(config.seed, stage)
        learner = Learner(network.freeze(self.frozen), wanted, members).to(memory_format=torch.channels_last)
        if network.detail and not self.trained_labels:  # It is new, whatever is frozen.
            network.detail.requires_grad_()
        full = network.image_size
        smaller = [
            _CELL * round(full * scale / _CELL)
            for scale in _SCALES
            if self.frozen < network.stages and not focus
        ]
        sizes = [*(size for size in smaller if 0 < size < full and network.accepts(size)), full]

        def epoch_of(number: int) -> Epoch[list[Path], Batch]:
            size = full if number == epochs - 1 else sizes[number * len(sizes) // epochs]
            repeats = torch.arange(len(paths)).repeat_interleave(shares.ceil().long())
            chances = (shares / shares.ceil())[repeats]
            chosen = repeats[
                torch.multinomial(chances, max(1, round(shares.sum().item())), replacement=False)
            ]
            batches = chosen[torch.randperm(len(chosen))].tensor_split(
                max(1, len(chosen) // settings.batch_size)
            )
            keys = [[paths[row] for row in rows] for rows in batches]
            return Epoch(keys, partial(loader.load, size), loader_workers())

        schedule = Schedule(
            stage,
            config.seed,
            epochs,
            settings.learning_rate,
            settings.weight_decay,
            config.batches_a_step,
            other_rates={"encoder.backbone": settings.backbone_rate * settings.learning_rate},
        )
        shown = (self.images.rows(paths), shares, wanted, members, marks, focus and focus.label)
        slot = self.workspace.slot(
            stage, self.images.slot, origin, self.frozen, weights.cpu(), settings.batch_size, schedule, *shown
        )
        loss = partial(learner.loss, weights=weights, unpruned=parent)
        if focus and parent:
            loss = partial(learner.focused_loss, focus=focus, parent=parent)
        fit(learner, schedule, slot, self.workspace.curves, epoch_of, loss)
        return slot

    @torch.no_grad()
    def _start_new_labels(self, network: VisionEncoder, studies: Sequence[Study], targets: Targets) -> None:
        """They start at their prevalence. One that is never known gets no gradient, and so stays silent."""
        prevalence = torch.stack([targets[path] for study in studies for path in study.images]).nanmean(0)
        for row in range(self.trained_labels, len(self.schema)):
            share = prevalence[row]
            if share.isnan():
                network.head.weight[row] = 0
                share = torch.tensor(0.5 if self.schema.names[row] == NO_FINDING else 0.0)
            network.head.bias[row] = share.logit(eps=1e-3)
        # The parent's silent labels, which it never learnt, are as good as new.
        new = [
            row
            for row in range(len(self.schema))
            if not prevalence[row].isnan() and not network.head.weight[row].any()
        ]
        if self.trained_labels and new:
            frontals = [path for study in studies for path in study.frontals]
            self._probe(network, frontals[:: 1 + len(frontals) // _PROBE_IMAGES], targets, new)

    @torch.no_grad()
    def _probe(
        self, encoder: VisionEncoder, paths: Sequence[Path], targets: Targets, rows: Sequence[int]
    ) -> None:
        """Fit the labels of `rows` to the features as they are. Fine-tuning is too short and gentle to start them."""
        head, device = encoder.head, accelerator().device
        wanted = torch.stack([targets[path][: len(self.schema)] for path in paths])

        def fitted() -> Tensors:
            encoder.to(device).eval()
            pooled = torch.cat(
                [encoder.pooled(batch.to(device)).cpu() for batch in self.images.batches(paths)]
            )
            encoder.cpu()
            centre, scale = pooled.mean(0), pooled.var(0).mean().sqrt().clamp(min=1e-6)
            for row in rows:
                known = ~wanted[:, row].isnan()
                if len((present := wanted[known, row] > 0.5).unique()) == 2:
                    probe = LogisticRegression(C=_PROBE_FREEDOM, max_iter=1000)
                    probe.fit(((pooled[known] - centre) / scale).numpy(), present.numpy())
                    head.weight[row] = torch.from_numpy(probe.coef_[0]) / scale
                    head.bias[row] = float(probe.intercept_[0]) - head.weight[row] @ centre
            return head.state_dict()

        depends_on = (self.images.slot, self.origin, self.images.rows(paths), wanted, head.weight.detach())
        head.load_state_dict(self.workspace.slot("probe", *depends_on).cached(fitted))


def _with_small_collections_raised(shares: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
    """`shares` is how often each image is drawn in an epoch, and `members` its collection."""
    gains = (_LEAST_COLLECTION_SHARE * shares.sum() / torch.bincount(members, shares)).clamp(min=1)
    return (shares * gains[members]).clamp(max=_MOST_REPEATS)


def _for_high_res(settings: VisionTraining, usual_epochs: int) -> VisionTraining:
    """A run of fewer than `usual_epochs`, as a fold's is, shortens the high-res branch's alike."""
    return replace(
        settings,
        epochs=max(1, round(settings.high_res_epochs * settings.epochs / usual_epochs)),
        batch_size=max(2, round(_HIGH_RES_BATCH * settings.batch_size)),
        learning_rate=_HIGH_RES_RATE * settings.learning_rate,
        normal_share=_HIGH_RES_NORMALS * settings.normal_share,
        lateral_share=_HIGH_RES_LATERALS * settings.lateral_share,
    )
