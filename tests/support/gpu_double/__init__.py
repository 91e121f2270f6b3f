"""A strict stand-in for an NVIDIA GPU, under the real SDK code. The real graphs run on the CPU."""

import importlib

from gpu_double.driver import Driver, Violation

__all__ = ["CudaSession", "Driver", "TensorRt", "Violation"]


def __getattr__(name):
    # These need TensorRT and the exporter, and the GPU kit rehearses on the driver without either.
    if name not in ("CudaSession", "TensorRt"):
        raise AttributeError(name)
    return getattr(importlib.import_module("gpu_double.libraries"), name)
