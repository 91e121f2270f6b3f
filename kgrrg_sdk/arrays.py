"""The array types that every stage shares."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
#: Grey values, bone bright.
Pixels = NDArray[np.float32]

#: Added to the attention score of a padding entity or a hidden slot. It fits in fp16.
MASKED = -1e4
