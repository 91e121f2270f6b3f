"""Run the trained image encoder over every study once."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from kgrrg.trainer.augmentation.transforms import augment
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.workspace import DiskRows, Slot, Tensors, seed_stage
from kgrrg.trainer.model.vision import ViewFeatures, VisionEncoder
from kgrrg.trainer.stages.images import Images


@dataclass(frozen=True)
class Features:
    """The encoder's outputs, found by file."""

    tokens: DiskRows
    logits: Tensor
    row_of: dict[Path, int]
    maps: DiskRows | None = None

    def tokens_of(self, paths: Sequence[Path]) -> Tensor:
        """[paths, tokens, channels]."""
        return self.tokens.take([self.row_of[path] for path in paths]).float()

    def logits_of(self, paths: Sequence[Path]) -> Tensor:
        """[paths, labels]."""
        return self.logits[[self.row_of[path] for path in paths]]

    def maps_of(self, path: Path) -> Tensor:
        """[cells, labels]."""
        assert self.maps
        return self.maps.take([self.row_of[path]])[0].float()

    def with_logits(self, paths: Sequence[Path], logits: Tensor) -> "Features":
        """The same, with other logits for `paths`."""
        rows = torch.tensor([self.row_of[path] for path in paths])
        return replace(self, logits=self.logits.index_copy(0, rows, logits))


@torch.no_grad()
def encoded(
    encoder: VisionEncoder,
    images: Images,
    paths: Sequence[Path],
    laterals: Container[Path],
    augmented: Container[Path] = (),
) -> Iterator[ViewFeatures]:
    """What a draft would make of each of `paths`, a few at a time."""
    waiting = iter(paths)
    for pixels in tqdm(images.batches(paths), desc="encoding", mininterval=1):
        own = [next(waiting) for _ in pixels]
        changed = torch.tensor([path in augmented for path in own])
        pixels[changed] = augment(pixels[changed])
        is_frontal = torch.tensor([path not in laterals for path in own])
        yield encoder.as_drafted(pixels.to(encoder.head.weight.device), is_frontal)


def extract_features(
    encoder: VisionEncoder, studies: Sequence[Study], images: Images, seed: int, slot: Slot
) -> Features:
    """Encode each study's views.

    Training images are augmented first. The encoder is overconfident on the very pixels that it learnt
    from, and later stages must see what it makes of new ones.
    """
    is_training = {path: study.split != "val" for study in studies for path in study.views}
    paths, laterals = list(is_training), {path for study in studies for path in study.laterals}

    def compute() -> Iterator[Tensors]:
        seed_stage(seed, "features")
        for seen in encoded(encoder, images, paths, laterals, {path for path in paths if is_training[path]}):
            yield {
                "tokens": seen.tokens[:, 0].half(),
                "logits": seen.logits[:, 0],
                "maps": seen.maps[:, 0].half(),
            }

    stored = slot.cached_rows(len(paths), compute())
    logits = stored["logits"].take(range(len(paths)))
    return Features(stored["tokens"], logits, {path: row for row, path in enumerate(paths)}, stored["maps"])
