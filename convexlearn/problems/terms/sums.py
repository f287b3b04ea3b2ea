"""A sum of terms on one vector, with the convex calculus that presolve and transposition need."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import inf

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.problems.terms.base import (
    Entries,
    Term,
    UnsupportedProblemError,
    add_entries,
    equals_scalar,
    is_any,
    multiply_entries,
    sum_entries,
)
from convexlearn.problems.terms.entropy import Entropy, GroupSum, conjugate_entropy
from convexlearn.problems.terms.piece import Piece


@dataclass(slots=True)
class TermSum:
    """g(u) = constant + slopeᵀu + the sum of `terms`, for a vector u of `size` entries."""

    size: int
    terms: tuple[Term, ...] = ()
    slope: Entries = 0.0
    constant: float = 0.0

    @property
    def pieces(self) -> list[Piece]:
        """The piecewise linear-quadratic terms."""
        return [term for term in self.terms if isinstance(term, Piece)]

    @property
    def is_piecewise(self) -> bool:
        """Whether every term is a `Piece`."""
        return len(self.pieces) == len(self.terms)

    @property
    def is_quadratic(self) -> bool:
        """Whether g is a quadratic or linear function on all of space."""
        return all(isinstance(term, Piece) and term.is_quadratic for term in self.terms)

    def get_constraint(self) -> Piece | None:
        """Return the term if g is a single constraint u ≤ kink or u = kink, and otherwise None."""
        if len(self.terms) != 1 or not equals_scalar(self.slope, 0) or not self.is_piecewise:
            return None
        (piece,) = self.pieces
        return piece if piece.is_constraint and piece.upper == inf else None

    def __add__(self, other: TermSum) -> TermSum:
        slope = add_entries(self.slope, other.slope)
        return TermSum(self.size, self.terms + other.terms, slope, self.constant + other.constant)

    def multiply(self, weight: Entries) -> TermSum:
        """Return weight · g, for a g that has no linear part."""
        return TermSum(self.size, tuple(term.multiply(weight) for term in self.terms))

    def precompose(self, scale: Entries, shift: Entries = 0.0) -> TermSum:
        """Return u ↦ g(scale · u + shift)."""
        terms = tuple(term.precompose(scale, shift) for term in self.terms)
        constant = self.constant + sum_entries(multiply_entries(self.slope, shift), self.size)
        return TermSum(self.size, terms, multiply_entries(self.slope, scale), constant)

    def get_domain(self) -> tuple[Entries, Entries]:
        """Return the interval on which the pieces are finite."""
        domains = [piece.get_domain() for piece in self.pieces]
        lowers = [lower for lower, _ in domains if not equals_scalar(lower, -inf)]
        uppers = [upper for _, upper in domains if not equals_scalar(upper, inf)]
        return reduce(np.maximum, lowers) if lowers else -inf, reduce(np.minimum, uppers) if uppers else inf

    def evaluate(self, u: Entries) -> float:
        """Return a piecewise g at a u in its domain."""
        values = (piece.evaluate(u) for piece in self.pieces if not piece.is_constraint)
        return self.constant + sum_entries(sum(values, multiply_entries(self.slope, u)), self.size)

    def compute_subdifferential(self, u: Entries) -> tuple[Entries, Entries]:
        """Return the least and greatest subgradient of a piecewise g at u."""
        ranges = [piece.compute_subdifferential(u) for piece in self.pieces]
        return sum((low for low, _ in ranges), self.slope), sum((high for _, high in ranges), self.slope)

    def conjugate(self) -> TermSum:
        """Return g*(s) = sup sᵀu − g(u).

        A piecewise g is cut at its breakpoints into segments, outwards from an anchor point. The offset
        along each segment is the z of one `Piece` of g*.
        """
        lower, upper = self.get_domain()
        if is_any(lower > upper):
            raise UnsupportedProblemError("the bounds of a variable contradict each other")
        if not self.is_piecewise:
            return self._conjugate_entropy(lower, upper)
        pieces = self.pieces
        if len(pieces) == 1 and pieces[0].is_quadratic:
            anchor = pieces[0].kink
        else:
            anchor = np.clip(0.0, lower, upper) if is_any(lower > 0) or is_any(upper < 0) else 0.0
        segments = [(anchor, lower, upper)]
        if breakpoints := [point for piece in pieces for point in piece.get_breakpoints()]:
            points = np.sort(np.broadcast_arrays(*breakpoints), axis=0)
            right = [anchor, *(np.clip(point, anchor, upper) for point in points), upper]
            left = [anchor, *(np.clip(point, lower, anchor) for point in points[::-1]), lower]
            segments = [(start, start, stop) for start, stop in pairwise(right)]
            segments += [(start, stop, start) for start, stop in pairwise(left)]
        terms = [self._conjugate_segment(*segment) for segment in segments if is_any(segment[1] < segment[2])]
        return TermSum(self.size, tuple(terms), anchor, -self.evaluate(anchor))

    def _conjugate_segment(self, start: Entries, lower: Entries, upper: Entries) -> Piece:
        """Return the piece of g* for an interval on which g is one quadratic, expanded at `start`."""
        slope, curvature = self.slope, 0.0
        for piece in self.pieces:
            if piece.is_quadratic:
                slope = add_entries(slope, multiply_entries(start - piece.kink, 1 / piece.curvature))
                curvature = add_entries(curvature, 1 / piece.curvature)
            elif not piece.is_constraint:
                reach = 1 + np.abs(start)
                inner_point = (np.maximum(lower, start - reach) + np.minimum(upper, start + reach)) / 2
                z = np.clip(0.0, *piece.compute_subdifferential(inner_point))
                is_curved = (piece.curvature > 0) & (piece.lower < z) & (z < piece.upper)
                rate = is_curved / np.where(is_curved, piece.curvature, 1.0)
                slope = slope + np.where(is_curved, rate * (start - piece.kink), z)
                curvature = curvature + rate
        fields = [add_entries(lower, -start), add_entries(upper, -start), curvature, slope]
        if is_any(is_empty := lower >= upper):
            fields = [np.where(is_empty, 0.0, entries) for entries in fields]
        return Piece(fields[0], fields[1], fields[2] if is_any(fields[2] != 0) else 0.0, fields[3])

    def _conjugate_entropy(self, lower: Entries, upper: Entries) -> TermSum:
        if any(piece.get_breakpoints() or piece.is_quadratic for piece in self.pieces):
            raise UnsupportedProblemError("a variable has both a smooth and a piecewise cost")
        others = [term for term in self.terms if not isinstance(term, Piece)]
        loss, slope, constant = conjugate_entropy(others, self.size, lower, upper)
        return TermSum(self.size, (loss,), slope, constant - self.constant).precompose(1.0, -self.slope)

    def compute_envelope(self) -> TermSum:
        """Return the nondecreasing function t ↦ min g(u) over u ≥ t, whose conjugate is g* on s ≥ 0."""
        return (self.conjugate() + TermSum(self.size, (Piece(-inf, 0.0),))).conjugate()

    def compute_least_minimizer(self) -> Entries:
        """Return the least u that minimizes a piecewise g, which may be infinite."""
        return self.conjugate().compute_subdifferential(0.0)[0]

    def split_subgradient(self, u: Floats, subgradient: Floats) -> list[Floats]:
        """Return each term's share of a subgradient of g near u. Constraints take what the others cannot."""
        remainder = subgradient - self.slope
        if not self.is_piecewise:
            entropies = [term for term in self.terms if isinstance(term, Entropy)]
            return [
                term.compute_subgradient(entropies[0], u, remainder) if isinstance(term, GroupSum) else 0 * u
                for term in self.terms
            ]
        # An inexact u is moved to the nearest point at which the subgradient is exact.
        exact = np.clip(u, *self.conjugate().compute_subdifferential(subgradient))
        u = np.clip(np.where(np.isfinite(exact), exact, u), *self.get_domain())
        ranges = [piece.compute_subdifferential(u) for piece in self.pieces]
        shares = [np.clip(0.0, low, high) for low, high in ranges]
        remainder = remainder - sum(shares)
        for index in np.argsort([piece.is_constraint for piece in self.pieces], kind="stable"):
            share = np.clip(shares[index] + remainder, *ranges[index])
            remainder, shares[index] = remainder - (share - shares[index]), share
        return shares

    def compute_gap(self, u: Floats, subgradient: Floats) -> float:
        """Return g(u) + g*(s) − sᵀu for a piecewise g, plus a first-order charge for leaving either domain."""
        conjugate = self.conjugate()
        near_u, near_s = np.clip(u, *self.get_domain()), np.clip(subgradient, *conjugate.get_domain())
        gap = self.evaluate(near_u) + conjugate.evaluate(near_s) - float(near_u @ near_s)
        charge = np.abs(u - near_u).sum() * np.abs(subgradient).max()
        return float(abs(gap) + charge + np.abs(subgradient - near_s).sum() * np.abs(u).max())
