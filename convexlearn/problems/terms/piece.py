"""The one term from which every convex piecewise linear-quadratic function is summed."""

from dataclasses import dataclass
from math import inf

import numpy as np

from convexlearn.arrays import EPS
from convexlearn.problems.terms.base import (
    Entries,
    Term,
    add_entries,
    equals_scalar,
    is_any,
    is_uniform,
    multiply_entries,
    select_entries,
)


@dataclass(slots=True)
class Piece(Term):
    """g(u) = Σ sup z (u − kink) − ½ curvature z², over lower ≤ z ≤ upper, where lower ≤ 0 ≤ upper.

    The fields are those of the conjugate, so they are also the data of a dual variable z:

        lower  upper  curvature   g(u), with kink = 0
          0      1        0       max(u, 0)
         −1      1        0       |u|
         −∞      ∞        ½       u²
         −2M    2M        ½       Huber's loss
          0      ∞        0       the constraint u ≤ 0
         −∞      ∞        0       the constraint u = 0
    """

    lower: Entries
    upper: Entries
    curvature: Entries = 0.0
    kink: Entries = 0.0

    @classmethod
    def from_upper_limit(cls, limit: Entries) -> Piece:
        """Return the constraint u ≤ limit, where the limit may be +∞."""
        absent = limit == inf
        if not is_any(absent):
            return cls(0.0, inf, 0.0, limit)
        return cls(0.0, select_entries(absent, 0.0, inf), 0.0, select_entries(absent, 0.0, limit))

    @property
    def is_constraint(self) -> bool:
        """Whether every entry is the same kind of hard constraint, with no finite cost."""
        bounds = self.lower, self.upper
        return equals_scalar(self.curvature, 0) and all(is_uniform(b) and abs(b) in (0, inf) for b in bounds)

    @property
    def is_quadratic(self) -> bool:
        """Whether g is (u − kink)² / (2 curvature) everywhere."""
        is_unbounded = equals_scalar(self.lower, -inf) and equals_scalar(self.upper, inf)
        return is_unbounded and not is_any(self.curvature == 0)

    def multiply(self, weight: Entries) -> Piece:
        absent = weight == 0
        if is_any(absent):
            scaled = self.multiply(select_entries(absent, 1.0, weight))
            lower, upper = (select_entries(absent, 0.0, bound) for bound in (scaled.lower, scaled.upper))
            return Piece(lower, upper, scaled.curvature, scaled.kink)
        lower, upper = (_scale_bound(bound, weight) for bound in (self.lower, self.upper))
        return Piece(lower, upper, multiply_entries(self.curvature, 1 / weight), self.kink)

    def precompose(self, scale: Entries, shift: Entries) -> Piece:
        kink = add_entries(self.kink, -shift)
        if equals_scalar(scale, 1):
            return Piece(self.lower, self.upper, self.curvature, kink)
        lower, upper, is_reversed = self.lower, self.upper, scale < 0
        if is_any(is_reversed) and not (is_uniform(lower) and is_uniform(upper) and lower == -upper):
            is_reversed = is_reversed if is_any(scale > 0) else True
            lower, upper = (
                select_entries(is_reversed, -upper, lower),
                select_entries(is_reversed, -lower, upper),
            )
        lower, upper = (_scale_bound(bound, abs(scale)) for bound in (lower, upper))
        curvature = multiply_entries(self.curvature, 1 / (scale * scale))
        return Piece(lower, upper, curvature, kink if equals_scalar(kink, 0) else kink / scale)

    def get_domain(self) -> tuple[Entries, Entries]:
        """Return the interval on which g is finite."""
        is_flat = self.curvature == 0
        return (
            select_entries(is_flat & (self.lower == -inf), self.kink, -inf),
            select_entries(is_flat & (self.upper == inf), self.kink, inf),
        )

    def get_breakpoints(self) -> list[Entries]:
        """Return the points inside the domain at which g changes from one quadratic to another."""
        if self.is_constraint or self.is_quadratic:
            return []
        if equals_scalar(self.curvature, 0):
            return [self.kink]
        reaches = (np.where(self.curvature > 0, self.curvature * z, 0.0) for z in (self.lower, self.upper))
        return [self.kink + reach for reach in reaches]

    def compute_subdifferential(self, u: Entries) -> tuple[Entries, Entries]:
        """Return the least and greatest subgradient at u. Within rounding of a kink counts as on it."""
        distance, is_curved = u - self.kink, self.curvature > 0
        rounding = 8 * EPS * np.abs(self.kink)
        smooth = np.clip(distance / np.where(is_curved, self.curvature, 1.0), self.lower, self.upper)
        return (
            np.where(is_curved, smooth, np.where(distance > rounding, self.upper, self.lower)),
            np.where(is_curved, smooth, np.where(distance < -rounding, self.lower, self.upper)),
        )

    def evaluate(self, u: Entries) -> Entries:
        """Return each entry of g at a u in its domain."""
        z = np.clip(0.0, *self.compute_subdifferential(u))
        return z * (u - self.kink - self.curvature * z / 2)


def _scale_bound(bound: Entries, factor: Entries) -> Entries:
    return bound if is_uniform(bound) and abs(bound) == inf else multiply_entries(bound, factor)
