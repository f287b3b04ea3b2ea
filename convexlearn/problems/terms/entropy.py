"""The conjugates of the logistic and softmax losses, as their duals state them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.terms.base import (
    Entries,
    ScaledTerm,
    Term,
    UnsupportedProblemError,
    is_any,
    sum_entries,
)
from convexlearn.problems.terms.losses import LogisticLoss, SoftmaxLoss


class Entropy(ScaledTerm):
    """h(t) = t log t, for t ≥ 0."""


@dataclass(frozen=True)
class GroupSum(Term):
    """The constraint that each run of `group_size` consecutive entries sums to its entry of `totals`."""

    group_size: int
    totals: Entries

    def compute_subgradient(self, entropy: Entropy, u: Floats, total_subgradient: Floats) -> Floats:
        """Return what `entropy` leaves of a subgradient, read at each group's largest argument."""
        t = np.reshape(entropy.scale * u + entropy.shift, (-1, self.group_size))
        with np.errstate(divide="ignore", invalid="ignore"):
            remainder = total_subgradient - entropy.weight * entropy.scale * (np.log(t.ravel()) + 1)
        return np.take_along_axis(remainder.reshape(t.shape), t.argmax(axis=1)[:, None], 1).repeat(t.shape[1])


class _Branch(NamedTuple):
    """An entropy term as weight · h(sign (u − root)) + slope · (u − root)."""

    weight: Entries
    sign: Entries
    root: Entries
    slope: Entries


def conjugate_entropy(
    terms: Sequence[Term], size: int, lower: Entries, upper: Entries
) -> tuple[Term, Entries, float]:
    """Return the conjugate of a binary or categorical entropy, as a loss, a slope and a constant.

    `lower` and `upper` are stated bounds on the variable, which the entropy's domain must imply.
    """
    branches = [_normalize_entropy(term) for term in terms if isinstance(term, Entropy)]
    groups = [term for term in terms if isinstance(term, GroupSum)]
    if len(terms) != 2 or len(branches) + len(groups) != 2 or not branches:
        raise UnsupportedProblemError("an entropy is not that of a probability distribution")
    weight, sign, root, slope = branches[0]
    if groups:
        group_size = groups[0].group_size
        is_consistent = all(_is_constant_by_group(entries, group_size) for entries in (weight, sign))
        roots = np.broadcast_to(root, size).reshape(-1, group_size).sum(axis=1)
        width = sign * np.repeat(groups[0].totals - roots, group_size)
        group_weight = (weight * width)[::group_size]
        loss: ScaledTerm = SoftmaxLoss(group_weight, class_count=group_size)
        constant = 0.0
    else:
        other, group_size = branches[1], 1
        is_consistent = np.allclose(other.weight, weight, 8 * EPS, 0) and not is_any(other.sign == sign)
        width = sign * (other.root - root)
        loss, slope = LogisticLoss(weight * width), slope + other.slope
        constant = -sum_entries(other.slope * (root - other.root), size)
    ends = np.sort(np.broadcast_arrays(root, root + sign * width), axis=0)
    margin = 8 * EPS * np.abs(ends).sum(axis=0)
    is_implied = not (is_any(lower > ends[0] + margin) or is_any(upper < ends[1] - margin))
    if not (is_consistent and is_implied) or is_any(width <= 0):
        raise UnsupportedProblemError("an entropy is not that of a probability distribution")
    constant -= sum_entries(weight * width * np.log(width), size) / group_size
    return loss.precompose(sign / weight, -sign * slope / weight), root, constant


def _normalize_entropy(term: Entropy) -> _Branch:
    if is_any(term.weight <= 0):
        raise UnsupportedProblemError("an entropy has a weight of zero")
    slope = term.weight * term.scale * np.log(np.abs(term.scale))
    return _Branch(
        term.weight * np.abs(term.scale), np.sign(term.scale), -term.shift / term.scale + 0.0, slope
    )


def _is_constant_by_group(entries: Entries, group_size: int) -> bool:
    return not np.ndim(entries) or not np.ptp(entries.reshape(-1, group_size), axis=1).any()
