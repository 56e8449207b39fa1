"""Sums that do not depend on the order of their terms."""

import numpy as np

from dboost.kernels.intrinsics import atomic_add, float_bits
from dboost.kernels.jit import Array, inline, kernel

MANTISSA_BITS = 46
DIGITS = 2048 + 128
"""An exact sum is an int64 for each power of two, and a last one that counts infinite and undefined terms."""

_MOST_TERMS = 2 ** (62 - MANTISSA_BITS)
_RUN = 512


@inline
def exponent_and_mantissa(value: float, weight: float) -> tuple[int, int]:
    """Return the biased exponent of a product, and its signed mantissa, rounded to `MANTISSA_BITS` bits."""
    bits = float_bits(value * weight) * (weight != 0)
    mantissa = (((bits & (2**52 - 1)) | 2**52) + (1 << (52 - MANTISSA_BITS))) >> (53 - MANTISSA_BITS)
    return (bits >> 52) & 2047, -mantissa if bits < 0 else mantissa


@inline
def add_at_exponent(digits: Array, exponent: int, mantissas: int) -> None:
    if mantissas and exponent:  # Exponent 0 holds the zeros.
        atomic_add(digits, exponent, mantissas & (2**32 - 1))
        atomic_add(digits, exponent + 32, mantissas >> 32)
        if exponent == 2047:
            atomic_add(digits, DIGITS - 1, 1)


@kernel
def add_exactly(digits: Array, values: Array, weights: Array) -> None:
    """Round each product to `MANTISSA_BITS` bits, and add it to the digit of its biased binary exponent.

    Rows of weight zero are left out whatever their value. Several threads may add to the same digits.
    """
    # Neighbouring rows add to different lanes, so that no addition waits for the one before.
    lanes = np.zeros((2048, 4), np.int64)
    exponents, mantissas = np.empty(_RUN, np.uint16), np.empty(_RUN, np.int64)
    for start in range(0, len(values), _RUN):
        some, their_weights = values[start : start + _RUN], weights[start : start + _RUN]
        for i in range(len(some)):
            exponents[i], mantissas[i] = exponent_and_mantissa(some[i], their_weights[i])
        for i in range(len(some), _RUN):
            exponents[i] = 0
        # A load waits for every earlier store whose address is not known yet, so four are loaded first.
        for i in range(0, _RUN, 4):
            cells = exponents[i], exponents[i + 1], exponents[i + 2], exponents[i + 3]
            for j in range(4):
                lanes[cells[j], j] += mantissas[i + j]
        if (start + _RUN) % _MOST_TERMS == 0 or start + _RUN >= len(values):
            _empty_lanes(lanes, digits)


@inline
def _empty_lanes(lanes: Array, digits: Array) -> None:
    for exponent in range(2048):
        total = 0
        for lane in range(4):
            total, lanes[exponent, lane] = total + lanes[exponent, lane], 0
        add_at_exponent(digits, exponent, total)


@kernel
def carry_digits(digits: Array) -> Array:
    """Return an exact sum as the bytes of a signed little-endian integer."""
    result, carry = np.zeros(DIGITS // 8, np.uint8), 0
    for byte in range(len(result)):
        low, high = carry, 0  # Each digit is split at the byte's end, so that shifting it cannot overflow.
        for bit in range(8 if byte < len(result) - 1 else 7):
            digit = digits[8 * byte + bit]
            low, high = low + ((digit & (255 >> bit)) << bit), high + (digit >> (8 - bit))
        result[byte], carry = low & 255, (low >> 8) + high
    return result


@inline
def ordered_bits(value: float) -> np.uint64:
    """Return an unsigned integer that sorts as the float does."""
    bits = float_bits(value + 0.0)
    return np.uint64(bits ^ ((bits >> 63) | -(2**63)))


@kernel
def tag_scores(scores: Array) -> Array:
    """Return uint64 keys that sort as the scores do, with the row's position as their lowest 16 bits."""
    tagged = np.empty(len(scores), np.uint64)
    for i in range(len(scores)):
        tagged[i] = (ordered_bits(scores[i]) >> np.uint64(16) << np.uint64(16)) | np.uint64(i)
    return tagged


@kernel
def merge_tallies(keys: Array, tallies: Array, middle: int, shift: int) -> tuple[Array, Array]:
    """Merge the two ascending runs of uint64 `keys` that meet at `middle`.

    Keys lose their lowest `shift` bits first. Equal keys add up their `tallies`, which are int64 of shape
    (keys, 2).
    """
    merged_keys = np.empty(len(keys), np.uint64)
    merged = np.zeros((len(keys), 2), np.int64)
    first, second, last = 0, middle, -1
    for _ in range(len(keys)):
        take_first = second == len(keys) or (first < middle and keys[first] <= keys[second])
        source = first if take_first else second
        first += take_first
        second += not take_first
        key = keys[source] >> np.uint64(shift) << np.uint64(shift)
        last += last < 0 or merged_keys[last] != key
        merged_keys[last] = key
        merged[last, 0] += tallies[source, 0]
        merged[last, 1] += tallies[source, 1]
    return merged_keys[: last + 1], merged[: last + 1]
