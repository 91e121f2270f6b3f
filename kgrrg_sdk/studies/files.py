"""What `find_studies` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class StudyFiles:
    """The files of one study."""

    paths: tuple[str, ...]
    study_uid: str | None


@dataclass(frozen=True, slots=True)
class UnusableFile:
    """A non-image met in a folder is skipped. Any other file that cannot be used is refused."""

    path: str
    status: Literal["refused", "skipped"]
    reason: str
