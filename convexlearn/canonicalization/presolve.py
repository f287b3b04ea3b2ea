"""Eliminate slack and auxiliary variables, so that equivalent spellings give one canonical problem."""

from collections.abc import Callable, Mapping
from itertools import combinations, count
from math import inf

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.canonicalization.affine import Affine
from convexlearn.canonicalization.affine_reader import describe_node
from convexlearn.canonicalization.reader import Epigraph
from convexlearn.problems.canonical import CanonicalPoint, CanonicalProblem, Key
from convexlearn.problems.linear_maps import LinearMap, SparseMap
from convexlearn.problems.terms.base import (
    Entries,
    Term,
    UnsupportedProblemError,
    equals_scalar,
    is_any,
    is_uniform,
)
from convexlearn.problems.terms.entropy import Entropy, GroupSum
from convexlearn.problems.terms.losses import ExponentialLoss, LogisticLoss
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

#: Extends a point of the reduced problem to the problem before one reduction, in place.
type Postsolve = Callable[[CanonicalPoint], None]


class Presolver:
    """Reduces a copy of a problem, and records how to undo each reduction on a solution.

    Attributes
    ----------
    problem : CanonicalProblem
        The reduced problem. The blocks that remain keep their keys.
    shifts : dict
        What has been added to a remaining block's value.
    merges : list of (row, other, ratio)
        The multiplier of `row` now includes `ratio` times that of `other`.
    """

    def __init__(self, problem: CanonicalProblem, epigraphs: Mapping[Key, Epigraph]) -> None:
        self.problem, self._epigraphs = problem.copy(), dict(epigraphs)
        self.shifts: dict[Key, Entries] = {}
        self.merges: list[tuple[Key, Key, float]] = []
        self._postsolves: list[Postsolve] = []
        #: The auxiliary variables whose values are needed to undo the reduction of a constraint.
        self._constrained_epigraphs = {variable for variable in epigraphs if problem.find_rows(variable)}
        self._reduce()
        if self._epigraphs:
            keys = count(min([*problem.rows, *problem.variables]) - 1, -1)
            for variable in list(self._epigraphs):
                self._expand_epigraph(variable, next(keys))
            self._reduce()

    def postsolve(self, point: CanonicalPoint) -> CanonicalPoint:
        """Complete a point of the reduced problem with every block that was eliminated."""
        for postsolve in reversed(self._postsolves):
            postsolve(point)
        return point

    def _reduce(self) -> None:
        problem, block_count = self.problem, inf
        while block_count > (block_count := len(problem.variables) + len(problem.rows)):
            for variable in reversed(list(self._epigraphs)):
                self._compose_epigraph(variable)
            for row in list(problem.rows):
                self._absorb_row(row)
            self._merge_parallel_rows()
            for variable in list(problem.variables):
                if variable not in self._epigraphs and not self._eliminate_slack(variable):
                    self._fix_dominated_variable(variable)

    def _compose_epigraph(self, variable: Key) -> None:
        """Replace the cost ψ(t) of a t ≥ φ(u) that occurs nowhere else by ψ(φ(u))."""
        problem, row = self.problem, self._epigraphs[variable].row
        outer, inner = problem.variables[variable], problem.rows[row]
        piece = _get_linear_piece(inner)
        if problem.find_rows(variable) or (outer.terms and (piece is None or not outer.is_piecewise)):
            return
        node = self._epigraphs.pop(variable).node
        del problem.variables[variable]
        if piece is None or not outer.terms:
            problem.rows[row] = inner.multiply(outer.slope)
            problem.constant += outer.constant
            if variable in self._constrained_epigraphs:
                self._record_tight_epigraph(variable, Epigraph(row, node), inner.terms[0], outer.slope)
            return
        # One copy of ψ on t ≥ 0 for each side of the kink. At most one of them is away from zero.
        half = (outer + TermSum(outer.size, (Piece(-inf, 0.0),))).compute_envelope()
        sides = [half.precompose(slope, -slope * piece.kink) for slope in (piece.upper, piece.lower) if slope]
        problem.rows[row] = sum(sides[1:], sides[0])
        problem.constant -= (len(sides) - 1) * half.evaluate(0.0)

        def postsolve(point: CanonicalPoint) -> None:
            z, t = (
                point.values[row],
                np.maximum(piece.evaluate(point.products[row]), outer.compute_least_minimizer()),
            )
            point.values[variable] = t = np.clip(t, *outer.get_domain())
            price = np.where(z > 0, z / piece.upper, z / (piece.lower or 1.0))
            point.products[variable] = np.maximum(price, outer.compute_subdifferential(t)[0])

        self._postsolves.append(postsolve)

    def _record_tight_epigraph(self, variable: Key, epigraph: Epigraph, term: Term, slope: Entries) -> None:
        """Restore t = φ(u) after t's linear cost was replaced by one on φ(u)."""
        if not isinstance(term, Piece | LogisticLoss | ExponentialLoss):
            raise UnsupportedProblemError(f"the term {describe_node(epigraph.node)} is in a constraint")

        def postsolve(point: CanonicalPoint) -> None:
            u = point.products[epigraph.row]
            t = (
                term.evaluate(u)
                if isinstance(term, Piece)
                else epigraph.node.numeric([term.scale * u + term.shift])
            )
            point.values[variable], point.products[variable] = t, slope + np.zeros(len(t))

        self._postsolves.append(postsolve)

    def _expand_epigraph(self, variable: Key, second_row: Key) -> None:
        """State a piecewise linear t ≥ φ(u) as the two inequalities t ≥ slope · (u − kink)."""
        problem, (row, node) = self.problem, self._epigraphs.pop(variable)
        if (piece := _get_linear_piece(problem.rows[row])) is None:
            raise UnsupportedProblemError(f"the term {describe_node(node)} is nested or in a constraint")
        size, maps = problem.rows[row].size, problem.maps[row]
        for key, slope in ((row, piece.upper), (second_row, piece.lower)):
            scaling = SparseMap((size, size), slope)
            problem.rows[key] = TermSum(size, (Piece(0.0, inf, 0.0, slope * piece.kink),))
            problem.maps[key] = {
                v: [m.premultiply(scaling) for m in summands] for v, summands in maps.items() if slope
            }
            problem.maps[key][variable] = [LinearMap(SparseMap((size, size), -1.0))]

    def _absorb_row(self, row: Key) -> None:
        """Add a row that acts on one variable entry by entry, such as a bound, to that variable's cost."""
        problem = self.problem
        if len(problem.maps[row]) != 1 or any(epigraph.row == row for epigraph in self._epigraphs.values()):
            return
        ((variable, summands),) = problem.maps[row].items()
        before, term = problem.variables[variable], problem.rows[row]
        if (scale := _get_diagonal(summands)) is not None:
            added, group_size = term.precompose(scale), 1
        elif (group_sum := _match_group_sum(before, term, summands)) is not None:
            (scale, added), group_size = group_sum, before.size // term.size
        else:
            return
        problem.variables[variable] = combined = before + added
        del problem.rows[row], problem.maps[row]
        if is_any(np.greater(*combined.get_domain())):
            raise UnsupportedProblemError("the bounds of a variable contradict each other")

        def postsolve(point: CanonicalPoint) -> None:
            x, total = point.values[variable], point.products[variable]
            share = sum(combined.split_subgradient(x, total)[len(before.terms) :], added.slope + 0 * x)
            point.values[row], point.products[variable] = (share / scale)[::group_size], total - share
            point.products[row] = (scale * x).reshape(-1, group_size).sum(axis=1)

        self._postsolves.append(postsolve)

    def _merge_parallel_rows(self) -> None:
        """Join constraints on multiples of one product with a data matrix, such as −1 ≤ Φᵀβ and Φᵀβ ≤ 1."""
        problem = self.problem
        rows = [
            row
            for row, maps in problem.maps.items()
            if any(m.matrix for summands in maps.values() for m in summands)
        ]
        for row, other in combinations([row for row in rows if problem.rows[row].get_constraint()], 2):
            if (
                row in problem.rows
                and other in problem.rows
                and problem.rows[row].size == problem.rows[other].size
            ):
                first, second = (Affine((), 0.0, problem.maps[key]) for key in (row, other))
                if ratio := second.find_ratio(first):
                    self._merge_rows(row, other, ratio)

    def _merge_rows(self, row: Key, other: Key, ratio: float) -> None:
        problem = self.problem
        term_count = len(problem.rows[row].terms)
        problem.rows[row] = combined = problem.rows[row] + problem.rows.pop(other).precompose(ratio)
        del problem.maps[other]
        self.merges.append((row, other, ratio))

        def postsolve(point: CanonicalPoint) -> None:
            share = sum(combined.split_subgradient(point.products[row], point.values[row])[term_count:])
            point.values[row], point.values[other] = point.values[row] - share, share / ratio  # type: ignore[assignment]
            point.products[other] = ratio * point.products[row]

        self._postsolves.append(postsolve)

    def _eliminate_slack(self, variable: Key) -> bool:
        """Minimize over a variable that occurs, entry by entry, in one constraint and nowhere else."""
        problem, rows = self.problem, self.problem.find_rows(variable)
        if len(rows) != 1 or len(problem.maps[row := rows[0]]) < 2:
            return False
        constraint, scale = problem.rows[row].get_constraint(), _get_diagonal(problem.maps[row][variable])
        if constraint is None or scale is None:
            return False
        # With t = −scale · x, the constraint is t ≥ u − kink or t = u − kink.
        cost, is_equality = problem.variables[variable].precompose(-1 / scale), constraint.lower == -inf
        if not (is_equality or cost.is_piecewise):
            return False
        problem.constant += problem.rows[row].constant
        problem.rows[row] = (cost if is_equality else cost.compute_envelope()).precompose(
            1.0, -constraint.kink
        )
        del problem.variables[variable], problem.maps[row][variable]

        def postsolve(point: CanonicalPoint) -> None:
            t = point.products[row] - constraint.kink
            t = t if is_equality else np.maximum(t, cost.compute_least_minimizer())
            point.values[variable], point.products[variable] = t / -scale + 0.0, -scale * point.values[row]
            point.products[row] = point.products[row] - t

        self._postsolves.append(postsolve)
        return True

    def _fix_dominated_variable(self, variable: Key) -> None:
        """Put at its upper bound an auxiliary variable without cost that only relaxes one inequality."""
        problem, term = self.problem, self.problem.variables[variable]
        if variable >= 0 or len(rows := problem.find_rows(variable)) != 1 or not equals_scalar(term.slope, 0):
            return
        limit, (summand, *others) = term.get_domain()[1], problem.maps[row := rows[0]][variable]
        constraint = problem.rows[row].get_constraint()
        if others or summand.matrix or constraint is None or constraint.lower or len(problem.maps[row]) < 2:
            return
        is_free = term.is_piecewise and all(piece.is_constraint for piece in term.pieces)
        if (
            not is_free
            or is_any(limit == inf)
            or is_any(limit < term.get_domain()[0])
            or is_any(summand.outer.values > 0)
        ):
            return
        offset = summand.outer.apply(limit)
        problem.rows[row] = problem.rows[row].precompose(1.0, offset)
        problem.constant += term.constant
        del problem.variables[variable], problem.maps[row][variable]

        def postsolve(point: CanonicalPoint) -> None:
            point.values[variable] = limit + np.zeros(term.size)
            point.products[variable] = -summand.outer.transpose().apply(point.values[row])
            point.products[row] = point.products[row] + offset

        self._postsolves.append(postsolve)

    def merge_linear_rows(self) -> None:
        """Move each linear cost on a product with a data matrix into another row block on that product."""
        problem = self.problem
        for row in [
            row for row, term in problem.rows.items() if not term.terms and len(problem.maps[row]) == 1
        ]:
            ((variable, summands),) = problem.maps[row].items()
            for target in problem.find_rows(variable):
                ratio = _get_diagonal_ratio(summands, problem.maps[target][variable])
                others = {key: maps for key, maps in problem.maps[target].items() if key != variable}
                if (
                    target != row
                    and ratio is not None
                    and not any(m.matrix for maps in others.values() for m in maps)
                ):
                    self._move_slope(row, target, problem.rows[row].slope * ratio, others)
                    break

    def _move_slope(
        self, row: Key, target: Key, slope: Entries, others: Mapping[Key, list[LinearMap]]
    ) -> None:
        problem, moved = self.problem, dict[Key, Floats]()
        source = problem.rows.pop(row)
        del problem.maps[row]
        problem.rows[target] += TermSum(source.size, (), slope, source.constant)
        self.shifts[target] = self.shifts.get(target, 0.0) + slope
        for key, (summand,) in others.items():
            term, transposed = problem.variables[key], summand.outer.transpose()
            moved[key] = transposed.apply(slope)
            magnitudes = SparseMap(
                transposed.shape, abs(transposed.values), transposed.rows, transposed.columns
            )
            remainder = term.slope - moved[key]
            is_rounding = np.abs(remainder) <= 64 * EPS * magnitudes.apply(abs(slope))
            problem.variables[key] = TermSum(
                term.size, term.terms, np.where(is_rounding, 0.0, remainder), term.constant
            )

        def postsolve(point: CanonicalPoint) -> None:
            point.values[target], point.values[row] = (
                point.values[target] - slope,
                source.slope + np.zeros(source.size),
            )
            for key, amount in moved.items():
                point.products[key] = point.products[key] + amount

        self._postsolves.append(postsolve)


def _get_linear_piece(term: TermSum) -> Piece | None:
    """Return the term if it is the maximum of two linear functions."""
    piece = term.terms[0]
    return piece if isinstance(piece, Piece) and equals_scalar(piece.curvature, 0) else None


def _get_diagonal(summands: list[LinearMap]) -> Entries | None:
    """Return the entries of a map that is an invertible diagonal matrix."""
    is_diagonal = len(summands) == 1 and summands[0].is_diagonal
    return summands[0].outer.values if is_diagonal and not is_any(summands[0].outer.values == 0) else None


def _get_diagonal_ratio(first: list[LinearMap], second: list[LinearMap]) -> Entries | None:
    """Return r with first = diag(r) · second, for two scaled products with the same data matrix."""
    if (
        len(first) != 1
        or len(second) != 1
        or first[0].matrix is None
        or not first[0].matrix.is_same_as(second[0].matrix)
    ):
        return None
    scales = [_get_diagonal([LinearMap(part)]) for m in (first[0], second[0]) for part in (m.outer, m.inner)]
    if any(scale is None for scale in scales) or not (is_uniform(scales[1]) and is_uniform(scales[3])):
        return None
    return scales[0] * scales[1] / (scales[2] * scales[3])  # type: ignore[operator]


def _match_group_sum(
    cost: TermSum, term: TermSum, summands: list[LinearMap]
) -> tuple[Floats, TermSum] | None:
    """Return the scale and the term of an equality that fixes the sum of each row of an entropy's variable."""
    constraint, outer = term.get_constraint(), summands[0].outer
    if (
        not any(isinstance(part, Entropy) for part in cost.terms)
        or constraint is None
        or constraint.lower != -inf
    ):
        return None
    group_size = cost.size // term.size
    if len(summands) > 1 or summands[0].matrix or outer.columns is not None or term.size < 2:
        return None
    values, rows, _ = outer.get_triplets()
    if not np.array_equal(rows, np.arange(term.size).repeat(group_size)):
        return None
    if not values.all() or np.ptp(values.reshape(-1, group_size), axis=1).any():
        return None
    return values, TermSum(cost.size, (GroupSum(group_size, constraint.kink / values[::group_size]),))
