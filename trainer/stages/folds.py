"""Cross-validate the image encoder, so that every training image gets a prediction made without it.

Those predictions hold ten times the positives of the validation split, which rare findings need to be
assessed. They also fill the retrieval index, and soften the noisy labels that the final encoder learns from.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.stages.features import encoded
from kgrrg.trainer.stages.labels import Targets
from kgrrg.trainer.stages.vision import VisionTrainer


def assign_folds(studies: Sequence[Study], folds: int) -> list[int]:
    """Each study's fold. A patient stays in one, and each gets its share of every set of labels."""
    ordered = sorted(studies, key=lambda study: sorted(study.labels))
    patients = dict.fromkeys(study.patient for study in ordered)
    if len(patients) < 2 * folds:
        raise DataError(f"cross-validation in {folds} folds needs at least {2 * folds} patients")
    fold_of = {patient: place % folds for place, patient in enumerate(patients)}
    return [fold_of[study.patient] for study in studies]


def predict_fold(
    trainer: VisionTrainer, studies: Sequence[Study], targets: Targets, fold: int
) -> dict[Path, Tensor]:
    """The logits of each image of `fold`, from an encoder trained on the other folds."""
    settings = trainer.config.cross_validation
    assigned = list(zip(studies, assign_folds(studies, settings.folds), strict=True))
    seen = [study for study, number in assigned if number != fold]
    paths = [path for study, number in assigned if number == fold for path in study.images]
    encoder, slot = trainer.train(seen, targets, f"fold-{fold + 1}", settings.epochs)

    def predict() -> dict[str, Tensor]:
        seen = encoded(encoder, trainer.images, paths, {path for study in studies for path in study.laterals})
        return {"logits": torch.cat([features.logits[:, 0].cpu() for features in seen])}

    logits = trainer.workspace.slot("out-of-fold", slot, trainer.images.rows(paths)).cached(predict)["logits"]
    return dict(zip(paths, logits, strict=True))


def predict_out_of_fold(
    trainer: VisionTrainer, studies: Sequence[Study], targets: Targets
) -> dict[Path, Tensor]:
    """Every image's logits. Empty without folds."""
    folds = range(trainer.config.cross_validation.folds)
    return {
        path: row for fold in folds for path, row in predict_fold(trainer, studies, targets, fold).items()
    }


def soften(targets: Targets, out_of_fold: dict[Path, Tensor], share: float) -> Targets:
    """Move each label by `share` towards its prediction, where it has one. An unknown one stays unknown."""
    return targets | {
        path: torch.cat([labels.lerp(logits.sigmoid(), share), codes])
        for path, logits in out_of_fold.items()
        for labels, codes in [targets[path].tensor_split([len(logits)])]
    }
