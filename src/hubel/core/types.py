"""Type aliases for arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# One preprocessed input, or a batch of them.
Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]
# An RGB image as height x width x 3.
PixelArray = NDArray[np.uint8]
# The ground truth, one row per sample, in the encoding of `Task.encode_targets`.
Targets = NDArray[Any]
