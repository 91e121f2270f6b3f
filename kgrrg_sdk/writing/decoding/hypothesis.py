"""A report in the making, and what search needs of the rules that it must keep."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from kgrrg_sdk.runtime.interface import Allowed
from kgrrg_sdk.text.vocabulary import END

Prefix = tuple[int, ...]
State = TypeVar("State")


class Rules(Protocol[State]):
    """A style's, with its own record of what a draft has said."""

    @property
    def start(self) -> State:
        """The empty draft."""

    def allowed(self, draft: State, tokens: Sequence[int]) -> list[Allowed]:
        """What may follow `draft`, and then each of `tokens` in turn. The device masks the rest before it ranks."""

    def extend(self, draft: State, token: int) -> State | None:
        """`draft` with `token` added, or None if that breaks a rule."""


class Hypothesis(NamedTuple, Generic[State]):
    """A scored report. `tokens` opens with `END`, and closes with it if the report is finished."""

    score: float
    draft: State
    tokens: Prefix

    @property
    def finished(self) -> bool:
        """Whether the model ended the report itself."""
        return len(self.tokens) > 1 and self.tokens[-1] == END
