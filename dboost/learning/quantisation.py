"""How gradients become integers, whose sums do not depend on the order in which they are added."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dboost.kernels.cells import COARSE_GRADIENT_BITS, COARSE_HESSIAN_BITS, HESSIAN_BITS
from dboost.learning.randomness import stream

MANY_ROWS = 2**18
_LEAST_STEPS = 8  # If a typical value is this many steps, rounding adds under 0.4% to its square.
_LEAST_DAMPING_STEPS = 64  # With this many steps of damping, no leaf's value can be led astray by rounding.
_MOST_COARSE_EXPONENT = 64  # Coarse scales must fit a float32.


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


class Noise(NamedTuple):
    """The hessian and the gradient's variance of a typical training row, in the units of stored gradients."""

    hessian: float
    dispersion: float
    """The squared gradient per unit of hessian. This is the gain that one free parameter makes by chance."""
    measured: int
    """The number of gradients that were measured."""


class GradientPrecision(NamedTuple):
    """How one round's gradients and hessians become integers."""

    scales: Scales
    is_coarse: bool = False
    """Coarse ones are rounded at random when they are stored, to so few bits that a cell fits one word."""

    @property
    def cell_words(self) -> int:
        return 1 if self.is_coarse else 2


def _coarse(gradient_exponent: int, hessian_exponent: int) -> GradientPrecision:
    """Return the coarse precision for gradients and hessians of at most 2 to these powers."""
    gradient_bits = COARSE_GRADIENT_BITS - gradient_exponent
    hessian_bits = COARSE_HESSIAN_BITS - hessian_exponent
    return GradientPrecision(Scales(2.0**gradient_bits, 2.0**hessian_bits), is_coarse=True)


@dataclass(frozen=True)
class Quantiser:
    """Truncates gradients and hessians at scales that follow the largest of each round."""

    fills_hessians_apart: bool = False
    """Whether hessians have as many bits as gradients, which takes a second fill."""
    most_cell_words: ClassVar[int] = 2
    needs_noise: ClassVar[bool] = False
    constant: ClassVar[GradientPrecision | None] = None
    """The precision of all rounds, if that does not depend on their gradients."""

    def precision(self, largest: tuple[float, float], noise: Noise | None, rows: int) -> GradientPrecision:
        """Choose a round's precision, given its largest gradient and hessian."""
        bits = integer_bits(rows)
        hessian_bits = bits if self.fills_hessians_apart else min(bits, HESSIAN_BITS)
        gradient, hessian = map(_exponent, largest)
        if self.constant:
            return self.constant
        return GradientPrecision(Scales(2.0 ** (bits - gradient), 2.0 ** (hessian_bits - hessian)))


class _CoarseQuantiser(Quantiser):
    most_cell_words = 1
    constant = _coarse(0, -1)


@dataclass(frozen=True)
class AdaptiveQuantiser(Quantiser):
    """Chooses the coarse precision for a round if it adds far less noise than the labels have, and else plain."""

    damping: float = 0.0
    """The hessian that the penalties put under every leaf's step."""
    needs_noise = True

    def precision(self, largest: tuple[float, float], noise: Noise | None, rows: int) -> GradientPrecision:
        gradient, hessian = map(_exponent, largest)
        if noise and max(abs(gradient), abs(hessian)) <= _MOST_COARSE_EXPONENT:
            steps = [1 / scale for scale in _coarse(gradient, hessian).scales]
            # One outlier among the measured gradients must not pass for noise.
            variance = noise.hessian * noise.dispersion - largest[0] * largest[0] / noise.measured
            typical_gradient = math.sqrt(max(variance, 0.0))
            typical_hessian = min(noise.hessian, self.damping * _LEAST_STEPS / _LEAST_DAMPING_STEPS)
            if typical_gradient >= _LEAST_STEPS * steps[0] and typical_hessian >= _LEAST_STEPS * steps[1]:
                return _coarse(gradient, hessian)
        return super().precision(largest, noise, rows)


def rounding_seed(number: int) -> int:
    """Return the seed with which round `number` rounds coarse gradients."""
    return int(stream("rounding", number)) >> 33


PLAIN = Quantiser()
WIDE = Quantiser(fills_hessians_apart=True)
"""The quantiser for very unequal weights."""
COARSE = _CoarseQuantiser()
"""The quantiser for many rows whose gradients are at most 1, and whose hessians are at most 1/2."""
