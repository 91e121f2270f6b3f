"""What the rest of the SDK needs from a device."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from kgrrg_sdk.arrays import Floats, Integers, Pixels

#: Of one decoder step.
MOST_ROWS = 64
MAX_BEAM = 10
#: Candidates of each row. The rules can reject two of a hypothesis's tokens, a full stop and the end.
TOP_K = MAX_BEAM + 2
#: Speculated tokens of one study. It bounds the cache, however badly speculation does.
MOST_SPECULATED = 256


#: The vision graph's names for the fields of `ViewFeatures`.
VISION_OUTPUTS = ("visual_tokens", "logits", "embedding", "maps")


def most_slots(max_tokens: int) -> int:
    """The cache that a study can need: for a greedy search, the widest beam, and speculation."""
    return (1 + MAX_BEAM) * max_tokens + MOST_SPECULATED


class ViewFeatures(NamedTuple):
    """The vision graph's outputs, a row for each image."""

    tokens: Floats
    logits: Floats
    embedding: Floats
    maps: Floats


class FusionInput(NamedTuple):
    """The fusion graph's inputs, for one study."""

    visual_tokens: Floats  # [views, tokens, channels]
    entity_vectors: Floats  # [entities, width]
    entity_bias: Floats  # [entities]
    findings: Integers  # [labels], 0 or 1


class Rows(NamedTuple):
    """The tokens of one step, in chains of consecutive slots. Each slot is written once.

    A row sees its own chain up to itself, and all that the chain's parent saw. So hypotheses share one cache,
    which is never copied or reordered.
    """

    tokens: list[int]
    positions: list[int]
    slots: list[int]
    starts: list[int]  # the first slot of the row's chain
    parents: list[int]  # the slot, from an earlier step, that the chain continues; or its start, if none


class Candidates(NamedTuple):
    """For each row, its likeliest next tokens and their log-probabilities, best first."""

    tokens: list[list[int]]
    scores: list[list[float]]


class DecodingSession(Protocol):
    """The decoder's state for one study. Used by one thread."""

    def step(self, rows: Rows) -> Candidates:
        """Decode up to `MOST_ROWS` tokens."""


class Backend(Protocol):
    """Serves many threads at once."""

    device: str

    def single_threaded(self) -> "Backend":
        """The same, for callers that already keep every core busy with a study of its own."""

    def inspect(self, pixels: Pixels) -> Floats:
        """The inspector's probabilities for one image."""

    def query(self, pixels: Pixels) -> Floats:
        """The retriever's probabilities for one image, if the model has a retriever."""

    def encode(self, pixels: Pixels) -> ViewFeatures:
        """Encode `pixels`: [images, size, size]."""

    def decoding(self, study: FusionInput, logit_bias: Floats) -> AbstractContextManager[DecodingSession]:
        """Fuse, and lend an empty cache. `logit_bias`, [vocabulary], masks each step."""
