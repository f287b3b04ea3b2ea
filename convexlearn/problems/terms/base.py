"""The interface of a term, and helpers for its per-entry parameters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

#: One float that applies to every entry, or a vector with a value per entry.
type Entries = Any


class UnsupportedProblemError(Exception):
    """The problem has no canonical form that our solvers accept. The message names the part at fault."""


def is_uniform(entries: Entries) -> bool:
    """Return whether `entries` is a single number."""
    return not isinstance(entries, np.ndarray) or not entries.ndim


def is_any(condition: Any) -> bool:
    """Return `np.any(condition)`, without its overhead on a single truth value."""
    return bool(condition if is_uniform(condition) else condition.any())


def equals_scalar(entries: Entries, value: float) -> bool:
    """Return whether `entries` is the single number `value`."""
    return is_uniform(entries) and bool(entries == value)


def sum_entries(entries: Entries, size: int) -> float:
    """Return the sum of `size` entries."""
    return float(entries * size if is_uniform(entries) else entries.sum())


def select_entries(condition: Any, if_true: Entries, if_false: Entries) -> Entries:
    """Return `np.where(...)`, keeping single numbers single."""
    if is_uniform(condition):
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def add_entries(left: Entries, right: Entries) -> Entries:
    """Return `left + right`, without a pass over a vector where the other operand is 0."""
    return right if equals_scalar(left, 0) else left if equals_scalar(right, 0) else left + right


def multiply_entries(left: Entries, right: Entries) -> Entries:
    """Return `left * right`, without a pass over a vector where the other operand is 0 or 1."""
    if equals_scalar(left, 0) or equals_scalar(right, 1):
        return left
    return right if equals_scalar(right, 0) or equals_scalar(left, 1) else left * right


class Term:
    """A closed convex function g of a vector u."""

    def multiply(self, weight: Entries) -> Term:
        """Return weight · g, for a weight of at least zero."""
        raise NotImplementedError

    def precompose(self, scale: Entries, shift: Entries) -> Term:
        """Return u ↦ g(scale · u + shift), for a scale with no zero entry."""
        raise NotImplementedError


@dataclass(frozen=True)
class ScaledTerm(Term):
    """Σ weight · h(scale · u + shift), for the function h that a subclass defines."""

    weight: Entries = 1.0
    scale: Entries = 1.0
    shift: Entries = 0.0

    def multiply(self, weight: Entries) -> Self:
        return replace(self, weight=multiply_entries(self.weight, weight))

    def precompose(self, scale: Entries, shift: Entries) -> Self:
        shift = add_entries(self.shift, multiply_entries(self.scale, shift))
        return replace(self, scale=multiply_entries(self.scale, scale), shift=shift)
