"""`exp` and `log` from additions, products and quotients, so that every CPU gives the same bits."""

import numpy as np

from dboost.kernels.intrinsics import bits_float, float_bits
from dboost.kernels.jit import Array, inline, kernel

LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
_SQRT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


@inline
def exp(x: float) -> float:
    """Return e ** x with a relative error below 1e-15. The argument is clipped to [-700, 700]."""
    x = 700.0 if x > 700.0 else x
    x = -700.0 if x < -700.0 else x
    shifted = x * LOG2_E + ROUNDER
    whole = shifted - ROUNDER
    r = (x - whole * _LN2_HIGH) - whole * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    series = low + r4 * (middle + r4 * (high + r4 * (1 / 479001600)))
    power: float = bits_float((float_bits(shifted) + 1023) << 52)
    return series * power


@inline
def log(x: float) -> float:
    """Return the logarithm of a positive, normal x, by the series of 2 atanh((m - 1) / (m + 1)) on its mantissa."""
    exponent = (float_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa: float = bits_float(float_bits(x) - (exponent << 52))
    whole: float = bits_float(exponent + ROUNDER_BITS) - ROUNDER
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2.0 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15))
    return whole * _LN2_HIGH + (s * (low + s8 * (high + s8 * (2 / 17))) + whole * _LN2_LOW)


@kernel
def exp_each(values: Array) -> Array:
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = exp(values[i])
    return result


@kernel
def log_each(values: Array) -> Array:
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = log(values[i])
    return result
