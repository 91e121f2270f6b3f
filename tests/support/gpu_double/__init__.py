"""A strict stand-in for an NVIDIA GPU, under the real SDK code. The real graphs run on the CPU."""

from gpu_double.driver import Driver, Violation
from gpu_double.libraries import CudaSession, TensorRt

__all__ = ["CudaSession", "Driver", "TensorRt", "Violation"]
