"""How gradients become integers."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from dboost.kernels.cells import COARSE_SCALE, HESSIAN_BITS

MANY_ROWS = 2**18


def integer_bits(rows: int) -> int:
    """How wide integers can be if the sum of `rows` of them is to fit an int64."""
    return min(48, 62 - rows.bit_length())


def _exponent(largest: float) -> int:
    """The least even e with ``largest <= 2 ** e``. Coarse steps let most rounds keep the last one's scale."""
    mantissa, exponent = math.frexp(largest)
    exponent -= mantissa == 0.5
    return exponent + exponent % 2


class Precision(Enum):
    COARSE = auto()
    """Eleven bits, rounded at random, in one word a cell. For many rows whose gradients are bounded."""
    PLAIN = auto()
    WIDE = auto()
    """Hessians have as many bits as gradients, which takes a second fill. For very unequal weights."""


@dataclass(frozen=True)
class Scales:
    """Powers of two that stored gradients and hessians are multiplied by before they are truncated."""

    gradient: float = 1.0
    hessian: float = 1.0
    precision: Precision = Precision.PLAIN

    @classmethod
    def fitting(
        cls, gradient_bits: int, hessian_bits: int, rows: int, precision: Precision
    ) -> "Scales | None":
        """From the float32 bits of the largest magnitudes; None if one is not finite."""
        gradient, hessian = np.array([gradient_bits, hessian_bits], np.int32).view(np.float32).tolist()
        if not math.isfinite(gradient + hessian):
            return None
        if precision is Precision.COARSE:
            return cls(COARSE_SCALE, COARSE_SCALE, precision)
        bits = integer_bits(rows)
        narrowed = bits if precision is Precision.WIDE else min(bits, HESSIAN_BITS)
        return cls(2.0 ** (bits - _exponent(gradient)), 2.0 ** (narrowed - _exponent(hessian)), precision)


def power_of_two_near(size: float) -> float:
    return math.ldexp(0.5, math.frexp(size)[1]) if 0 < size < math.inf else 1.0
