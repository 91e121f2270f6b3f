"""Fine-tune one finding, while the others imitate the first model and so change little."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from kgrrg.trainer.checkpoint import Checkpoint
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.hardware import accelerator
from kgrrg.trainer.engine.workspace import Tensors, Workspace
from kgrrg.trainer.model.vision import Reading, VisionEncoder
from kgrrg.trainer.stages.images import HIGH_RES_LEAST_SIDE, Images
from kgrrg.trainer.targets.marks import Marks, drawn
from kgrrg_sdk.perception.anatomy import LEFT_LUNG, RIGHT_LUNG

PNEUMOTHORAX = "pneumothorax"

_POSITIVE_SHARE, _MOST_REPEATS = 0.2, 4  # of an epoch; and of one film in it
_HIGH_RES_SHARE = 0.6  # of a pneumothorax's logit, since its line is thin
_COVER_WEIGHT, _IMITATION_WEIGHT, _MAP_WEIGHT = 0.3, 1.0, 0.5


@dataclass(frozen=True)
class Focus:
    """The finding's place in the schema, and for a pneumothorax the lungs of each film that one may be drawn on."""

    label: int
    lungs: dict[Path, Tensor]  # [2, side, side]

    @classmethod
    def on(
        cls, finding: str, parent: Checkpoint, studies: Sequence[Study], films: Images, workspace: Workspace
    ) -> "Focus":
        """The parent's segmenter outlines the lungs."""
        label = parent.record.description.findings.schema.names.index(finding)
        frontals = [p for s in studies for p in s.frontals if films.is_large(p, HIGH_RES_LEAST_SIDE)]
        if finding != PNEUMOTHORAX or not frontals or not (segmenter := parent.model.segmenter):
            return cls(label, {})

        def outlined() -> Tensors:
            device = accelerator().device
            organs = [segmenter.to(device)(batch[:, 0].to(device))[0] for batch in films.batches(frontals)]
            segmenter.cpu()
            return {"lungs": torch.cat(organs)[:, [LEFT_LUNG, RIGHT_LUNG]].half()}

        lungs = workspace.slot("lungs", parent.hash, films.slot, films.rows(frontals)).cached(outlined)
        return cls(label, dict(zip(frontals, lungs["lungs"], strict=True)))

    def shares(
        self, usual: Tensor, paths: Sequence[Path], wanted: Tensor, marks: Marks, images: Images
    ) -> Tensor:
        """How often each image is drawn. Positives get a fixed share, and the rare, extensive ones most of it."""
        own = {
            row: marks[path][self.label]
            for row, path in enumerate(paths)
            if self.label in marks.get(path, ())
        }
        extents = torch.tensor(
            [drawn(own[row], images.geometry(paths[row]), 64).mean() for row in own]
        ).float()
        raised, is_positive = usual.clone(), wanted[:, self.label] == 1
        if own:
            raised[list(own)] *= (extents / extents.median().clamp(min=1e-3)).sqrt().clamp(0.7, 3)
        raised *= _POSITIVE_SHARE * usual.sum() / raised[is_positive].sum()
        return raised.clamp(max=_MOST_REPEATS).where(is_positive, (1 - _POSITIVE_SHARE) * usual)

    def remix(self, encoder: VisionEncoder) -> None:
        """Give the high-res branch more say, if it has learnt from drawn pneumothoraces."""
        if self.lungs:
            encoder.high_res_share[self.label] = _HIGH_RES_SHARE

    def cover_loss(self, cells: Tensor, masks: Tensor) -> Tensor:
        """Summed over the marks. One strong cell satisfies the other losses, so extent would count for nothing."""
        cover = F.adaptive_avg_pool2d(masks.float(), cells.shape[-1]).flatten(1)
        missed = F.softplus(math.log(cells.shape[-1]) - cells.flatten(1))
        return _COVER_WEIGHT * ((missed * cover).sum(1) / cover.sum(1).clamp(min=1)).sum()

    def imitation_loss(self, own: Reading, wanted: Reading) -> Tensor:
        """How far the other findings' logits and maps have strayed."""
        others = [label for label in range(wanted.logits.shape[1]) if label != self.label]
        now, before = (side.cells[:, others].flatten(2).log_softmax(2) for side in (own, wanted))
        maps = F.kl_div(now, before, reduction="none", log_target=True).sum(2).mean()
        return (
            _IMITATION_WEIGHT * F.mse_loss(own.logits[:, others], wanted.logits[:, others])
            + _MAP_WEIGHT * maps
        )
