"""A piecewise linear-quadratic canonical problem as a `BoxQP`."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import sqrt
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats
from convexlearn.canonicalization.row_stack import Block, Pins, RowStack, to_feature_matrix
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.canonical import CanonicalProblem, Key
from convexlearn.problems.constants import LARGEST_FACTORED
from convexlearn.problems.linear_maps import DataMatrix, LinearMap, SparseMap
from convexlearn.problems.terms.base import Entries, UnsupportedProblemError, is_any, sum_entries
from convexlearn.problems.terms.sums import TermSum

#: A variable of at most this size, beside the weights, is given dense columns in `BoxQP.equalities`.
_MAX_SMALL_SIZE = 32
#: Our solvers factorize this many unstructured columns densely. With more, a sparse general solver is faster.
_MAX_DENSE_COLUMNS = 1000


class BoxLayout:
    """Which entries of z and θ hold each block of a canonical problem.

    The weights w are the variable that the largest data matrix Φ multiplies. If every row is a multiple of
    one entry of Φw and w has a quadratic cost, Φ is used as it is, or through its kernel. Otherwise the rows
    are stacked into a new design matrix, on centered features.

    Attributes
    ----------
    problem : BoxQP
    weights_key, matrix
        The key of w, and Φ. Both are None if there is no data matrix.
    columns : dict
        Each variable's slice of θ, counted as if the weights were explicit.
    gain : float
        w = gain · θ, which gives θ a ridge of 1.
    data_rows, data_scale : ndarray
        Variable j adds coefficient_scale · data_scale_j z_j to the coefficient β of the training row data_rows_j.
        Under a quadratic penalty, w = Φᵀβ.
    """

    def __init__(self, canonical: CanonicalProblem) -> None:
        self.weights_key, self.matrix = find_data_matrix(canonical)
        self.gain, self.coefficient_scale, self.is_stacked = 1.0, 1.0, False
        self.center: Floats | None = None
        self.pins: Pins | None = None
        self.row_scale: Entries = 1.0
        #: The products with Φ that are not selections, by the index of their block.
        self.other_products: list[tuple[int, LinearMap]] = []
        #: The ridge and the slope of each variable's quadratic cost.
        self.stated_costs: dict[Key, tuple[Entries, Entries]] = {}

        constant = self._stack_rows(canonical)
        small, large = self._assign_columns(canonical.variables)
        blocks = self.stack.blocks
        selections = [_get_selection(block.maps.get(self.weights_key), self.matrix) for block in blocks]  # type: ignore[arg-type]
        self._has_other_rows = any(selection is None for selection in selections)
        self.data_scale = self.stack.gather([0.0 if s is None else -s.values for s in selections])
        self.data_rows = self.stack.gather([0 if s is None else _get_columns(s) for s in selections], np.intp)
        #: What each z adds to Σβ, which for a selection of Φw is its `data_scale`.
        self.score_sums = self.data_scale
        self.problem = self._build_problem_without_features(small, constant)
        if self.weights_key is not None and self.matrix is not None:
            is_quadratic = canonical.variables[self.weights_key].is_quadratic
            self._add_features(self.weights_key, self.matrix, selections, large, is_quadratic)

    def _stack_rows(self, canonical: CanonicalProblem) -> float:
        """Make a block of z of each row term and of each variable's nonquadratic cost. Return the constant."""
        blocks = [Block(key, term, canonical.maps[key]) for key, term in canonical.rows.items()]
        constant = canonical.constant
        for key, term in canonical.variables.items():
            self.stated_costs[key] = 0.0, term.slope
            if key == self.weights_key:
                ridge, slope, weights_constant, term = _split_quadratic(term)
                self.stated_costs[key], constant = (ridge, slope), constant + weights_constant
            if term.terms:
                blocks.append(Block.from_variable(key, TermSum(term.size, term.terms)))
            constant += term.constant
        self.stack = RowStack(blocks)
        if not self.stack.size:
            raise UnsupportedProblemError("it has no loss or constraint that couples its variables")
        return constant + self.stack.constant

    def _assign_columns(self, variables: dict[Key, TermSum]) -> tuple[list[Key], list[Key]]:
        """Order θ as the weights, the large variables and the small ones. Return the small and the large."""
        is_kernel = self.matrix is not None and self.matrix.is_implicit
        max_small_size = _MAX_DENSE_COLUMNS if is_kernel else _MAX_SMALL_SIZE
        others = [key for key in variables if key != self.weights_key]
        small = [key for key in others if variables[key].size <= max_small_size]
        large = [key for key in others if key not in small]
        if self.matrix is None and large:
            raise UnsupportedProblemError("it has no data matrix")
        order = [*([] if self.weights_key is None else [self.weights_key]), *large, *small]
        starts = [0, *accumulate(variables[key].size for key in order)]
        self.columns = {key: slice(*span) for key, span in zip(order, pairwise(starts), strict=True)}
        self.feature_count, self._column_count = starts[len(order) - len(small)], starts[-1]
        return small, large

    def _build_problem_without_features(self, small: list[Key], constant: float) -> BoxQP:
        stack, first = self.stack, self.feature_count
        ridges, offsets = np.zeros(self._column_count), np.empty(self._column_count)
        equalities = np.empty((stack.size, self._column_count - first))
        for key, span in self.columns.items():
            ridges[span], offsets[span] = self.stated_costs[key]
            if key in small:
                columns = self._build_dense_columns(key, span.stop - span.start)
                equalities[:, span.start - first : span.stop - first] = -columns
        if not np.isfinite(self.data_scale.sum() + equalities.sum() + offsets.sum() + constant):
            raise UnsupportedProblemError("its data hold NaN or infinity")
        box = stack.linear, stack.curvature, stack.lower, stack.upper
        return BoxQP(*box, self.data_rows, self.data_scale, equalities, ridges, offsets, constant=constant)

    def _add_features(
        self, key: Key, matrix: DataMatrix, selections: list[Any], large: list[Key], is_quadratic: bool
    ) -> None:
        """Use Φ or its kernel directly where the rows allow that, and otherwise stack a new design matrix."""
        (ridge, offset), equalities = self.stated_costs[key], self.problem.equalities
        has_uniform_ridge = np.min(ridge) == np.max(ridge) > 0
        if has_uniform_ridge and is_quadratic:
            self.coefficient_scale = 1 / float(np.max(ridge))
        is_direct = not large and all(
            selection is not None or key not in block.maps
            for selection, block in zip(selections, self.stack.blocks, strict=True)
        )
        if not is_direct:
            self._collect_products(key, matrix, selections)
        if matrix.is_implicit:
            is_direct = is_direct and has_uniform_ridge and not is_any(offset != 0)
        elif is_direct and self._has_other_rows and self.intercepts:
            # Centering changes the meaning of the intercept, which other rows of a stacked design can follow.
            is_direct = not equalities[self.data_scale == 0][:, list(self.intercepts)].any()
        if (
            not (matrix.is_lazy or (is_direct and has_uniform_ridge))
            and self.feature_count > _MAX_DENSE_COLUMNS
        ):
            raise UnsupportedProblemError(
                f"it has more than {_MAX_DENSE_COLUMNS} variables without a squared penalty"
            )
        if not is_direct:
            if matrix.is_implicit and (large or matrix.shape[0] > LARGEST_FACTORED):
                raise UnsupportedProblemError("its terms need an explicit factor of the Gram matrix")
            self._stack_design(matrix, large)
            return
        self._use_matrix(matrix, 1 / sqrt(np.max(ridge)) if has_uniform_ridge else 1.0)
        if self._has_other_rows:
            pins = Pins.find(sp.csr_array(equalities), (self.data_scale == 0) & (self.stack.curvature == 0))
            self.pins = pins._replace(columns=pins.columns - equalities.shape[1])

    def _collect_products(self, key: Key, matrix: DataMatrix, selections: list[Any]) -> None:
        """Record the rows that combine several entries of Φw, from which β is computed."""
        sums = []
        for index, block in enumerate(self.stack.blocks):
            products = [
                m for m in block.maps.get(key, ()) if matrix.is_same_as(m.matrix) and _is_multiple(m.inner)
            ]
            sums.append(sum(m.outer.apply(m.inner.values) for m in products))
            if selections[index] is None and matrix.output_count == 1:
                self.other_products += [(index, product) for product in products]
        self.score_sums = -self.stack.gather(sums)

    @cached_property
    def intercepts(self) -> dict[int, float]:
        """For each column k of the equalities that adds r θ_k to every entry of Φw, the ratio r."""
        scale = self.data_scale if self.data_scale.any() else self.score_sums
        equalities = self.problem.equalities
        if self._has_other_rows:
            scale, equalities = scale[scale != 0], equalities[scale != 0]
        first = int(np.abs(scale).argmax()) if scale.any() else None
        ratios = {} if first is None else dict(enumerate(equalities[first] / scale[first]))
        return {
            k: float(ratio)
            for k, ratio in ratios.items()
            if ratio
            and (np.abs(equalities[:, k] - ratio * scale) <= 4 * EPS * np.abs(equalities[:, k])).all()
        }

    def _build_dense_columns(self, key: Key, size: int) -> Floats:
        maps = [block.maps.get(key, ()) for block in self.stack.blocks]
        if size == 1 and not any(summand.matrix for summands in maps for summand in summands):
            return self.stack.gather([sum(m.outer.apply(1.0) for m in summands) for summands in maps])[
                :, None
            ]
        _require_explicit(maps)
        return self.stack.stack_maps(key, size)[self.stack.get_row_indices()].toarray()

    def _use_matrix(self, matrix: DataMatrix, gain: float) -> None:
        problem, width, self.gain = self.problem, self.feature_count, gain
        scale = self.data_scale if gain == 1 else gain * self.data_scale
        if matrix.is_implicit:
            ridge, offset = problem.ridge[width:], problem.offset[width:]
            self.problem = replace(
                problem, scale=scale, ridge=ridge, offset=offset, gram=matrix.source.gram.matrix
            )
        else:
            problem.ridge[:width] = problem.ridge[:width] if gain == 1 else 1.0
            problem.offset[:width] *= gain
            self.problem = replace(problem, scale=scale, features=matrix.get_features())

    def _stack_design(self, matrix: DataMatrix, large: list[Key]) -> None:
        """Write out every row, on centered features and scaled so that one tolerance suits them all."""
        problem, stack, intercepts, key = self.problem, self.stack, self.intercepts, self.weights_key
        assert key is not None
        self.is_stacked = True
        weight_maps = [summand for block in stack.blocks for summand in block.maps.get(key, ())]
        _require_explicit([block.maps.get(other, ()) for block in stack.blocks for other in large])
        features, row_indices, width = None, stack.get_row_indices(), self.columns[key].stop
        is_plain = all(_is_multiple(m.inner) for m in weight_maps if matrix.is_same_as(m.matrix))
        if intercepts and is_plain and not matrix.is_implicit and matrix.output_count == 1:
            features, self.center = matrix.get_features().center_columns()
        weights_design = -stack.stack_maps(key, width, matrix, features)[row_indices]
        if self.center is not None:
            # With Φ − center in its place, the intercept's θ_k stands for θ_k + centerᵀw / r.
            column, ratio = next(iter(intercepts.items()))
            sums, intercept_column = self.score_sums, problem.equalities[:, column] / ratio
            remainder = np.where(
                np.isclose(sums, intercept_column, 64 * EPS, 0), 0.0, sums - intercept_column
            )
            weights_design += sp.csr_array(remainder[:, None]) @ sp.csr_array(self.center[None])
            problem.offset[:width] -= problem.offset[self.feature_count + column] / ratio * self.center
        others = [
            -stack.stack_maps(k, self.columns[k].stop - self.columns[k].start)[row_indices] for k in large
        ]
        design = sp.hstack([weights_design, *others, sp.csr_array(problem.equalities)], format="csr")
        is_data = self.data_scale != 0
        self.row_scale = scale = compute_row_scales(design, self.data_scale, problem.ridge)
        design = sp.csr_array(sp.diags_array(scale) @ design)
        targets = problem.linear[is_data] / self.data_scale[is_data]
        self.pins = Pins.find(design, (problem.curvature == 0) & ~is_data)
        self.data_scale = self.data_scale * scale
        self.problem = replace(
            scale_rows(problem, scale),
            rows=np.arange(stack.size),
            scale=np.ones(stack.size),
            features=to_feature_matrix(design[:, : self.feature_count]),
            known_score_scale=float(np.ptp(targets) / 2 or np.abs(targets).max() or 1.0)
            if is_data.any()
            else None,
        )


def find_data_matrix(canonical: CanonicalProblem) -> tuple[Key | None, DataMatrix | None]:
    """Return the variable that the main data matrix multiplies, and that matrix.

    That is the first factor of a kernel, or else the first lazy matrix, or else the largest.
    """
    products = [
        (key, summand.matrix)
        for maps in canonical.maps.values()
        for key, summands in maps.items()
        for summand in summands
        if summand.matrix is not None
    ]
    return max(
        products,
        key=lambda p: (p[1].is_implicit, p[1].is_lazy, 0 if p[1].is_lazy else np.prod(p[1].shape)),
        default=(None, None),
    )


def compute_row_scales(design: sp.csr_array, data_scale: Floats, ridge: Floats) -> Floats:
    """Return for each row the power of two that brings it to the units of a score.

    A bound on the coefficient of a column of millions is violated by a change that is tiny beside a score.
    So a row that is not a score is made as large as the scores are in its most significant column.
    """
    is_data, magnitudes = data_scale != 0, abs(design)
    units = np.sqrt(ridge)
    if is_data.any():
        units = np.maximum(
            units, (magnitudes[is_data] / np.abs(data_scale[is_data, None])).max(axis=0).toarray()
        )
    sizes = (magnitudes @ sp.diags_array(1 / np.where(units > 0, units, np.inf))).max(axis=1).toarray()
    sizes = np.where(is_data, np.abs(data_scale), sizes)
    return 2 ** -np.round(np.log2(np.where(sizes > 0, sizes, 1.0)))


def scale_rows(problem: BoxQP, scale: Floats) -> BoxQP:
    """Return the problem in z / scale, except for its features, which the caller scales."""
    return replace(
        problem,
        linear=problem.linear * scale,
        curvature=problem.curvature * scale**2,
        lower=problem.lower / scale,
        upper=problem.upper / scale,
        equalities=problem.equalities * scale[:, None],
    )


def _split_quadratic(term: TermSum) -> tuple[Entries, Entries, float, TermSum]:
    """Return the ridge, slope and constant of a term's quadratic part, and the rest of the term."""
    ridge, slope, constant, rest = 0.0, term.slope, 0.0, []
    for part in term.terms:
        if getattr(part, "is_quadratic", False) and term.is_piecewise:
            curvature, kink = part.curvature, part.kink  # type: ignore[attr-defined]
            ridge, slope = ridge + 1 / curvature, slope - kink / curvature
            constant += sum_entries(kink * kink / curvature / 2, term.size)
        else:
            rest.append(part)
    return ridge, slope, constant, TermSum(term.size, tuple(rest), 0.0, term.constant)


def _is_multiple(inner: SparseMap) -> bool:
    """Return whether a map is a multiple of the identity."""
    return inner.is_diagonal and not np.ndim(inner.values)


def _get_selection(summands: list[LinearMap] | None, matrix: DataMatrix | None) -> SparseMap | None:
    """Return S if the maps are S Φ, and each row of S has one entry."""
    if matrix is None or summands is None or len(summands) > 1 or matrix.output_count > 1:
        return None
    outer, inner = summands[0].outer, summands[0].inner
    if not (matrix.is_same_as(summands[0].matrix) and _is_multiple(inner)):
        return None
    outer = outer if outer.is_selection else SparseMap.from_scipy(outer.to_scipy())
    return outer.scale_rows(inner.values) if outer.is_selection else None


def _get_columns(selection: SparseMap) -> Entries:
    return np.arange(selection.shape[0]) if selection.columns is None else selection.columns


def _require_explicit(maps: list) -> None:
    if any(summand.matrix and summand.matrix.is_implicit for summands in maps for summand in summands):
        raise UnsupportedProblemError("it has more than one kernel term")
