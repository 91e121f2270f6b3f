"""What the rest of the SDK needs from a device."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from kgrrg_sdk.arrays import MASKED, Floats, Integers
from kgrrg_sdk.text.vocabulary import UNKNOWN

#: The studies of one decoding session, and the rows of each in one step.
MOST_STUDIES = 8
MOST_ROWS = 64
MAX_BEAM = 10
#: Candidates of each row. The rules can reject two of a hypothesis's tokens, a full stop and the end.
TOP_K = MAX_BEAM + 2
#: Speculated tokens of one study. It bounds the cache, however badly speculation does.
MOST_SPECULATED = 256

#: A graph's inputs or outputs, by name.
Arrays = Mapping[str, NDArray[Any]]
#: The tokens that may come next. None is any word.
Allowed = Sequence[int] | None


def most_slots(max_tokens: int) -> int:
    """The cache that a study can need: for a greedy search, the widest beam, and speculation."""
    return (1 + MAX_BEAM) * max_tokens + MOST_SPECULATED


class FusionInput(NamedTuple):
    """The fusion graph's inputs, for one study."""

    visual_tokens: Floats  # [views, tokens, channels]
    entity_vectors: Floats  # [entities, width]
    entity_bias: Floats  # [entities]
    findings: Integers  # [labels]: 0 or 1, or the facts of a plan


class Rows(NamedTuple):
    """A study's tokens for one step, in chains of consecutive slots. Each slot is written once.

    A row sees its own chain up to itself, and all that the chain's parent saw. So hypotheses share one cache,
    which is never copied or reordered.
    """

    tokens: list[int]
    positions: list[int]
    slots: list[int]
    starts: list[int]  # the first slot of the row's chain
    parents: list[int]  # the slot, from an earlier step, that the chain continues; or its start, if none
    allowed: list[Allowed]

    def write_mask(self, logit_bias: Floats) -> None:
        """Into the first rows of that input of the step: [rows, vocabulary]."""
        for bias, tokens in zip(logit_bias, self.allowed, strict=False):
            if tokens is None:
                bias.fill(0)
                bias[UNKNOWN] = MASKED
            else:
                bias.fill(MASKED)
                bias.put(tokens, 0)


#: The fields that the step takes as they are.
ROW_INPUTS = Rows._fields[:-1]


class Candidates(NamedTuple):
    """For each row, its likeliest next tokens and their log-probabilities, best first."""

    tokens: list[list[int]]
    scores: list[list[float]]


class DecodingSession(Protocol):
    """The decoder's state for a batch of studies. Used by one thread."""

    def step(self, rows: Mapping[int, Rows]) -> dict[int, Candidates]:
        """Decode up to `MOST_ROWS` tokens of each study, by its place in the batch.

        A study that is left out has finished, and takes no later step.
        """


class Backend(Protocol):
    """A device with a bundle's graphs loaded. It serves many threads at once."""

    device: str
    batch_size: int  # the number of studies that suits it

    @property
    def paired(self) -> Collection[str]:
        """The graphs that take only half of the threads, so that a caller should run two images at once."""

    def with_threads(self, threads: int) -> "Backend":
        """The same on `threads` CPU threads a call, for callers that share out the cores."""

    def run(self, graph: str, inputs: Arrays) -> Arrays:
        """The outputs of any graph that keeps no state. The first axis of each array is the batch, of any size."""

    def decoding(self, studies: Sequence[FusionInput]) -> AbstractContextManager[DecodingSession]:
        """Fuse up to `MOST_STUDIES` that have one number of views, and lend an empty cache."""
