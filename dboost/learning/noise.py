"""How large the gradients of a round are by chance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Noise:
    """What a typical training row brings, in the units of stored gradients."""

    hessian: float
    dispersion: float
    """Squared gradient per unit of hessian: the gain that one free parameter makes by chance."""
