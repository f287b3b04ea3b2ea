"""An exp2 that compiles to SIMD instructions, unlike that of the C library."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

# Chebyshev interpolants of 2^r on [−½, ½], each accurate to the precision of its dtype.
_FLOAT64_COEFFICIENTS = (
    4.4549606010172113e-10,
    7.07258594927111e-09,
    1.0178062445829852e-07,
    1.321544258792168e-06,
    1.525273382983615e-05,
    0.0001540353044173605,
    0.0013333558146416936,
    0.009618129107606888,
    0.0555041086648216,
    0.24022650695910097,
    0.6931471805599453,
    1.0,
)
_FLOAT32_COEFFICIENTS = (0.00015453163, 0.0013390863, 0.009618083, 0.05550357, 0.2402265, 0.6931472, 1.0)


def exp2(x: float) -> float:
    """2^x for x ≤ 0."""
    return 2.0**x


@overload(exp2, jit_options={"fastmath": {"contract", "nnan", "ninf"}, "forceinline": True})
def _overload_exp2(x: Any) -> Callable[[Any], Any]:
    # The minimum exponent prevents slow subnormal results in products with multipliers.
    float32_format: Any = (np.float32, np.int32, _FLOAT32_COEFFICIENTS, -60, 127, 23)
    float64_format: Any = (np.float64, np.int64, _FLOAT64_COEFFICIENTS, -500, 1023, 52)
    float_type, integer_type, coefficients, min_exponent, bias, mantissa_bits = (
        float32_format if x == types.float32 else float64_format
    )
    coefficients = tuple(map(float_type, coefficients))

    def compute_exp2(x: Any) -> Any:
        x = max(x, float_type(min_exponent))
        nearest_integer = np.floor(x + float_type(0.5))
        fraction = x - nearest_integer
        power = coefficients[0]
        for k in range(1, len(coefficients)):
            power = power * fraction + coefficients[k]
        # Only AVX-512 converts a vector of floats directly to 64-bit integers.
        exponent = integer_type(np.int32(nearest_integer) + integer_type(bias))
        return power * integer_type(exponent << integer_type(mantissa_bits)).view(float_type)

    return compute_exp2
