"""Batched evaluation of fitted decision functions, whose memory use is independent of the row count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.centering import subtract_center
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.functions import Kernel
from convexlearn.kernels.sparse_columns import SparseWeights, select_columns
from convexlearn.kernels.tiled import PANEL_WIDTH, Points
from convexlearn.kernels.validation import is_lazy
from convexlearn.runtime.threads import limit_blas_threads, map_in_threads


class LinearTerm(NamedTuple):
    """The term (φ(x) − centre) @ weights of some outputs. Sparse weights are those of the solutions, not copies."""

    outputs: Indices
    weights: Floats | list[SparseWeights]
    centre: Floats | SparseWeights | None


class Expansion(NamedTuple):
    """The term k(x, basis[start:stop]) @ coefficientsᵀ of some outputs."""

    outputs: Indices
    start: int
    stop: int
    coefficients: Floats


#: Up to this many coefficients, one zero-padded expansion is faster than one for each class.
_MAX_MERGED_COEFFICIENTS = 1000
#: Changing a center adds a rounding error of EPS times the shift of the intercept, so at most about 1e-13.
_MAX_INTERCEPT_SHIFT = 500.0


def _merge_expansions(expansions: Sequence[Expansion], n_outputs: int) -> Expansion:
    merged = np.zeros((n_outputs, expansions[-1].stop))
    for outputs, start, stop, coefficients in expansions:
        merged[outputs, start:stop] = coefficients
    return Expansion(np.arange(n_outputs), 0, merged.shape[1], merged)


def _build_linear_terms(solutions: Sequence[Solution]) -> tuple[list[LinearTerm], Floats]:
    """Return the terms and every intercept. Pairs share the first one's center unless that loses digits."""
    intercepts = np.ravel(
        [s.intercept if s.stored_center is None else s.centred_intercept for s in solutions]
    )
    groups: dict[bytes | None, list[int]] = {}
    explicit = [(output, s) for output, s in enumerate(solutions) if s.stored_w is not None]
    for output, solution in explicit:
        w: Any = solution.stored_w
        centers: list[Any] = [explicit[0][1].stored_center, solution.stored_center]
        key = None
        if centers[0] is not centers[1]:
            if isinstance(w, SparseWeights):
                key = str(output).encode()
                centers, w = [center and center.take(w.indices) for center in centers], w.values
            shared, own = (np.zeros(len(w)) if center is None else center for center in centers)
            if np.abs(shared - own) @ np.abs(w) <= _MAX_INTERCEPT_SHIFT:
                intercepts[output] += (shared - own) @ w
                key = None
            else:
                key = key or own.tobytes()
        groups.setdefault(key, []).append(output)
    terms = []
    for outputs in groups.values():
        weights: Any = [solutions[output].stored_w for output in outputs]
        terms.append(
            LinearTerm(
                np.arange(len(intercepts)) if len(solutions) == 1 else np.array(outputs),
                weights if isinstance(weights[0], SparseWeights) else np.column_stack(weights),
                solutions[outputs[0]].stored_center,
            )
        )
    return terms, intercepts


def _prepare_linear_term(term: LinearTerm) -> tuple[Indices, Indices | None, Any, Any]:
    """Return the outputs, the columns that sparse weights use, and the weights and center on those columns."""
    if not isinstance(term.weights, list):
        return term.outputs, None, term.weights, term.centre
    indices = np.concatenate([part.indices for part in term.weights])
    columns = np.union1d(indices, [0])
    if len(term.weights) == 1:
        weights = term.weights[0].take(columns).reshape(len(columns), -1)
    else:
        values = np.concatenate([part.values for part in term.weights])
        indptr = np.cumsum([0, *(len(part.indices) for part in term.weights)])
        shape = len(columns), len(term.weights)
        weights = sp.csc_array((values, columns.searchsorted(indices), indptr), shape=shape).tocsr()
    return term.outputs, columns, weights, None if term.centre is None else term.centre.take(columns)


@dataclass(frozen=True, eq=False)
class Predictor:
    """One decision function for each output. With a precomputed kernel, `basis` holds column indices."""

    kernel: Kernel
    intercepts: Floats
    linear_terms: Sequence[LinearTerm]
    basis: Rows = None
    expansions: Sequence[Expansion] = ()

    @classmethod
    def from_solutions(
        cls, kernel: Kernel, solutions: Sequence[Solution], basis: Rows, expansions: Sequence[Expansion]
    ) -> Predictor:
        """Use w where a solution has it, and the `expansions` for the other outputs."""
        linear_terms, intercepts = _build_linear_terms(solutions)
        is_implicit = np.array([solution.stored_w is None for solution in solutions])
        panels = [
            Expansion(
                outputs[kept],
                start + k,
                min(start + k + PANEL_WIDTH, stop),
                weights[kept, k : k + PANEL_WIDTH],
            )
            for outputs, start, stop, weights in expansions
            if (kept := is_implicit[outputs]).any()
            for k in range(0, stop - start, PANEL_WIDTH)
        ]
        if len(panels) > 1 and panels[-1].stop * len(solutions) <= _MAX_MERGED_COEFFICIENTS:
            panels = [_merge_expansions(panels, len(solutions))]
        return cls(kernel, intercepts, linear_terms, basis if panels else None, panels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def batch_size(self) -> int:
        """The number of rows to evaluate at once, which bounds the size of temporary arrays."""
        max_width = max([len(self.intercepts), *(len(term.weights) for term in self.linear_terms)])
        if self.kernel.name == "linear":
            max_width = len(self.intercepts)
        return max(min(2**21 // max_width, 2**12 if self.expansions else 2**16), 1)

    @cached_property
    def _linear_operands(self) -> list[tuple[Indices, Indices | None, Any, Any]]:
        return [_prepare_linear_term(term) for term in self.linear_terms]

    @cached_property
    def _panels(self) -> tuple[Points, list[tuple[Any, ...]]]:
        points = self.kernel.prepare_points(self.basis)
        return points, [
            points.build_panel(np.arange(expansion.start, expansion.stop)) for expansion in self.expansions
        ]

    def evaluate(self, X: Rows, postprocess: Callable[[Floats], Any]) -> Any:
        """Return `postprocess` of the decision values of validated rows, computed in batches."""

        def evaluate_batch(rows: Rows) -> Any:
            with np.errstate(over="ignore", invalid="ignore"):
                values = self(rows)
            if not np.isfinite(values).all():
                raise ValueError("The decision values overflow float64. Scale X like the training data.")
            return postprocess(values)

        step = self.batch_size
        if X.shape[0] == 1:
            return evaluate_batch(X)
        with limit_blas_threads():
            return np.concatenate(
                map_in_threads(lambda k: evaluate_batch(X[k : k + step]), range(0, X.shape[0], step))
            )

    def __call__(self, X: Rows) -> Floats:
        """Return the decision values of a batch of validated rows, with a column for each output."""
        if is_lazy(X):
            from convexlearn.kernels.blocks import map_rows

            return map_rows(self, X, np.empty((0, len(self.intercepts)))).compute()
        values = np.empty((X.shape[0], len(self.intercepts)))
        values[:] = self.intercepts
        if self.linear_terms:
            features = FeatureMap(X.shape[1], self.kernel.degree, self.kernel.gamma, self.kernel.coef0)(X)
            for outputs, columns, weights, center in self._linear_operands:
                selected = features if columns is None else select_columns(features, columns)
                product = subtract_center(selected, center) @ weights
                values[:, outputs] += product.toarray() if sp.issparse(product) else product
        if not self.expansions:
            return values
        if not self.kernel.is_tiled:
            for outputs, start, stop, coefficients in self.expansions:
                values[:, outputs] += self._compute_kernel_block(X, self.basis[start:stop]) @ coefficients.T
            return values
        basis, panels = self._panels
        points, rows = basis.tiling.prepare_points(X), np.arange(X.shape[0])
        for expansion, panel in zip(self.expansions, panels, strict=True):
            points.accumulate_product(rows, panel, expansion.coefficients, values, expansion.outputs)
        return values

    def _compute_kernel_block(self, X: Rows, basis: Rows) -> Floats:
        if self.kernel.name != "precomputed":
            return self.kernel(X, basis)
        return X[:, basis].toarray() if sp.issparse(X) else X.take(basis, axis=1)
