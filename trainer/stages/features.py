"""Run the trained image encoder over every study once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from kgrrg.trainer.augmentation.transforms import augment
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.workspace import DiskRows, Slot, Tensors, seed_stage
from kgrrg.trainer.model.vision import VisionEncoder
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


def extract_features(
    encoder: VisionEncoder, studies: Sequence[Study], images: Images, seed: int, slot: Slot
) -> Features:
    """Encode each study's views.

    Training images are augmented first. The encoder is overconfident on the very pixels that it learnt
    from, and later stages must see what it makes of new ones.
    """
    is_training = {path: study.split != "val" for study in studies for path in study.views}
    paths = list(is_training)

    @torch.no_grad()
    def compute() -> Iterator[Tensors]:
        seed_stage(seed, "features")
        flags = iter(is_training.values())
        for pixels in tqdm(images.batches(paths), desc="features", mininterval=1):
            changed = torch.tensor([next(flags) for _ in pixels])
            pixels[changed] = augment(pixels[changed])
            seen = encoder(pixels.to(encoder.head.weight.device))
            yield {
                "tokens": seen.tokens[:, 0].half(),
                "logits": seen.logits[:, 0],
                "maps": seen.maps[:, 0].half(),
            }

    stored = slot.cached_rows(len(paths), compute())
    logits = stored["logits"].take(range(len(paths)))
    return Features(stored["tokens"], logits, {path: row for row, path in enumerate(paths)}, stored["maps"])
