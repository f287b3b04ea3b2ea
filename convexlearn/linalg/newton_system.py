"""The linear system of a Newton step on a `BoxQP`.

With Q the kernel block and D a positive diagonal, a step (dz, dθ) solves

    (Q + D) dz + M dθ = −slopes,        ridge · dθ − Mᵀ dz = −imbalance.

With Q + D = LLᵀ and W = L⁻¹M, this is a ridge regression on W. It is solved by the normal equations if they are
well conditioned. Otherwise it uses a QR factorization with row sorting and column pivoting, which is accurate
for arbitrarily unequal weights (Cox and Higham, 1998).
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import lapack, qr

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.features import compute_upper_factor
from convexlearn.problems.box_qp import BoxQP
from convexlearn.runtime.cancellation import run_interruptibly
from convexlearn.runtime.memory import require_memory

#: Maps (slopes, imbalance) to (dz, dθ).
type NewtonStep = Callable[[Floats, Floats], tuple[Floats, Floats]]

#: The relative weight of the proximal regularization that makes a singular system solvable.
PROXIMAL_WEIGHT = 1e-11
#: A proximal weight that suppresses only the directions that float64 cannot resolve.
_MIN_PROXIMITY = 1e-27
#: Below this relative pivot, the normal equations have lost half of their digits.
_MIN_RELATIVE_PIVOT = 1e-8
#: A Cholesky factorization of up to this order takes well under a second, so Ctrl-C can wait for it.
_MAX_BLOCKING_ORDER = 3500
#: Above this many variables, the normal equations are accumulated without copying the feature rows.
_MAX_GATHERED_ROWS = 2000


def compute_proximal_ridge(problem: BoxQP, z_scale: float, proximity: float = PROXIMAL_WEIGHT) -> Floats:
    """Return `problem.ridge` with its zeros replaced by a small regularization, so that θ is unique."""
    sizes = np.where(problem.column_magnitudes > 0, problem.column_magnitudes, 1.0)
    return np.where(problem.ridge > 0, problem.ridge, proximity * z_scale / problem.score_scale * sizes**2)


def solve_triangle(factor: Floats, values: Floats, transposed: bool = False) -> Floats:
    """Return R⁻¹ values, or R⁻ᵀ values if `transposed`, for the upper triangular `factor` R."""
    return lapack.dtrtrs(factor, values, trans=transposed)[0] if values.size else values


def solve_cholesky(factor: Floats, values: Floats) -> Floats:
    """Return (RᵀR)⁻¹ values for the upper triangular `factor` R."""
    return solve_triangle(factor, solve_triangle(factor, values, transposed=True))


def factorize_with_jitter(matrix: Floats, diagonal: Floats) -> Floats:
    """Return the upper Cholesky factor of matrix + diag(diagonal), adding diagonal jitter until it exists."""
    magnitudes = np.abs(matrix.diagonal())
    for jitter in (0.0, *(EPS * 8.0**power for power in range(1, 20))):
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] += diagonal + jitter * magnitudes
        if len(matrix) > _MAX_BLOCKING_ORDER:
            with suppress(np.linalg.LinAlgError):
                return run_interruptibly(partial(np.linalg.cholesky, shifted)).T
            continue
        factor, error_code = lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)
        if not error_code:
            return factor
    raise np.linalg.LinAlgError(f"The kernel block of order {len(matrix):,} is not positive semidefinite.")


def _factorize_normal_matrix(normal_matrix: Floats) -> Floats | None:
    """Return the upper Cholesky factor, or None if `normal_matrix` is too ill-conditioned."""
    factor, error_code = lapack.dpotrf(normal_matrix)
    if error_code or not (factor.diagonal() ** 2 > _MIN_RELATIVE_PIVOT * normal_matrix.diagonal()).all():
        return None
    return factor


class NewtonSystem:
    """The factorized system with M = `design`, D = diag(`diagonal`) and Q = `kernel_block`."""

    def __init__(
        self, design: Floats, ridge: Floats, diagonal: Floats, kernel_block: Floats | None = None
    ) -> None:
        self._design, self._ridge, self._diagonal = design, ridge, diagonal
        #: Lᵀ, or its diagonal if there is no kernel.
        self._kernel_factor = (
            np.sqrt(diagonal)
            if kernel_block is None or not len(kernel_block)
            else factorize_with_jitter(kernel_block, diagonal)
        )
        self._weighted_design = self._solve_kernel_factor(design, transposed=True)
        normal_matrix = np.dot(self._weighted_design.T, self._weighted_design)
        normal_matrix.flat[:: len(ridge) + 1] += ridge
        self._qr_basis = None
        factor = _factorize_normal_matrix(normal_matrix) if len(ridge) else normal_matrix
        if factor is None:
            self._column_norms = np.sqrt(normal_matrix.diagonal())
            stacked = np.vstack([self._weighted_design, np.diag(np.sqrt(ridge))]) / self._column_norms
            row_order = np.argsort(-np.abs(stacked).max(axis=1), kind="stable")
            basis, factor, self._pivots = qr(
                stacked[row_order], mode="economic", pivoting=True, overwrite_a=True, check_finite=False
            )
            self._qr_basis = basis[np.argsort(row_order)[: len(design)]]
        self._factor: Floats = factor

    def _solve_kernel_factor(self, values: Floats, transposed: bool) -> Floats:
        if self._kernel_factor.ndim == 1:
            return (values.T / self._kernel_factor).T
        return solve_triangle(self._kernel_factor, values, transposed)

    def compute_step(self, slopes: Floats, imbalance: Floats) -> tuple[Floats, Floats]:
        """Return (dz, dθ)."""
        scaled_slopes = self._solve_kernel_factor(slopes, transposed=True)
        if self._qr_basis is None:
            dtheta = -solve_cholesky(self._factor, imbalance + scaled_slopes @ self._weighted_design)
            residual = scaled_slopes + np.dot(self._weighted_design, dtheta)
        else:
            scaled_imbalance = (imbalance / self._column_norms)[self._pivots]
            projection = solve_triangle(self._factor, scaled_imbalance, transposed=True)
            projection += scaled_slopes @ self._qr_basis
            dtheta = np.empty(len(imbalance))
            dtheta[self._pivots] = -solve_triangle(self._factor, projection)
            dtheta /= self._column_norms
            residual = scaled_slopes - self._qr_basis @ projection
        return -self._solve_kernel_factor(residual, transposed=False), dtheta

    def compute_refined_step(self, slopes: Floats, imbalance: Floats) -> tuple[Floats, Floats]:
        """Return (dz, dθ). Without a kernel, dz suffers cancellation, so one iterative refinement follows."""
        dz, dtheta = self.compute_step(slopes, imbalance)
        if self._kernel_factor.ndim > 1:
            return dz, dtheta
        dz_correction, dtheta_correction = self.compute_step(
            slopes + self._diagonal * dz + np.dot(self._design, dtheta),
            imbalance + self._ridge * dtheta - dz @ self._design,
        )
        return dz + dz_correction, dtheta + dtheta_correction


def build_newton_step(problem: BoxQP, variables: Indices, diagonal: Floats) -> NewtonStep:
    """Return `NewtonSystem.compute_step` for `variables`, without copying their feature rows if possible."""
    z_scale = problem.score_scale * float(np.sum(1 / diagonal)) or 1.0
    ridge, row_count = compute_proximal_ridge(problem, z_scale, _MIN_PROXIMITY), len(variables)
    if problem.gram is None and row_count > _MAX_GATHERED_ROWS:
        factor = _factorize_normal_matrix(
            problem.compute_design_gram(variables, 1 / diagonal) + np.diag(ridge)
        )
        features, scale = problem.features, problem.scale[variables]
        if factor is None and features is not None and not features.in_memory and scale.all():
            equalities = problem.equalities[variables] / scale[:, None]
            design_factor = features.compute_qr_factor(
                problem.rows[variables], scale**2 / diagonal, equalities
            )
            factor = compute_upper_factor(
                np.vstack([np.roll(design_factor, problem.n_features, axis=1), np.diag(np.sqrt(ridge))])
            )
        if factor is not None:

            def compute_step(slopes: Floats, imbalance: Floats) -> tuple[Floats, Floats]:
                weighted_slopes = np.zeros(problem.size)
                weighted_slopes[variables] = slopes / diagonal
                dtheta = -solve_cholesky(
                    factor, imbalance + problem.multiply_design_transpose(weighted_slopes)
                )
                return -(slopes + problem.multiply_design(dtheta)[variables]) / diagonal, dtheta

            return compute_step
    require_memory(
        8.0 * row_count * (2 * row_count * (problem.gram is not None) + 5 * len(ridge)),
        f"Factorizing the Newton system of {row_count:,} rows",
        'Use fewer rows, or solver="auto". If solver is already "auto", the problem is too ill-conditioned for '
        "an iterative solver: use stronger regularization.",
    )
    design, kernel_block = problem.get_design_rows(variables), problem.compute_kernel_block(variables)
    return NewtonSystem(design, ridge, diagonal, kernel_block).compute_step
