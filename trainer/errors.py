"""Errors of training and export."""

from kgrrg_sdk.errors import KgrrgError


class DataError(KgrrgError):
    """A data set cannot be used as it is."""


class CheckpointError(KgrrgError):
    """A checkpoint is missing, damaged, or from a newer release."""


class PretrainedModelError(KgrrgError):
    """A pretrained model cannot be loaded. No other model is used in its place."""


class MissingModelError(PretrainedModelError):
    """It is not on this machine, and cannot be downloaded."""


def first_line(error: Exception) -> str:
    """What a library's error says, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
