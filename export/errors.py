"""Errors of export."""

from kgrrg_sdk.errors import KgrrgError


class TracingError(KgrrgError):
    """A part of the model has no ONNX form. No bundle is written."""


class ParityError(KgrrgError):
    """An exported graph does not give PyTorch's results. No bundle is written."""
