"""How gradients become integers, whose sums do not depend on the order in which they are added."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dboost.kernels.cells import COARSE_SCALE, HESSIAN_BITS
from dboost.learning.randomness import stream

MANY_ROWS = 2**18


def integer_bits(rows: int) -> int:
    """Return how many bits integers may have if the sum of `rows` of them is to fit an int64."""
    return min(48, 62 - rows.bit_length())


def power_of_two_near(size: float) -> float:
    return math.ldexp(0.5, math.frexp(size)[1]) if 0 < size < math.inf else 1.0


def _exponent(largest: float) -> int:
    """The least even e with ``largest <= 2 ** e``. Such large steps let most rounds keep the last one's scale."""
    mantissa, exponent = math.frexp(largest)
    exponent -= mantissa == 0.5
    return exponent + exponent % 2


class Scales(NamedTuple):
    """The powers of two that stored gradients and hessians are multiplied by before they are truncated."""

    gradient: float
    hessian: float


@dataclass(frozen=True)
class Quantiser:
    """Truncates gradients and hessians at scales that follow the largest of each round."""

    cell_shape: tuple[int, ...] = (2,)
    """The int64 words of a packed histogram cell, as `dboost.kernels.cells` describes them."""
    fills_hessians_apart: bool = False
    """Whether hessians have as many bits as gradients, which takes a second fill."""

    def scales(self, largest_gradient: float, largest_hessian: float, rows: int) -> Scales:
        bits = integer_bits(rows)
        hessian_bits = bits if self.fills_hessians_apart else min(bits, HESSIAN_BITS)
        gradient = 2.0 ** (bits - _exponent(largest_gradient))
        return Scales(gradient, 2.0 ** (hessian_bits - _exponent(largest_hessian)))

    def rounding_seed(self, number: int) -> int:
        """Return the seed with which round `number` rounds its gradients at random, or -1 if it does not."""
        return -1


class _CoarseQuantiser(Quantiser):
    def scales(self, largest_gradient: float, largest_hessian: float, rows: int) -> Scales:
        return Scales(COARSE_SCALE, COARSE_SCALE)

    def rounding_seed(self, number: int) -> int:
        return int(stream("rounding", number)) >> 33


PLAIN = Quantiser()
WIDE = Quantiser(fills_hessians_apart=True)
"""The quantiser for very unequal weights."""
COARSE = _CoarseQuantiser(cell_shape=())
"""The quantiser for many rows whose gradients are bounded. It keeps eleven bits, rounded at random."""
