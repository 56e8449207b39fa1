"""How large the gradients of a round are by chance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Noise:
    """The hessian and the gradient's variance of a typical training row, in the units of stored gradients."""

    hessian: float
    dispersion: float
    """The squared gradient per unit of hessian. This is the gain that one free parameter makes by chance."""
