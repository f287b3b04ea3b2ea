"""Type aliases for arrays, and the float64 machine epsilon."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The dtype is Any, because NumPy's annotations infer the wrong dtype for many operations.
type Floats = NDArray[Any]
type Indices = NDArray[Any]
type Mask = NDArray[np.bool_]
#: Validated rows of data: a float64 array or a CSR matrix.
type Rows = Any

EPS = float(np.finfo(np.float64).eps)
#: An objective this far below the best constant model's is an exact fit, and its gap is relative to that.
EXACT_FIT = 1e-16
