"""An image encoder with the parts that only training needs, and its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.engine.hardware import fast_on_cpu, gradients_channels_last
from kgrrg.trainer.model.vision import Reading, VisionEncoder
from kgrrg.trainer.stages.batches import Batch
from kgrrg.trainer.stages.focus import Focus

_DROPOUT = 0.2
_MARK_WEIGHT, _FOCUSED_MARK_WEIGHT = 1.5, 0.5  # on the scale of the labels' weights
_IMITATION_WEIGHT = 0.3  # which pulls about twice as hard as the labels
_LEAST_FOR_A_BIAS = 5  # images of a collection with the finding, and without


class Learner(nn.Module):
    """One network with a second head for the finer codes, and a bias for each collection and label.

    The bias explains a collection's prevalence, so that the network need not learn to recognise the collection.
    `targets` is [images, targets], and `collections` is [images], counted from 0.
    """

    biased: Tensor

    def __init__(self, encoder: VisionEncoder, targets: Tensor, collections: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        labels = encoder.head.out_features
        # One spare output keeps the layer valid for a data set without codes.
        self.code_head = nn.Linear(encoder.channels, targets.shape[1] - labels + 1)
        with torch.no_grad():
            self.code_head.bias[:-1].copy_(targets[:, labels:].nanmean(0).nan_to_num().logit(eps=1e-3))
        members = F.one_hot(collections).T.float()
        present, absent = (
            members @ side.float() for side in (targets[:, :labels] > 0.5, targets[:, :labels] <= 0.5)
        )
        # A bias would explain away a collection of positives alone. A label's largest collection needs none.
        two_sided = torch.minimum(present, absent) >= _LEAST_FOR_A_BIAS
        largest = ((present + absent) * two_sided).argmax(0, keepdim=True)
        self.register_buffer("biased", two_sided.scatter(0, largest, False))
        odds = ((present + 1) / (absent + 1)).log()
        # Half, since a healthier collection also looks healthier. Flat, so that weight decay passes it by.
        self.biases = nn.Parameter((odds - odds.gather(0, largest)).flatten() / 2)

    def forward(self, images: Tensor, dropout: float = _DROPOUT) -> tuple[Tensor, Reading]:
        """A logit for each target, and all that the network makes of `images`, which are as it sees them."""
        images = images.to(self.biases.device, memory_format=torch.channels_last)
        with fast_on_cpu(self), gradients_channels_last(self):
            reading = self.encoder.read(images, dropout * self.training)
        codes = self.code_head(F.dropout(reading.top.float().mean((2, 3)), dropout, self.training))
        return torch.cat([reading.logits.float(), codes[:, :-1]], dim=1), reading

    def loss(self, batch: Batch, weights: Tensor, unpruned: VisionEncoder | None = None) -> Tensor:
        """Of the known labels, each with its weight, of the marks, and of straying from the `unpruned` network."""
        logits, reading = self(batch.images, 0 if unpruned else _DROPOUT)
        images, targets, collections, marked, masks = (part.to(logits.device) for part in batch)
        loss = known_label_loss(self._biased(logits, collections), targets, weights)
        if len(marked):
            cells = reading.cells[marked[:, 0], marked[:, 1]]
            loss = loss + _MARK_WEIGHT * mark_loss(cells, masks) / logits.numel()
        if unpruned:
            loss = loss + _IMITATION_WEIGHT * imitation_loss(reading, _read_by(unpruned, images))
        return loss

    def focused_loss(self, batch: Batch, focus: Focus, parent: VisionEncoder) -> Tensor:
        """Of one finding's labels and marks, and of straying from `parent` in the others."""
        logits, reading = self(batch.images, 0)
        images, targets, collections, marked, masks = (part.to(logits.device) for part in batch)
        logits, is_own = self._biased(logits, collections)[:, focus.label], marked[:, 1] == focus.label
        loss = known_label_loss(logits, targets[:, focus.label], logits.new_ones(()))
        if is_own.any():
            cells, masks = reading.cells[marked[is_own, 0], focus.label], masks[is_own]
            loss = loss + (
                _FOCUSED_MARK_WEIGHT * mark_loss(cells, masks) + focus.cover_loss(cells, masks)
            ) / len(logits)
        return loss + focus.imitation_loss(reading, _read_by(parent, images))

    def _biased(self, logits: Tensor, collections: Tensor) -> Tensor:
        biases = (self.biases.view_as(self.biased) * self.biased)[collections]
        return logits + F.pad(biases, (0, logits.shape[1] - biases.shape[1]))


@torch.no_grad()
def _read_by(network: VisionEncoder, images: Tensor) -> Reading:
    return network.to(images.device).read(images.contiguous(memory_format=torch.channels_last))


def imitation_loss(own: Reading, wanted: Reading) -> Tensor:
    """The squared error of the logits that both have, and of the last features as a share of their size."""
    logits = F.mse_loss(own.logits[:, : wanted.logits.shape[1]].float(), wanted.logits.float())
    return logits + F.mse_loss(own.top.float(), wanted.top.float()) / wanted.top.float().square().mean()


def mark_loss(cells: Tensor, masks: Tensor) -> Tensor:
    """How little of each map's softmax lies in its mask, summed. Both are [marks, side, side], of any sides.

    A cell counts by how much of it is marked, beside the most marked one, so that a thin outline has a best cell.
    """
    cover = F.adaptive_avg_pool2d(masks.float(), cells.shape[-1]).flatten(1)
    most = cover.amax(1, keepdim=True)
    inside = (
        cells.flatten(1).log_softmax(1) + (cover / most.clamp(min=1e-6)).clamp(min=1e-6).log()
    ).logsumexp(1)
    # Augmentation can move a mark out of the frame.
    return -(inside * (most[:, 0] > 0)).sum()


def known_label_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean weighted cross-entropy, to which an unknown target adds nothing."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight=weights * ~targets.isnan())
