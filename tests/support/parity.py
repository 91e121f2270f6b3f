"""Draft the same studies on several backends."""

import numpy as np

from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.model.eager import EagerBackend
from kgrrg_sdk.backends.cpu import CpuBackend
from kgrrg_sdk.bundle import Bundle
from kgrrg_sdk.drafting import Drafter
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.scheduling.stopwatch import Stopwatch

DRAFTING_GRAPHS = ("inspector", "vision", "fusion", "decoder_step")


def model_input(views, bundle):
    return np.stack([prepare(read_image(view), bundle.model.image_size).pixels for view in views])


def drafts(backend, bundle, studies, beam, guesses):
    drafter = Drafter(backend, bundle.model, bundle.knowledge, guesses)
    inputs = (model_input(views, bundle) for views in studies)
    return [drafter.draft(pixels[0], backend.encode(pixels), beam, Stopwatch()).text for pixels in inputs]


def both_ways(checkpoint_folder, bundle_folder, studies, beam):
    """Through ONNX Runtime with its cache and guesses, and through PyTorch with neither."""
    bundle = Bundle(bundle_folder)
    return (
        drafts(CpuBackend(bundle, None), bundle, studies, beam, bundle.guesses),
        drafts(EagerBackend(load_checkpoint(checkpoint_folder).model), bundle, studies, beam, None),
    )
