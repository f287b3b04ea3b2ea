"""Dot products with the accuracy of twice the working precision (Ogita, Rump and Oishi, 2005)."""

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.runtime.jit import jit, jit_inner

_SPLITTER = 2.0**27 + 1


@jit_inner
def _split_mantissa(value: float) -> tuple[float, float]:
    """Two numbers of 26 bits that sum to `value`, so that their products are exact."""
    scaled = _SPLITTER * value
    high = scaled - (scaled - value)
    return high, value - high


@jit_inner
def add_product(total: float, error: float, x: float, y: float) -> tuple[float, float]:
    """Return the rounded total + xy, and `error` plus the rounding error of that operation."""
    product, (a, b), (c, d) = x * y, _split_mantissa(x), _split_mantissa(y)
    new_total = total + product
    added = new_total - total
    sum_error = (total - (new_total - added)) + (product - added)
    return new_total, error + (sum_error + (b * d - (((product - a * c) - b * c) - a * d)))


@jit
def multiply_compensated(coefficients: Floats, matrix: Floats) -> Floats:
    """coefficients @ matrix, compensating for the rounding error of every product and sum."""
    totals, errors = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1])
    for i in range(len(coefficients)):
        coefficient, row = coefficients[i], matrix[i]
        for j in range(len(row)):
            totals[j], errors[j] = add_product(totals[j], errors[j], coefficient, row[j])
    return totals + errors
