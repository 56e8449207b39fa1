"""Seeded daily sales of products that differ in scale by orders of magnitude, and often sell nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

TARGET = "sales"


@dataclass(frozen=True)
class Demand:
    products: int = 500
    spread: float = 1.5
    """The standard deviation of the log of the products' scales."""
    selling: tuple[float, float] = (1, 2)
    """The beta distribution of a product's chance to sell on an ordinary day."""
    steadiness: float = 2.0
    """The shape of the gamma noise on a day's mean."""
    in_units: bool = True
    """Whether sales are counts. If not, they are amounts."""

    def draw(self, rows: int, seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        scales = np.exp(random.normal(1, self.spread, self.products))
        chances = random.beta(*self.selling, self.products)
        product, promoted = random.integers(0, self.products, rows), random.random(rows) < 0.15
        weekday, price = random.integers(0, 7, rows), np.exp(random.normal(0, 0.2, rows))
        means = scales[product] * (1 + promoted) * (1 + 0.3 * (weekday >= 5)) * price**-1.5
        sells = random.random(rows) < chances[product] * (1 + 0.4 * promoted)
        amounts = means * random.gamma(self.steadiness, 1 / self.steadiness, rows)
        names = pd.Categorical.from_codes(product, [f"product {x}" for x in range(self.products)])
        features = {"product": names, "promoted": promoted * 1.0, "weekday": weekday, "price": price}
        return pd.DataFrame(
            features | {TARGET: 1.0 * sells * (random.poisson(amounts) if self.in_units else amounts)}
        )
